"""`segment`: finds this process's remaining photos, processes them, and summarises all shards' work."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from tqdm import tqdm

from dali_foraug._cutouts.fingerprints import fingerprint
from dali_foraug._cutouts.journal import DONE, FAILED, JOURNAL_NAME, NOTHING_FOUND, OUTDATED, Entry, latest_entries
from dali_foraug._cutouts.record import read_record
from dali_foraug._cutouts.rejected import read_rejected
from dali_foraug._labels.files import SPLITS, Photo
from dali_foraug._packing import list_photos
from dali_foraug._support.environment.device import choose_device
from dali_foraug._support.environment.ranks import find_shard, share_of
from dali_foraug._support.spreadsheet import write_table
from dali_foraug.errors import UsageError

from .annotations.classes import CLASSES_NAME, NO_CLASS, list_by_annotations, write_classes
from .annotations.sources import open_annotations
from .batches import BatchRunner, batches_with
from .changes import retire_outdated
from .inputs import Inputs
from .moves import follow_photos
from .output import BORDERS_NAME, Output, prompts_in_use
from .pipeline import Pipeline
from .prompts import describe_classes
from .reruns import choose_orientation, match_recorded_defaults, retries_misses, with_light_threshold
from .review.notes import REVIEW_NAME, review
from .review.page import PAGE_NAME, write_page
from .review.sheet import SHEET_NAME, write_sheet
from .review.thumbnails import write_thumbnails
from .settings import PathLike, Settings, describe, unused_fields

log = logging.getLogger("dali_foraug")

_GPU_BATCH_SIZE = 4


@dataclass(frozen=True)
class Report:
    """`processed`, `embedded`, `seconds`, `moved` and `removed` cover this call. The rest cover all runs and shards.

    Each photo counts as one of `done`, `nothing_found`, `failed`, `remaining` or `rejected`. `doubtful` is part of
    `done`. `moved` counts the photos that were known by their content, and `removed` those that are gone or replaced.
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
    moved: int = 0
    removed: int = 0
    labels: Path | None = None  # the labels file for `pack`, if the classes came from the annotations
    unlabelled: int = 0  # the photos that it leaves out, since their annotations give no class or several


