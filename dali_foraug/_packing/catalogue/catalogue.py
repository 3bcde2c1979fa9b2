"""Lists what a pack will hold, and finds every fault of the layout before an image is read."""

import logging
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np
from numpy.typing import NDArray

from ..._cutouts.rejected import REJECTED_NAME
from ..._labels.files import SPLIT_BY_NAME, SPLITS, imagenet_stem
from ..._support.messages import first_few
from ..._support.progress import progress_bar
from ...errors import UsageError
from ..sources.base import ONE_CLASS, Source
from ..sources.files import location
from ..sources.image_folder import LabelledFolder
from ..sources.ratios import Ratios
from .classes import NO_LABEL, label_records, settle_classes
from .joining import SourceSplit
from .listing import KINDS, ORIGINAL, Listing
from .pairs import packed_pairs

log = logging.getLogger("dali_foraug")

_REMEDY = "Give the photos that the pairs were cut from."
_HINTS = {
    ".heic": "Install pillow-heif to pack .heic files.",
    **dict.fromkeys((".tar", ".gz", ".tgz"), "Give shards in a folder with no images, and extract any other tar."),
    **dict.fromkeys((".bz2", ".xz", ".zst"), "Decompress any shards to plain tars."),
    ".arrow": "Write a data set of Hugging Face's with its to_parquet.",
    ".cls": "A KEY.cls gives a label only inside a tar: tar --sort=name makes a shard of a folder.",
    ".parquet": "Give one Parquet file, or a folder of them that has no class or split folders of images.",
    ".zip": "Extract any zip of photos first.",
}


@dataclass
class Catalogue:
    """The classes in label order, and the splits that have images, in the order train, val, test."""

    sources: list[Source]
    classes: list[str]
    splits: list[SourceSplit]

    def overview(self) -> Iterator[str]:
        yield from (f"{source.path}: {source.layout}" for source in self.sources)
        for split in self.splits:
            pairs = (split.has("patch") | (split.has("foreground") & split.has("background"))).sum()
            images, originals = split.has("original", "foreground", "patch").sum(), split.has("original").sum()
            lone = f", and {len(split) - images:,} lone backgrounds" if images < len(split) else ""
            yield f"{split.name}: {images:,} images, {originals:,} with an original and {pairs:,} with a pair{lone}"
        noun = "class" if len(self.classes) == 1 else "classes"
        yield f"{len(self.classes):,} {noun}: {first_few(list(map(repr, self.classes)))}"


def make_catalogue(
    source: Source,
    originals: Source | None = None,
    *,
    skip_bad: bool = False,
    skip_doubtful: bool = False,
    progress: bool = False,
    warn_of_order: bool = True,
) -> Catalogue:
    """Lists and labels the sources' images. Raises UsageError for a bad layout, and warns of anything left out."""
    photos, sources = originals or source, [source, originals] if originals else [source]
    doubtful = source.doubtful() if skip_doubtful else frozenset()
    if doubtful is None:
        raise UsageError(f"--skip-doubtful needs the journal of `segment`, which {source.path} lacks. Leave it out.")
    ratios = {name: source.ratios(name) for name in source.splits}  # first, since parsing them takes the most memory
    listings = _list(source, originals, progress)
    numbered = photos.numbered_classes()
    catalogue = Catalogue(sources, settle_classes(list(listings.values()), numbered, warn_of_order), [])
    for name, listing in listings.items():
        labels = label_records(listing, catalogue.classes)
        # Test splits are often published without labels, and a labels file may leave out any split.
        may_lack_labels = name == "test" or name not in source.splits or isinstance(photos, LabelledFolder)
        _check_unlabelled(name, listing, labels, photos, is_needed=len(listings) == 1 or not may_lack_labels)
        if len(split := SourceSplit(name, listing, labels, catalogue.classes, photos.is_sequential)):
            catalogue.splits.append(split)
    passed_over = [text for each in sources if (text := _passed_over(each))]
    if not catalogue.splits:
        layouts = "CLASS/IMAGE, train/CLASS/IMAGE, ForNet's zips or folders, or a download of ImageNet"
        raise UsageError(
            f"found no images in {source.path}. It should hold "
            f"{'photos, tars or Parquet files' if source.is_unlabelled else layouts}."
            + "".join(f" Passed over {text}" for text in passed_over)
        )
    for text in passed_over:
        log.warning("passing over %s", text)
    source.check_pairs(packed_pairs(catalogue.splits, _splits_of(originals, source) if originals else ()))
    for split in catalogue.splits:
        _check_pairs(split, originals if originals and split.name in _splits_of(originals, source) else None, skip_bad)
        if stated := ratios.get(split.name):
            _add_ratios(split, stated, set(catalogue.classes))
    _drop_rejected(catalogue.splits, source)
    if doubtful:
        _drop_doubtful(catalogue.splits, doubtful, source)
    _warn_of_classes(catalogue, is_numbered=numbered is not None)
    return catalogue


