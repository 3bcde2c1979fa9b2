"""Measures `segment`'s cut-outs against the trimaps that people drew for the Oxford-IIIT Pet data set.

python -m dali_foraug.benchmarks.segmenting PET OUT [--half tuning] [--photos N] [segment's options]

PET holds the data set's `images` and `annotations`. Choose settings on the tuning half, and report on the other.
"""

import argparse
import io
import json
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from dali_foraug._cutouts.doubts import doubt_about
from dali_foraug._cutouts.journal import DONE, latest_entries
from dali_foraug._support.spreadsheet import write_table
from dali_foraug.cli import main as dali_foraug
from dali_foraug.errors import ForAugError, UsageError
from dali_foraug.preprocessing import Concept
from dali_foraug.preprocessing.models.selection import TimmEnsemble
from dali_foraug.preprocessing.output import kept_mask_path, pair_paths

_LISTS = {"tuning": "trainval.txt", "reporting": "test.txt"}
_OBJECT, _BORDER = 1, 3
_GOOD_IOU = 0.8
_JUDGE = "resnet50.a1_in1k"  # not the light preset's classifier, which selected the cut-outs
# ImageNet's domestic cats and dogs, by the lists' number for the species.
_SPECIES = {"1": Concept("cat", (), tuple(range(281, 286))), "2": Concept("dog", (), tuple(range(151, 269)))}


class Pet(NamedTuple):
    stem: str
    species: Concept

    @property
    def breed(self) -> str:
        return self.stem.rpartition("_")[0]


class Cut(NamedTuple):
    iou: float
    is_flagged: bool
    class_in_background: bool | None  # None with no infill


def list_pets(download: Path, half: str, count: int) -> list[Pet]:
    """Picks `count` evenly spaced photos from those in the half's list that the folder has."""
    rows = (line.split() for line in (download / "annotations" / _LISTS[half]).read_text().splitlines())
    pets = [Pet(row[0], _SPECIES[row[2]]) for row in rows if row and (download / f"images/{row[0]}.jpg").exists()]
    if not 1 <= count <= len(pets):
        raise UsageError(f"{download} has {len(pets)} photos in the {half} half. Give --photos 1 to that many.")
    return [pets[place * len(pets) // count] for place in range(count)]


def iou(mask: np.ndarray, trimap: Image.Image) -> float:
    """Intersection over union, ignoring the trimap's border pixels."""
    truth = np.asarray(trimap.resize(mask.shape[::-1], Image.Resampling.NEAREST))
    union = int(((mask & (truth != _BORDER)) | (truth == _OBJECT)).sum())
    return int((mask & (truth == _OBJECT)).sum()) / max(union, 1)


def summarise(cuts: list[Cut], photos: int) -> dict[str, str]:
    """A photo without a pair has an IoU of 0. Flags are scored only on pairs, since every miss is listed anyway."""
    poor, flagged = [cut for cut in cuts if cut.iou <= _GOOD_IOU], [cut for cut in cuts if cut.is_flagged]
    caught = sum(cut.is_flagged for cut in poor)
    backgrounds = [cut.class_in_background for cut in cuts if cut.class_in_background is not None]
    return {
        "with a pair": _share(len(cuts), photos),
        "median IoU": f"{median([cut.iou for cut in cuts] + [0] * (photos - len(cuts))):.3f}",
        f"IoU above {_GOOD_IOU}": _share(len(cuts) - len(poor), photos),
        "flags' precision": _share(caught, len(flagged)),
        "flags' recall": _share(caught, len(poor)),
        "class found in the background": _share(sum(backgrounds), len(backgrounds)),
    }


def measure(download: Path, out: Path, pets: list[Pet], options: list[str]) -> dict[str, str]:
    out.mkdir(parents=True)  # the folder must be new, since a resumed run would give no timing
    labels, cut = out / "labels.csv", out / "cut"
    write_table(labels, ("file", "class"), [(f"{pet.stem}.jpg", pet.breed) for pet in pets])
    with redirect_stdout(io.StringIO()) as printed:
        dali_foraug(["segment", str(download / "images"), str(cut), "--labels", str(labels), "--json", *options])
    report = json.loads(printed.getvalue() or "{}")
    if report.get("processed") != len(pets):  # as after an error, or with --dry-run or --shard
        raise UsageError("segment did not try every photo, so there is nothing to measure.")
    judge, entries = TimmEnsemble([_JUDGE], torch.device("cpu")), latest_entries(cut)

    def shows_class(path: Path, pet: Pet) -> bool:
        return judge.probabilities([Image.open(path).convert("RGB")], [pet.species])[0] > 0.5

    cuts = {}
    for pet in pets:
        if (entry := entries[key := f"train/{pet.breed}/{pet.stem}"]).status == DONE:
            trimap, background = Image.open(download / f"annotations/trimaps/{pet.stem}.png"), pair_paths(cut, key)[1]
            cuts[key] = Cut(
                iou(np.asarray(Image.open(kept_mask_path(cut, key))), trimap),
                doubt_about(entry) is not None,
                shows_class(background, pet) if background.exists() else None,
            )
    write_table(out / "cuts.csv", ("photo", *Cut._fields), [(key, *each) for key, each in cuts.items()])
    in_photos = fmean(shows_class(download / f"images/{pet.stem}.jpg", pet) for pet in pets)
    stages = ", ".join(f"{stage} {total / len(pets):.2f}" for stage, total in report["seconds"].items())
    return summarise(list(cuts.values()), len(pets)) | {
        "class found in the photo itself": f"{in_photos:.0%}",
        "seconds a photo": stages,
    }


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole}" + (f" ({part / whole:.0%})" if whole else "")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("download", metavar="PET", type=Path)
    parser.add_argument("out", metavar="OUT", type=Path, help="a new folder for the cut-outs and each one's figures")
    parser.add_argument("--half", choices=_LISTS, default="reporting", help="trainval.txt or test.txt (%(default)s)")
    parser.add_argument("--photos", type=int, default=100, metavar="N", help="default: %(default)s")
    args, options = parser.parse_known_args()
    try:
        figures = measure(args.download, args.out, list_pets(args.download, args.half, args.photos), options)
    except (ForAugError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    for name, figure in figures.items():
        print(f"{name:32} {figure}")


if __name__ == "__main__":
    main()
