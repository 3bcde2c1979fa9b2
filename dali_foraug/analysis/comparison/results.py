"""Stores finished runs in the output folder: one file per run, with the run's settings."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._support.files import atomic_write, read_whole
from ..._support.options import option, recipe_field
from ...errors import UsageError
from ..bias.intervals import Estimate
from .study import Study

FORMAT_VERSION = 2
RUNS_NAME = "finished-runs"
_DAMAGE = AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError


class Result(NamedTuple):
    answers: dict[str, np.ndarray]  # by split: the label that the model gave each scored photo
    biases: dict[str, Estimate]
    shortcuts: dict[str, Estimate]  # by class: the accuracy that it loses on other classes' backgrounds
    knows_photos: bool = True  # format 1 counted each class's answers, and did not say which photo got which


Results = dict[tuple[str, int], Result]  # by the arm's name and the seed


def earlier_settings(folder: Path) -> dict[str, Any]:
    """The settings of the runs that the folder has, if any, and how many seeds they reach."""
    if not (paths := _run_files(folder)):
        return {}
    seeds = [int(seed) + 1 for path in paths if (seed := path.stem.rpartition("-seed")[2]).isdecimal()]
    return _read_record(paths[0])["settings"] | {"--seeds": max(seeds, default=0)}


class ResultFolder:
    """Any number of processes may share the folder without locks, since each run's file is written atomically."""

    def __init__(self, path: Path, study: Study) -> None:
        self.path, self._runs, self._study = path, path / RUNS_NAME, study

    def refuse_to_overwrite(self, names: Iterable[str]) -> None:
        if self.path.is_file():
            raise UsageError(f"{self.path} is a file. Give {option('output')} a folder.")
        taken = [name for name in names if (self.path / name).exists()]
        if taken and not self._runs.is_dir():
            raise UsageError(f"{self.path / taken[0]} is not compare's, and would be overwritten. Give {_another()}.")

    def create(self) -> None:
        self._runs.mkdir(parents=True, exist_ok=True)
        if not os.access(self._runs, os.W_OK):
            raise UsageError(f"cannot write into {self._runs}. Give {_another()}.")

    def read(self) -> Results:
        """Raises UsageError if any run there was made with other settings."""
        return dict(map(self._read_run, _run_files(self.path)))

    def save(self, arm: str, seed: int, result: Result) -> None:
        record = {
            "version": FORMAT_VERSION,
            "settings": self._study.settings(),
            "arm": arm,
            "seed": seed,
            "biases": {name: astuple(estimate) for name, estimate in result.biases.items()},
            "shortcuts": {name: astuple(estimate) for name, estimate in result.shortcuts.items()},
            "answers": {split: answers.tolist() for split, answers in result.answers.items()},
        }
        with atomic_write(self._runs / f"{arm}-seed{seed}.json") as scratch:
            scratch.write_text(json.dumps(record))

    def _read_run(self, path: Path) -> tuple[tuple[str, int], Result]:
        record, ours = _read_record(path), self._study.settings()
        theirs = record["settings"]
        # The decoder may differ, as the device may, since its default follows the device.
        if changed := [name for name in theirs | ours if theirs.get(name) != ours.get(name) and name != "--decoder"]:
            changes = "; ".join(f"{_named(name)}: {_shown(theirs, name)}, not {_shown(ours, name)}" for name in changed)
            raise UsageError(f"{path} was made with other settings ({changes}). Use those, or give {_another()}.")
        if record["version"] == 1 and (copies := self._study.photos.copies):
            raise UsageError(
                f"{path} is from release 0.4, whose scores count copies of other photos. This pack has {copies:,}. "
                f"Give {_another()}, to train again."
            )
        try:
            result = _from_format_1(record, self._study) if record["version"] == 1 else _from_format_2(record)
            for split, answers in result.answers.items():
                is_label = np.isin(answers, np.arange(len(self._study.pack.classes)))
                if answers.shape != self._study.photos.scored[split].labels.shape or not is_label.all():
                    raise ValueError
            return (str(record["arm"]), int(record["seed"])), result
        except _DAMAGE:
            raise _damaged(path) from None


def _run_files(folder: Path) -> list[Path]:
    return sorted((folder / RUNS_NAME).glob("[!.]*.json"))


def _read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(read_whole(path))
        if record["version"] <= FORMAT_VERSION:
            return {**record, "settings": dict(record["settings"])}
    except _DAMAGE:
        raise _damaged(path) from None
    raise UsageError(f"{path} was written by a later release. Upgrade dali-foraug, or give {_another()}.")


def _from_format_2(record: Mapping[str, Any]) -> Result:
    def estimates(field: str) -> dict[str, Estimate]:
        return {
            name: Estimate(float(value), *(None if end is None else float(end) for end in ends))
            for name, (value, *ends) in record[field].items()
        }

    answers = {split: np.array(record["answers"][split], np.int64) for split in ("val", *record["answers"])}
    return Result(answers, estimates("biases"), estimates("shortcuts"))


def _from_format_1(record: Mapping[str, Any], study: Study) -> Result:
    """Gives each class's mistakes to its first photos."""
    labels, label_of = study.photos.val.labels, {name: label for label, name in enumerate(study.pack.classes)}
    answers = labels.astype(np.int64)
    for name, counts in record["mistakes"].items():
        wrong = np.repeat([label_of[answer] for answer in counts], list(counts.values()))
        answers[np.flatnonzero(labels == label_of[name])[: len(wrong)]] = wrong
    biases = {name: Estimate(float(value), None, None) for name, value in record["biases"].items() if value is not None}
    return Result({"val": answers}, biases, {}, knows_photos=False)


def _damaged(path: Path) -> UsageError:
    return UsageError(f"{path} is damaged. Delete it, and that run will be repeated.")


def _another() -> str:
    return f"another {option('output')}"


def _named(setting: str) -> str:
    if setting.startswith("--set "):
        return recipe_field(setting.removeprefix("--set "))
    return option(setting[2:].replace("-", "_")) if setting.startswith("--") else setting


def _shown(settings: Mapping[str, Any], name: str) -> str:
    return "the default" if name not in settings else "none" if settings[name] is None else str(settings[name])
