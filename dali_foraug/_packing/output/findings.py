"""Reports the problems that were found while converting the images."""

import logging

import numpy as np

from ..._support.messages import first_few
from ...errors import UsageError
from .shards import Shard

log = logging.getLogger("dali_foraug")

# ImageNet's validation photos have a mean of 0.23 million pixels, and none has 25 million.
_LARGE_MEAN, _LARGE_PHOTO = 4_000_000, 25_000_000
_NOTES = {
    "sideways": "%s: %d images have an EXIF rotation, and are packed unturned, as torchvision reads them: %s. "
    "--upright turns them as a viewer does.",
    "dark": "%s: %d images use under a sixteenth of their type's range, and come out nearly black: %s. "
    "Stretch their values, or save them with 8 bits.",
}


def report_bad_files(bad_files: list[dict[str, str]], skip_bad: bool, remedy: str) -> None:
    for bad in bad_files:
        log.warning("%s %s: %s", "skipped" if skip_bad else "bad file", bad["file"], bad["reason"])
    if bad_files and not skip_bad:
        raise UsageError(
            f"cannot use {first_few([bad['file'] for bad in bad_files])}. {remedy}. "
            "Then run again: the work so far is kept."
        )


def warn_of_pictures(split: str, shards: list[Shard]) -> None:
    keys: dict[str, list[str]] = {note: [] for note in _NOTES}
    for shard in shards:
        for note, own in shard.receipt().notes.items():
            keys[note] += own
    for note, message in _NOTES.items():
        if keys[note]:
            log.warning(message, split, len(keys[note]), first_few(keys[note]))


def warn_of_unknown_ratios(split: str, shards: list[Shard]) -> None:
    ratios = np.concatenate([shard.rows()["ratio"] for shard in shards])
    if (unknown := np.isnan(ratios).sum()) and not (ratios > 0).any():
        log.warning(
            "%s: %d objects have no background, original or stated ratio, so each one's ratio is only the share of its "
            "own file that it covers, and tight cut-outs will fill most of a sample. Give --originals, add "
            "fg_bg_ratios_%s.json, or train with Recipe(size_factor=...) below 1.",
            *(split, unknown, split),
        )


def warn_of_large_originals(split: str, shards: list[Shard]) -> None:
    originals = (shard.rows()["original"] for shard in shards)
    pixels = np.concatenate([each["height"].astype(np.int64) * each["width"] for each in originals])
    if pixels.mean() > _LARGE_MEAN or pixels.max() > _LARGE_PHOTO:
        log.warning(
            "%s: originals keep their size, and have %.1f million pixels on average and up to %.1f. The loader needs "
            "up to 3 bytes a pixel for each sample of a batch. To shrink them, copy the pack with --max-val-side 1024.",
            *(split, pixels.mean() / 1e6, pixels.max() / 1e6),
        )
