"""The output folder: ForNet's files, the record of settings, and the journal of each photo's outcome."""

import io
import json
import os
import time
import uuid
import zlib
from collections.abc import Mapping, Set
from contextlib import AbstractContextManager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from filelock import FileLock
from PIL import Image

from dali_foraug import __version__
from dali_foraug._cutouts.currency import MASKS_NAME, kept_mask_path, unfinished_mark
from dali_foraug._cutouts.fingerprints import Fingerprint, fingerprint
from dali_foraug._cutouts.journal import (
    DONE,
    JOURNAL_NAME,
    OUTDATED,
    REMOVED_NAME,
    Entry,
    journal_files,
    journal_line,
    latest_entries,
)
from dali_foraug._cutouts.record import FORMAT_VERSION, RECORD_NAME, RunRecord, read_record
from dali_foraug._cutouts.rejected import REJECTED_NAME, line_for, read_rejected, rejected_lines
from dali_foraug._labels.files import SPLITS, Photo, is_hidden
from dali_foraug._support.files import atomic_write
from dali_foraug._support.spelling import composed
from dali_foraug.errors import UsageError

from .settings import LIGHT_DETECTOR, NO_INFILL
from .stages import Concept

BORDERS_NAME = "borders"
_THUMBNAILS_NAME = "thumbnails"  # as in pictures.js
_LONGEST_FILE_NAME = 255  # bytes
# A failed photo's error may ask for one of these settings, so a later run may add it. Each is recorded only if given.
_LATE_SETTINGS = ("mask_values", "border_values", "category")
# A retry may change how objects are found, but not these settings, so that its pairs match the existing pairs.
_KEPT_IN_RETRIES = ("infill", "infill_model", "grow", "max_side")
# These may change between runs, since the journal shows which photos they affect.
_ORIENTATION = ("upright", "upright_is_chosen")


def prompts_in_use(folder: Path) -> dict[str, list[str]]:
    """The recorded prompts of the classes that have cut-outs."""
    if (record := read_record(folder)) is None:
        return {}
    cut = {composed(path.name) for path in folder.glob("*/foregrounds/*") if any(path.rglob("*.WEBP"))}
    return {name: texts for name, texts in record.prompts.items() if name in cut}


def would_turn(folder: Path, record: RunRecord, upright: bool) -> bool:
    """Whether a photo that has a cut-out would, or for all that its entry says might, now lie another way."""
    return record.upright != upright and any(
        entry.turn is not None if entry.content else record.upright or entry.sideways is not False
        for entry in latest_entries(folder).values()
        if entry.status == DONE
    )


def pair_paths(folder: Path, key: str) -> tuple[Path, Path]:
    split, name = key.split("/", 1)
    return folder / split / "foregrounds" / f"{name}.WEBP", folder / split / "backgrounds" / f"{name}.JPEG"


def fits_a_file_name(photo: Photo) -> bool:
    return len(os.fsencode(f"{os.path.basename(photo.stem)}.WEBP")) <= _LONGEST_FILE_NAME


def kept_border_path(folder: Path, key: str) -> Path:
    return folder / BORDERS_NAME / f"{key}.png"


def thumbnail_path(folder: Path, key: str) -> Path:
    return folder / _THUMBNAILS_NAME / f"{key}.JPEG"


