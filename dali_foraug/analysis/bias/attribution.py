"""Attribution maps, which show the pixels that matter to a model, and the share that falls on the object."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from ..._support.options import option
from ...errors import UsageError, require


def foreground_focus(importance: Tensor, masks: Tensor) -> Tensor:
    """Per image, the object's share of the attribution divided by its share of the area. NaN if a total is 0."""
    weights = masks.float() / 255
    return (importance * weights).sum((1, 2)) / importance.sum((1, 2)) / weights.mean((1, 2))


def class_scores(logits: Tensor, targets: Tensor) -> Tensor:
    """The logit of each image's class. `targets` (N×outputs, bool) marks several outputs for a hypernym."""
    return logits.float().masked_fill(~targets, -math.inf).logsumexp(1)


@torch.enable_grad()
def class_activation_maps(model: nn.Module, layer: nn.Module, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Grad-CAM and Grad-CAM++ as N×H×W maps, from one pass. Captum supports neither Grad-CAM++ nor tokens."""
    with _tap(layer) as outputs:
        scores = class_scores(model(images), targets)
    gradient = None
    if outputs and scores.requires_grad:
        (gradient,) = torch.autograd.grad(scores.sum(), outputs[-1], allow_unused=True)
    if gradient is None:
        raise UsageError(f"the model's output does not depend on the chosen layer. Name another as {option('layer')}.")
    features, gradient = (_as_map(model, tensor.detach().float(), images) for tensor in (outputs[-1], gradient))
    # Grad-CAM++'s weight g² / (2g² + g³ ΣA), with g² cancelled so that small gradients do not underflow.
    denominator = 2 + gradient * features.sum((2, 3), keepdim=True)
    channel_weights = {
        "grad-cam": gradient.mean((2, 3), keepdim=True),
        "grad-cam++": torch.where(denominator != 0, gradient.relu() / denominator, 0).sum((2, 3), keepdim=True),
    }
    enlarge = partial(nn.functional.interpolate, size=images.shape[2:], mode="bilinear")
    return {
        method: enlarge((weights * features).sum(1, keepdim=True).relu())[:, 0]
        for method, weights in channel_weights.items()
    }


def integrated_gradients(model: nn.Module, images: Tensor, targets: Tensor, steps: int, batch_size: int) -> Tensor:
    """Absolute attributions summed over the channels. The baseline is an image of the mean colour."""
    method = require("captum.attr", "analysis").IntegratedGradients(lambda x, marks: class_scores(model(x), marks))
    attributions = method.attribute(
        images.detach(), additional_forward_args=(targets,), n_steps=steps, internal_batch_size=batch_size
    )
    return attributions.detach().float().abs().sum(1)


def choose_layer(model: nn.Module, images: Tensor, name: str | None = None) -> nn.Module:
    """Returns the named module, or else the last module whose output is spatial and affects the logits.

    The default is a ResNet's last stage, a Swin's last norm, or the norm before a ViT's last attention, after which
    only the class token matters.
    """
    if name is not None:
        try:
            return model.get_submodule(name)
        except AttributeError:
            children = ", ".join(child for child, _ in model.named_children())
            raise UsageError(f"the model has no layer {name!r}. Its top-level modules are: {children}.") from None
    calls: list[tuple[nn.Module, Tensor]] = []

    def record(module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad and _has_positions(model, output, images):
            calls.append((module, output))

    with ExitStack() as hooks, torch.enable_grad():
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(record))
        score = model(images[:1].detach().requires_grad_()).max()
    if calls and calls[-1][1].ndim == 3:
        calls = [(module, output) for module, output in calls if isinstance(module, nn.LayerNorm)]
    for module, output in reversed(calls):
        (gradient,) = torch.autograd.grad(score, output, retain_graph=True, allow_unused=True)
        if gradient is not None and _as_map(model, gradient, images).any():
            return module
    raise UsageError(
        f"found no feature map in the model for Grad-CAM. Name one as {option('layer')}, "
        f"or give {option('focus_methods', ['integrated-gradients'])}."
    )


@contextmanager
def _tap(layer: nn.Module) -> Iterator[list[Tensor]]:
    """Captures the layer's outputs as leaf tensors, so the backward pass stops there and frozen models work."""
    outputs: list[Tensor] = []

    def tap(module: nn.Module, _: Any, output: Any) -> Tensor:
        if not isinstance(output, Tensor):
            raise UsageError(f"the layer gives a {type(output).__name__}. Name one that gives a single feature map.")
        outputs.append(output.detach().requires_grad_())
        return outputs[-1].clone()  # the next module may work in place

    with layer.register_forward_hook(tap):
        yield outputs


def _has_positions(model: nn.Module, features: Tensor, images: Tensor) -> bool:
    try:
        return _as_map(model, features, images).shape[2:].numel() > 1
    except UsageError:
        return False


def _as_map(model: nn.Module, features: Tensor, images: Tensor) -> Tensor:
    """Converts N×C×H×W features, N×H×W×C features or tokens to N×C×H×W, dropping class and register tokens."""
    height, width = images.shape[2:]

    def has_images_shape(rows: int, columns: int) -> bool:
        return abs(rows * width - columns * height) < max(height, width)  # striding rounds a side by under 1

    shape = features.shape
    if len(shape) == 3:
        tokens = max(shape[1] - getattr(model, "num_prefix_tokens", 0), 0)
        rows, columns = math.isqrt(tokens * height // width), math.isqrt(tokens * width // height)
        grids = product((rows, rows + 1), (columns, columns + 1))
        fitting = [grid for grid in grids if has_images_shape(*grid) and 0 < math.prod(grid) <= tokens]
        if grid := max(fitting, key=math.prod, default=None):
            return features[:, -math.prod(grid) :].unflatten(1, grid).permute(0, 3, 1, 2)
    elif len(shape) == 4 and has_images_shape(*shape[2:]):
        return features
    elif len(shape) == 4 and has_images_shape(*shape[1:3]):
        return features.permute(0, 3, 1, 2)
    raise UsageError(
        f"the layer's output has shape {tuple(shape)}. Name one that gives tokens, or a map of the image's proportions."
    )
