"""The output folder: ForNet's files, the record of settings, and the journal of what became of each photo."""

import io
import json
import os
import time
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from dali_foraug import __version__
from dali_foraug.errors import UsageError
from dali_foraug.packing.names import is_hidden

from .stages import Concept

FORMAT_VERSION = 1
RECORD_NAME = "segment.json"
JOURNAL_NAME = "journal"
DONE, NOTHING_FOUND, FAILED = "done", "nothing found", "failed"


class Entry(NamedTuple):
    status: str
    ratio: float = 0.0


class Output:
    """Any number of processes may share one, with no locks: each appends to a journal file of its own."""

    def __init__(self, path: Path, settings: dict[str, Any], concepts: Mapping[str, Concept]) -> None:
        self.path = path
        self._settings = settings
        self._prompts = {name: [str(prompt) for prompt in concept.prompts] for name, concept in concepts.items()}
        self._prompt_sums = {name: zlib.crc32(json.dumps(texts).encode()) for name, texts in self._prompts.items()}
        # Named by time, so that a later run's entry for a photo replaces an earlier one's.
        self._journal = path / JOURNAL_NAME / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"

    def pair_paths(self, key: str) -> tuple[Path, Path]:
        split, name = key.split("/", 1)
        return self.path / split / "foregrounds" / f"{name}.WEBP", self.path / split / "backgrounds" / f"{name}.JPEG"

    def check(self) -> dict[str, list[str]]:
        """Refuses a folder that holds anything but work done with these settings. Returns its prompts."""
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file. Give a new or empty folder.")
        names = os.listdir(self.path) if self.path.exists() else []
        if RECORD_NAME not in names:
            if any(name != JOURNAL_NAME and not is_hidden(name) for name in names):
                raise UsageError(f"{self.path} holds files that segment did not write. Give a new or empty folder.")
            return {}
        settings, prompts = self._read_record()
        if changes := [
            f"{name} {settings.get(name)}, not {value}"
            for name, value in self._settings.items()
            if settings.get(name, value) != value
        ]:
            raise UsageError(f"{self.path} was made with {'; '.join(changes)}. Use its settings, or a new folder.")
        for name, texts in self._prompts.items():
            if prompts.get(name, texts) != texts and any(
                any((split / "foregrounds" / name).rglob("*.WEBP")) for split in self.path.iterdir()
            ):
                raise UsageError(
                    f"{self.path} has cut-outs of {name} from the prompts {prompts[name]}, not {texts}. Use the same "
                    "prompts, or delete that class's foregrounds to have it done again."
                )
        return prompts

    def claim(self) -> None:
        """Records the settings."""
        self._journal.parent.mkdir(parents=True, exist_ok=True)
        recorded = self.check()
        if not self._prompts.items() <= recorded.items():
            record = {
                "version": FORMAT_VERSION,
                "written_by": f"dali-foraug {__version__}",
                "settings": self._settings,
                "prompts": recorded | self._prompts,
            }
            self.write(self.path / RECORD_NAME, json.dumps(record, indent=1, sort_keys=True).encode())
            self.check()  # another process may have claimed it at the same moment

    def save_pair(self, key: str, foreground: Image.Image, background: Image.Image, ratio: float) -> None:
        foreground_path, background_path = self.pair_paths(key)
        # `exact` keeps the colour under transparent pixels, which a lossy edge would otherwise bleed from.
        encoded = encode(foreground, "WEBP", quality=95, exact=True), encode(background, "JPEG", quality=90)
        self.write(foreground_path, encoded[0])
        self.write(background_path, encoded[1])
        self.note(key, DONE, ratio=ratio)

    def remove_pair(self, key: str) -> None:
        """Half of a pair may be left from other prompts."""
        for path in self.pair_paths(key):
            path.unlink(missing_ok=True)

    def note(self, key: str, status: str, **details: Any) -> None:
        entry = {"photo": key, "status": status, "prompts": self._prompt_sums[key.split("/")[1]], **details}
        with self._journal.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def entries(self) -> dict[str, Entry]:
        """The latest word on each photo that still holds: the prompts are the same, and a pair's files are there."""
        entries = {}
        for journal in sorted(self._journal.parent.glob("*.jsonl")):
            with journal.open("rb") as file:
                for line in file:
                    try:
                        entry = json.loads(line)
                    except ValueError:
                        continue  # cut short by a kill, or still being written
                    if self._prompt_sums.get(entry["photo"].split("/")[1], entry["prompts"]) == entry["prompts"]:
                        entries[entry["photo"]] = Entry(entry["status"], entry.get("ratio", 0.0))
        whole = self._keys_in("foregrounds", ".WEBP") & self._keys_in("backgrounds", ".JPEG")
        return {key: entry for key, entry in entries.items() if entry.status != DONE or key in whole}

    def write_ratios(self, entries: Mapping[str, Entry]) -> None:
        ratios: dict[str, dict[str, float]] = {}
        for key, entry in entries.items():
            if entry.status == DONE:
                split, name = key.split("/", 1)
                ratios.setdefault(split, {})[f"{split}/backgrounds/{name}.JPEG"] = entry.ratio
        for split, own in ratios.items():
            self.write(self.path / f"fg_bg_ratios_{split}.json", json.dumps(own, indent=0, sort_keys=True).encode())

    def write(self, path: Path, data: bytes) -> None:
        """Whole or not at all. One thread at a time."""
        part = self._journal.with_suffix(".part")
        with part.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        part.replace(path)

    def _keys_in(self, kind: str, suffix: str) -> set[str]:
        """By listing: a million calls of stat would take many minutes on network storage."""
        return {
            f"{root.parent.name}{folder.removeprefix(str(root))}/{name.removesuffix(suffix)}"
            for root in self.path.glob(f"*/{kind}")
            for folder, _, names in os.walk(root)
            for name in names
        }

    def _read_record(self) -> tuple[dict[str, Any], dict[str, list[str]]]:
        path = self.path / RECORD_NAME
        try:
            record = json.loads(path.read_bytes())
            if record["version"] <= FORMAT_VERSION:
                return dict(record["settings"]), dict(record["prompts"])
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{path} is damaged. Restore it, or give a new folder.") from None
        raise UsageError(f"{path} was written by a later release. Upgrade dali-foraug, or give a new folder.")


def encode(image: Image.Image, image_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
