"""The method, one sample at a time on whole images, in plain Pillow. The kernels are held to this."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from dali_foraug._engine.plan.operations import Kind
from dali_foraug.pack.masks import decode_mask

FILTERS = (Image.BICUBIC, Image.BILINEAR)
CHANGES = {
    Kind.NOTHING: lambda image, _: image,
    Kind.GREYSCALE: lambda image, _: image.convert("L").convert("RGB"),
    Kind.SOLARISE: lambda image, threshold: ImageOps.solarize(image, int(threshold)),
    Kind.BLUR: lambda image, sigma: image.filter(ImageFilter.GaussianBlur(sigma)),
    Kind.BRIGHTNESS: lambda image, factor: ImageEnhance.Brightness(image).enhance(factor),
    Kind.CONTRAST: lambda image, factor: ImageEnhance.Contrast(image).enhance(factor),
    Kind.SATURATION: lambda image, factor: ImageEnhance.Color(image).enhance(factor),
    Kind.HUE: lambda image, shift: hue_shifted(image, int(shift)),
    Kind.SHARPNESS: lambda image, factor: ImageEnhance.Sharpness(image).enhance(factor),
    Kind.SOLARISE_ADD: lambda image, more: image.point(lambda level: level + int(more) * (level < 128)),
    Kind.POSTERISE: lambda image, bits: image.point(lambda level: level & -(256 >> int(bits))),
    Kind.AUTOCONTRAST: lambda image, _: ImageOps.autocontrast(image),
    Kind.EQUALISE: lambda image, _: ImageOps.equalize(image),
}


def hue_shifted(image, shift):
    hue, *others = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda level: (level + shift) % 256), *others]).convert("RGB")


def xy(values, i):
    return int(values[1, i]), int(values[0, i])


def box_of(start, size, i):
    (left, top), (width, height) = xy(start, i), xy(size, i)
    return left, top, left + width, top + height


def crop(image, step, i):
    region = image.crop(box_of(step.region_start, step.region_size, i))
    resized = region.resize(xy(step.resized, i), FILTERS[int(step.bilinear[i])])
    pixels = np.asarray(resized)
    padded = Image.fromarray(np.pad(pixels, [(4, 4), (4, 4), (0, 0)][: pixels.ndim], "reflect"))
    return padded.crop(box_of(step.start + 4, step.size, i))


def paste(canvas, foreground, step, i):
    """The composite and the blend weight."""
    canvas, weights = canvas.copy(), Image.new("L", canvas.size)
    if step is None or not step.present[i]:
        return canvas, weights
    box = foreground.resize(xy(step.resized, i), Image.BICUBIC).crop(box_of(step.box_start, step.box_size, i))
    alpha = box.getchannel("A")
    if step.feather_sigma[i] > 0:
        alpha = alpha.filter(ImageFilter.GaussianBlur(float(step.feather_sigma[i])))
        alpha = alpha.point(lambda level: max(0, 2 * level - 255))
    canvas.paste(box.convert("RGB"), xy(step.position, i), alpha)
    weights.paste(alpha, xy(step.position, i))
    return canvas, weights


def apply(operation, image, mask):
    values = operation["values"].tolist()
    if operation["kind"] != Kind.AFFINE:
        return CHANGES[operation["kind"]](image, values[0]), mask
    fills = tuple(int(operation["word"]).to_bytes(3, "little")), 0
    return [
        each.transform(each.size, Image.AFFINE, values, FILTERS[operation["option"]], fillcolor=fill)
        for each, fill in zip((image, mask), fills, strict=True)
    ]


def render(scene, i, canvas, foreground):
    """Sample `i` of the scene, from an RGB and an RGBA array: its pixels and its mask."""
    canvas, foreground = Image.fromarray(canvas), Image.fromarray(foreground)
    if scene.placement and scene.placement.after_crop:
        image, mask = paste(crop(canvas, scene.crop, i), foreground, scene.placement, i)
    else:
        image, mask = (crop(each, scene.crop, i) for each in paste(canvas, foreground, scene.placement, i))
    for axis, flip in enumerate([ImageOps.flip, ImageOps.mirror]):
        if scene.flips is not None and scene.flips[axis, i]:
            image, mask = flip(image), flip(mask)
    for operation in () if scene.operations is None else scene.operations[i]:
        image, mask = apply(operation, image, mask)
    return np.asarray(image), np.asarray(mask)


def sources(split, plan, i):
    """The whole RGB canvas and RGBA foreground of a planned sample, decoded by Pillow."""

    def decoded(row, part):
        return np.asarray(Image.open(io.BytesIO(split.read(row, part))).convert("RGB"))

    if plan.is_original[i]:
        return decoded(plan.image_rows[i], "original"), np.zeros((1, 1, 4), np.uint8)
    colours = decoded(plan.image_rows[i], "foreground")
    alpha = decode_mask(split.read(plan.image_rows[i], "mask"), *colours.shape[:2])
    return decoded(plan.background_rows[i], "background"), np.dstack([colours, alpha])


def psnr(ours, theirs):
    assert ours.shape == theirs.shape
    error = np.mean((ours.astype(np.float64) - theirs) ** 2)
    return 10 * np.log10(255**2 / error) if error else 99.0
