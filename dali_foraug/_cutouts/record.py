"""`segment.json`: the version of an output's format, and the settings and prompts that made it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from .._support.files import read_whole
from .._support.spelling import composed
from ..errors import UsageError

FORMAT_VERSION = 4
RECORD_NAME = "segment.json"


class RunRecord(NamedTuple):
    version: int
    settings: dict[str, Any]
    prompts: dict[str, list[str]]
    retries: list[dict[str, Any]]  # the settings of each --retry-misses run; added in version 3

    @property
    def upright(self) -> bool:
        return bool(self.settings.get("upright"))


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
            return RunRecord(record["version"], dict(record["settings"]), prompts, list(record.get("retries", ())))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Restore it, or give a new folder.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{path} is damaged. Restore it, or give a new folder.") from None
    raise UsageError(f"{path} was written by a later release. Upgrade dali-foraug, or give a new folder.")