def _list(source: Source, originals: Source | None, progress: bool) -> dict[str, Listing]:
    # The originals come first, so that their order is the one that is kept.
    wanted = [(originals, own, name) for name, own in _splits_of(originals, source).items()] if originals else []
    if originals:
        if originals.is_unsplit and len(source.splits) == 1:
            originals.unsplit_goes_into = source.splits[0]
        for name in sorted(set(source.splits) - {name for _, _, name in wanted}):
            log.warning("%s has no %s split, so that split gets no originals", originals.path, name)
        if (
            "train" in set(originals.splits) - {own for _, own, _ in wanted}
            and source.path.name.lower() not in SPLIT_BY_NAME
        ):
            log.warning("passing over the train split of %s, since %s has no pairs for it", originals.path, source.path)
    listings = {name: Listing() for name in SPLITS}
    with progress_bar("listing", progress, unit=" files", leave=False) as bar:
        for each, own, name in [*wanted, *((source, name, name) for name in source.splits)]:
            for record in each.records(own):
                listings[name].add(record._replace(class_key=ONE_CLASS) if each.is_unlabelled else record)
                bar.update()
    if originals and _only_originals_add_ids(list(listings.values())):
        for listing in listings.values():
            listing.name_as_imagenet_does()
    return {name: listing for name, listing in listings.items() if len(listing)}


def _only_originals_add_ids(listings: list[Listing]) -> bool:
    """Whether the originals have Hugging Face's names for ImageNet, and the pairs were not cut under those names."""

    def have_ids(of_originals: bool) -> Iterator[bool]:
        for listing in listings:
            for number in np.flatnonzero((listing.kinds == ORIGINAL) == of_originals):
                yield bool(imagenet_stem(listing.stem(int(number)))[1])

    return next(have_ids(True), False) and not any(have_ids(False))


def _splits_of(originals: Source, pairs: Source) -> dict[str, str]:
    """Maps each split of the pack that gets originals to that split's name in `originals`."""
    if originals.is_unsplit and len(pairs.splits) == 1:
        return {pairs.splits[0]: originals.splits[0]}
    if not set(originals.splits) & set(pairs.splits):
        raise UsageError(
            f"the originals in {originals.path} match no pair: they have {', '.join(originals.splits) or 'no split'}, "
            f"and {pairs.path} has {', '.join(pairs.splits)}. {_REMEDY}"
        )
    # Validation needs no pairs. But a user who has only val's pairs does not expect all of train in the pack.
    is_one_split = pairs.path.name.lower() in SPLIT_BY_NAME
    return {name: name for name in originals.splits if name in pairs.splits or (name != "train" and not is_one_split)}


def _check_unlabelled(name: str, listing: Listing, labels: NDArray[np.int32], photos: Source, is_needed: bool) -> None:
    for kind in np.unique(listing.kinds[labels == NO_LABEL]):
        own = listing.kinds == kind
        numbers = np.flatnonzero(own & (labels == NO_LABEL))
        files = [listing.file(int(number)) for number in numbers[:5]]
        remedy = photos.labels_remedy if kind == ORIGINAL else "Move each into a folder named for its class."
        if len(numbers) == own.sum() and (is_needed or kind != ORIGINAL):
            rest = f" Passed over {text}" if (text := _passed_over(photos)) else ""
            raise UsageError(f"{files[0].path} is flat: its images have no labels. {remedy}{rest}")
        log.warning(
            "%s: leaving out %d of %d images, which have no label: %s. %s",
            *(name, len(numbers), own.sum(), first_few([location(file) for file in files[:2]], len(numbers)), remedy),
        )


def _passed_over(source: Source) -> str:
    counts = [f"{count:,} {suffix or 'with no suffix'}" for suffix, count in source.passed_over.most_common()]
    hints = dict.fromkeys(hint for suffix, hint in _HINTS.items() if suffix in source.passed_over)
    text = f"files in {source.path} that are not images to this Pillow: {first_few(counts, most=8)}."
    return " ".join([text, *hints]) if counts else ""


