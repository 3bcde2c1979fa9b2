"""Runs this process's share of a photo folder, reading and writing beside the models."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from dali_foraug.environment.device import choose_device
from dali_foraug.environment.ranks import array_task, launched_tasks
from dali_foraug.errors import UsageError

from .models import first_line
from .output import DONE, FAILED, NOTHING_FOUND, Entry, Output
from .photos import GivenMasks, Photo, find_photos, read_photo
from .pipeline import Failed, Job, NothingFound, Outcome, Pipeline
from .prompts import describe_classes
from .settings import PathLike, Settings, describe
from .sheet import SHEET_NAME, write_sheet
from .stages import Concept

log = logging.getLogger("dali_foraug")

_GPU_BATCH_SIZE = 4
_READERS = 4
_UNSEEN = Entry("unseen")


@dataclass(frozen=True)
class Report:
    """The first four counts are of all the photos, whichever run or shard took them. The rest is of this call."""

    done: int
    nothing_found: int
    failed: int
    remaining: int
    contact_sheet: Path | None
    processed: int = 0
    embedded: int = 0
    seconds: dict[str, float] = field(default_factory=dict)


def segment(
    photos: PathLike,
    out: PathLike,
    settings: Settings | None = None,
    *,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool = True,
) -> Report:
    """Cuts an ImageFolder's photos into ForNet's layout, and skips those that `out` has already."""
    settings = settings or Settings()
    device = choose_device(device)
    index, shards = find_shard(shard)
    if batch_size is None:
        batch_size = _GPU_BATCH_SIZE if device.type == "cuda" else 1
    if batch_size < 1:
        raise UsageError(f"the batch size is {batch_size}. Give 1 or more.")
    if Path(out).resolve().is_relative_to(Path(photos).resolve()):
        raise UsageError(f"{out} lies within {photos}, where it would pass for a class. Give a folder outside it.")
    everything = find_photos(Path(photos))
    masks = None if settings.masks is None else GivenMasks(Path(settings.masks), everything)
    concepts = describe_classes(everything, settings)
    output = Output(Path(out), describe(settings), concepts)
    output.check()

    final = (DONE,) if masks else (DONE, NOTHING_FOUND)  # a given mask may have been mended since
    finished = {key for key, entry in output.entries().items() if entry.status in final}
    # A result depends, in its last bits, on the rest of its batch. So batches are cut from the whole list, whatever
    # is finished and however many shards there are.
    starts = range(index * batch_size, len(everything), shards * batch_size)
    batches = [everything[start : start + batch_size] for start in starts]
    batches = [batch for batch in batches if any(photo.key not in finished for photo in batch)]
    if not batches:
        return _conclude(output, everything)

    pipeline = Pipeline(settings, list(concepts.values()), device)
    output.claim()  # only now, so that models which cannot be had leave the folder free for others
    to_do = sum(photo.key not in finished for batch in batches for photo in batch)
    title = f"shard {index}/{shards}" if shards > 1 else "segment"
    start = time.perf_counter()
    with tqdm(total=to_do, desc=title, unit="photo", smoothing=0.05, disable=not progress) as bar:
        _Shift(pipeline, output, concepts, masks, settings.max_side, finished, bar).work(batches)
    seconds = {**pipeline.stopwatch.seconds, "total": time.perf_counter() - start}
    return replace(_conclude(output, everything), processed=to_do, embedded=pipeline.embedded, seconds=seconds)


@dataclass
class _Shift:
    """While the models work on one batch, threads read the next and write the last."""

    pipeline: Pipeline
    output: Output
    concepts: dict[str, Concept]
    masks: GivenMasks | None
    max_side: int
    finished: set[str]
    bar: tqdm

    def work(self, batches: list[list[Photo]]) -> None:
        with ThreadPoolExecutor(_READERS) as readers, ThreadPoolExecutor(1) as writer, logging_redirect_tqdm():
            reading = readers.map(self._read, batches[0])
            writing: Future[None] = writer.submit(self._write, [])
            for batch, following in zip(batches, [*batches[1:], []], strict=True):
                with self.pipeline.stopwatch("wait"):
                    jobs = list(reading)
                reading = readers.map(self._read, following)
                outcomes = list(self._process(batch, jobs))
                with self.pipeline.stopwatch("wait"):
                    writing.result()
                writing = writer.submit(self._write, outcomes)
            writing.result()

    def _read(self, photo: Photo) -> Job | Failed:
        try:
            image, source_size = read_photo(photo, self.max_side)
            mask = self.masks.read(photo, source_size, image.size) if self.masks else None
        except Exception as error:  # Pillow raises all kinds on a damaged mask
            return Failed(first_line(error))
        return Job(image, self.concepts[photo.class_name], mask)

    def _process(self, batch: list[Photo], jobs: list[Job | Failed]) -> Iterator[tuple[Photo, Outcome]]:
        readable = {photo.key: job for photo, job in zip(batch, jobs, strict=True) if isinstance(job, Job)}
        results: dict[str, Outcome] = {}
        if not readable.keys() <= self.finished:
            results = dict(zip(readable, self.pipeline.run(list(readable.values())), strict=True))
        for photo, job in zip(batch, jobs, strict=True):
            if photo.key not in self.finished:
                yield photo, job if isinstance(job, Failed) else results[photo.key]

    def _write(self, outcomes: list[tuple[Photo, Outcome]]) -> None:
        for photo, outcome in outcomes:
            if isinstance(outcome, Failed | NothingFound):
                status = FAILED if isinstance(outcome, Failed) else NOTHING_FOUND
                log.warning("%s: %s: %s", photo.path, status, outcome.reason)
                if status == NOTHING_FOUND:
                    self.output.remove_pair(photo.key)
                self.output.note(photo.key, status, reason=outcome.reason)
            else:
                self.output.save_pair(photo.key, *outcome)
            self.bar.update()


def _conclude(output: Output, photos: list[Photo]) -> Report:
    """Writes the ratios and the sheet from all shards' work so far."""
    entries = output.entries()
    while True:
        done = [photo for photo in photos if entries.get(photo.key, _UNSEEN).status == DONE]
        output.write_ratios(entries)
        if done:
            write_sheet(output, done)
        # The last shard may have ended meanwhile, and we may have written over its files.
        written, entries = entries, output.entries()
        if entries == written or any(photo.key not in entries for photo in photos):
            break
    counts = Counter(entries.get(photo.key, _UNSEEN).status for photo in photos)
    sheet = output.path / SHEET_NAME if done else None
    return Report(counts[DONE], counts[NOTHING_FOUND], counts[FAILED], counts[_UNSEEN.status], sheet)


def find_shard(given: tuple[int, int] | None = None) -> tuple[int, int]:
    """This process's number and their count. A job is `given` or a SLURM array's task; torchrun or srun splits it."""
    job, jobs = given or array_task()
    if not 0 <= job < jobs:
        raise UsageError(f"there is no shard {job}/{jobs}. Shards count from 0, as in 0/2 and 1/2.")
    task, tasks = launched_tasks()
    # In this order, so that a job keeps its photos however many processes it has.
    return job + jobs * task, jobs * tasks
