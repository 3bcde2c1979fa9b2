"""Finds the photos whose outcome is out of date, though they are still the same photos."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from dali_foraug._cutouts.currency import kept_mask_path
from dali_foraug._cutouts.fingerprints import fingerprint, in_threads, same_content
from dali_foraug._cutouts.journal import DONE, NOTHING_FOUND, OUTDATED, Entry, latest_entries
from dali_foraug._cutouts.record import RunRecord
from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage

from .annotations.kept_masks import locate_cut_out, open_mask, read_kept_mask
from .inputs import Inputs, checksum_of
from .output import kept_border_path, pair_paths
from .photos import read_photo

log = logging.getLogger("dali_foraug")


class _Verdict(NamedTuple):
    entry: Entry | None
    is_outdated: bool = False


def retire_outdated(
    inputs: Inputs, photos: Sequence[Photo], record: RunRecord, splits: Sequence[str]
) -> dict[str, Entry]:
    """Sets aside each outdated cut-out, and lifts its rejection. Returns the photos' entries as they now stand."""
    output, entries = inputs.output, latest_entries(inputs.output.path)
    verdicts = in_threads(lambda photo: _judge(inputs, photo, entries.get(photo.key), record, splits), photos)
    if outdated := {photo.key for photo, verdict in zip(photos, verdicts, strict=True) if verdict.is_outdated}:
        output.mark_unfinished()
        with output.locked():
            output.change_rejected(lift=outdated)
    current = {}
    for photo, (entry, is_outdated) in zip(photos, verdicts, strict=True):
        if entry is None:
            continue
        if is_outdated:
            output.set_aside(photo.key, keep_mask=entry.is_edited)
            entry = entry._replace(status=OUTDATED)
        if entry != entries.get(photo.key):
            output.note(photo.key, entry)
        current[photo.key] = entry
    return current


def _judge(inputs: Inputs, photo: Photo, entry: Entry | None, record: RunRecord, splits: Sequence[str]) -> _Verdict:
    output = inputs.output
    if entry and not entry.content and entry.status in (DONE, NOTHING_FOUND):
        entry, is_same_photo = _adopt(inputs, photo, entry, record)
        if not is_same_photo:
            return _Verdict(entry, True)
    mask = fingerprint(path := kept_mask_path(output.path, photo.key), entry and entry.mask)
    if entry is None:  # a mask may be drawn before the photo is first cut
        return _Verdict(mask and Entry(OUTDATED, mask=mask, is_edited=True))
    if entry.turn is not None and entry.sideways == inputs.orientation.upright:
        return _Verdict(entry._replace(is_edited=False), True)  # an edit lies the other way round
    if mask and not same_content(mask, entry.mask):
        return _Verdict(entry._replace(mask=mask, is_edited=True), True)
    if not mask and entry.is_edited:
        return _Verdict(entry._replace(is_edited=False, mask=None), True)
    entry = entry._replace(mask=mask or entry.mask)
    if entry.prompts != output.prompt_sums[photo.class_name]:
        return _Verdict(entry, True)
    if not _may_have_changed(inputs, photo, entry, splits):
        return _Verdict(entry)
    _, now = inputs.annotate(photo, entry)
    before, after = (each.rescue if output.is_retry else each.annotation for each in (entry, now))
    has_changed = before != after and (bool(before) or entry.status != DONE)
    if has_changed and entry.is_edited:
        log.warning("%s has a new annotation, but your edit of %s stands until you delete it", photo.path, path)
    return _Verdict(now, has_changed and not entry.is_edited)


def _may_have_changed(inputs: Inputs, photo: Photo, entry: Entry, splits: Sequence[str]) -> bool:
    """Annotations that never had the photo say nothing about it, as when each split has a COCO file of its own."""
    if not (annotations := inputs.annotations):
        return False
    if inputs.output.is_retry:
        return bool(entry.rescue) and photo.key in annotations.keys
    if photo.key in annotations.keys:
        return True
    # A split that is left out needs no annotations, so their absence takes nothing back.
    return photo.split in splits and entry.source == inputs.output.relative(annotations.source)


def _adopt(inputs: Inputs, photo: Photo, entry: Entry, record: RunRecord) -> tuple[Entry, bool]:
    """Adds the checksums that outputs before version 4 lack, once the pixels show that they belong together."""
    folder = inputs.output.path
    foreground, path = pair_paths(folder, photo.key)[0], kept_mask_path(folder, photo.key)
    entry = inputs.output.located(entry, photo, fingerprint(photo.path))
    try:
        read = read_photo(photo, inputs.max_side, entry.sideways is False)
        entry = entry._replace(size=read.full_size, turn=read.turn, sideways=read.sideways)
        if entry.status != DONE:
            return entry, True
        if foreground.exists():
            locate_cut_out(read.image, foreground)
        if path.exists() and (kept_border_path(folder, photo.key).exists() or open_mask(path).mean() == entry.ratio):
            entry = entry._replace(mask=fingerprint(path))
            if record.settings.get("masks") == "given" and not record.retries:
                entry = entry._replace(annotation=checksum_of(read_kept_mask(folder, read)))
    except BadImage:
        return entry, False
    return entry, True
