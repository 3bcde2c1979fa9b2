"""`write_pack`: from source folders to a finished pack."""

import errno
import hashlib
import logging
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import PIL
from tqdm import tqdm

from .. import __version__
from ..errors import PackError, UsageError
from .assemble import assemble_split
from .format import MAX_JPEG_SIDE, index_name, keys_name, shard_name
from .images import BadImage, Converted
from .keys import encode_name
from .manifest import Manifest, encode_manifest
from .progress import progress_bar
from .ratios import read_ratios
from .reader import Pack
from .shards import Packable, Shard
from .sources import SourceImage, SourceSplit, find_sources, first_few
from .trees import ReadFailed
from .workers import WorkerDied, Workers, start_workers
from .workspace import Workspace, check_target

log = logging.getLogger("dali_foraug")

_IMAGES_WORTH_A_WORKER = 32  # a worker takes about as long to start
_MOST_WORKERS_BY_DEFAULT = 16  # they all feed one writing thread


def write_pack(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    originals: str | os.PathLike[str] | None = None,
    max_side: int = 1024,
    skip_bad: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> Pack:
    """Packs ForNet's folders or zips, or an ImageFolder. A run that stopped early resumes when called again.

    Damaged files are logged, and then raise UsageError unless `skip_bad` is set. With `overwrite`, a pack at `target`
    is replaced once the new one is complete. `workers` defaults to the usable cores.
    """
    if not isinstance(max_side, int) or not 1 <= max_side <= MAX_JPEG_SIDE:
        raise UsageError(f"the longest side must be a whole number from 1 to {MAX_JPEG_SIDE:,}, not {max_side!r}.")
    if workers is not None and workers < 1:
        raise UsageError(f"the number of workers must be at least 1, not {workers}.")
    workspace = Workspace(_absolute(target))
    check_target(workspace.target, overwrite)
    with ExitStack() as stack:
        with progress_bar("listing", progress, unit=" images", leave=False) as bar:
            classes, splits = find_sources(_absolute(source), _absolute(originals) if originals else None, stack, bar)
        _refuse_target_in_source(workspace.target, splits)
        total = sum(split.size for split in splits)
        count = min(
            workers or min(len(os.sched_getaffinity(0)), _MOST_WORKERS_BY_DEFAULT),
            math.ceil(total / _IMAGES_WORTH_A_WORKER),
        )
        # All before the first image, so that a bad file of ratios does not wait for hours.
        ratios = {split.name: read_ratios(split.ratios_path) for split in splits}
        try:
            stack.enter_context(workspace.locked(overwrite))
            with (
                start_workers(count) as pool,
                progress_bar("packing", progress, total=total, unit=" images") as bar,
            ):
                shards = {
                    split.name: _SplitWriter(split, ratios.pop(split.name), max_side, pool, bar).write(
                        classes, workspace
                    )
                    for split in splits
                }
            _finish(workspace, classes, shards, max_side, skip_bad)
        except OSError as error:
            remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that"
            raise PackError(
                f"cannot write {workspace.target}: {error.strerror}. {remedy} and run the same command to resume."
            ) from error
    return Pack(workspace.target)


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


def _group_into_shards(images: Iterable[SourceImage], total: int) -> Iterator[list[SourceImage]]:
    """Cuts where a key's hash says so. Removing a bad file then moves few cuts, and the other shards are kept."""
    typical = 2 ** round(math.log2(min(max(total / 16, 64), max(total / 512, 4096))))
    group: list[SourceImage] = []
    for image in images:
        group.append(image)
        may_cut = zlib.crc32(encode_name(image.key)) % (typical // 2 + 1) == 0
        if len(group) >= (typical // 2 if may_cut else 4 * typical):
            yield group
            group = []
    if group:
        yield group


class _SplitWriter:
    def __init__(self, split: SourceSplit, ratios: dict[str, float], max_side: int, pool: Workers, bar: tqdm) -> None:
        self._split, self._ratios, self._max_side, self._pool, self._bar = split, ratios, max_side, pool, bar

    def write(self, classes: list[str], workspace: Workspace) -> list[Shard]:
        shards = []
        for group in _group_into_shards(self._split.images(classes), self._split.size):
            shard = Shard(workspace.folder, self._digest(group))
            if shard.can_be_kept():
                self._bar.update(len(group))
            else:
                shard.write(self._counted(self._pool.map(self._prepare, group)))
            shards.append(shard)
        return shards

    def _counted(self, images: Iterable[Packable]) -> Iterator[Packable]:
        for image in images:
            yield image
            self._bar.update()

    def _digest(self, group: list[SourceImage]) -> str:
        """Of all that a shard's bytes depend on."""
        trees = self._split.trees

        def describe(images: list[SourceImage]) -> bytes:
            stamps = [trees[part].stamp(each.class_name, name) for each in images for part, name in each.files.items()]
            facts = images, stamps, [self._ratios.get(image.key) for image in images]
            return ascii(facts).encode()

        paths = sorted(str(tree.path) for tree in trees.values())
        digest = hashlib.sha256(ascii((__version__, PIL.__version__, self._split.name, self._max_side, paths)).encode())
        # On the threads, since each stamp is a round trip on network storage.
        for description in self._pool.map(describe, (group[start : start + 64] for start in range(0, len(group), 64))):
            digest.update(description)
        return digest.hexdigest()[:32]

    def _prepare(self, image: SourceImage) -> Packable:
        trees = self._split.trees
        files = {part: trees[part].locate(image.class_name, name) for part, name in image.files.items()}
        outcomes: dict[str, Converted | BadImage] = {}
        requests = {}
        for part, name in image.files.items():
            max_side = MAX_JPEG_SIDE if part == "original" and self._split.name != "train" else self._max_side
            try:
                requests[part] = trees[part].read(image.class_name, name), part, max_side
            except BadImage as error:
                outcomes[part] = error
        try:
            outcomes.update(zip(requests, self._pool.convert(list(requests.values())), strict=True))
        except WorkerDied as error:
            raise PackError(
                f"a worker stopped ({error}) while converting {', '.join(files.values())}. If memory ran out, resume "
                "with fewer --workers. If it stops at this image again, remove the image."
            ) from error
        parts = {part: outcome for part, outcome in outcomes.items() if isinstance(outcome, Converted)}
        bad_files = [
            {"key": image.key, "part": part, "reason": str(outcomes[part]), "file": file}
            for part, file in files.items()
            if part not in parts
        ]
        read_failed = any(isinstance(outcome, ReadFailed) for outcome in outcomes.values())
        ratio = self._ratios[image.key] if image.key in self._ratios else _measure_ratio(parts)
        return Packable(image, parts, ratio, bad_files, read_failed)


def _measure_ratio(parts: dict[str, Converted]) -> float:
    """NaN for a foreground that came alone."""
    foreground, whole = parts.get("foreground"), parts.get("background") or parts.get("original")
    if not foreground:
        return 0.0
    if not whole:
        return math.nan
    return min(1.0, foreground.mean_alpha * math.prod(foreground.source_size) / math.prod(whole.source_size))


def _finish(
    workspace: Workspace, classes: list[str], shards: dict[str, list[Shard]], max_side: int, skip_bad: bool
) -> None:
    workspace.discard(keep={shard.tar_path.stem for group in shards.values() for shard in group})
    bad_files = {name: [bad for shard in group for bad in shard.receipt().bad_files] for name, group in shards.items()}
    _report([bad for group in bad_files.values() for bad in group], skip_bad)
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
    workspace.commit(moves, encode_manifest(Manifest(max_side, classes, records)))


def _report(bad_files: list[dict[str, str]], skip_bad: bool) -> None:
    for bad in bad_files:
        log.warning("%s %s: %s", "skipped" if skip_bad else "bad file", bad["file"], bad["reason"])
    if bad_files and not skip_bad:
        raise UsageError(
            f"cannot use {first_few([bad['file'] for bad in bad_files])}. Replace or remove each bad file, or leave "
            "them out with --skip-bad, and run again: the work so far is kept."
        )
