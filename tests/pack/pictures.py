"""Small drawn data sets, in the layouts that `pack` reads."""

import io
import zipfile
import zlib

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("disc", "square", "wedge")


def photo(name="", size=(48, 40)):
    """A smooth picture that depends on the name."""
    corners = np.random.default_rng(zlib.crc32(ascii(name).encode())).integers(60, 200, (2, 2, 3), np.uint8)
    return Image.fromarray(corners).resize(size, Image.Resampling.BILINEAR)


def cutout(name="", size=(24, 20), shape="disc"):
    width, height = size
    alpha = Image.new("L", size)
    draw = ImageDraw.Draw(alpha)
    if shape == "square":
        draw.rectangle((0, 0, width, height), 255)
        draw.rectangle((width // 3, height // 3, width // 2, height // 2), 0)
    elif shape == "wedge":
        draw.polygon([(0, height), (width // 2, 0), (width, height)], 255)
    else:
        draw.ellipse((0, 0, width - 1, height - 1), 255)
    image = photo(f"object {name}", size)
    image.putalpha(alpha)
    return image


def save(image, path, format=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, format, **options)
    return path


def encode(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def decode(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def psnr(first, second):
    return 10 * np.log10(255**2 / max(np.mean((first.astype(float) - second) ** 2), 1e-9))


def draw_image_folder(root, keys):
    for key in keys:
        save(photo(key), root / f"{key}.JPEG")
    return root


def draw_fornet(root, train=2, val=1):
    """Writes root/fornet and root/originals, with so many images in each class, and returns both."""
    for split, count in {"train": train, "val": val}.items():
        for shape in CLASSES:
            for number in range(count):
                key = f"{shape}/{split}{number}"
                background, foreground = photo(key), cutout(key, shape=shape)
                save(background, root / f"fornet/{split}/backgrounds/{key}.JPEG")
                save(foreground, root / f"fornet/{split}/foregrounds/{key}.WEBP")
                background.paste(foreground, (12, 10), foreground)
                save(background, root / f"originals/{split}/{key}.JPEG")
    return root / "fornet", root / "originals"


def zip_fornet(fornet, target, prefix="", compression=zipfile.ZIP_STORED):
    target.mkdir()
    for tree in fornet.glob("*/*grounds"):
        with zipfile.ZipFile(target / f"{tree.name}_{tree.parent.name}.zip", "w", compression) as archive:
            for path in sorted(tree.rglob("*"), reverse=True):
                name = prefix.format(split=tree.parent.name, kind=tree.name) + str(path.relative_to(tree))
                archive.writestr(name + "/" * path.is_dir(), b"" if path.is_dir() else path.read_bytes())
    return target


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
