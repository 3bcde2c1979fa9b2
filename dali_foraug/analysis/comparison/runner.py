"""Trains this process's share of a study's runs, and reports on all finished runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ..._support.environment.ranks import share_of
from ..._support.spelling import printable
from .findings import find, whole_seeds
from .groups import Groups
from .report import PREDICTIONS_TABLE, RESULTS_NAME, Report, file_names, write_report
from .results import ResultFolder
from .saved_models import MODELS_NAME, save_model
from .study import Study
from .training import Training
from .trial import refuse_an_unused_sweep, seconds_per_run
from .wording import describe

log = logging.getLogger("dali_foraug")


def run_study(study: Study, groups: Groups, out: Path, device: torch.device, shard: tuple[int, int]) -> Report | None:
    folder = ResultFolder(out, study)
    folder.refuse_to_overwrite(file_names(study))
    finished = folder.read()
    # Ordered by seed, so that interim reports have complete pairs and a pair is seldom split across machines.
    runs = [Training(study, arm, seed, device) for seed in range(study.seeds) for arm in study.arms]
    _say(*describe(study))
    if wanted := [run for run in share_of(runs, *shard) if (run.arm.name, run.seed) not in finished]:
        with _each_warning_once():
            _train(study, groups, wanted, folder, f"{len(wanted)} of the {len(runs)} runs")

    results = folder.read()
    report = _report(study, groups, folder)
    if left := sum((run.arm.name, run.seed) not in results for run in runs):
        _say(f"{left} of the {len(runs)} runs are left to other shards. The last to end writes {out / RESULTS_NAME}.")
        return None
    kept = [name for name in (RESULTS_NAME, PREDICTIONS_TABLE, MODELS_NAME) if (out / name).exists()]
    _say(f"The tables and figures are in {out}. Begin with {', '.join(kept)}.")
    return report


def _train(study: Study, groups: Groups, runs: list[Training], folder: ResultFolder, title: str) -> None:
    device = runs[0].device
    seconds = seconds_per_run(study, [arm for arm in study.arms if any(run.arm is arm for run in runs)], device)
    refuse_an_unused_sweep(study, device)
    folder.create()
    total = sum(seconds[run.arm.name] for run in runs)
    _say(f"Training {title} on {device} will take about {_duration(total)}. A rerun goes on after a stop.")
    # The bar shows only in a terminal. In a job's log, the line after each run is enough.
    with tqdm(total=len(runs) * study.steps, unit="step", smoothing=0, disable=None) as bar, logging_redirect_tqdm():
        for number, run in enumerate(runs, 1):
            name = f"{run.arm.title}, seed {run.seed}"
            bar.set_description(printable(name))
            result = run.measure(model := run.train(bar.update))
            folder.read()  # a job with other settings may have started at the same time
            if run.seed == 0:
                save_model(model, study.pack.classes, run.evaluation, folder.path / MODELS_NAME / run.arm.name)
            folder.save(run.arm.name, run.seed, result)
            del model  # before the next one is built
            hits = {split: own == study.photos.scored[split].labels for split, own in result.answers.items()}
            _say(f"[{number}/{len(runs)}] {name}: {', '.join(f'{own.mean():.1%} on {s}' for s, own in hits.items())}")
            if run.arm is study.arms[-1] and number < len(runs) and (report := _report(study, groups, folder)):
                changes = [
                    f"{', '.join(f'{100 * (each.value or 0):+.1f}' for each in by_arm.values())} points on {split}"
                    for split, by_arm in report.changes.items()
                ]
                _say(f"    So far {' and '.join(changes)}: see {folder.path / RESULTS_NAME}")


def _report(study: Study, groups: Groups, folder: ResultFolder) -> Report | None:
    report: Report | None = None
    reported: list[int] = []
    # Repeat if another shard finished a seed meanwhile, since this process may have overwritten a newer report.
    while (seeds := whole_seeds(study, results := folder.read())) != reported and seeds:
        report, reported = write_report(study, find(study, results, groups), groups, folder.path), seeds
    return report


def _say(*lines: str) -> None:
    tqdm.write("\n".join(map(printable, lines)))
    print(end="", flush=True)


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.0f} {unit}"
    return "a minute"


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Logs each warning once, since every run builds the same loaders and would repeat their warnings."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(seen)
        seen.add(record.getMessage())
        return len(seen) > count

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
