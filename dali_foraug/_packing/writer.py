"""`write_pack`: from a source to a finished pack."""

import errno
import logging
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._support.checks import flag, invalid, number
from .._support.environment.resources import usable_cores
from .._support.library import library
from .._support.progress import progress_bar
from .._support.urls import holds_url, without_secrets
from ..errors import PackError, UsageError
from ..pack.format import MAX_JPEG_SIDE, index_name, keys_name, shard_name
from ..pack.manifest import Manifest, SplitRecord, encode_manifest
from ..pack.reader import Pack
from .catalogue.catalogue import Catalogue, make_catalogue
from .conversion.task import Conversion
from .conversion.workers import start_workers
from .output.assemble import assemble_split
from .output.findings import advice_on_large_originals, report_bad_files, warn_of_unknown_ratios
from .output.shards import Shard
from .output.split_writer import SplitWriter
from .output.workspace import Workspace, check_target
from .sources.base import Source
from .sources.datasets import Datasets
from .sources.detect import find_originals, find_source, find_unlabelled
from .sources.fornet import Patches
from .sources.packs import PackSource

log = logging.getLogger("dali_foraug")

DEFAULT_MAX_SIDE = 1024
_MEND_SOURCE = "Replace or remove each bad file, or leave them out with --skip-bad"
_MEND_COPY = "Restore the old pack, or leave them out with --skip-bad, after which its loader states will not resume"
_IMAGES_WORTH_A_WORKER = 32  # starting a worker takes about as long as converting this many images
_MOST_WORKERS_BY_DEFAULT = 16  # they all feed one writing thread