def segment(
    photos: PathLike,
    out: PathLike,
    settings: Settings | None = None,
    *,
    labels: PathLike | None = None,
    splits: Sequence[str] | None = None,
    retry_misses: bool = False,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool = True,
) -> Report:
    """Cuts labelled photos into ForNet's layout. A rerun follows the changes to photos and masks, and does no more.

    `photos` is an ImageFolder, or any folder with a `labels` file. Input or settings that cannot be used raise a
    ForAugError before anything is written. A bad photo is logged and counted, and the run goes on. Models that fail
    on photo after photo raise a SetupError. Other processes may work on the same `out` meanwhile, each on its own
    `shard`, given as (index, count).

    With `splits`, such as ["train", "val"], the other splits get no new cut-outs, and keep those that they have.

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
    orientation = choose_orientation(settings, out)
    settings = replace(settings, upright=orientation.upright)
    by_annotations = list_by_annotations(Path(photos), settings) if labels is None else None
    everything = by_annotations or list_photos(Path(photos), None if labels is None else Path(labels))
    splits = _check_splits(splits, everything)
    annotations = open_annotations(settings, everything)
    if annotations and annotations.source.resolve() == out.resolve():
        raise UsageError(f"{out} is both the source of the masks and the output. Give a new folder for the output.")
    used = {name: texts for name, texts in prompts_in_use(out).items() if texts}  # masks and boxes have none
    concepts = describe_classes(sorted({photo.class_name for photo in everything}), settings, used)
    given = dict(annotations.settings) if annotations else {}
    given |= {"upright": orientation.upright, "upright_is_chosen": orientation.is_chosen}
    record = read_record(out)
    settings = with_light_threshold(settings)
    described = match_recorded_defaults(describe(settings) | given, settings, record)
    is_retry = retries_misses(retry_misses, described, record, out)
    output = Output(out, described, concepts, is_retry, Path(photos))
    output.check()
    if is_retry and not retry_misses:
        log.warning("%s keeps its cut-outs, and only its misses are tried. A new folder redoes them all.", out)

    inputs = Inputs(output, settings.max_side, orientation, concepts, annotations)
    moved = removed = 0
    if record:
        output.claim()
        moved, removed = follow_photos(output, everything)
    chosen, own = _choose(everything, splits, out, index, shards)
    earlier = retire_outdated(inputs, own, record, splits) if record else {}
    if not is_retry:
        inherited = annotations.rejected if annotations else frozenset()
        for key in inherited.intersection(photo.key for photo in own):
            output.set_aside(key)  # pack reads only this folder's own list
        output.keep_inherited(inherited)
    rejected = read_rejected(out) | output.inherited()
    wanted = _find_wanted(inputs, {photo.key for photo in own} - rejected, earlier)
    if not wanted:
        report = _conclude(output, chosen, own, rejected, orientation.upright, progress, is_idle=True)
        return _with_classes(replace(report, moved=moved, removed=removed), output, Path(photos), by_annotations)

    has_borders = bool(annotations and annotations.has_borders) or (out / BORDERS_NAME).is_dir()
    pipeline = Pipeline(settings, list(concepts.values()), device, has_borders)
    output.claim()  # after loading, so that a model which fails to load leaves a new folder free for other settings
    output.mark_unfinished()
    new = {key for key in wanted if key not in earlier or earlier[key].status != FAILED}
    title = f"shard {index}/{shards}" if shards > 1 else "segment"
    start = time.perf_counter()
    with tqdm(total=len(wanted), desc=title, unit="photo", smoothing=0.05, disable=not progress) as bar:
        BatchRunner(pipeline, inputs, earlier, wanted, new, bar).run(batches_with(everything, wanted, batch_size))
    seconds = {**pipeline.stopwatch.seconds, "total": time.perf_counter() - start}
    report = _conclude(output, chosen, own, rejected, orientation.upright, progress)
    report = replace(report, processed=len(wanted), embedded=pipeline.embedded, seconds=seconds)
    return _with_classes(replace(report, moved=moved, removed=removed), output, Path(photos), by_annotations)


def _check_splits(splits: Sequence[str] | None, photos: Sequence[Photo]) -> Sequence[str]:
    if splits is None:
        return SPLITS
    found = list(dict.fromkeys(photo.split for photo in photos))
    if isinstance(splits, str) or not set(splits) <= set(SPLITS) or set(splits).isdisjoint(found):
        raise UsageError(f"splits is {splits!r}. Give a list of some that the photos have: {', '.join(found)}.")
    return splits


def _choose(
    photos: Sequence[Photo], splits: Sequence[str], out: Path, index: int, shards: int
) -> tuple[list[Photo], list[Photo]]:
    """The run's photos, and this shard's. Cut-outs of other splits are kept up to date too, since `pack` takes them."""
    asked = [photo for photo in photos if photo.split in splits]
    others = [photo for photo in photos if photo.split not in splits]
    entries = latest_entries(out) if others else {}
    kept = read_rejected(out) | {key for key, entry in entries.items() if entry.status in (DONE, OUTDATED)}
    # Shared out before they are filtered, since other shards change the entries meanwhile.
    own = [*share_of(asked, index, shards), *(photo for photo in share_of(others, index, shards) if photo.key in kept)]
    return [photo for photo in photos if photo.split in splits or photo.key in kept], own


def _with_classes(report: Report, output: Output, folder: Path, by_annotations: Sequence[Photo] | None) -> Report:
    if not by_annotations:
        return report
    with output.replacing(labels := output.path / CLASSES_NAME) as part:
        write_classes(part, folder, by_annotations)
    return replace(report, labels=labels, unlabelled=sum(photo.class_name == NO_CLASS for photo in by_annotations))


def _find_wanted(inputs: Inputs, keys: Set[str], earlier: Mapping[str, Entry]) -> set[str]:
    entries, annotations = inputs.output.entries(), inputs.annotations
    uncut = {key for key in keys if key not in entries or entries[key].status != DONE}
    if not inputs.output.is_retry:
        return {
            key
            for key in uncut
            if key not in entries or (entries[key].status == FAILED and not entries[key].is_lasting)
        }
    tried = uncut & earlier.keys()  # includes photos whose foreground was deleted
    if annotations:  # a miss with no annotation keeps its recorded reason
        return {key for key in tried - annotations.rejected if key in annotations.keys or earlier[key].is_edited}
    return tried


def _conclude(
    output: Output,
    photos: Sequence[Photo],
    own: Sequence[Photo],
    rejected: Set[str],
    upright: bool,
    progress: bool,
    is_idle: bool = False,
) -> Report:
    """Writes the ratios and review files from all shards' work so far, and thumbnails for the `own` photos."""
    kept = {photo.key: photo for photo in photos if photo.key not in rejected}
    _note_rejected(output, own)
    entries = output.entries()
    while True:
        seen = {key: entries[key] for key in kept if key in entries}
        with_rejected = review({key: entries[key] for photo in photos if (key := photo.key) in entries})
        notes = with_rejected.without(rejected)
        is_turned = upright and any(entry.turn is not None for entry in entries.values())
        output.write_ratios(entries)
        if seen:
            with output.replacing(output.path / REVIEW_NAME) as part:
                write_table(part, ("photo", "note"), (notes.doubtful | notes.missed).items())
            # The sheet shows photos, which an idle run must not read.
            shown, state = output.path / JOURNAL_NAME / "sheet", _state_of(seen)
            if not (is_idle and shown.exists() and shown.read_bytes() == state and (output.path / SHEET_NAME).exists()):
                write_sheet(output, notes, kept, upright)
                output.write(shown, state)
        if has_page := bool(entries):
            write_page(output, with_rejected, photos, entries, rejected, is_turned)
        if (output.path / JOURNAL_NAME).is_dir():
            output.mark_unfinished(len(seen) < len(kept))
        # Repeat if the last shard finished meanwhile, since this process may have overwritten that shard's files.
        written, entries = entries, output.entries()
        if entries == written or not kept.keys() <= entries.keys():
            break
    output.remove_empty_folders()
    readable = [photo for photo in own if photo.key in entries and entries[photo.key].size]
    write_thumbnails(output, readable, entries, is_turned, progress)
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


def _note_rejected(output: Output, photos: Sequence[Photo]) -> None:
    """Gives an entry to each photo that was listed before it was cut, so that its line moves and ends with it."""
    if (listed := read_rejected(output.path)) and (output.path / JOURNAL_NAME).is_dir():
        unknown = listed - latest_entries(output.path).keys()
        for photo in (photo for photo in photos if photo.key in unknown):
            entry = Entry(FAILED, reason="not cut, since it was rejected", prompts=output.prompt_sums[photo.class_name])
            output.note(photo.key, output.located(entry, photo, fingerprint(photo.path)))


def _state_of(entries: Mapping[str, Entry]) -> bytes:
    digest = hashlib.sha256()
    for key, entry in entries.items():
        digest.update(ascii((key, entry)).encode())
    return digest.digest()
