import numpy as np
import pytest
from PIL import Image

from dali_foraug.pack import write_pack


@pytest.fixture(scope="session")
def colour_pack(tmp_path_factory):
    """Blue, green and red squares, on dark, middle and light grey in that order. One image has no foreground."""
    root = tmp_path_factory.mktemp("colours")
    for label, name in enumerate(["blue", "green", "red"]):
        folders = [root / part / name for part in ("fornet/val/foregrounds", "fornet/val/backgrounds", "originals/val")]
        for folder in folders:
            folder.mkdir(parents=True)
        for number in range(12):
            Image.new("RGBA", (32, 32), (*(255 * np.eye(3, dtype=int)[2 - label]).tolist(), 255)).save(
                folders[0] / f"{number}.WEBP", lossless=True
            )
            Image.new("RGB", (96, 96), (64 * (label + 1),) * 3).save(folders[1] / f"{number}.JPEG")
    for stem in "1", "1 alone":
        Image.new("RGB", (96, 96)).save(root / f"originals/val/green/{stem}.JPEG")
    return write_pack(root / "fornet", root / "colours.pack", originals=root / "originals", partial=True).path