class Output:
    """One run's view of the folder. Files are written atomically, and the journal lists only complete pairs.

    Any number of processes may share a folder, since each appends to its own journal file. Within a process, one thread
    at a time may write. A retry leaves the recorded settings and prompts in force, and adds its own to the record's
    `retries`. A cut-out's files are never overwritten or deleted, since the user may have edited them.
    """

    def __init__(
        self,
        path: Path,
        settings: dict[str, Any],
        concepts: Mapping[str, Concept],
        is_retry: bool = False,
        photos: Path = Path(),
    ) -> None:
        self.path, self._home, self._photos = path, path.resolve(), photos
        self.relative = cache(partial(_relative, start=self._home))
        self.has_backgrounds = settings.get("infill") != NO_INFILL
        self._settings = settings
        self.is_retry = is_retry
        self._prompts = {name: [str(prompt) for prompt in concept.prompts] for name, concept in concepts.items()}
        if is_retry and (record := read_record(path)):
            if other := {
                name: texts for name, texts in self._prompts.items() if texts and texts != record.prompts.get(name)
            }:
                self._settings = settings | {"prompts": other}
            self._prompts |= record.prompts
        self.prompt_sums = {name: zlib.crc32(json.dumps(texts).encode()) for name, texts in self._prompts.items()}
        self._name = uuid.uuid4().hex[:8]
        self._vacated: set[Path] = set()

    @cached_property
    def _journal(self) -> Path:
        """Sorts after each journal file that this run has read, even if another machine's clock is ahead."""
        times = [int(start) + 1 for path in journal_files(self.path) if (start := path.name[:19]).isdecimal()]
        return self.path / JOURNAL_NAME / f"{max([time.time_ns(), *times])}-{self._name}.jsonl"

    def check(self) -> RunRecord | None:
        """Refuses a folder that holds anything but work done with these settings."""
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file. Give a new or empty folder.")
        names = os.listdir(self.path) if self.path.exists() else []
        if (record := read_record(self.path)) is None:
            if any(name.lower() not in (JOURNAL_NAME, REJECTED_NAME) and not is_hidden(name) for name in names):
                raise UsageError(f"{self.path} holds files that segment did not write. Give a new or empty folder.")
            return None
        ours = dict.fromkeys(_LATE_SETTINGS) | self._settings
        if self.is_retry:
            if would_turn(self.path, record, self._settings["upright"]):
                option = "--no-upright" if record.upright else "--upright"
                raise UsageError(f"{self.path} was made without {option}. Run its own command with that first.")
            ours = {name: ours[name] for name in _KEPT_IN_RETRIES}
        theirs = {name: value for name, value in record.settings.items() if name not in _ORIENTATION}
        if theirs.get("detector") == LIGHT_DETECTOR and theirs.get("threshold") is None:
            theirs["threshold"] = 0.05  # releases up to 0.3 did not record it
        if changed := [name for name, value in ours.items() if theirs.get(name, value) != value]:
            changes = "; ".join(f"{name} {theirs[name]}, not {ours[name]}" for name in changed)
            remedy = "Use its settings, or a new folder."
            if set(changed) <= {"infill", "infill_model", "grow"}:
                remedy += f" With --masks {self.path}, a new folder takes these masks and runs only the infill."
            elif set(changed).isdisjoint(_KEPT_IN_RETRIES):
                remedy += " With --retry-misses, these settings are tried on the photos that have no cut-out."
            raise UsageError(f"{self.path} was made with {changes}. {remedy}")
        for name, texts in prompts_in_use(self.path).items():
            if self._prompts.get(name, texts) != texts:
                raise UsageError(
                    f"{self.path} has cut-outs of {name} from the prompts {texts}, not {self._prompts[name]}. Use the "
                    "same prompts, or delete that class's foregrounds to have it done again."
                )
        return record

    def claim(self) -> None:
        """Records the settings, which also upgrades a folder of an earlier format version."""
        (self.path / JOURNAL_NAME).mkdir(parents=True, exist_ok=True)
        old = self.check()
        new = RunRecord(
            FORMAT_VERSION, self._settings, (old.prompts if old else {}) | self._prompts, old.retries if old else []
        )
        if old and self.is_retry:
            orientation = {name: self._settings[name] for name in _ORIENTATION}
            retries = old.retries + [self._settings] * (self._settings not in old.retries)
            new = new._replace(settings=old.settings | orientation, retries=retries)
        if new != old:
            record = {"written_by": f"dali-foraug {__version__}", **new._asdict()}
            self.write(self.path / RECORD_NAME, json.dumps(record, indent=1, sort_keys=True).encode())
            self.check()  # another process may have claimed the folder at the same moment

    def locked(self) -> FileLock:
        return FileLock(self.path / JOURNAL_NAME / "lock")

    def mark_unfinished(self, is_unfinished: bool = True) -> None:
        if is_unfinished:
            unfinished_mark(self.path).touch()
        else:
            unfinished_mark(self.path).unlink(missing_ok=True)

    def located(self, entry: Entry, photo: Photo, content: Fingerprint | None) -> Entry:
        """The entry, with where and what its photo is now."""
        file = os.path.relpath(photo.path, self._photos)
        return entry._replace(content=content, folder=self.relative(self._photos), file=file)

    def is_from_elsewhere(self, entry: Entry | None) -> bool:
        """Whether its photo lies outside this run's folder of photos, or may do so for all that the entry says."""
        if entry is None or not entry.file:
            return entry is not None
        path = Path(os.path.normpath(self._home / entry.folder / entry.file))
        return not path.is_relative_to(self._photos.resolve()) and os.path.exists(path)

    def save_pair(
        self,
        key: str,
        entry: Entry,
        foreground: Image.Image,
        background: Image.Image,
        mask: np.ndarray,
        border: np.ndarray | None,
    ) -> None:
        foreground_path, background_path = pair_paths(self.path, key)
        # `exact` keeps the colour under transparent pixels, or lossy compression would discolour the edge.
        self.write(foreground_path, encode(foreground, "WEBP", quality=95, exact=True))
        if self.has_backgrounds:
            self.write(background_path, encode(background, "JPEG", quality=90))
        if entry.is_edited:
            self.note(key, entry)
            return
        if border is not None:
            self.write(kept_border_path(self.path, key), encode(Image.fromarray(border), "PNG"))
        # The mask appears only after its line, since one that the journal does not know is taken for the user's.
        with self.replacing(kept_mask_path(self.path, key)) as part:
            Image.fromarray(mask).save(part, "PNG")
            self.note(key, entry._replace(mask=fingerprint(part)))

    def set_aside(self, key: str, folder: Path | None = None, keep_mask: bool = False) -> None:
        """Moves the files of a cut-out to where `pack` does not look."""
        folder = folder or self.path / REMOVED_NAME / key / str(time.time_ns())
        for name, path in self._files(key).items():
            # A copy from macOS may spell the accents otherwise.
            path = path if os.path.lexists(path) else self.path / normalize("NFD", str(path.relative_to(self.path)))
            if os.path.lexists(path) and not (keep_mask and path.suffix == ".png"):
                folder.mkdir(parents=True, exist_ok=True)
                path.replace(folder / name)
                self.vacate(path.parent)

    def bring_back(self, key: str, folder: Path) -> None:
        files = {folder / name: path for name, path in self._files(key).items() if (folder / name).exists()}
        if any(map(os.path.lexists, files.values())):
            self.set_aside(key)
        for aside, path in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            aside.replace(path)

    def vacate(self, folder: Path) -> None:
        self._vacated.add(folder)

    def remove_empty_folders(self) -> None:
        """`pack` would take one for a class or a split."""
        for folder in self._vacated:
            with suppress(OSError):
                os.removedirs(folder)

    def note(self, key: str, entry: Entry) -> None:
        with suppress(OSError):
            thumbnail_path(self.path, key).unlink()  # the photo may have been fixed or rotated
        with self._journal.open("a") as file:
            file.write(journal_line(key, entry))

    def entries(self) -> dict[str, Entry]:
        """Each photo's latest entry, unless it is outdated, its class has other prompts now, or a file is gone."""
        whole, masks = self._keys_in("*/foregrounds", ".WEBP"), self._keys_in(f"{MASKS_NAME}/*", ".png")
        if self.has_backgrounds:
            whole &= self._keys_in("*/backgrounds", ".JPEG")
        return {
            key: entry
            for key, entry in latest_entries(self.path).items()
            if entry.status != OUTDATED
            and self.prompt_sums.get(key.split("/")[1], entry.prompts) == entry.prompts
            and (entry.status != DONE or (key in whole and (key in masks or not entry.mask)))
        }

    def keys_with_files(self) -> set[str]:
        pairs = self._keys_in("*/foregrounds", ".WEBP") | self._keys_in("*/backgrounds", ".JPEG")
        return pairs | self._keys_in(f"{MASKS_NAME}/*", ".png")

    def change_rejected(self, lift: Set[str] = frozenset(), add: Set[str] = frozenset()) -> None:
        """A rejection is of one cut-out, so it moves and ends with it. A lifted line stays as a comment."""
        lines = list(rejected_lines(self.path))
        texts = [f"# {text} (its photo or mask has changed)" if key in lift else text for text, key in lines]
        texts += map(line_for, sorted(add - {key for _, key in lines}))
        if texts != [text for text, _ in lines]:
            lists = [path for path in self.path.iterdir() if path.name.lower() == REJECTED_NAME]
            first, *others = lists or [self.path / REJECTED_NAME]
            self.write(first, "".join(f"{text}\n" for text in texts).encode())
            for path in others:  # the first now holds their lines
                path.unlink()

    def inherited(self) -> frozenset[str]:
        """Returns the rejected keys inherited from the output that supplied the masks. A retry has only this copy."""
        return read_rejected(self.path / JOURNAL_NAME)

    def keep_inherited(self, keys: Set[str]) -> None:
        if keys != self.inherited():
            (self.path / JOURNAL_NAME).mkdir(parents=True, exist_ok=True)
            self.write(self.path / JOURNAL_NAME / REJECTED_NAME, "\n".join(map(line_for, sorted(keys))).encode())

    def thumbnail_keys(self) -> set[str]:
        root = self.path / _THUMBNAILS_NAME
        return {composed(str(path.relative_to(root)).removesuffix(".JPEG")) for path in root.rglob("*.JPEG")}

    def write_ratios(self, entries: Mapping[str, Entry]) -> None:
        ratios: dict[str, dict[str, float]] = {}
        for key, entry in entries.items():
            if entry.status == DONE:
                split, name = key.split("/", 1)
                ratios.setdefault(split, {})[f"{split}/backgrounds/{name}.JPEG"] = entry.ratio
        for split in SPLITS:
            path = self.path / f"fg_bg_ratios_{split}.json"
            if split in ratios:
                self.write(path, json.dumps(ratios[split], indent=0, sort_keys=True).encode())
            else:
                path.unlink(missing_ok=True)

    def write(self, path: Path, data: bytes) -> None:
        with self.replacing(path) as part:
            part.write_bytes(data)

    def replacing(self, path: Path) -> AbstractContextManager[Path]:
        """Writes atomically through a file beside the journal, so a killed run leaves no debris among the images."""
        return atomic_write(path, self.path / JOURNAL_NAME / f"{self._name}.part")

    def _files(self, key: str) -> dict[str, Path]:
        """A cut-out's files, by the names that they have when set aside."""
        foreground, background = pair_paths(self.path, key)
        mask, border = kept_mask_path(self.path, key), kept_border_path(self.path, key)
        return {"mask.png": mask, "border.png": border, "foreground.WEBP": foreground, "background.JPEG": background}

    def _keys_in(self, pattern: str, suffix: str) -> set[str]:
        """Lists the folders, since a million stat calls would take many minutes on network storage."""
        return {
            composed(f"{split}{folder.removeprefix(str(root))}/{name.removesuffix(suffix)}")
            for split in SPLITS
            for root in [self.path / pattern.replace("*", split)]
            for folder, _, names in os.walk(root)
            for name in names
            if name.endswith(suffix) and not is_hidden(name) and folder != str(root)
        }


def _relative(path: Path, start: Path) -> str:
    return os.path.relpath(path.resolve(), start)


def encode(image: Image.Image, image_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
