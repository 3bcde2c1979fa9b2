"""The Recipe: the settings for recombining and augmenting each image."""

import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, TypeVar

from ._support.auto_augment import read_policy
from ._support.checks import Check, flag, invalid, number, numbers, one_of

T = TypeVar("T")

SCHEDULES = ("cosine", "linear", "reverse-linear")
ERASE_MODES = ("const", "rand", "pixel")  # in the order of kernels/operations.h

_fraction = number(0, 1)
_positive_fraction = number(0, 1, above_low=True)


def _original_prob(name: str, value: Any) -> float | str:
    if isinstance(value, Real):
        return _fraction(name, value)
    if not isinstance(value, str) or value not in SCHEDULES:
        raise invalid(name, value, f"a probability or one of {', '.join(map(repr, SCHEDULES))}")
    return value


def _range_of(quantity: str, each: Check) -> Check:
    def check(name: str, value: Any) -> tuple[float, float]:
        low, high = numbers(2, each)(name, value)
        if low > high:
            raise invalid(name, value, f"the smaller {quantity} first")
        return low, high

    return check


_crop_scale = _range_of("share", _positive_fraction)


def _image_size(name: str, value: Any) -> int | tuple[int, int]:
    side = number(8, 4096, whole=True)
    if isinstance(value, str) or not isinstance(value, Sized):
        return side(name, value)
    height, width = numbers(2, side)(name, value)
    return height if height == width else (height, width)


def _auto_augment(name: str, value: Any) -> str | None:
    if value is not None:
        read_policy(value if isinstance(value, str) else repr(value))
    return value


def _color_jitter(name: str, value: Any) -> float | tuple[float, ...]:
    if isinstance(value, str) or not isinstance(value, Sized):
        return _fraction(name, value)
    if getattr(value, "ndim", 1) != 1 or len(value) != 4:
        raise invalid(name, value, "one number, or four: brightness, contrast, saturation and hue")
    brightness, contrast, saturation, hue = strengths = numbers(4, _fraction)(name, value)
    if hue > 0.5:
        raise invalid(name, value, "a hue of at most 0.5, which is half a turn each way")
    return brightness if brightness == contrast == saturation and not hue else strengths


def _mean(name: str, value: Any) -> tuple[float, ...]:
    means = numbers(3, number(-math.inf, math.inf))(name, value)
    if max(means) > 1:
        raise invalid(name, value, "it for levels from 0 to 1: divide mean and std by 255")
    return means


def _std(name: str, value: Any) -> tuple[float, ...]:
    deviations = numbers(3, number(0, math.inf, above_low=True))(name, value)
    if min(deviations) > 8:  # a photo's std is about 0.2 on the 0–1 scale and 60 on the 0–255 scale
        raise invalid(name, value, "it for levels from 0 to 1, as the mean is: divide it by 255")
    return deviations


def _per_class(name: str, value: Any) -> dict[str, dict[str, Any]]:
    checks = {"original_prob": _original_prob, "crop_scale": _crop_scale}
    example = "{'original_prob': 1.0, 'crop_scale': (0.5, 1.0)}"
    if not isinstance(value, Mapping | None):
        raise invalid(name, value, f"a mapping such as {{'class name': {example}}}")
    checked = {}
    for class_name, changes in (value or {}).items():
        entry = f"{name}[{class_name!r}]"
        if not isinstance(class_name, str) or not isinstance(changes, Mapping) or not set(changes) <= set(checks):
            raise invalid(entry, changes, f"a class's name with one or both of {example}")
        checked[class_name] = {key: checks[key](f"{entry}[{key!r}]", changes[key]) for key in changes}
    return checked


