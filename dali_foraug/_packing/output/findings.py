"""Reports the problems that were found while converting the images."""

import logging
from collections.abc import Iterator

import numpy as np

from ..._support.messages import first_few
from ...errors import UsageError
from ..catalogue.joining import SourceImage
from ..conversion.task import Packable
from ..sources.files import location
from .shards import Shard

log = logging.getLogger("dali_foraug")

# ImageNet's validation photos have a mean of 0.23 million pixels, and none has 25 million.
_LARGE_MEAN, _LARGE_PHOTO = 4_000_000, 25_000_000


class PatchFit:
    """Tells a resized ImageNet by its photos being smaller than ForNet's backgrounds.

    The authors keep a photo's size or shrink it. Their shrinking is not published, so a few odd patches decide nothing.
    """

    def __init__(self) -> None:
        self._count = 0
        self._smaller: list[str] = []

    def add(self, image: SourceImage, packable: Packable) -> None:
        if "patch" in image.files and (background := packable.parts.get("background")):
            self._count += 1
            if max(packable.parts["original"].source_size) < max(background.source_size):
                self._smaller.append(location(image.files["original"]))

    def check(self) -> None:
        if 2 * len(self._smaller) > self._count:
            raise UsageError(
                f"{len(self._smaller):,} of the first {self._count:,} originals are smaller than their patches: "
                f"{first_few(self._smaller, most=2)}. ForNet is stored as differences from ImageNet's own files, so "
                "give those as --originals, and not a resized copy."
            )


def stop_if_most_are_bad(bad_files: list[dict[str, str]], images: int) -> None:
    """A fault of most of the first images is the whole source's, and need not wait for the rest."""
    if 2 * len(bad_files) > images:
        raise UsageError(
            f"cannot use {len(bad_files):,} files of the first {images:,} images, such as {bad_files[0]['file']}: "
            f"{bad_files[0]['reason']}. Mend the source, or leave all such files out with --skip-bad."
        )


def report_bad_files(bad_files: list[dict[str, str]], skip_bad: bool, remedy: str) -> None:
    for bad in bad_files:
        log.warning("%s %s: %s", "skipped" if skip_bad else "bad file", bad["file"], bad["reason"])
    if bad_files and not skip_bad:
        raise UsageError(
            f"cannot use {first_few([bad['file'] for bad in bad_files])}. {remedy}. "
            "Then run again: the work so far is kept."
        )


def warn_of_unknown_ratios(split: str, shards: list[Shard]) -> None:
    ratios = np.concatenate([shard.rows()["ratio"] for shard in shards])
    if (unknown := np.isnan(ratios).sum()) and not (ratios > 0).any():
        log.warning(
            "%s: %d objects have no background, original or stated ratio, so each one's ratio is only the share of its "
            "own file that it covers, and tight cut-outs will fill most of a sample. Give --originals, add "
            "fg_bg_ratios_%s.json, or train with Recipe(size_factor=...) below 1.",
            *(split, unknown, split),
        )


def advice_on_large_originals(split: str, shards: list[Shard]) -> Iterator[str]:
    originals = (shard.rows()["original"] for shard in shards)
    pixels = np.concatenate([each["height"].astype(np.int64) * each["width"] for each in originals])
    if pixels.mean() > _LARGE_MEAN or pixels.max() > _LARGE_PHOTO:
        yield (
            f"{split}: originals keep their size, and have {pixels.mean() / 1e6:.1f} million pixels on average and up "
            f"to {pixels.max() / 1e6:.1f}. The loader needs up to 3 bytes a pixel for each sample of a batch. To "
            "shrink them, copy the pack with --max-val-side 1024."
        )
