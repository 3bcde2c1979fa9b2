"""`segment`: finds this process's remaining photos, processes them, and summarises all shards' work."""

import logging
import time
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from tqdm import tqdm

from dali_foraug._cutouts.journal import DONE, FAILED, NOTHING_FOUND, Entry, latest_entries
from dali_foraug._cutouts.rejected import REJECTED_NAME, read_rejected
from dali_foraug._labels.files import Photo
from dali_foraug._packing import list_photos
from dali_foraug._support.environment.device import choose_device
from dali_foraug._support.environment.ranks import find_shard, share_of
from dali_foraug._support.messages import first_few
from dali_foraug._support.spreadsheet import write_table
from dali_foraug.errors import UsageError

from .annotations.sources import open_annotations
from .batches import BatchRunner, batches_with
from .output import Output, prompts_in_use, read_record
from .photos import turn_of
from .pipeline import Pipeline
from .prompts import describe_classes
from .reruns import match_recorded_defaults, retries_misses, with_light_threshold
from .review.notes import REVIEW_NAME, review
from .review.page import PAGE_NAME, write_page
from .review.sheet import SHEET_NAME, write_sheet
from .review.thumbnails import write_thumbnails
from .settings import PathLike, Settings, describe, unused_fields

log = logging.getLogger("dali_foraug")

_GPU_BATCH_SIZE = 4


@dataclass(frozen=True)
class Report:
    """`processed`, `embedded` and `seconds` cover this call. The other counts cover all runs and shards.

    Each photo counts as one of `done`, `nothing_found`, `failed`, `remaining` or `rejected`. `doubtful` is part of
    `done`.
    """

    done: int
    nothing_found: int
    failed: int
    remaining: int
    contact_sheet: Path | None
    processed: int = 0
    embedded: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    doubtful: int = 0
    rejected: int = 0
    review_page: Path | None = None


def segment(
    photos: PathLike,
    out: PathLike,
    settings: Settings | None = None,
    *,
    labels: PathLike | None = None,
    retry_misses: bool = False,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool = True,
) -> Report:
    """Cuts labelled photos into ForNet's layout, and skips those that `out` has already or has rejected.

    `photos` is an ImageFolder, or any folder with a `labels` file. Input or settings that cannot be used raise a
    ForAugError before anything is written. A bad photo is logged and counted, and the run goes on. Models that fail
    on photo after photo raise a SetupError. Other processes may work on the same `out` meanwhile, each on its own
    `shard`, given as (index, count).

    With `retry_misses`, only the photos that an earlier run left without a cut-out are tried, with any detector,
    threshold, prompts, boxes or masks.
    """
    settings, out = settings or Settings(), Path(out)
    device = choose_device(device)
    index, shards = find_shard(shard)
    if batch_size is None:
        batch_size = _GPU_BATCH_SIZE if device.type == "cuda" else 1
    if batch_size < 1:
        raise UsageError(f"the batch size is {batch_size}. Give 1 or more.")
    if out.resolve().is_relative_to(Path(photos).resolve()):
        raise UsageError(f"{out} lies within {photos}, where it would pass for a class. Give a folder outside it.")
    if unused := unused_fields(settings):
        log.warning("not using %s, since masks or boxes are given", ", ".join(unused))
    everything = list_photos(Path(photos), None if labels is None else Path(labels))
    annotations = open_annotations(settings, everything)
    if annotations and annotations.source.resolve() == out.resolve():
        raise UsageError(f"{out} is both the source of the masks and the output. Give a new folder for the output.")
    used = {name: texts for name, texts in prompts_in_use(out).items() if texts}  # masks and boxes have none
    concepts = describe_classes(sorted({photo.class_name for photo in everything}), settings, used)
    given = annotations.settings if annotations else {}
    record = read_record(out)
    settings = with_light_threshold(settings)
    described = match_recorded_defaults(describe(settings) | given, settings, record)
    is_retry = retries_misses(retry_misses, described, record, out)
    output = Output(out, described, concepts, is_retry)
    output.check()
    if is_retry and not retry_misses:
        log.warning("%s keeps its cut-outs, and only its misses are tried. A new folder redoes them all.", out)
    if record and not is_retry and (added := given.keys() - record.settings.keys()):
        log.warning("%s keeps the cut-outs that were made without %s. A new folder redoes them.", out, added.pop())

    inherited = annotations.rejected if annotations else frozenset()
    rejected = read_rejected(out)
    if not is_retry:
        for key in inherited.intersection(photo.key for photo in everything):
            output.remove_pair(key)  # pack reads only this folder's own list
        output.keep_inherited(inherited)
    rejected |= output.inherited()
    entries = output.entries()
    own = share_of(everything, index, shards)
    share = [photo for photo in own if photo.key not in rejected]
    if is_retry:
        uncut = {photo.key for photo in share if photo.key not in entries or entries[photo.key].status != DONE}
        wanted = uncut & latest_entries(out).keys()  # includes photos whose foreground was deleted
        if untried := sorted(uncut - wanted):
            log.warning("a retry leaves out photos that no run has tried: %s", first_few(untried))
        if annotations:  # a miss with no annotation keeps its recorded reason
            wanted = (wanted & annotations.keys) - inherited
        if not wanted:
            log.warning("no miss to try. To redo a photo, delete its foreground and keep it off %s.", REJECTED_NAME)
    else:
        wanted = {photo.key for photo in share if not _is_finished(photo, entries.get(photo.key), settings)}
    if not wanted:
        return _conclude(output, everything, own, rejected, settings.upright, progress)

    pipeline = Pipeline(settings, list(concepts.values()), device, bool(annotations and annotations.has_borders))
    output.claim()  # after loading, so that a model which fails to load leaves the folder free for other settings
    new = {key for key in wanted if key not in entries or entries[key].status != FAILED}
    title = f"shard {index}/{shards}" if shards > 1 else "segment"
    start = time.perf_counter()
    with tqdm(total=len(wanted), desc=title, unit="photo", smoothing=0.05, disable=not progress) as bar:
        runner = BatchRunner(pipeline, output, settings, concepts, annotations, wanted, new, bar)
        runner.run(batches_with(everything, wanted, batch_size))
    seconds = {**pipeline.stopwatch.seconds, "total": time.perf_counter() - start}
    report = _conclude(output, everything, own, rejected, settings.upright, progress)
    return replace(report, processed=len(wanted), embedded=pipeline.embedded, seconds=seconds)


