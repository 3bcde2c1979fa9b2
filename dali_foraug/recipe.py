"""What to do to each image. docs/recipe.md gives each field's meaning."""

import math
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from .errors import UsageError
from .policy import read_policy

SCHEDULES = ("cosine", "linear", "reverse-linear")
ERASE_MODES = ("const", "rand", "pixel")  # in the order of kernels/operations.h

# Takes a field's name and value, and returns the value in its one canonical form.
Check = Callable[[str, Any], Any]


def _refuse(name: str, value: Any, wanted: str) -> UsageError:
    return UsageError(f"{name}={value!r} is not valid: give {wanted}.")


def number(low: float, high: float, *, whole: bool = False, above_low: bool = False) -> Check:
    bounds = [f"above {low}" if above_low else f"at least {low}"] if low > -math.inf else []
    bounds += [f"at most {high}"] if high < math.inf else []
    wanted = f"{'an integer' if whole else 'a number'} {' and '.join(bounds)}".strip().replace("r at", "r of at", 1)

    def check(name: str, value: Any) -> float:
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if not is_number or not low <= value <= high or abs(value) == math.inf or (above_low and value == low):
            raise _refuse(name, value, wanted)
        return int(value) if whole else float(value)

    return check


def _one_of(*choices: Any) -> Check:
    def check(name: str, value: Any) -> Any:
        if value not in choices:
            raise _refuse(name, value, f"one of {', '.join(map(repr, choices))}")
        return choices[choices.index(value)]

    return check


def _numbers(count: int, each: Check) -> Check:
    def check(name: str, value: Any) -> tuple[float, ...]:
        values = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(values, Sequence) or len(values) != count:
            raise _refuse(name, value, f"{count} numbers")
        return tuple(each(f"{name}[{i}]", item) for i, item in enumerate(values))

    return check


_fraction = number(0, 1)
_positive_fraction = number(0, 1, above_low=True)


def _original_prob(name: str, value: Any) -> float | str:
    if isinstance(value, Real):
        return _fraction(name, value)
    if value not in SCHEDULES:
        raise _refuse(name, value, f"a probability or one of {', '.join(map(repr, SCHEDULES))}")
    return value


def _range_of(quantity: str, each: Check) -> Check:
    def check(name: str, value: Any) -> tuple[float, float]:
        low, high = _numbers(2, each)(name, value)
        if low > high:
            raise _refuse(name, value, f"the smaller {quantity} first")
        return low, high

    return check


_crop_scale = _range_of("share", _positive_fraction)


def _image_size(name: str, value: Any) -> int | tuple[int, int]:
    side = number(8, 4096, whole=True)
    if isinstance(value, str) or not isinstance(value, Sized):
        return side(name, value)
    height, width = _numbers(2, side)(name, value)
    return height if height == width else (height, width)


def _auto_augment(name: str, value: Any) -> str | None:
    if value is not None:
        read_policy(value if isinstance(value, str) else repr(value))
    return value


def _mean(name: str, value: Any) -> tuple[float, ...]:
    means = _numbers(3, number(-math.inf, math.inf))(name, value)
    if max(means) > 1:
        raise _refuse(name, value, "it for levels from 0 to 1: divide mean and std by 255")
    return means


def _per_class(name: str, value: Any) -> dict[str, dict[str, Any]]:
    checks = {"original_prob": _original_prob, "crop_scale": _crop_scale}
    example = "{'original_prob': 1.0, 'crop_scale': (0.5, 1.0)}"
    if not isinstance(value, Mapping | None):
        raise _refuse(name, value, f"a mapping such as {{'class name': {example}}}")
    checked = {}
    for class_name, changes in (value or {}).items():
        entry = f"{name}[{class_name!r}]"
        if not isinstance(class_name, str) or not isinstance(changes, Mapping) or not set(changes) <= set(checks):
            raise _refuse(entry, changes, f"a class's name with one or both of {example}")
        checked[class_name] = {key: checks[key](f"{entry}[{key!r}]", changes[key]) for key in changes}
    return checked


_CHECKS: dict[str, Check] = {
    "original_prob": _original_prob,
    "background": _one_of("all", "same-class", "own"),
    "max_infill": number(0, math.inf, above_low=True),
    "foreground_size": _one_of("range", "mean", "min", "max"),
    "size_jitter": _fraction,
    "size_factor": number(0, math.inf, above_low=True),
    "bates": number(-math.inf, math.inf, whole=True),
    "jut_out": _fraction,
    "cell": _one_of(None, *range(9)),
    "feather": number(0, 64),
    "order": _one_of("paste-crop", "crop-paste"),
    "image_size": _image_size,
    "crop": _one_of("random-resized", "simple", "center", "squash"),
    "crop_scale": _crop_scale,
    "crop_pct": number(0.25, 1),
    "crop_ratio": _range_of("ratio", number(0.001, 1000)),
    "interpolation": _one_of("bicubic", "bilinear", "random"),
    "min_visible": _fraction,
    "flip": _fraction,
    "vertical_flip": _fraction,
    "auto_augment": _auto_augment,
    "three_augment": _one_of(True, False),
    "color_jitter": _fraction,
    "mean": _mean,
    "std": _numbers(3, number(0, math.inf, above_low=True)),
    "erase": _fraction,
    "erase_mode": _one_of(*ERASE_MODES),
    "erase_count": number(1, 16, whole=True),
    "mixup_prob": _fraction,
    "mixup_switch_prob": _fraction,
    "mixup": number(0, math.inf),
    "cutmix": number(0, math.inf),
    "label_smoothing": _fraction,
    "repeats": number(1, 1024, whole=True),
    "per_class": _per_class,
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are ForAug's best settings, followed by 3-augment."""

    original_prob: float | str = "cosine"
    background: str = "all"
    max_infill: float = 0.8
    foreground_size: str = "range"
    size_jitter: float = 0.3
    size_factor: float = 1.0
    bates: int = 1
    jut_out: float = 0.0
    cell: int | None = None
    feather: float = 4.0
    order: str = "paste-crop"
    image_size: int | tuple[int, int] = 224
    crop: str = "random-resized"
    crop_scale: tuple[float, float] = (0.08, 1.0)
    crop_pct: float = 1.0
    crop_ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: str = "bicubic"
    min_visible: float = 0.0
    flip: float = 0.5
    vertical_flip: float = 0.0
    auto_augment: str | None = None
    three_augment: bool = True
    color_jitter: float = 0.3
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    erase: float = 0.0
    erase_mode: str = "pixel"
    erase_count: int = 1
    mixup: float = 0.0
    cutmix: float = 0.0
    mixup_prob: float = 1.0
    mixup_switch_prob: float = 0.5
    label_smoothing: float = 0.0
    repeats: int = 1
    per_class: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            object.__setattr__(self, name, _CHECKS[name](name, getattr(self, name)))
        if self.min_visible and self.order == "paste-crop" and self.crop in ("center", "squash"):
            raise _refuse("min_visible", self.min_visible, f"0 with crop={self.crop!r}, which cannot be drawn again")

    @property
    def output_size(self) -> tuple[int, int]:
        """`image_size` as height and width."""
        return self.image_size if isinstance(self.image_size, tuple) else (self.image_size, self.image_size)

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
        raise _refuse("recipe", recipe, "a dali_foraug.Recipe(...)")
    return recipe
