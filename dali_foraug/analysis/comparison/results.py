"""Stores finished runs in the output folder: one file per run, with the run's settings."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..._support.files import atomic_write, read_whole
from ...errors import UsageError

FORMAT_VERSION = 1
RUNS_NAME = "finished-runs"


class Result(NamedTuple):
    accuracy: float  # on the untouched validation photos, from 0 to 1
    classes: dict[str, float]  # the accuracy of each class that has validation photos
    mistakes: dict[str, dict[str, int]]  # for each class, how often each other class was predicted
    biases: dict[str, float | None]


Results = dict[tuple[str, int], Result]  # by the arm's name and the seed


class ResultFolder:
    """Any number of processes may share the folder without locks, since each run's file is written atomically."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path, self._runs, self._settings = path, path / RUNS_NAME, settings

    def refuse_to_overwrite(self, names: Iterable[str]) -> None:
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file. Give -o a folder.")
        taken = [name for name in names if (self.path / name).exists()]
        if taken and not self._runs.is_dir():
            raise UsageError(f"{self.path / taken[0]} is not compare's, and would be overwritten. Give another -o.")

    def create(self) -> None:
        self._runs.mkdir(parents=True, exist_ok=True)
        if not os.access(self._runs, os.W_OK):
            raise UsageError(f"cannot write into {self._runs}. Give another -o.")

    def read(self) -> Results:
        """Raises UsageError if any run there was made with other settings."""
        return dict(map(self._read_run, sorted(self._runs.glob("[!.]*.json"))))

    def save(self, arm: str, seed: int, result: Result) -> None:
        self.read()  # a job with other settings may have started at the same time
        record = {"version": FORMAT_VERSION, "settings": self._settings, "arm": arm, "seed": seed, **result._asdict()}
        with atomic_write(self._runs / f"{arm}-seed{seed}.json") as scratch:
            scratch.write_text(json.dumps(record, indent=1))

    def _read_run(self, path: Path) -> tuple[tuple[str, int], Result]:
        try:
            record = json.loads(read_whole(path))
            if is_known := record["version"] <= FORMAT_VERSION:
                key, theirs = (str(record["arm"]), int(record["seed"])), dict(record["settings"])
                classes = {name: float(value) for name, value in record["classes"].items()}
                biases = {name: None if value is None else float(value) for name, value in record["biases"].items()}
                mistakes = {name: {k: int(n) for k, n in own.items()} for name, own in record["mistakes"].items()}
                result = Result(float(record["accuracy"]), classes, mistakes, biases)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
            raise UsageError(f"{path} is damaged. Delete it, and that run will be repeated.") from None
        if not is_known:
            raise UsageError(f"{path} was written by a later release. Upgrade dali-foraug, or give another -o.")
        ours = self._settings
        # The decoder may differ, as the device may, since its default follows the device.
        if changed := [
            name for name in {**theirs, **ours} if theirs.get(name) != ours.get(name) and name != "--decoder"
        ]:
            changes = "; ".join(f"{name}: {_shown(theirs, name)}, not {_shown(ours, name)}" for name in changed)
            raise UsageError(f"{path} was made with other settings ({changes}). Use those, or give another -o.")
        return key, result


def _shown(settings: Mapping[str, Any], name: str) -> str:
    return "the default" if name not in settings else "none" if settings[name] is None else str(settings[name])