def write_pack(
    source: str | os.PathLike[str] | Mapping[str, Any],
    target: str | os.PathLike[str],
    *,
    originals: str | os.PathLike[str] | None = None,
    labels: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
    unlabelled: bool = False,
    max_side: int | None = None,
    max_val_side: int | None = None,
    upright: bool | None = None,
    partial: bool = False,
    skip_bad: bool = False,
    skip_doubtful: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> Pack:
    """Packs a data set in any layout that docs/pack.md lists. A run that stopped early resumes when called again.

    Args:
        source: pairs of foregrounds and backgrounds, or photos, or a pack to copy into the current format. Or a
            data set for each split, as in {"train": data}, where `data[i]` is an image and its label.
        target: the pack's folder.
        originals: the photos that the pairs were cut from.
        labels: a CSV file of file, class and optionally split, for the photos.
        classes: the names of a data set's classes, in the order of their labels. The default is its own list.
        unlabelled: whether to pack every photo of the source, at any depth, as one class.
        max_side: images with a longer side are shrunk. The default is 1024.
        max_val_side: the same for the originals of val and test, which otherwise keep their size.
        upright: whether to apply EXIF rotations. The default is to, unless the pairs were cut without them.
        partial: whether to pack a source that is not whole, or has images with no place. Otherwise raises UsageError.
        skip_bad: whether to leave damaged files out. Otherwise they are logged, and then raise UsageError.
        skip_doubtful: whether to leave out the pairs that `segment` flagged as doubtful. Their originals stay.
        overwrite: whether to replace a pack at `target`, once the new one is complete.
        workers: how many processes convert images. The default is the usable cores, up to 16.
        progress: whether to print what was found, and progress bars, on stderr.
    """
    given = source if isinstance(source, Mapping) else _local_path("source", source)
    workspace = Workspace(_local_path("target", target))
    originals = None if originals in (None, "") else _local_path("originals", originals)
    labels = None if labels is None else _local_path("labels", labels)
    max_side, max_val_side = _count("max_side", max_side), _count("max_val_side", max_val_side)
    workers = _count("workers", workers, math.inf) or min(usable_cores(), _MOST_WORKERS_BY_DEFAULT)
    upright = None if upright is None else flag("upright", upright)
    partial, skip_bad = flag("partial", partial, False), flag("skip_bad", skip_bad, False)
    overwrite, progress = flag("overwrite", overwrite, False), flag("progress", progress, False)
    unlabelled, skip_doubtful = flag("unlabelled", unlabelled, False), flag("skip_doubtful", skip_doubtful, False)
    library()  # fail here if the kernels are not built, since a worker process could not report why

    found: Source
    if isinstance(given, Mapping):
        if originals or labels:
            raise UsageError("a data set holds whole photos and their labels. Leave originals= and labels= out.")
        found, photos = Datasets(given, classes, upright is not False), None
        found.is_unlabelled = unlabelled
    elif classes is not None:
        raise UsageError(f"classes= is for data sets, and {given} names its own. Give the loader classes= instead.")
    else:
        found, photos = _find_sources(given, originals, labels, unlabelled, skip_bad)
    upright = found.is_upright() if upright is None else upright
    old = found if isinstance(found, PackSource) else None
    if old:
        max_side = _check_copy(old.pack, max_side, upright)
    _check_no_overlap(workspace.target, [found, photos or found])
    check_target(workspace.target, overwrite)
    catalogue = make_catalogue(
        found, photos, partial=partial, skip_bad=skip_bad, skip_doubtful=skip_doubtful, progress=progress
    )
    _say(catalogue.overview(), progress)
    if max_val_side and all(split.name == "train" for split in catalogue.splits):
        log.warning("--max-val-side changes nothing, since there is no val or test split")

    max_side, names = max_side or DEFAULT_MAX_SIDE, catalogue.classes
    try:
        with workspace.locked(overwrite):
            options = Conversion(max_side, max_val_side or MAX_JPEG_SIDE, upright)
            shards = _write_shards(catalogue, options, workspace.folder, workers, skip_bad, progress)
            del catalogue  # so that the catalogue and the index are not in memory together
            records, moves = _assemble(workspace, shards, skip_bad, _MEND_COPY if old else _MEND_SOURCE)
            for name in records:
                if not old:
                    warn_of_unknown_ratios(name, shards[name])
                if name != "train" and not max_val_side:
                    _say(advice_on_large_originals(name, shards[name]), progress)
            manifest = Manifest(max_side, names, records)
            workspace.commit(moves, encode_manifest(old.with_history(manifest) if old else manifest))
    except OSError as error:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that"
        raise PackError(
            f"cannot write {workspace.target}: {error.strerror}. {remedy} and run the same command to resume."
        ) from error
    return Pack(workspace.target)


def _say(lines: Iterable[str], progress: bool) -> None:
    for line in lines:
        if progress:
            print(line, file=sys.stderr)
        else:
            log.info(line)


def _count(name: str, value: object, most: float = MAX_JPEG_SIDE) -> int | None:
    return None if value is None else int(number(1, most, whole=True)(name, value))


def _find_sources(
    source: Path, originals: Path | None, labels: Path | None, unlabelled: bool, skip_bad: bool
) -> tuple[Source, Source | None]:
    if unlabelled:
        if originals or labels:
            other = "--originals is for pairs" if originals else "--labels gives them classes"
            raise UsageError(f"--unlabelled packs photos alone as one class, and {other}. Leave one of them out.")
        return find_unlabelled(source), None
    found = find_source(source, None if originals else labels)
    if not (originals or labels):
        found.labels_remedy += " To pack all photos as one class, give --unlabelled."
    if originals and isinstance(found, PackSource):
        raise UsageError(f"{source} is a pack, and is copied as it is. To add --originals, pack its source again.")
    if originals and not found.has_pairs:
        raise UsageError(
            f"{source} has no foregrounds or backgrounds to go with the originals. Give ForNet's folder as the "
            "source, or pack the photos without --originals."
        )
    photos = find_originals(originals, labels) if originals else None
    if isinstance(found, Patches):
        if not photos:
            raise UsageError(f"{source} holds ForNet's patches, which need ImageNet's photos. Give --originals.")
        found.check_whole(skip_bad)
        if isinstance(photos, PackSource):
            photos.check_fit_for_patches()
    return found, photos


def _check_copy(old: Pack, max_side: int | None, upright: bool) -> int:
    """Returns the copy's `max_side`."""
    if upright or max_side not in (None, old.max_side):
        raise UsageError(
            f"{old.path} is a pack with --max-side {old.max_side}, and is copied as it is. Leave "
            f"{'--upright' if upright else '--max-side'} out, or pack from the source again."
        )
    return old.max_side


def _check_no_overlap(target: Path, sources: list[Source]) -> None:
    for source in sources:
        if isinstance(source, PackSource) and target.resolve().is_relative_to(source.path.resolve()):
            raise UsageError(f"{source.path} cannot be copied onto itself. Give a new folder outside it.")
        for folder in source.folders:
            if target.resolve().is_relative_to(folder.resolve()):
                raise UsageError(
                    f"{target} is inside {folder}, where it would pass for a class. Put the pack elsewhere."
                )


def _write_shards(
    catalogue: Catalogue, options: Conversion, folder: Path, workers: int, skip_bad: bool, progress: bool
) -> dict[str, list[Shard]]:
    total, fetch = sum(map(len, catalogue.splits)), catalogue.sources[-1].fetch
    for_train = options._replace(max_original_side=options.max_side)
    with (
        start_workers(min(workers, math.ceil(total / _IMAGES_WORTH_A_WORKER))) as pool,
        progress_bar("packing", progress, total=total, unit=" images") as bar,
    ):
        return {
            split.name: SplitWriter(split, for_train if split.name == "train" else options, fetch, pool, bar).write(
                folder, skip_bad
            )
            for split in catalogue.splits
        }


def _assemble(
    workspace: Workspace, shards: dict[str, list[Shard]], skip_bad: bool, remedy: str
) -> tuple[dict[str, SplitRecord], dict[str, str]]:
    """Each split's record, and the final name of each file in the work folder."""
    workspace.discard(keep={shard.tar_path.stem for group in shards.values() for shard in group})
    bad_files = {name: [bad for shard in group for bad in shard.receipt().bad_files] for name, group in shards.items()}
    report_bad_files([bad for group in bad_files.values() for bad in group], skip_bad, remedy)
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


def _local_path(name: str, value: object) -> Path:
    """Returns an absolute path with symlinks unresolved, since a symlink's own name may give the split, as in "val"."""
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str) or "\0" in text:
        raise invalid(name, value, "a path")
    if holds_url(text):
        remedy = "Copy the data to a local disk, and give that path"
        if name == "target":
            remedy = "Write the pack to a local disk, and upload it afterwards"
        raise UsageError(f"{without_secrets(text)} is a URL, and packing uses only files. {remedy}.")
    path = Path(os.path.expanduser(text)).absolute()
    return path.resolve() if ".." in path.parts else path
