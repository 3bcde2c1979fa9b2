"""The loaders that `dali-foraug bench` compares, and what each needs. This module imports none of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

COSINE_MEAN = 0.36  # the mean of 1 − cos(πx/2) for x from 0 to 1
MOST_FFCV_IMAGES = 20_000  # for each rank, since FFCV's file is written anew in every run
_ONE_VIEW = ("3-augment", "randaugment")
_ANY_RECIPE = (*_ONE_VIEW, "dino")


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    module: str
    opener: str  # the name of the function in `module` that makes a Stream from a Workload and `options`
    needs: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    is_loader: bool = True  # False for the decode-only contender, which reads no files and gives no training batches
    recipes: Sequence[str] = _ONE_VIEW  # the choices of --recipe that the contender supports
    runs_cold: bool = True  # False if the loader maps its file, which then cannot be dropped from the page cache

    @property
    def is_ours(self) -> bool:
        return self.module in ("ours", "graph")


def _ours(name: str, original_prob: float, recipes: Sequence[str] = _ONE_VIEW) -> Contender:
    title = f"dali-foraug, original_prob={original_prob:g}"
    needs = ["originals", "every original"] if original_prob == 1 else ["originals"] if original_prob else []
    return Contender(name, title, "ours", "open_loader", needs, {"original_prob": original_prob}, recipes=recipes)


def _dali(name: str, recipe: str) -> Contender:
    return Contender(
        name, f"stock DALI, {recipe}", "dali", "open_dali", ["image folder"], {"augment": True}, recipes=[recipe]
    )


CONTENDERS = {
    each.name: each
    for each in (
        _ours("ours", 0.0),
        _ours(f"ours-{COSINE_MEAN}", COSINE_MEAN),
        _ours("ours-1", 1.0, _ANY_RECIPE),
        Contender(
            "builtin",
            "dali-foraug, original_prob=0, built-in decoder",
            "ours",
            "open_loader",
            ["seek tables"],
            {"original_prob": 0.0, "decoder": "builtin"},
        ),
        Contender(
            "builtin-1",
            "dali-foraug, original_prob=1, built-in decoder",
            "ours",
            "open_loader",
            ["originals", "every original", "seek tables"],
            {"original_prob": 1.0, "decoder": "builtin"},
            recipes=["dino"],
        ),
        Contender(
            "fn", "a DALI graph of fn.reader and fn.augment, built-in decoder", "graph", "open_graph", ["seek tables"]
        ),
        Contender("pillow", "ForAug in Pillow on DataLoader workers", "pillow", "open_pillow", ["pairs"]),
        Contender(
            "torchvision",
            "ImageFolder, augmented",
            "torchvision",
            "open_torchvision",
            ["image folder"],
            recipes=_ANY_RECIPE,
        ),
        Contender("timm", "create_loader, augmented", "timm", "open_timm", ["image folder"]),
        _dali("dali-3aug", "3-augment"),
        _dali("dali-rand", "randaugment"),
        Contender("dali-dino", "stock DALI, dino", "dali_views", "open_dali", ["image folder"], recipes=["dino"]),
        Contender("dali", "stock DALI, crop and flip", "dali", "open_dali", ["image folder"], {"augment": False}),
        Contender("ffcv", "FFCV, crop and flip", "ffcv", "open_ffcv", ["image folder"], runs_cold=False),
        Contender("decode", "DALI's decoding alone, the floor of ours", "floor", "open_decoder", is_loader=False),
    )
}
