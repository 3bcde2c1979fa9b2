"""Turns the user's folders, or the bundled photos, into a Workload."""

import os
import shutil
from pathlib import Path

from dali_foraug import demo
from dali_foraug._packing import find_source, make_catalogue
from dali_foraug._support.environment.ranks import local_rank
from dali_foraug._support.environment.resources import cores_of_rank
from dali_foraug.errors import UsageError
from dali_foraug.pack import Split, write_pack

from ..peers.contenders import Contender

_STEPS_IN_AN_EPOCH = 3  # the minimum, unless the user sets the batch size


def usual_batch_size(device: str) -> int:
    return 64 if device == "cpu" else 256


def fitting_batch_size(wanted: int | None, device: str, images: int, shards: int) -> int:
    share = images // shards
    if (wanted or 1) > share:
        raise UsageError(
            f"{images} training images do not fill a batch of {wanted or 1} on each of {shards} rank(s). "
            "Use a smaller --batch-size, fewer ranks or a larger pack."
        )
    return wanted or max(min(usual_batch_size(device), share // _STEPS_IN_AN_EPOCH), 1)


def own_cores(wanted: int | None) -> tuple[int, ...]:
    """This rank's cores, which no other rank has unless there are more ranks than cores."""
    usable, share = sorted(os.sched_getaffinity(0)), cores_of_rank()
    if wanted and wanted > share:
        raise UsageError(f"--cores {wanted} is more than the {share} that each rank can have here. Give fewer.")
    first = local_rank() * share
    return tuple(usable[(first + place) % len(usable)] for place in range(wanted or share))


def find_image_folder(root: Path) -> tuple[Path, int, int]:
    """The train split's folder, and how many images and classes it has."""
    source = find_source(root.expanduser().absolute())
    _check_splits(root, source.splits)
    if not (folder := source.part_folders("train").get("original")):
        remedy = "Give it as --fornet, and the uncut photos" if source.has_pairs else "Give an ImageFolder"
        raise UsageError(f"{root} holds {source.layout}. {remedy} as --originals.")
    source.labels_remedy = "The stock loaders need class folders: sort the photos into some, or leave --originals out."
    train = make_catalogue(source, partial=True).splits[0]
    return folder, len(train), len(set(train.labels.tolist()))


def find_fornet_folders(root: Path) -> dict[str, Path]:
    source = find_source(root.expanduser().absolute())
    _check_splits(root, source.splits)
    folders = source.part_folders("train")
    if folders.keys() != {"foreground", "background"}:
        raise UsageError(
            f"{root} lacks the folders train/foregrounds and train/backgrounds. Give ForNet's folder with its zips "
            "extracted, or leave --fornet out."
        )
    return folders


def _check_splits(root: Path, splits: list[str]) -> None:
    if "train" not in splits:
        raise UsageError(f"{root} has no train split. Give the folder that the pack's training images came from.")


def unmet_need(contender: Contender, split: Split, image_folder: Path | None) -> str | None:
    stored = {part: counts["stored"] for part, counts in split.counts.items()}
    reasons = {
        "originals": None if stored["original"] else "the pack has no originals",
        "every original": None if stored["original"] == split.num_images else "some images have no original",
        "pairs": None if stored["foreground"] and stored["background"] else "the pack has no pairs",
        "seek tables": None if split.format > 1 else "the pack is in format 1: copy it with dali-foraug pack OLD NEW",
        "image folder": None if image_folder else "it reads an ImageFolder: give one with --originals",
    }
    return next(filter(None, map(reasons.get, contender.needs)), None)


def write_demo(folder: Path, batch_size: int) -> tuple[Path, Path, Path]:
    """The pack, the ImageFolder and ForNet's folder, of the bundled photos repeated to fill a few batches."""
    originals, fornet = folder / "originals", folder / "fornet"
    copies = -(-_STEPS_IN_AN_EPOCH * batch_size // len(list(demo.ORIGINALS.glob("train/*/*"))))
    # Copies, since links would share their pages in the page cache.
    for source, target, pattern in (demo.ORIGINALS, originals, "train/*/*"), (demo.FORNET, fornet, "train/*/*/*"):
        for path in source.glob(pattern):
            place = target / path.relative_to(source)
            place.parent.mkdir(parents=True, exist_ok=True)
            for copy in range(copies):
                shutil.copyfile(path, place.with_stem(f"{path.stem}-{copy}"))
    return write_pack(fornet, folder / "pack", originals=originals).path, originals, fornet
