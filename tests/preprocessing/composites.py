"""Measures `--border-values` on composites whose true alpha is known.

For the manual's figures: python -m tests.preprocessing.composites FORNET_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from dali_foraug.preprocessing import Settings, segment
from tests.preprocessing.scenes import save

WAYS = {
    "--mask-values 1 3": {"mask_values": [1, 3]},
    "--mask-values 1": {"mask_values": [1]},
    "--mask-values 1 --border-values 3": {"mask_values": [1], "border_values": [3]},
}


def placed(path, side):
    """An object's colours and alpha in the middle of a square. A blur gives it a soft edge."""
    image = Image.open(path).convert("RGBA")
    image.thumbnail((side * 3 // 4,) * 2)
    canvas = Image.new("RGBA", (side, side))
    canvas.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    pixels = np.asarray(canvas) / 255
    inside = pixels[..., 3] > 0.5
    nearest = ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
    return pixels[..., :3][tuple(nearest)], ndimage.gaussian_filter(inside.astype(float), 1)


def trimap(alpha, reach):
    """With Pet's values, and a border that reaches `reach` pixels to each side of the outline."""
    inside = alpha > 0.5
    distance = ndimage.distance_transform_edt(inside) + ndimage.distance_transform_edt(~inside)
    return np.where(distance <= reach, 3, np.where(inside, 1, 2)).astype(np.uint8)


def in_place(path, photo, sure):
    """A written cut-out, premultiplied, at the place where it shows the photo's sure pixels."""
    cut = np.asarray(Image.open(path).convert("RGBA")) / 255
    (height, width), (rows, columns) = cut.shape[:2], sure.nonzero()
    rows, columns = rows[::7], columns[::7]
    places = [
        (top, left)
        for top in range(max(rows.max() + 1 - height, 0), min(rows.min(), len(sure) - height) + 1)
        for left in range(max(columns.max() + 1 - width, 0), min(columns.min(), len(sure) - width) + 1)
    ]
    expected = np.column_stack([photo[rows, columns], np.ones(len(rows))])
    top, left = min(places, key=lambda place: abs(cut[rows - place[0], columns - place[1]] - expected).sum())
    whole = np.zeros((*sure.shape, 4))
    whole[top : top + height, left : left + width] = cut
    return whole[..., :3] * whole[..., 3:], whole[..., 3]


def measure(fornet, folder, side, reach, count):
    """For each way, three shares.

    `background` is the opacity beyond the true alpha, as a share of all opacity. `lost` is the true alpha that is
    missing, as a share of the object. `error` is the mean difference from the true object when both are pasted on
    another background, as a share of white, for each pixel of the object: unlike the others, it sees wrong colours.
    """
    objects, scenes = (sorted(fornet.glob(f"train/{part}/*/*")) for part in ("foregrounds", "backgrounds"))
    rng, truths = np.random.default_rng(0), []
    for number, place in enumerate(rng.permutation(len(objects))[:count]):
        colours, alpha = placed(objects[place], side)
        old, new = (
            np.asarray(Image.open(scenes[each]).convert("RGB").resize((side, side))) / 255
            for each in rng.choice(len(scenes), 2, replace=False)
        )
        photo, values = colours * alpha[..., None] + old * (1 - alpha[..., None]), trimap(alpha, reach)
        if np.count_nonzero(values == 1) > 100:
            save(Image.fromarray(np.rint(photo * 255).astype(np.uint8)), folder / f"photos/thing/{number}.png")
            save(Image.fromarray(values), folder / f"masks/{number}.png")
            truths.append((number, photo, values == 1, colours, alpha, new))
    shares = {}
    for name, values in WAYS.items():
        out = folder / name.replace(" ", "")
        segment(folder / "photos", out, Settings(masks=folder / "masks", infill="none", **values), progress=False)
        sums = np.zeros(5)
        for number, photo, sure, colours, alpha, new in truths:
            shown, opacity = in_place(out / f"train/foregrounds/thing/{number}.WEBP", photo, sure)
            error = abs(shown - colours * alpha[..., None] + new * (alpha - opacity)[..., None]).mean(axis=2)
            sums += [
                each.sum() for each in ((opacity - alpha).clip(0), (alpha - opacity).clip(0), error, opacity, alpha)
            ]
        shares[name] = {"background": sums[0] / sums[3], "lost": sums[1] / sums[4], "error": sums[2] / sums[4]}
    return shares, len(truths)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found, photos = measure(Path(sys.argv[1]), Path(scratch), side=400, reach=7, count=40)
    print(photos, "composites")
    for way, own in found.items():
        print(way, *(f"{what} {share:.2%}" for what, share in own.items()), sep="\t")
