"""Plans samples of a pack, each as a pure function of (seed, epoch, image, repeat)."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..._support.checks import number, positive_integer
from ..._support.spelling import pack_spellings
from ...errors import UsageError
from ...pack.format import PART
from ...recipe import SCHEDULES, Recipe
from .backgrounds import BackgroundPool, PhotoPool, pool_for
from .crops import draw_crop, keeping_box
from .draws import Draws, Floats, Ints, Slot, Stream, key_of
from .order import shuffled
from .scene import Scene, draw_flips, draw_placement
from .selection import Selection
from .sequence import draw_operations
from .sharing import CHOOSING_FIELDS

log = logging.getLogger("dali_foraug")


@dataclass(frozen=True)
class Plan:
    """All the planned choices for a set of samples, with one entry for each sample."""

    image_ids: Ints
    image_rows: Ints  # the images' rows in the split's index
    images: NDArray[np.void]  # the index records at those rows
    is_original: NDArray[np.bool_]
    background_rows: Ints  # for an original, the image's own row
    backgrounds: NDArray[np.void]
    canvases: NDArray[np.void]  # the stored part to decode: the background or the original
    scene: Scene


class Planner:
    """Decides which image comes at each place of an epoch, and everything that happens to it. It touches no pixels.

    A sample's plan depends only on the seed, the epoch, the image and its repeat, not on other samples. The
    constructor rejects a recipe that the images cannot serve. A planner is immutable afterwards, and so thread-safe.
    Planning reads the index, and raises PackError if that fails.

    Each view of a sample has a planner, with its number as `view`. What the views `share` comes from view 0's draws.
    `earlier` lists other planners of this selection, whose pool of backgrounds this planner may reuse.
    """

    def __init__(
        self,
        selection: Selection,
        recipe: Recipe,
        *,
        seed: int,
        epochs: int | None,
        training: bool,
        view: int = 0,
        share: str | None = None,
        earlier: Sequence["Planner"] = (),
    ) -> None:
        pack = selection.pack
        self.selection, self.split = selection, selection.split
        self.recipe, self._training, self._view, self._share = recipe, training, view, share
        self.seed = number(-math.inf, math.inf, whole=True)("seed", seed)
        self.epochs = None if epochs is None else positive_integer("epochs", epochs)
        where = f"split {self.split.name!r} of {pack.path}"
        if len(selection) < self.split.num_images:
            where = f"what is kept of {where}"
        if selection.is_weighted and not training:
            raise UsageError("weights leave images out of an epoch, so they need training=True.")
        if recipe.repeats > 1 and not training:
            raise UsageError("repeats above 1 leave images out of an epoch, so they need training=True.")

        per_class = {
            own: recipe.per_class[name] for name, own in pack_spellings(recipe.per_class, pack.classes).items()
        }
        if unknown := sorted(set(per_class) - set(pack.classes)):
            raise UsageError(
                f"per_class names {unknown[0]!r}, which is no class of {pack.path}. "
                f"Use its class names, such as {pack.classes[0]!r}."
            )
        overrides = [per_class.get(name, {}) for name in pack.classes]
        chances = [each.get("original_prob", recipe.original_prob) for each in overrides]
        self._schedule = np.array([SCHEDULES.index(each) + 1 if each in SCHEDULES else 0 for each in chances])
        self._constant = np.array([0.0 if each in SCHEDULES else each for each in chances])
        self._crop_scale = np.array([each.get("crop_scale", recipe.crop_scale) for each in overrides]).T.copy()

        self._pool: BackgroundPool | PhotoPool | None = None
        for other in earlier:
            if all(getattr(other.recipe, name) == getattr(recipe, name) for name in (*CHOOSING_FIELDS, "per_class")):
                self._pool = other._pool  # `other` has already passed the checks below and logged their warnings
                return

        has_objects = self.split.counts["foreground"]["stored"] > 0 and any(_counts_with("foreground", selection))
        without_original = 0
        if self.split.counts["original"]["stored"] < self.split.num_images:
            without_original = len(selection) - sum(_counts_with("original", selection))
        if without_original == len(selection) and any(chances):
            raise UsageError(
                f"original_prob={next(filter(None, chances))!r} needs originals, and {where} has none. "
                "Pack again with --originals, or use a recipe with original_prob=0."
            )
        if self._schedule.any() and epochs is None and has_objects:
            raise UsageError(
                f"original_prob={next(each for each in chances if each in SCHEDULES)!r} is a schedule over the whole "
                "training. Pass epochs=..., or use a recipe with a constant original_prob."
            )
        # The default schedule also suits plain photos, which are served as they are.
        asked = [each for each in chances if each not in (1, Recipe.original_prob)]
        if asked and not has_objects:
            raise UsageError(
                f"original_prob={asked[0]!r} recombines images, and {where} has no objects. "
                "Pack what dali-foraug segment cuts out, or use a recipe with original_prob=1."
            )

        if (without_original or self._constant.min() < 1) and has_objects:
            self._pool = pool_for(selection, recipe)
            if not len(self._pool):
                raise UsageError(
                    f"{where} has foregrounds but no backgrounds. Pack again from a source with both, or give a pack "
                    "of photos as backgrounds=."
                )
            if without_original:
                self._check_images_without_originals(self._pool, where)
                if any(chances):
                    log.warning(
                        "%d image(s) in %s have no original and are always recombined.", without_original, where
                    )
        elif selection.photos:
            log.warning("backgrounds= is not used, since this recipe recombines no image of %s.", where)

    def _check_images_without_originals(self, pool: BackgroundPool | PhotoPool, where: str) -> None:
        """Such an image can only be recombined. Refuses one for which the recipe rules that out."""
        for start, images, kept in self.selection.scan():
            places = np.flatnonzero(kept & (images["original"]["size"] == 0) & (images["foreground"]["size"] > 0))
            rows, images = start + places, images[places]
            _, has_background = pool.draw(rows, images, np.zeros(len(rows)))
            rules_out = {
                "original_prob=1 serves only originals": self._constant[images["label"]] == 1,
                f"background={self.recipe.background!r} finds it none": ~has_background,
            }
            for reason, is_ruled_out in rules_out.items():
                for key in self.split.keys.of_rows(rows[is_ruled_out][:1]):
                    raise UsageError(
                        f"{key!r} in {where} has no original, and {reason}. "
                        "Pack again with all the --originals, or leave such images out with subset=."
                    )

    @property
    def recombines(self) -> bool:
        return self._pool is not None

    @property
    def draws_own_backgrounds(self) -> bool:
        return self.recombines and self._share == "image"

    def plan_positions(self, epochs: Ints, positions: Ints) -> Plan:
        """The samples at these places of their epochs' global order."""
        places, repeats = np.divmod(positions, self.recipe.repeats)
        if self.selection.is_weighted:
            uniform = Draws(key_of(self.seed, Stream.WEIGHTED_ORDER, epochs, places)).uniform(0)
            # The position stands in for the repeat, so that an image drawn twice gives two different samples.
            return self.plan(epochs, self.selection.draw_weighted(uniform), positions)
        # An epoch longer than the data set cycles through the same order again, as further repeats.
        laps, places = np.divmod(places, len(self.selection))
        image_ids = shuffled(places, len(self.selection), self.seed, epochs) if self._training else places
        return self.plan(epochs, image_ids, repeats + laps * self.recipe.repeats)

    def plan(self, epochs: Ints, image_ids: Ints, repeats: Ints) -> Plan:
        recipe, rows = self.recipe, self.selection.rows_of(image_ids)
        own_draws = first_draws = Draws(key_of(self.seed, Stream.SAMPLE, epochs, rows, repeats))
        if self._view:
            own_draws = Draws(key_of(self.seed, Stream.VIEW, self._view, epochs, rows, repeats))
        draws = own_draws if self._share == "image" else first_draws  # for the scene
        crop_draws = first_draws if self._share == "crop" else own_draws
        images = backgrounds = self.split.rows(rows)
        labels = images["label"].astype(np.intp)
        is_original, background_rows, canvases = np.ones(len(images), bool), rows, images["original"]
        if self._pool is not None:
            drawn_rows, as_asked = self._pool.draw(rows, images, draws.uniform(Slot.BACKGROUND))
            wants_original = (draws.uniform(Slot.ORIGINAL) < self._original_prob(epochs, labels)) | ~as_asked
            is_original = (images["foreground"]["size"] == 0) | (wants_original & (images["original"]["size"] > 0))
            background_rows = np.where(is_original, rows, drawn_rows)
            backgrounds = self.split.rows(background_rows)
            if self.selection.photos:  # a whole photo has no ratio, so use the object's ratio for both
                backgrounds["ratio"] = images["ratio"]
            elif recipe.background == "other-classes" and isinstance(self._pool, BackgroundPool):
                # Classes differ in size, so another class's ratio would change the object along with the background.
                alike, _ = self._pool.draw_same_class(images, draws.uniform(Slot.BACKGROUND))
                backgrounds["ratio"] = self.split.rows(alike)["ratio"]
            whole = f"V{canvases.itemsize}"  # viewed as raw bytes, or NumPy would copy field by field
            canvases = np.where(is_original, canvases.view(whole), backgrounds["background"].view(whole)).view(PART)

        canvas_size = _size_of(canvases)
        scale_range = self._crop_scale.take(labels, axis=1)
        crop = draw_crop(recipe, crop_draws, canvas_size, scale_range)
        placement = None
        if self._pool is not None:
            after_crop = recipe.order == "crop-paste"
            placement = draw_placement(
                recipe,
                draws,
                canvas_size=crop.size if after_crop else canvas_size,
                foreground_size=_size_of(images["foreground"]),
                mean_alpha=np.where(is_original, 0, images["mean_alpha"]).astype(np.float64),
                ratios=np.array([images["ratio"], backgrounds["ratio"]], np.float64),
                random_cut=self._training,
                after_crop=after_crop,
            )
            if recipe.min_visible and not after_crop:
                corners = placement.position, placement.position + placement.box_size * placement.present
                box = [corner.clip(0, canvas_size) for corner in corners]
                crop = keeping_box(recipe, crop_draws, crop, canvas_size, scale_range, *box)
        scene = Scene(crop, placement, draw_flips(recipe, crop_draws), draw_operations(recipe, own_draws, crop.size))
        return Plan(image_ids, rows, images, is_original, background_rows, backgrounds, canvases, scene)

    def _original_prob(self, epochs: Ints, labels: Ints) -> Floats:
        if not self._schedule.any():
            return self._constant[labels]
        done = np.minimum(epochs / (self.epochs or 1), 1)
        curves = {"cosine": 1 - np.cos(np.pi / 2 * done), "linear": done, "reverse-linear": 1 - done}
        return np.choose(self._schedule[labels], [self._constant[labels], *(curves[name] for name in SCHEDULES)])


def _counts_with(part: str, selection: Selection) -> Iterator[int]:
    """How many kept images have this part, in each chunk of the index."""
    return (int(np.count_nonzero(rows[part]["size"][kept])) for _, rows, kept in selection.scan())


def _size_of(parts: NDArray[np.void]) -> Ints:
    return np.array([parts["height"], parts["width"]], np.int64)