def _check_pairs(split: SourceSplit, originals: Source | None, skip_bad: bool) -> None:
    is_pair, has_original = split.has(*KINDS[1:]), split.has("original")
    pairs, matched = int(is_pair.sum()), int((is_pair & has_original).sum())

    def keys(chosen: NDArray[np.bool_]) -> list[str]:
        return [split.image(place).key for place in np.flatnonzero(chosen)[:5]]

    if originals and pairs and not matched:
        raise UsageError(
            f"the originals in {originals.path} match no pair: pairs are named like {keys(is_pair)[0]}, originals like "
            f"{[*keys(has_original), '(no images found)'][0]}. {_REMEDY}"
        )
    if (lost := split.has("patch") & ~has_original).any() and not skip_bad:
        raise UsageError(
            f"{split.name}: the patches of {first_few(keys(lost), int(lost.sum()))} have no original to be applied to. "
            "Give all of ImageNet as --originals, or leave them out with --skip-bad."
        )
    has_object = split.has("foreground", "patch")
    objects, images = int(has_object.sum()), int((has_object | has_original).sum())
    if originals and (without := int((has_object & ~has_original).sum())):
        log.warning("%s: %d of %d foregrounds have no original", split.name, without, objects)
    if matched and images > 2 * objects:
        log.warning("%s: %d of %d images have no pair, and are never recombined", split.name, images - objects, images)
    foregrounds, backgrounds = split.has("foreground"), split.has("background")
    if foregrounds.any() and not backgrounds.any():
        log.warning(
            "%s: its objects have no backgrounds, so give the loader a pack of photos as backgrounds=", split.name
        )
    elif (foregrounds ^ backgrounds).sum() > pairs / 2:
        log.warning(
            "%s: %d foregrounds have no background of their name, and %d backgrounds no foreground",
            *(split.name, (foregrounds & ~backgrounds).sum(), (backgrounds & ~foregrounds).sum()),
        )


def _add_ratios(split: SourceSplit, ratios: Ratios, classes: set[str]) -> None:
    is_stray = ~split.take_ratios(ratios.keys(classes), ratios.values, ratios.path)
    if is_stray.any() or not len(is_stray):
        strays = first_few(list(islice(compress(ratios.keys(classes), is_stray), 3)), int(is_stray.sum()))
        log.warning(
            "%d of the %d ratios in %s match no image (%s). Images are named like %s, and those without a ratio have "
            "it measured.",
            *(is_stray.sum(), len(is_stray), ratios.path, strays or "it is empty", split.image(0).key),
        )


def _drop_rejected(splits: list[SourceSplit], source: Source) -> None:
    rejected = source.rejected()
    # Keys of a split that is not being packed get no warning.
    strays = {key for key in rejected if key.partition("/")[0] not in SPLITS}
    for split in splits:
        prefix = f"{split.name}/"
        if keys := {key.removeprefix(prefix) for key in rejected if key.startswith(prefix)}:
            dropped = split.drop_pairs(keys)
            strays |= {prefix + key for key in keys - dropped}
            log.warning("%s: leaving out %d pairs that %s lists", split.name, len(dropped), REJECTED_NAME)
    if strays:
        log.warning("%s lists %s, which name no pair as SPLIT/CLASS/STEM", REJECTED_NAME, first_few(sorted(strays)))
    splits[:] = filter(len, splits)
    if not splits:
        raise UsageError(f"{REJECTED_NAME} lists every pair in {source.path}. Take some off the list.")


def _drop_doubtful(splits: list[SourceSplit], doubtful: Set[str], source: Source) -> None:
    for split in splits:
        prefix = f"{split.name}/"
        if dropped := split.drop_pairs({key.removeprefix(prefix) for key in doubtful if key.startswith(prefix)}):
            log.warning("%s: leaving out %d doubtful pairs: %s", split.name, len(dropped), first_few(sorted(dropped)))
    splits[:] = filter(len, splits)
    if not splits:
        raise UsageError(f"every pair in {source.path} is doubtful or rejected. Leave --skip-doubtful out.")


def _warn_of_classes(catalogue: Catalogue, is_numbered: bool) -> None:
    classes, first = catalogue.classes, catalogue.splits[0]
    folders = set().union(*(source.class_folders for source in catalogue.sources if not source.is_unlabelled))
    if empty := sorted(folders - set(classes)):
        log.warning("these folders have no images, so they are no classes and have no labels: %s", first_few(empty))
    in_any = np.unique(np.concatenate([split.labels for split in catalogue.splits]))
    if extra := [classes[label] for label in np.setdiff1d(in_any, first.labels)]:
        log.warning("%s lacks classes that another split has, and labels count them: %s", first.name, first_few(extra))
    if is_numbered and (unused := [classes[label] for label in np.setdiff1d(range(len(classes)), in_any)]):
        log.warning("these classes have no images, but keep their labels: %s", first_few(unused))
