"""Takes one batch of photos through the stages."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from dali_foraug._support.messages import first_few, first_line
from dali_foraug.errors import SetupError

from .masks import Trimap, cut_out, grow, merge_alike, paste_weights, rating_of
from .matting import Matting
from .models.detection import load_detector
from .models.infill import load_infiller
from .models.sam import load_sam, rated_masks
from .models.selection import TimmEnsemble, Variant, select
from .settings import NO_INFILL, Settings
from .stages import Classifier, Concept, Detector, Masker

log = logging.getLogger("dali_foraug")


class Subject(NamedTuple):
    """A photo, and what is known of its object."""

    photo: Image.Image
    concept: Concept
    given: np.ndarray | None = None  # the user's H×W mask or N×4 boxes, as the settings say
    border: np.ndarray | None = None  # the part of the given mask that gets soft alpha by matting
    is_edited: bool = False  # whether `given` is a mask that the user edited, which needs no model


@dataclass(frozen=True)
class NothingFound:
    reason: str


@dataclass(frozen=True)
class Failed:
    reason: str


Outcome = Variant | NothingFound | Failed
_Rated = tuple[np.ndarray, float | None]  # a mask, and the IoU that SAM predicts for it


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] += time.perf_counter() - start


class Pipeline:
    """Gives each photo an outcome, and never raises because of a photo. One thread at a time may call `run`.

    All models are loaded up front, so that a missing model stops the run before it starts.
    """

    def __init__(
        self, settings: Settings, concepts: Sequence[Concept], device: torch.device, has_borders: bool = False
    ) -> None:
        self.stopwatch = Stopwatch()
        self.embedded = 0
        self._needs_background = settings.infill != NO_INFILL
        self._grow = settings.grow if self._needs_background else 0
        self._matting = Matting() if has_borders else None
        self._detector: Detector | None = None
        self._masker: Masker | None = None
        self._classifier: Classifier | None = None
        detector, sam = settings.detector, settings.sam
        if settings.masks is None and settings.boxes is None:
            self._detector = (
                load_detector(detector, settings.threshold, device)
                if isinstance(detector, str | os.PathLike)
                else detector
            )
            self._classifier = _classifier_for(settings, concepts, device)
        if settings.masks is None:
            self._masker = load_sam(sam, device, settings.max_side) if isinstance(sam, str | os.PathLike) else sam
        infill = settings.infill
        self._infiller = load_infiller(infill, settings.infill_model, device) if isinstance(infill, str) else infill

    def run(self, subjects: Sequence[Subject]) -> list[Outcome]:
        """A batch that fails is tried photo by photo, which finds the culprit and also needs less memory."""
        try:
            return self._run(subjects)
        except Exception as error:
            log.debug("a batch of %d failed", len(subjects), exc_info=True)
            reason = f"{type(error).__name__}: {first_line(error)}"
        if len(subjects) == 1:
            return [Failed(reason)]
        log.warning("a batch failed (%s): trying its photos one at a time", reason)
        return [outcome for subject in subjects for outcome in self.run([subject])]

    def _run(self, subjects: Sequence[Subject]) -> list[Outcome]:
        sought = [subject for subject in subjects if not subject.is_edited]
        found = iter(self._find_masks(sought, self._masker) if self._masker is not None and sought else ())
        masks = [
            _given_mask(subject) if subject.is_edited or self._masker is None else next(found) for subject in subjects
        ]
        with self.stopwatch("infill"):
            choices = self._make_variants(subjects, masks)
        for subject, variants in zip(subjects, choices, strict=True):
            if self._matting and subject.border is not None and variants:
                with self.stopwatch("matting"):
                    soft = self._matting.cut_out(subject.photo, Trimap(variants[0].mask, subject.border))
                ratio = np.asarray(soft)[..., 3].sum() / 255 / subject.border.size
                variants[0] = variants[0]._replace(foreground=soft, ratio=float(ratio), border=subject.border)
        rows = [row for row, variants in enumerate(choices) if variants]
        with self.stopwatch("select"):
            best = select([choices[row] for row in rows], [subjects[row].concept for row in rows], self._classifier)
        chosen = dict(zip(rows, best, strict=True))
        return [chosen.get(row) or self._nothing_found(subjects[row], masks[row]) for row in range(len(subjects))]

    def _nothing_found(self, subject: Subject, masks: Sequence[_Rated]) -> NothingFound:
        if masks:
            return NothingFound("the object leaves no background")
        was_sought = self._detector is not None and not subject.is_edited
        return NothingFound("no object was detected" if was_sought else "its mask is empty")

    def _find_masks(self, subjects: Sequence[Subject], masker: Masker) -> list[list[_Rated]]:
        found: Sequence[Sequence[Any]] = [[subject.given] for subject in subjects]
        if self._detector is not None:
            with self.stopwatch("detect"):
                found = self._detector.detect(
                    [subject.photo for subject in subjects], [subject.concept.prompts for subject in subjects]
                )
        rows = [row for row in range(len(subjects)) if any(map(len, found[row]))]
        with self.stopwatch("embed"):
            embeddings = masker.embed([subjects[row].photo for row in rows]) if rows else []
        self.embedded += len(rows)
        masks: list[list[_Rated]] = [[] for _ in subjects]
        with self.stopwatch("mask"):
            for row, embedding in zip(rows, embeddings, strict=True):
                by_prompt = [boxes for boxes in found[row] if len(boxes)]
                # Prompts often agree on a box.
                boxes, places = np.unique(np.concatenate(by_prompt), axis=0, return_inverse=True)
                by_box, ratings = rated_masks(masker, embedding, boxes)
                groups = np.split(places.ravel(), np.cumsum([len(boxes) for boxes in by_prompt])[:-1])
                unions = merge_alike(np.logical_or.reduce(by_box[group]) for group in groups)
                masks[row] = [(union, rating_of(union, by_box, ratings)) for union in unions]
        return masks

    def _make_variants(self, subjects: Sequence[Subject], masks: list[list[_Rated]]) -> list[list[Variant]]:
        cuts = [
            (row, mask, rating, hole)
            for row, own in enumerate(masks)
            for mask, rating in own
            if not (hole := grow(mask, self._grow)).all() or not self._needs_background
        ]
        blanked = [Image.fromarray(np.asarray(subjects[row].photo) * ~mask[..., None]) for row, mask, *_ in cuts]
        filled = self._infiller.infill(blanked, [hole for *_, hole in cuts]) if cuts else []
        choices: list[list[Variant]] = [[] for _ in subjects]
        for (row, mask, rating, hole), image in zip(cuts, filled, strict=True):
            photo = subjects[row].photo
            if image.size != photo.size:
                raise ValueError(f"the infill has the size {image.size}, and the photo {photo.size}")
            background = Image.composite(image, photo, paste_weights(mask, hole, getattr(self._infiller, "feather", 0)))
            choices[row].append(
                Variant(cut_out(photo, mask), background, float(mask.mean()), mask, predicted_iou=rating)
            )
        return choices


def _given_mask(subject: Subject) -> list[_Rated]:
    return [(subject.given, None)] if subject.given is not None and subject.given.any() else []


def _classifier_for(settings: Settings, concepts: Sequence[Concept], device: torch.device) -> Classifier | None:
    with_choice = [concept for concept in concepts if len(concept.prompts) > 1]
    classifier: Classifier | None = None
    if not isinstance(settings.classifiers, Sequence):
        classifier = settings.classifiers
    elif not settings.classifiers:
        return None
    elif any(concept.imagenet_outputs for concept in concepts):  # the scores also flag doubtful cut-outs
        try:
            classifier = TimmEnsemble(settings.classifiers, device)
        except SetupError as error:
            if any(concept.imagenet_outputs for concept in with_choice):
                raise
            log.warning("%s The cut-outs do not depend on it here, but get no class score.", error)
    if unknown := [concept.name for concept in with_choice if classifier is None or not classifier.knows(concept)]:
        log.info("the classifiers do not know %s: choosing those cut-outs by size alone", first_few(unknown))
    return classifier
