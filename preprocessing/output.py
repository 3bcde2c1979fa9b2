"""The output folder: ForNet's files, the record of settings, and the journal of each photo's outcome."""

import io
import json
import os
import time
import uuid
import zlib
from collections.abc import Mapping, Set
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dali_foraug import __version__
from dali_foraug._cutouts.journal import DONE, JOURNAL_NAME, Entry, read_journal
from dali_foraug._cutouts.rejected import REJECTED_NAME, line_for, read_rejected
from dali_foraug._labels.files import is_hidden
from dali_foraug._support.files import atomic_write, read_whole
from dali_foraug._support.spelling import composed
from dali_foraug.errors import UsageError

from .settings import LIGHT_DETECTOR, NO_INFILL
from .stages import Concept

FORMAT_VERSION = 3
RECORD_NAME = "segment.json"
MASKS_NAME = "masks"
BORDERS_NAME = "borders"
_THUMBNAILS_NAME = "thumbnails"  # as in page.html
# A failed photo's error may ask for one of these settings, so a later run may add it. Each is recorded only if given.
_LATE_SETTINGS = ("upright", "mask_values", "border_values", "category")
# A retry may change how objects are found, but not these settings, so that its pairs match the existing pairs.
_KEPT_IN_RETRIES = ("infill", "infill_model", "grow", "max_side", "upright")


class RunRecord(NamedTuple):
    version: int
    settings: dict[str, Any]
    prompts: dict[str, list[str]]
    retries: list[dict[str, Any]]  # the settings of each --retry-misses run; added in version 3


def read_record(folder: Path) -> RunRecord | None:
    path = folder / RECORD_NAME
    if not path.is_file():
        return None
    try:
        record = json.loads(read_whole(path))
        if record["version"] <= FORMAT_VERSION:
            prompts = {composed(name): texts for name, texts in dict(record["prompts"]).items()}
            if not all(type(texts) is list and {str} >= set(map(type, texts)) for texts in prompts.values()):
                raise ValueError
            settings = dict(record["settings"])
            if settings.get("detector") == LIGHT_DETECTOR and settings.get("threshold") is None:
                settings["threshold"] = 0.05  # releases up to 0.3 did not record it, and a mismatch error prints it
            return RunRecord(record["version"], settings, prompts, list(record.get("retries", ())))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Restore it, or give a new folder.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{path} is damaged. Restore it, or give a new folder.") from None
    raise UsageError(f"{path} was written by a later release. Upgrade dali-foraug, or give a new folder.")


def prompts_in_use(folder: Path) -> dict[str, list[str]]:
    """The recorded prompts of the classes that have cut-outs."""
    if (record := read_record(folder)) is None:
        return {}
    cut = {composed(path.name) for path in folder.glob("*/foregrounds/*") if any(path.rglob("*.WEBP"))}
    return {name: texts for name, texts in record.prompts.items() if name in cut}


def pair_paths(folder: Path, key: str) -> tuple[Path, Path]:
    split, name = key.split("/", 1)
    return folder / split / "foregrounds" / f"{name}.WEBP", folder / split / "backgrounds" / f"{name}.JPEG"


def kept_mask_path(folder: Path, key: str) -> Path:
    return folder / MASKS_NAME / f"{key}.png"


def kept_border_path(folder: Path, key: str) -> Path:
    return folder / BORDERS_NAME / f"{key}.png"


def thumbnail_path(folder: Path, key: str) -> Path:
    return folder / _THUMBNAILS_NAME / f"{key}.JPEG"


