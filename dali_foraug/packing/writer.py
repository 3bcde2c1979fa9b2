"""`write_pack`: from source folders to a finished pack."""

import errno
import logging
import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ..environment.cores import usable_cores
from ..errors import PackError, UsageError
from ..library import library
from ..pack.format import MAX_JPEG_SIDE, index_name, keys_name, shard_name
from ..pack.manifest import Manifest, SplitRecord, encode_manifest, is_pack
from ..pack.reader import Pack
from .assemble import assemble_split
from .progress import progress_bar
from .ratios import read_ratios
from .shards import Shard
from .sources import SourceSplit, find_sources, first_few
from .split_copier import SplitCopier, as_copy_of
from .split_writer import SplitConverter, SplitWriter
from .workers import Workers, start_workers
from .workspace import Workspace, check_target

log = logging.getLogger("dali_foraug")

DEFAULT_MAX_SIDE = 1024
_MEND_SOURCE = "Replace or remove each bad file, or leave them out with --skip-bad"
_MEND_COPY = "Restore the old pack, or leave them out with --skip-bad, after which its loader states will not resume"
_IMAGES_WORTH_A_WORKER = 32  # a worker takes about as long to start
_MOST_WORKERS_BY_DEFAULT = 16  # they all feed one writing thread


def write_pack(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    originals: str | os.PathLike[str] | None = None,
    max_side: int | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> Pack:
    """Packs ForNet's folders or zips, or an ImageFolder. A run that stopped early resumes when called again.

    A `source` that is a pack is copied into the current format. Otherwise `max_side` defaults to 1024.
    Damaged files are logged, and then raise UsageError unless `skip_bad` is set. With `overwrite`, a pack at `target`
    is replaced once the new one is complete. `workers` defaults to the usable cores, up to 16.
    """
    if max_side is not None and (not isinstance(max_side, int) or not 1 <= max_side <= MAX_JPEG_SIDE):
        raise UsageError(f"the longest side must be a whole number from 1 to {MAX_JPEG_SIDE:,}, not {max_side!r}.")
    if workers is not None and workers < 1:
        raise UsageError(f"the number of workers must be at least 1, not {workers}.")
    library()  # which the workers need, and could not explain
    workspace, source = Workspace(_absolute(target)), _absolute(source)
    old = _pack_to_copy(source, workspace.target, originals, max_side) if is_pack(source) else None
    check_target(workspace.target, overwrite)
    with ExitStack() as stack:
        writers: dict[str, Callable[[Workers, tqdm], SplitWriter]]
        if old:
            classes, max_side = old.classes, old.max_side
            total = sum(record.rows for record in old.manifest.splits.values())
            writers = {name: partial(SplitCopier, old, old.split(name)) for name in old.splits}
        else:
            max_side = max_side or DEFAULT_MAX_SIDE
            with progress_bar("listing", progress, unit=" images", leave=False) as bar:
                classes, splits = find_sources(source, _absolute(originals) if originals else None, stack, bar)
            _refuse_target_in_source(workspace.target, splits)
            total = sum(split.size for split in splits)
            # All ratios before the first image, so that a bad file of them does not wait for hours.
            writers = {
                split.name: partial(
                    SplitConverter, split, classes, read_ratios(split.ratios_path, set(classes)), max_side
                )
                for split in splits
            }
        workers = workers or min(usable_cores(), _MOST_WORKERS_BY_DEFAULT)
        try:
            stack.enter_context(workspace.locked(overwrite))
            with (
                start_workers(min(workers, math.ceil(total / _IMAGES_WORTH_A_WORKER))) as pool,
                progress_bar("packing", progress, total=total, unit=" images") as bar,
            ):
                shards = {name: writers.pop(name)(pool, bar).write(workspace.folder) for name in list(writers)}
            records, moves = _assemble(workspace, shards, skip_bad, _MEND_COPY if old else _MEND_SOURCE)
            manifest = Manifest(max_side, classes, records)
            workspace.commit(moves, encode_manifest(as_copy_of(old, manifest) if old else manifest))
        except OSError as error:
            remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that"
            raise PackError(
                f"cannot write {workspace.target}: {error.strerror}. {remedy} and run the same command to resume."
            ) from error
    return Pack(workspace.target)


def _pack_to_copy(source: Path, target: Path, originals: object, max_side: int | None) -> Pack:
    old = Pack(source)
    if target.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"{source} cannot be copied onto itself. Give a new folder outside it.")
    if originals:
        raise UsageError(f"{source} is a pack, and is copied as it is. To add --originals, pack its source again.")
    if max_side not in (None, old.max_side):
        raise UsageError(
            f"{source} is a pack with --max-side {old.max_side}, and is copied as it is. Leave --max-side out, or pack "
            "from the source again."
        )
    return old


def _absolute(path: str | os.PathLike[str]) -> Path:
    # Links stay, since a link's own name may be what says "val".
    path = Path(path).expanduser().absolute()
    return path.resolve() if ".." in path.parts else path


def _refuse_target_in_source(target: Path, splits: list[SourceSplit]) -> None:
    for tree in (tree for split in splits for tree in split.trees.values()):
        if target.resolve().is_relative_to(tree.path.resolve()):
            raise UsageError(
                f"{target} is inside {tree.path}, where it would pass for a class. Put the pack elsewhere."
            )


def _assemble(
    workspace: Workspace, shards: dict[str, list[Shard]], skip_bad: bool, remedy: str
) -> tuple[dict[str, SplitRecord], dict[str, str]]:
    """Each split's record, and the final name of each file in the work folder."""
    workspace.discard(keep={shard.tar_path.stem for group in shards.values() for shard in group})
    bad_files = {name: [bad for shard in group for bad in shard.receipt().bad_files] for name, group in shards.items()}
    _report([bad for group in bad_files.values() for bad in group], skip_bad, remedy)
    records = {}
    moves: dict[str, str] = {}
    for name, group in shards.items():
        if filled := [shard for shard in group if shard.receipt().stems]:
            # Without the file's path, so that the pack's bytes do not depend on where the source lay.
            skipped = [{what: bad[what] for what in ("key", "part", "reason")} for bad in bad_files[name]]
            records[name] = assemble_split(name, filled, skipped, workspace.folder)
            moves |= {shard.tar_path.name: shard_name(name, number) for number, shard in enumerate(filled)}
            moves |= {file: file for file in (index_name(name), keys_name(name))}
        else:
            log.warning("leaving out the %s split, which has no usable image", name)
    if not records:
        raise UsageError("none of the source's images can be used. Check that it was copied or downloaded whole.")
    return records, moves


def _report(bad_files: list[dict[str, str]], skip_bad: bool, remedy: str) -> None:
    for bad in bad_files:
        log.warning("%s %s: %s", "skipped" if skip_bad else "bad file", bad["file"], bad["reason"])
    if bad_files and not skip_bad:
        raise UsageError(
            f"cannot use {first_few([bad['file'] for bad in bad_files])}. {remedy}. "
            "Then run again: the work so far is kept."
        )
