"""The recipes of a sample's views, and what those views have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..._support.checks import invalid, one_of
from ..._support.messages import brief
from ...errors import UsageError
from ...recipe import Recipe, recipe_or_default

SHARES = ("image", "scene", "crop")
MOST_VIEWS = 64
CHOOSING_FIELDS = ("original_prob", "background", "max_infill")
PASTING_FIELDS = ("foreground_size", "size_jitter", "size_factor", "bates", "jut_out", "cell", "feather")
_CROPPING_FIELDS = ("order", "crop", "crop_scale", "crop_ratio", "crop_pct", "min_visible", "flip", "vertical_flip")
_BATCH_FIELDS = ("repeats", "mixup", "cutmix", "mixup_prob", "mixup_switch_prob", "label_smoothing")


@dataclass(frozen=True)
class Views:
    """One recipe for each view. `share` is None for a plain `recipe=`, whose outputs are not lists."""

    recipes: tuple[Recipe, ...]
    share: str | None = None

    def __post_init__(self) -> None:
        first = self.recipes[0]
        for number, recipe in enumerate(self.recipes[1:], 1):
            for name, reason in self._common_fields():
                if (ours := _value_of(name, recipe)) != (firsts := _value_of(name, first)):
                    raise UsageError(
                        f"views[{number}] has {name}={brief(ours)} and views[0] has {name}={brief(firsts)}, "
                        f"but {reason}."
                    )
        if self.share == "scene" and any(recipe.order == "crop-paste" for recipe in self.recipes):
            raise UsageError(
                'order="crop-paste" pastes after cropping, so there is no one scene for views to share. '
                'Use order="paste-crop", or another views_share.'
            )

    @property
    def mix(self) -> bool:
        return self.recipes[0].mixes

    def _common_fields(self) -> Iterator[tuple[str, str]]:
        """Yields each field that must be equal in all views, with the reason and remedy for the error message."""
        first, alike = self.recipes[0], "Make them equal"
        yield from ((name, f"all views have one batch of labels. {alike}") for name in _BATCH_FIELDS)
        if first.cutmix:
            yield "image_size", f"CutMix needs one size for its box. {alike}, or use mixup"
        if self.share in ("scene", "crop"):
            reason = f"views_share={self.share!r} gives them one composite. {alike}, or use views_share='image'"
            yield from ((name, reason) for name in (*CHOOSING_FIELDS, *PASTING_FIELDS, "per_class original_prob"))
        if self.share == "crop":
            reason = f"views_share='crop' has them show the same part. {alike}, or use views_share='scene'"
            yield from ((name, reason) for name in (*_CROPPING_FIELDS, "per_class crop_scale"))
            if first.crop == "simple" or first.order == "crop-paste":  # both are measured in output pixels
                yield "image_size", reason
            elif first.crop == "center":
                yield "image_size aspect", reason


def _value_of(name: str, recipe: Recipe) -> Any:
    """`name` is a field, or a field and a part of it: "per_class crop_scale" or "image_size aspect"."""
    field, _, part = name.partition(" ")
    if field == "per_class":
        return {class_name: changes[part] for class_name, changes in recipe.per_class.items() if part in changes}
    return recipe.output_size[1] / recipe.output_size[0] if part else getattr(recipe, field)


def checked_views(recipe: Recipe | None, views: Sequence[Recipe] | None, share: str, training: bool) -> Views:
    """Validates the loader's `recipe`, `views` and `views_share`, and combines them."""
    share = one_of(*SHARES)("views_share", share)
    if views is None:
        if share != "image":
            raise UsageError(f"views_share={share!r} needs views=[...].")
        if isinstance(recipe, list | tuple):
            raise UsageError("recipe takes one Recipe. For several views of each sample, pass the list as views=.")
        return Views((recipe_or_default(recipe, training),))
    if recipe is not None:
        raise UsageError("views takes the place of recipe. Give only one of them.")
    is_list = isinstance(views, list | tuple) and 0 < len(views) <= MOST_VIEWS
    if not is_list or not all(isinstance(each, Recipe) for each in views):
        raise invalid("views", views, f"a list of 1 to {MOST_VIEWS} recipes")
    return Views(tuple(views), share)