def _field(default: T, check: Check) -> T:
    return field(default=default, metadata={"check": check})


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What happens to each image. The defaults are ForAug's best settings, followed by 3-augment.

        Recipe(image_size=192, mixup=0.8)
        Recipe.deit()  # ForAug, then DeiT I's augmentations
        Recipe.evaluation(crop_pct=0.875)

    A recipe is frozen, and refuses a bad field by name when it is built. `dataclasses.replace` gives a changed copy.
    The steps run in the order of the fields below. An image's ratio is the share of its photo that its object covered.

    Original or recombined:
        original_prob: The chance of serving the untouched photo. A number, or a schedule over the loader's `epochs`:
            "cosine" and "linear" rise from 0 to 1, and "reverse-linear" falls.
        background: Drawn from "all" classes, from the "same-class", from "other-classes", or the image's "own". If
            there is none, the original is served, or failing that any background is used. "other-classes" keeps the
            object at the size that "same-class" gives it, so that the two differ only in the background.
        max_infill: Backgrounds with this ratio or more are not drawn.

    The object:
        foreground_size: The share of the background to cover, from the two images' ratios: anywhere in their "range",
            or their "mean", "min" or "max".
        size_jitter, size_factor: Widen that range by this fraction at each end, and multiply the share. A factor of 0
            leaves the object out.
        bates: The position is the mean of this many uniform draws. Negative values favour the borders; 0 is the centre.
        jut_out: The fraction of the object's box that may hang over an edge.
        cell: 0 to 8 keeps the object to that cell of a 3×3 grid.
        feather: The largest sigma of the blur on the object's edge, in pixels.
        order: "paste-crop", or "crop-paste", which keeps the object in view.

    Crop and flips:
        image_size: One side, or (height, width).
        crop: "random-resized", "simple", "center" or "squash".
        crop_scale, crop_ratio: The ranges of the area and of width over height, for "random-resized".
        crop_pct: "center" and "squash" first resize to `image_size / crop_pct`.
        interpolation: "bicubic", "bilinear" or "random".
        min_visible: The least share of the object's box that the crop keeps.
        flip, vertical_flip: The chances of a horizontal and of a vertical flip.

    Operations:
        auto_augment: A timm policy such as "rand-m9-mstd0.5-inc1" or "3a", or "ta_wide".
        three_augment: One of greyscale, solarise and blur.
        color_jitter: Brightness, contrast and saturation each change by a factor of 1 ± this. Or four numbers,
            (brightness, contrast, saturation, hue), where the hue moves by up to that share of a turn each way.
        color_jitter_prob: The chance of that jitter.
        grayscale_prob, gaussian_blur_prob, solarize_prob: The chances of 3-augment's effects, each on its own.
        mean, std: The normalisation, for pixel values from 0 to 1.
        erase, erase_mode, erase_count: timm's random erasing: its chance; "pixel", "rand" or "const"; the most boxes.
            The noise has 4,095 values within ±3.7, and is rounded for uint8.

    Batches:
        mixup, cutmix: The Beta distribution's alpha; 0 is off. They make the labels soft, as `label_smoothing` does.
        mixup_prob, mixup_switch_prob: The chance that a batch is mixed; and with both alphas, that it gets CutMix.
        repeats: Each image comes this many times, with different draws. The epoch keeps its length.
        per_class: Other values of `original_prob` and `crop_scale` by class name, as {"cup": {"original_prob": 1.0}}.
    """

    original_prob: float | str = _field("cosine", _original_prob)
    background: str = _field("all", one_of("all", "same-class", "other-classes", "own"))
    max_infill: float = _field(0.8, number(0, math.inf, above_low=True))
    foreground_size: str = _field("range", one_of("range", "mean", "min", "max"))
    size_jitter: float = _field(0.3, _fraction)
    size_factor: float = _field(1.0, number(0, math.inf))
    bates: int = _field(1, number(-math.inf, math.inf, whole=True))
    jut_out: float = _field(0.0, _fraction)
    cell: int | None = _field(None, one_of(None, *range(9)))
    feather: float = _field(4.0, number(0, 64))
    order: str = _field("paste-crop", one_of("paste-crop", "crop-paste"))
    image_size: int | tuple[int, int] = _field(224, _image_size)
    crop: str = _field("random-resized", one_of("random-resized", "simple", "center", "squash"))
    crop_scale: tuple[float, float] = _field((0.08, 1.0), _crop_scale)
    crop_pct: float = _field(1.0, number(0.25, 1))
    crop_ratio: tuple[float, float] = _field((3 / 4, 4 / 3), _range_of("ratio", number(0.001, 1000)))
    interpolation: str = _field("bicubic", one_of("bicubic", "bilinear", "random"))
    min_visible: float = _field(0.0, _fraction)
    flip: float = _field(0.5, _fraction)
    vertical_flip: float = _field(0.0, _fraction)
    auto_augment: str | None = _field(None, _auto_augment)
    three_augment: bool = _field(True, flag)
    color_jitter: float | tuple[float, float, float, float] = _field(0.3, _color_jitter)
    color_jitter_prob: float = _field(1.0, _fraction)
    grayscale_prob: float = _field(0.0, _fraction)
    gaussian_blur_prob: float = _field(0.0, _fraction)
    solarize_prob: float = _field(0.0, _fraction)
    mean: tuple[float, float, float] = _field((0.485, 0.456, 0.406), _mean)
    std: tuple[float, float, float] = _field((0.229, 0.224, 0.225), _std)
    erase: float = _field(0.0, _fraction)
    erase_mode: str = _field("pixel", one_of(*ERASE_MODES))
    erase_count: int = _field(1, number(1, 16, whole=True))
    mixup: float = _field(0.0, number(0, math.inf))
    cutmix: float = _field(0.0, number(0, math.inf))
    mixup_prob: float = _field(1.0, _fraction)
    mixup_switch_prob: float = _field(0.5, _fraction)
    label_smoothing: float = _field(0.0, _fraction)
    repeats: int = _field(1, number(1, 1024, whole=True))
    per_class: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False, metadata={"check": _per_class})

    def __post_init__(self) -> None:
        for each in fields(Recipe):
            object.__setattr__(self, each.name, each.metadata["check"](each.name, getattr(self, each.name)))
        if self.min_visible and self.order == "paste-crop" and self.crop in ("center", "squash"):
            raise invalid("min_visible", self.min_visible, f"0 with crop={self.crop!r}, which cannot be drawn again")

    @property
    def output_size(self) -> tuple[int, int]:
        """`image_size` as height and width."""
        return self.image_size if isinstance(self.image_size, tuple) else (self.image_size, self.image_size)

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    @property
    def has_soft_labels(self) -> bool:
        return self.mixes or bool(self.label_smoothing)

    @classmethod
    def deit(cls, **changes: Any) -> "Recipe":
        """ForAug, and then DeiT I's RandAugment, erasing, mixing, smoothing and repeats."""
        colours = {"auto_augment": "rand-m9-mstd0.5-inc1", "three_augment": False, "color_jitter": 0.0, "erase": 0.25}
        return cls(**{**colours, "mixup": 0.8, "cutmix": 1.0, "label_smoothing": 0.1, "repeats": 3, **changes})

    @classmethod
    def evaluation(cls, **changes: Any) -> "Recipe":
        """Originals only, with a centre crop, no flip and no change of colour."""
        plain = {"original_prob": 1.0, "crop": "center", "flip": 0.0, "three_augment": False, "color_jitter": 0.0}
        return cls(**{**plain, **changes})


def recipe_or_default(recipe: Recipe | None, training: bool = True) -> Recipe:
    if recipe is None:
        return Recipe() if training else Recipe.evaluation()
    if not isinstance(recipe, Recipe):
        raise invalid("recipe", recipe, "a dali_foraug.Recipe(...)")
    return recipe