def _is_finished(photo: Photo, entry: Entry | None, settings: Settings) -> bool:
    if entry is None or entry.status == FAILED:
        return False
    if entry.status == NOTHING_FOUND and (settings.masks is not None or settings.boxes is not None):
        return False  # its annotation may have been mended since
    if settings.upright and entry.sideways is None:  # output version 1 did not record `sideways`
        return turn_of(photo) is None
    return not (settings.upright and entry.sideways)


def _conclude(
    output: Output, photos: Sequence[Photo], own: Sequence[Photo], rejected: Set[str], upright: bool, progress: bool
) -> Report:
    """Writes the ratios and review files from all shards' work so far, and thumbnails for the `own` photos."""
    kept = {photo.key: photo for photo in photos if photo.key not in rejected}
    entries = output.entries()
    while True:
        seen = {key: entries[key] for key in kept if key in entries}
        with_rejected = review({key: entries[key] for photo in photos if (key := photo.key) in entries})
        notes = with_rejected.without(rejected)
        output.write_ratios(entries)
        if seen:
            with output.replacing(output.path / REVIEW_NAME) as part:
                write_table(part, ("photo", "note"), (notes.doubtful | notes.missed).items())
            write_sheet(output, notes, kept, upright)
        if has_page := bool(entries):
            write_page(output, with_rejected, photos, entries, rejected, upright)
        # Repeat if the last shard finished meanwhile, since this process may have overwritten that shard's files.
        written, entries = entries, output.entries()
        if entries == written or not kept.keys() <= entries.keys():
            break
    write_thumbnails(output, own, entries, upright, progress)
    if sideways := [key for key, entry in seen.items() if entry.sideways]:
        log.warning(
            "photos with an EXIF rotation were cut as they are stored (%d: %s). A rerun with --upright turns them.",
            *(len(sideways), first_few(sideways)),
        )
    done = [key for key, entry in entries.items() if entry.status == DONE]
    if strays := [key for key in done if key not in kept and key not in rejected]:
        log.warning("%s has cut-outs with no photo of that name and class: %s", output.path, first_few(strays))
    counts = Counter(entry.status for entry in seen.values())
    return Report(
        done=counts[DONE],
        nothing_found=counts[NOTHING_FOUND],
        failed=counts[FAILED],
        remaining=len(kept) - len(seen),
        contact_sheet=output.path / SHEET_NAME if seen else None,
        doubtful=len(notes.doubtful),
        rejected=len(photos) - len(kept),
        review_page=output.path / PAGE_NAME if has_page else None,
    )
