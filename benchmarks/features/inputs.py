"""The inputs that every feature is timed on, each made from the same photos."""

import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from dali_foraug.pack import Pack, write_pack
from dali_foraug.pack.masks import decode_mask

from ..support.synthetic import inflate_pack

_MOST_PHOTOS = 120  # that are resized


@dataclass(frozen=True)
class Input:
    batch_size: int
    image_size: int = 224
    photo_side: int | None = None  # the longer side, by default as stored
    classes: int = 1000

    def pack_from(self, pack: Path, folder: Path) -> Path:
        if self.photo_side:
            pack = _resized_pack(pack, self.photo_side, folder)
        rows = max(2 * self.classes, 8 * self.batch_size)
        return inflate_pack(pack, folder / "pack", rows, classes=self.classes).path


def inputs_for(batch_size: int) -> dict[str, Input]:
    return {
        "usual": Input(batch_size),
        "64px": Input(batch_size, image_size=64, photo_side=64),
        "1024px": Input(batch_size, image_size=448, photo_side=1024),
        "batch-2": Input(2),
        "batch-1024": Input(1024),
        "21k-classes": Input(batch_size, classes=21_000),
    }


def _resized_pack(pack: Path, side: int, folder: Path) -> Path:
    split = Pack(pack).split("train")
    for row in range(min(split.num_images, _MOST_PHOTOS)):
        original, background, foreground = (
            Image.open(io.BytesIO(split.read(row, part))) for part in ("original", "background", "foreground")
        )
        foreground.putalpha(Image.fromarray(decode_mask(split.read(row, "mask"), foreground.height, foreground.width)))
        for name, image, whole in [
            (f"originals/one/{row}.JPEG", original, original),
            (f"pairs/backgrounds/one/{row}.JPEG", background, background),
            (f"pairs/foregrounds/one/{row}.png", foreground, background),
        ]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            image.resize([max(length * side // max(whole.size), 1) for length in image.size]).save(folder / name)
    return write_pack(folder / "pairs", folder / "resized", originals=folder / "originals").path
