"""Lists what a pack will hold, and accounts for every other image of the source, before any is converted."""

import logging
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ..._cutouts.rejected import REJECTED_NAME, refuse_strays
from ..._labels.files import SPLIT_BY_NAME, SPLITS, imagenet_stem
from ..._support.messages import first_few
from ..._support.progress import progress_bar
from ...errors import UsageError
from ..sources.base import ONE_CLASS, Source
from ..sources.files import location
from ..sources.image_folder import LabelledFolder
from ..sources.packs import PackSource
from ..sources.ratios import Ratios
from .classes import NO_LABEL, label_records, settle_classes
from .joining import SourceSplit
from .leftovers import Leftovers
from .listing import KINDS, ORIGINAL, Listing
from .pairs import packed_pairs
from .places import SplitNames, drop_repeats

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
    notes: list[str] = field(default_factory=list)  # what is left out because the source says so

    def overview(self) -> Iterator[str]:
        yield from (f"{source.path}: {source.layout}" for source in self.sources)
        for split in self.splits:
            pairs = (split.has("patch") | (split.has("foreground") & split.has("background"))).sum()
            images, originals = split.has("original", "foreground", "patch").sum(), split.has("original").sum()
            lone = f", and {len(split) - images:,} lone backgrounds" if images < len(split) else ""
            yield f"{split.name}: {images:,} images, {originals:,} with an original and {pairs:,} with a pair{lone}"
        yield from self.notes
        noun = "class" if len(self.classes) == 1 else "classes"
        yield f"{len(self.classes):,} {noun}: {first_few(list(map(repr, self.classes)))}"


def make_catalogue(
    source: Source,
    originals: Source | None = None,
    *,
    partial: bool = False,
    skip_bad: bool = False,
    skip_doubtful: bool = False,
    progress: bool = False,
) -> Catalogue:
    """Lists and labels the sources' images. Raises UsageError for a bad layout, and for gaps unless `partial`."""
    photos, sources = originals or source, [source, originals] if originals else [source]
    doubtful = source.doubtful() if skip_doubtful else frozenset()
    if doubtful is None:
        raise UsageError(f"--skip-doubtful needs the journal of `segment`, which {source.path} lacks. Leave it out.")
    ratios = {name: source.ratios(name) for name in source.splits}  # first, since parsing them takes the most memory
    listings = _list(source, originals, progress)
    catalogue = Catalogue(sources, settle_classes(list(listings.values()), photos.numbered_classes()), [])
    labels = {name: label_records(listing, catalogue.classes) for name, listing in listings.items()}
    for name, listing in listings.items():
        if name == "test" and len(listings) > 1 and (labels[name] == NO_LABEL).all():  # as test splits are published
            catalogue.notes.append(f"test: left out, since its {len(listing):,} images have no labels")
        else:
            may_lack_labels = name not in source.splits or isinstance(photos, LabelledFolder)
            _check_unlabelled(name, listing, labels[name], photos, is_needed=len(listings) == 1 or not may_lack_labels)
    drop_repeats(listings, labels, photos.gaps)
    for name, listing in listings.items():
        if len(split := SourceSplit(name, listing, labels[name], catalogue.classes, photos.is_sequential)):
            catalogue.splits.append(split)
    if not catalogue.splits:
        layouts = "CLASS/IMAGE, train/CLASS/IMAGE, ForNet's zips or folders, or a download of ImageNet"
        raise UsageError(
            f"found no images in {source.path}. It should hold "
            f"{'photos, tars or Parquet files' if source.is_unlabelled else layouts}."
            + "".join(f" Passed over {text}" for text in map(_passed_over, sources) if text)
        )
    source.check_pairs(packed_pairs(catalogue.splits, _splits_of(originals, source) if originals else ()))
    Leftovers(sources, listings).account()
    _check_classes(catalogue, photos)
    for split in catalogue.splits:
        _check_pairs(split, source, originals, skip_bad)
        if stated := ratios.get(split.name):
            _add_ratios(split, stated, set(catalogue.classes))
    _settle([line for each in sources for line in each.gaps.lines()], partial)
    catalogue.notes += _drop_rejected(catalogue.splits, source)
    if doubtful:
        _drop_doubtful(catalogue.splits, doubtful, source)
    return catalogue


def _settle(gaps: list[str], partial: bool) -> None:
    if gaps and not partial:
        listed = "".join(f"\n- {gap}" for gap in gaps)
        raise UsageError(f"the source would not be packed whole. It has:{listed}\nOr give --partial to pack the rest.")
    for gap in gaps:
        log.warning("going on despite %s", gap)


def _list(source: Source, originals: Source | None, progress: bool) -> dict[str, Listing]:
    # The originals come first, so that their order is the one that is kept.
    wanted = [(originals, own, name) for name, own in _splits_of(originals, source).items()] if originals else []
    if originals and source.path.name.lower() not in SPLIT_BY_NAME:
        unused = set(originals.splits) - {own for _, own, _ in wanted}
        originals.gaps.add(f"splits of {originals.path} that have no pairs", unused, "Give only the other splits.")
    watches = {each: SplitNames(each) for each in (source, originals) if each}
    listings = {name: Listing() for name in SPLITS}
    with progress_bar("listing", progress, unit=" files", leave=False) as bar:
        for each, own, name in [*wanted, *((source, name, name) for name in source.splits)]:
            for record in each.records(own):
                record = record._replace(class_key=ONE_CLASS) if each.is_unlabelled else record
                listings[name].add(record)
                watches[each].add(record, name)
                bar.update()
    for watch in watches.values():
        watch.check()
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
        remedy = photos.labels_remedy if kind == ORIGINAL else "Move each into a folder named for its class."
        if len(numbers) == own.sum() and (is_needed or kind != ORIGINAL):
            rest = f" Passed over {text}" if (text := _passed_over(photos)) else ""
            raise UsageError(f"{listing.file(int(numbers[0])).path} is flat: its images have no labels. {remedy}{rest}")
        photos.gaps.add(
            f"images of {name} that have no label", (location(listing.file(int(n))) for n in numbers), remedy
        )


