"""Runs one process's batches: reads the photos, passes them through the pipeline and writes the results."""

import logging
from collections.abc import Mapping, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from dali_foraug._cutouts.journal import DONE, FAILED, NOTHING_FOUND, Entry
from dali_foraug._labels.files import Photo
from dali_foraug.errors import SetupError, UsageError

from .inputs import Inputs
from .masks import count_pieces, edge_share
from .pipeline import Failed, NothingFound, Outcome, Pipeline, Subject

log = logging.getLogger("dali_foraug")

_READERS = 4
_MOST_FAILURES = 20  # model failures with no successful cut-out in between
_MOST_FIRST_FAILURES = 100  # failures of any kind before the first photo that does not fail


def batches_with(photos: Sequence[Photo], wanted: Set[str], batch_size: int) -> list[Sequence[Photo]]:
    """The batches that hold a wanted photo.

    Floating-point rounding depends on the rest of the batch. So batches are cut from the whole list and run whole, even
    if some of their photos are finished or belong to another shard.
    """
    batches = (photos[start : start + batch_size] for start in range(0, len(photos), batch_size))
    return [batch for batch in batches if any(photo.key in wanted for photo in batch)]


@dataclass
class BatchRunner:
    """Processes and writes the wanted photos. Other threads read the next batch and write the previous batch."""

    pipeline: Pipeline
    inputs: Inputs
    earlier: Mapping[str, Entry]
    wanted: Set[str]
    new: Set[str]  # the wanted photos that have not failed before
    bar: tqdm
    _failures: int = 0
    _first_failures: int = 0
    _only_failed: bool = True

    def run(self, batches: Sequence[Sequence[Photo]]) -> None:
        with ThreadPoolExecutor(_READERS) as readers, ThreadPoolExecutor(1) as writer, logging_redirect_tqdm():
            reading = readers.map(self._read, batches[0])
            writing: Future[None] = writer.submit(self._write, [], [], [])
            for batch, following in zip(batches, [*batches[1:], []], strict=True):
                with self.pipeline.stopwatch("wait"):
                    inputs, entries = zip(*reading, strict=True)
                reading = readers.map(self._read, following)
                outcomes = self._process(batch, inputs)
                with self.pipeline.stopwatch("wait"):
                    writing.result()
                writing = writer.submit(self._write, batch, outcomes, entries)
                self._stop_if_broken(batch, inputs, outcomes)
                self._stop_if_all_fail(batch, outcomes)
            writing.result()

    def _read(self, photo: Photo) -> tuple[Subject | Failed | NothingFound, Entry]:
        return self.inputs.read(photo, self.earlier.get(photo.key))

    def _process(self, batch: Sequence[Photo], inputs: Sequence[Subject | Failed | NothingFound]) -> list[Outcome]:
        subjects = {photo.key: each for photo, each in zip(batch, inputs, strict=True) if isinstance(each, Subject)}
        if self.wanted.isdisjoint(subjects):  # as when a damaged photo is tried again
            return [NothingFound("not wanted") if isinstance(each, Subject) else each for each in inputs]
        results = iter(self.pipeline.run(list(subjects.values())))
        return [next(results) if isinstance(each, Subject) else each for each in inputs]

    def _stop_if_broken(
        self, batch: Sequence[Photo], inputs: Sequence[Subject | Failed | NothingFound], outcomes: Sequence[Outcome]
    ) -> None:
        """Stops on repeated model failures. Bad inputs and earlier failures do not count, so a rerun gets further."""
        error = ""
        for photo, each, outcome in zip(batch, inputs, outcomes, strict=True):
            if not isinstance(outcome, Failed | NothingFound):
                self._failures = 0
            elif isinstance(each, Subject) and isinstance(outcome, Failed) and photo.key in self.new:
                self._failures += 1
                error = f"{photo.path}: {outcome.reason}"
        if self._failures >= _MOST_FAILURES:
            raise SetupError(
                f"the models failed on {self._failures} photos, with no cut-out between them. The last was {error}. "
                "Mend that and run the same command, which resumes, or give other models and a new folder."
            )

    def _stop_if_all_fail(self, batch: Sequence[Photo], outcomes: Sequence[Outcome]) -> None:
        """Stops if the first photos all fail, which points to a fault in the whole input."""
        for photo, outcome in zip(batch, outcomes, strict=True):
            if not isinstance(outcome, Failed):
                self._only_failed &= photo.key not in self.wanted
            elif self._only_failed and photo.key in self.new:
                self._first_failures += 1
                if self._first_failures == _MOST_FIRST_FAILURES:
                    raise UsageError(
                        f"the first {_MOST_FIRST_FAILURES} photos all failed. The last was {photo.path}: "
                        f"{outcome.reason.rstrip('.')}. Mend that, or run the same command to go on past them."
                    )

    def _write(self, batch: Sequence[Photo], outcomes: Sequence[Outcome], entries: Sequence[Entry]) -> None:
        output, annotations = self.inputs.output, self.inputs.annotations
        for photo, outcome, entry in zip(batch, outcomes, entries, strict=True):
            if photo.key not in self.wanted:
                continue
            output.set_aside(photo.key, keep_mask=entry.is_edited)
            if isinstance(outcome, Failed | NothingFound):
                status = FAILED if isinstance(outcome, Failed) else NOTHING_FOUND
                log.warning("%s: %s: %s", photo.path, status, outcome.reason)
                output.note(photo.key, entry._replace(status=status, reason=outcome.reason))
            else:
                inherited = annotations.probabilities.get(photo.key) if annotations and not entry.is_edited else None
                entry = entry._replace(
                    status=DONE,
                    ratio=outcome.ratio,
                    edge_share=round(edge_share(outcome.mask), 3),
                    pieces=count_pieces(outcome.mask),
                    probabilities=[round(each, 3) for each in outcome.probabilities or ()] or inherited,
                    predicted_iou=outcome.predicted_iou and round(outcome.predicted_iou, 3),
                )
                output.save_pair(photo.key, entry, outcome.foreground, outcome.background, outcome.mask, outcome.border)
            self.bar.update()
