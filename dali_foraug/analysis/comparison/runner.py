"""Trains this process's share of a study's runs, and reports on all finished runs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ..._support.environment.ranks import share_of
from ..._support.spelling import printable
from ..ranks import NoProcessGroupWarning
from .findings import ACCURACY, Findings, find, whole_seeds
from .report import RESULTS_NAME, file_names, policy_for, write_report
from .results import ResultFolder
from .study import Study
from .training import Training
from .trial import seconds_per_run
from .wording import as_text, describe

log = logging.getLogger("dali_foraug")


def run_study(study: Study, out: Path, device: torch.device, shard: tuple[int, int]) -> None:
    folder = ResultFolder(out, study.settings())
    folder.refuse_to_overwrite(file_names(study))
    finished = folder.read()
    # Ordered by seed, so that interim reports have complete pairs and a pair is seldom split across machines.
    runs = [Training(study, arm, seed, device) for seed in range(study.seeds) for arm in study.arms]
    _say(*describe(study))
    if wanted := [run for run in share_of(runs, *shard) if (run.arm.name, run.seed) not in finished]:
        with _each_warning_once():
            _train(study, wanted, folder, f"{len(wanted)} of the {len(runs)} runs")

    findings = _report(study, folder)
    results = folder.read()
    if left := sum((run.arm.name, run.seed) not in results for run in runs):
        _say(f"{left} of the {len(runs)} runs are left to other shards. The last to end writes {out / RESULTS_NAME}.")
    elif findings:
        _say(f"The tables and figures are in {out}, beginning with {RESULTS_NAME}.")
        print(f"\n{as_text(study, findings, bool(policy_for(study, findings)))}", flush=True)


def _train(study: Study, runs: list[Training], folder: ResultFolder, title: str) -> None:
    device = runs[0].device
    seconds = seconds_per_run(study, [arm for arm in study.arms if any(run.arm is arm for run in runs)], device)
    folder.create()
    total = sum(seconds[run.arm.name] for run in runs)
    _say(f"Training {title} on {device} will take about {_duration(total)}. The same command goes on after a stop.")
    # The bar shows only in a terminal. In a job's log, the line after each run is enough.
    with tqdm(total=len(runs) * study.steps, unit="step", smoothing=0, disable=None) as bar, logging_redirect_tqdm():
        for number, run in enumerate(runs, 1):
            name = f"{run.arm.title}, seed {run.seed}"
            bar.set_description(printable(name))
            result = run.run(bar.update)
            folder.save(run.arm.name, run.seed, result)
            _say(f"[{number}/{len(runs)}] {name}: {result.accuracy:.1%}")
            if run.arm is study.arms[-1] and number < len(runs) and (findings := _report(study, folder)):
                changes = ", ".join(f"{each.value:+.1f}" for each in findings.measures[ACCURACY].changes)
                _say(f"    {changes} points over {len(findings.seeds)} seeds so far: see {folder.path / RESULTS_NAME}")


def _report(study: Study, folder: ResultFolder) -> Findings | None:
    findings = None
    # Repeat if another shard finished a seed meanwhile, since this process may have overwritten a newer report.
    while len(seeds := whole_seeds(study, results := folder.read())) >= 2 and (not findings or findings.seeds != seeds):
        findings = find(study, results)
        write_report(study, findings, folder.path)
    return findings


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
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NoProcessGroupWarning)  # each process measures its own runs
            yield
    finally:
        log.removeFilter(is_new)