def _passed_over(source: Source) -> str:
    counts = [f"{count:,} {suffix or 'with no suffix'}" for suffix, count in source.passed_over.most_common()]
    hints = dict.fromkeys(hint for suffix, hint in _HINTS.items() if suffix in source.passed_over)
    text = f"files in {source.path} that are not images to this Pillow: {first_few(counts, most=8)}."
    return " ".join([text, *hints]) if counts else ""


def _check_pairs(split: SourceSplit, source: Source, originals: Source | None, skip_bad: bool) -> None:
    is_pair, has_original = split.has(*KINDS[1:]), split.has("original")
    pairs, matched = int(is_pair.sum()), int((is_pair & has_original).sum())

    def keys(chosen: NDArray[np.bool_]) -> list[str]:
        return [split.image(place).key for place in np.flatnonzero(chosen)[:5]]

    if originals and pairs and not matched and split.name in _splits_of(originals, source):
        raise UsageError(
            f"the originals in {originals.path} match no pair: pairs are named like {keys(is_pair)[0]}, originals like "
            f"{[*keys(has_original), '(no images found)'][0]}. {_REMEDY}"
        )
    if (lost := split.has("patch") & ~has_original).any() and not skip_bad:
        raise UsageError(
            f"{split.name}: the patches of {first_few(keys(lost), int(lost.sum()))} have no original to be applied to. "
            "Give all of ImageNet as --originals, or leave them out with --skip-bad."
        )
    foregrounds, backgrounds = split.has("foreground"), split.has("background")
    if originals:
        without = compress(split.keys(), foregrounds & ~has_original) if (foregrounds & ~has_original).any() else ()
        source.gaps.add(f"foregrounds of {split.name} that have no original", without, _REMEDY)
    # ForNet lacks a few backgrounds, and objects may come with none at all.
    if backgrounds.any() and 2 * (lone := foregrounds & ~backgrounds).sum() > foregrounds.sum():
        without = compress(split.keys(), lone)
        source.gaps.add(f"foregrounds of {split.name} that have no background", without, "Add those of their names.")


def _add_ratios(split: SourceSplit, ratios: Ratios, classes: set[str]) -> None:
    is_found = split.take_ratios(ratios.keys(classes), ratios.values, ratios.path)
    if len(is_found) and not is_found.any():
        log.warning(
            "the ratios in %s match no image, so each is measured. They are named like %s, and the images like %s.",
            *(ratios.path, next(iter(ratios.keys(classes))), split.image(0).key),
        )


def _drop_rejected(splits: list[SourceSplit], source: Source) -> list[str]:
    """Returns a note for each split that lost pairs."""
    rejected, notes = source.rejected(), []
    # The folder of one split takes the list of all the splits, which lies beside it.
    is_one_split = source.path.name.lower() in SPLIT_BY_NAME and not (source.path / REJECTED_NAME).exists()
    others = set(SPLITS) - {split.name for split in splits} if is_one_split else ()
    strays = {key for key in rejected if key.partition("/")[0] not in others}
    for split in splits:
        prefix = f"{split.name}/"
        if keys := {key.removeprefix(prefix) for key in rejected if key.startswith(prefix)}:
            strays.difference_update(map(prefix.__add__, split.keys()))
            dropped = split.drop_pairs(keys)
            notes.append(f"{split.name}: leaving out {len(dropped):,} pairs that {REJECTED_NAME} lists")
    refuse_strays(source.path.parent if is_one_split else source.path, strays)
    splits[:] = filter(len, splits)
    if not splits:
        raise UsageError(f"{REJECTED_NAME} lists every pair in {source.path}. Take some off the list.")
    return notes


def _drop_doubtful(splits: list[SourceSplit], doubtful: Set[str], source: Source) -> None:
    for split in splits:
        prefix = f"{split.name}/"
        if dropped := split.drop_pairs({key.removeprefix(prefix) for key in doubtful if key.startswith(prefix)}):
            log.warning("%s: leaving out %d doubtful pairs: %s", split.name, len(dropped), first_few(sorted(dropped)))
    splits[:] = filter(len, splits)
    if not splits:
        raise UsageError(f"every pair in {source.path} is doubtful or rejected. Leave --skip-doubtful out.")


def _check_classes(catalogue: Catalogue, photos: Source) -> None:
    """A download that stopped half-way lacks classes, and so does a split that spells them otherwise."""
    classes, first = catalogue.classes, catalogue.splits[0]
    if first.name == "train" and not isinstance(photos, PackSource):
        in_any = np.concatenate([split.labels for split in catalogue.splits])
        extra = [repr(classes[label]) for label in np.setdiff1d(in_any, first.labels)]
        photos.gaps.add("classes that train lacks", extra, "Spell them as train does, or add their training images.")
