"""The method, one sample at a time on whole images, in plain Pillow. The kernels are held to this."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from dali_foraug.pack.masks import decode_mask
from dali_foraug.plan.scene import BLUR, BRIGHTNESS, CONTRAST, GREYSCALE, SATURATION, SOLARISE

ENHANCERS = {BRIGHTNESS: ImageEnhance.Brightness, CONTRAST: ImageEnhance.Contrast, SATURATION: ImageEnhance.Color}


def xy(values, i):
    return int(values[1, i]), int(values[0, i])


def box_of(start, size, i):
    (left, top), (width, height) = xy(start, i), xy(size, i)
    return left, top, left + width, top + height


def crop(image, step, i):
    resized = image.crop(box_of(step.region_start, step.region_size, i)).resize(xy(step.resized, i), Image.BICUBIC)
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


def change_colours(image, look, i):
    if look.effect[i] == GREYSCALE:
        image = image.convert("L").convert("RGB")
    elif look.effect[i] == SOLARISE:
        image = ImageOps.solarize(image)
    elif look.effect[i] == BLUR:
        image = image.filter(ImageFilter.GaussianBlur(float(look.blur_sigma[i])))
    for step, factor in zip(look.jitter_steps[i], look.jitter_factors[i], strict=True):
        image = ENHANCERS[step](image).enhance(float(factor))
    return image


def render(scene, i, canvas, foreground):
    """Sample `i` of the scene, from an RGB and an RGBA array: its pixels and its mask."""
    canvas, foreground = Image.fromarray(canvas), Image.fromarray(foreground)
    if scene.placement and scene.placement.after_crop:
        image, mask = paste(crop(canvas, scene.crop, i), foreground, scene.placement, i)
    else:
        image, mask = (crop(each, scene.crop, i) for each in paste(canvas, foreground, scene.placement, i))
    if scene.look:
        if scene.look.flip[i]:
            image, mask = ImageOps.mirror(image), ImageOps.mirror(mask)
        image = change_colours(image, scene.look, i)
    return np.asarray(image), np.asarray(mask)


def sources(split, plan, i):
    """The whole RGB canvas and RGBA foreground of a planned sample, decoded by Pillow."""

    def decoded(row, part):
        return np.asarray(Image.open(io.BytesIO(split.read(row, part))).convert("RGB"))

    if plan.is_original[i]:
        return decoded(plan.image_ids[i], "original"), np.zeros((1, 1, 4), np.uint8)
    colours = decoded(plan.image_ids[i], "foreground")
    alpha = decode_mask(split.read(plan.image_ids[i], "mask"), *colours.shape[:2])
    return decoded(plan.background_ids[i], "background"), np.dstack([colours, alpha])


def psnr(ours, theirs):
    assert ours.shape == theirs.shape
    error = np.mean((ours.astype(np.float64) - theirs) ** 2)
    return 10 * np.log10(255**2 / error) if error else 99.0