class Output:
    """One run's view of the folder. Files are written atomically, and the journal lists only complete pairs.

    Any number of processes may share a folder without locks, since each appends to its own journal file. Within a
    process, one thread at a time may write. A retry leaves the recorded settings and prompts in force, and adds its own
    to the record's `retries`.
    """

    def __init__(
        self, path: Path, settings: dict[str, Any], concepts: Mapping[str, Concept], is_retry: bool = False
    ) -> None:
        self.path = path
        self.has_backgrounds = settings.get("infill") != NO_INFILL
        self._settings = settings
        self._is_retry = is_retry
        self._prompts = {name: [str(prompt) for prompt in concept.prompts] for name, concept in concepts.items()}
        if is_retry and (record := read_record(path)):
            if other := {
                name: texts for name, texts in self._prompts.items() if texts and texts != record.prompts.get(name)
            }:
                self._settings = settings | {"prompts": other}
            self._prompts |= record.prompts
        self._prompt_sums = {name: zlib.crc32(json.dumps(texts).encode()) for name, texts in self._prompts.items()}
        # Named by time, so that a later run's entry for a photo overrides an earlier run's.
        self._journal = path / JOURNAL_NAME / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"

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
        if self._is_retry:
            if ours["upright"] and "upright" not in record.settings:
                raise UsageError(f"{self.path} was made without --upright. Run its own command with that first.")
            ours = {name: ours[name] for name in _KEPT_IN_RETRIES}
        if changed := [name for name, value in ours.items() if record.settings.get(name, value) != value]:
            changes = "; ".join(
                "--upright" if name == "upright" else f"{name} {record.settings[name]}, not {ours[name]}"
                for name in changed
            )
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
        self._journal.parent.mkdir(parents=True, exist_ok=True)
        old = self.check()
        new = RunRecord(
            FORMAT_VERSION, self._settings, (old.prompts if old else {}) | self._prompts, old.retries if old else []
        )
        if old and self._is_retry:
            new = new._replace(
                settings=old.settings, retries=old.retries + [self._settings] * (self._settings not in old.retries)
            )
        if new != old:
            record = {"written_by": f"dali-foraug {__version__}", **new._asdict()}
            self.write(self.path / RECORD_NAME, json.dumps(record, indent=1, sort_keys=True).encode())
            self.check()  # another process may have claimed the folder at the same moment

    def save_pair(
        self, key: str, foreground: Image.Image, background: Image.Image, mask: np.ndarray, border: np.ndarray | None
    ) -> None:
        foreground_path, background_path = pair_paths(self.path, key)
        files = {
            kept_mask_path(self.path, key): encode(Image.fromarray(mask), "PNG"),
            # `exact` keeps the colour under transparent pixels, or lossy compression would discolour the edge.
            foreground_path: encode(foreground, "WEBP", quality=95, exact=True),
        }
        if self.has_backgrounds:
            files[background_path] = encode(background, "JPEG", quality=90)
        if border is None:
            kept_border_path(self.path, key).unlink(missing_ok=True)
        else:
            files[kept_border_path(self.path, key)] = encode(Image.fromarray(border), "PNG")
        for path, data in files.items():
            self.write(path, data)

    def remove_pair(self, key: str) -> None:
        """An earlier run may have left files, which `pack` would take."""
        for path in (*pair_paths(self.path, key), kept_mask_path(self.path, key), kept_border_path(self.path, key)):
            path.unlink(missing_ok=True)

    def note(self, key: str, entry: Entry) -> None:
        thumbnail_path(self.path, key).unlink(missing_ok=True)  # the photo may have been fixed or rotated
        facts = {name: value for name, value in entry._asdict().items() if value != Entry._field_defaults.get(name)}
        with self._journal.open("a") as file:
            file.write(json.dumps({"photo": key, "prompts": self._prompt_sums[key.split("/")[1]], **facts}) + "\n")

    def entries(self) -> dict[str, Entry]:
        """Each photo's latest entry, unless its class has other prompts now, or a file of its pair is gone."""
        entries = {}
        for key, prompts, entry in read_journal(self.path):
            if self._prompt_sums.get(key.split("/")[1], prompts) == prompts:
                entries[key] = entry
        whole = self._keys_in("foregrounds", ".WEBP")
        if self.has_backgrounds:
            whole &= self._keys_in("backgrounds", ".JPEG")
        return {key: entry for key, entry in entries.items() if entry.status != DONE or key in whole}

    def inherited(self) -> frozenset[str]:
        """Returns the rejected keys inherited from the output that supplied the masks. A retry has only this copy."""
        return read_rejected(self._journal.parent, check=False)

    def keep_inherited(self, keys: Set[str]) -> None:
        if keys != self.inherited():
            self._journal.parent.mkdir(parents=True, exist_ok=True)
            self.write(self._journal.with_name(REJECTED_NAME), "\n".join(map(line_for, sorted(keys))).encode())

    def thumbnail_keys(self) -> set[str]:
        root = self.path / _THUMBNAILS_NAME
        return {composed(str(path.relative_to(root)).removesuffix(".JPEG")) for path in root.rglob("*.JPEG")}

    def write_ratios(self, entries: Mapping[str, Entry]) -> None:
        ratios: dict[str, dict[str, float]] = {}
        for key, entry in entries.items():
            if entry.status == DONE:
                split, name = key.split("/", 1)
                ratios.setdefault(split, {})[f"{split}/backgrounds/{name}.JPEG"] = entry.ratio
        for split, own in ratios.items():
            self.write(self.path / f"fg_bg_ratios_{split}.json", json.dumps(own, indent=0, sort_keys=True).encode())

    def write(self, path: Path, data: bytes) -> None:
        with self.replacing(path) as part:
            part.write_bytes(data)

    def replacing(self, path: Path) -> AbstractContextManager[Path]:
        """Writes atomically through a file beside the journal, so a killed run leaves no debris among the images."""
        return atomic_write(path, self._journal.with_suffix(".part"))

    def _keys_in(self, kind: str, suffix: str) -> set[str]:
        """Lists the folders, since a million stat calls would take many minutes on network storage."""
        return {
            composed(f"{root.parent.name}{folder.removeprefix(str(root))}/{name.removesuffix(suffix)}")
            for root in self.path.glob(f"*/{kind}")
            for folder, _, names in os.walk(root)
            for name in names
        }


def encode(image: Image.Image, image_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
