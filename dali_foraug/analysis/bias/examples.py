"""Draws example inputs with the model's predictions and attribution maps."""

import os
from collections.abc import Mapping, Sequence

import torch
from torch import nn

from ..._support.spelling import printable
from ...recipe import Recipe
from ..display import chart
from .attribution import foreground_focus
from .conditions import MaskedBatch
from .report import FOCUS_METHODS

SAME_CLASS = "same-class background"


def plot_examples(
    path: str | os.PathLike[str],
    model: nn.Module,
    outputs: torch.Tensor,
    classes: Sequence[str],
    recipe: Recipe,
    batches: Mapping[str, MaskedBatch],
    maps: Mapping[str, torch.Tensor],
) -> None:
    """Draws a column per image, a row per entry of `batches`, and a row per method's maps of `SAME_CLASS`."""
    names = [printable(name)[:24] for name in classes]
    explained = batches[SAME_CLASS]
    shape = len(batches) + len(maps), len(explained.labels)
    height, width = recipe.output_size
    with chart(path, 1.9 * shape[1] + 0.3, (1.9 * height / width + 0.2) * shape[0] + 0.2) as figure:
        grid = figure.subplots(*shape, squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
        for axes, label in zip(grid[0], explained.labels.tolist(), strict=True):
            axes.set_title(names[label])
        for row, title in zip(grid, [*batches, *(FOCUS_METHODS[method] for method in maps)], strict=True):
            row[0].set_ylabel(title)
        for row, batch in zip(grid, batches.values(), strict=False):
            with torch.no_grad():
                answered = outputs[:, model(batch.images).argmax(1)].T.cpu()
            for axes, image, label, marks in zip(
                row, _pixels(batch, recipe), batch.labels.cpu(), answered, strict=True
            ):
                axes.imshow(image.numpy())
                answer = f"wrong: {names[marks.nonzero()[0]]}" if marks.any() else "wrong"
                axes.set_xlabel("right" if marks[label] else answer, color="black" if marks[label] else "#d55e00")
        greys, masks = _pixels(explained, recipe).mean(-1), explained.masks.cpu()
        for row, heats in zip(grid[len(batches) :], maps.values(), strict=True):
            for axes, grey, mask, heat in zip(row, greys, masks, heats.cpu(), strict=True):
                axes.imshow(grey.numpy(), cmap="gray", vmin=0, vmax=1)
                # Clip at the 99th percentile, or a few extreme pixels would leave the rest of the map black.
                top = float(heat.quantile(0.99)) or float(heat.max()) or 1
                axes.imshow(heat.numpy(), cmap="inferno", alpha=0.7, vmin=0, vmax=top)
                if mask.min() < 128 <= mask.max():
                    axes.contour(mask.numpy(), [127.5], colors="cyan", linewidths=0.7)
                focus = foreground_focus(heat[None], mask[None])[0]
                axes.set_xlabel(f"focus {focus:.2f}" if focus.isfinite() else "no focus")


def _pixels(batch: MaskedBatch, recipe: Recipe) -> torch.Tensor:
    images = batch.images.detach().float().cpu().permute(0, 2, 3, 1)
    return (images * torch.tensor(recipe.std) + torch.tensor(recipe.mean)).clamp(0, 1)
