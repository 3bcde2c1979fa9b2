"""Does ForAug help on real photos?

    python examples/oxford_pet.py DOWNLOAD OUT [options of dali-foraug compare]

DOWNLOAD holds `images` and `annotations` of the Oxford-IIIT Pet data set (Parkhi, Vedaldi, Zisserman and Jawahar,
2012), from https://www.robots.ox.ac.uk/~vgg/data/pets/. This cuts three breeds out by their trimaps, packs them,
and runs `dali-foraug compare` on the pack.

Needs the segment and analysis extras. docs/results.md gives the results.
"""

import argparse
import shlex
from pathlib import Path

from dali_foraug.cli import main as dali_foraug

BREEDS = ["Abyssinian", "Bengal", "american_bulldog"]
# Half of ForNet's 512 pixels, so the hole's margin and the feather are half of theirs too.
MAX_SIDE, GROW, FEATHER = 256, 9, 2


def run(*words: object) -> None:
    arguments = list(map(str, words))
    print("$ dali-foraug", shlex.join(arguments), flush=True)
    if status := dali_foraug(arguments):
        raise SystemExit(status)


def write_labels(download: Path, breeds: list[str], path: Path) -> None:
    """The data set's own split. A photo is named for its breed, as in american_bulldog_12."""
    rows = [
        (f"{stem}.jpg", breed, split)
        for split, name in {"train": "trainval.txt", "val": "test.txt"}.items()
        for stem in (download / "annotations" / name).read_text().split()[::4]
        if (breed := stem.rpartition("_")[0]) in breeds
    ]
    if unknown := set(breeds) - {breed for _, breed, _ in rows}:
        raise SystemExit(f"{download} has no breed named {', '.join(sorted(unknown))}. Spell each as its photos do.")
    path.write_text("".join(f"{','.join(row)}\n" for row in [("file", "class", "split"), *rows]))


def make_pack(download: Path, breeds: list[str], out: Path) -> Path:
    photos, labels, cut, pack = download / "images", out / "labels.csv", out / "cut", out / "pet.pack"
    write_labels(download, breeds, labels)
    both = ["--labels", labels, "--max-side", MAX_SIDE]
    # In a trimap 1 is the animal, 2 the background, and 3 the border, where the fur ends.
    masks = ["--masks", download / "annotations/trimaps", "--mask-values", 1, "--border-values", 3]
    run("segment", photos, cut, *both, *masks, "--preset", "light", "--grow", GROW)
    run("pack", cut, pack, "--originals", photos, *both, "--partial", "--overwrite")  # some photos are in no split
    return pack


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("download", type=Path, help="the folder that holds images and annotations")
    parser.add_argument("out", type=Path, help="folder for the cut-outs, the pack and the results")
    parser.add_argument("--breeds", nargs="+", default=BREEDS)
    args, options = parser.parse_known_args()
    if not (args.download / "annotations/trainval.txt").is_file():
        parser.error(f"{args.download} has no annotations/trainval.txt. Extract both of the data set's archives there.")
    args.out.mkdir(parents=True, exist_ok=True)
    pack = make_pack(args.download, args.breeds, args.out)
    run("compare", pack, "-o", args.out / "results", "--set", f"feather={FEATHER}", *options)


if __name__ == "__main__":
    main()
