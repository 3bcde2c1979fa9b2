"""Runs the user's own transform on a batch, and then the steps that come after it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from .._engine.backends.native import IMAGE, NO_MASKS, Work
from .._engine.plan.crops import Crop
from .._engine.plan.operations import Kind, Operations
from .._engine.plan.scene import Scene
from .._engine.plan.table import table_for
from ..errors import UsageError
from ..recipe import Recipe
from .mixing import Mix, mix_images, samples_in_cache

Transform = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class PendingTransform:
    """The remaining steps for one view's float32 images in [0, 1]: transform, normalise, erase and mix."""

    recipe: Recipe
    seed: int
    mean_and_std: torch.Tensor  # 2×3×1×1
    erasures: torch.Tensor | None  # the erased pixels' final values, and NaN elsewhere
    mix: Mix
    dtype: torch.dtype
    empty_like: Callable[[torch.Tensor], torch.Tensor]  # gives images of `dtype`, in the loader's memory format

    @torch.no_grad()
    def finish(self, images: torch.Tensor, transform: Transform) -> torch.Tensor:
        device = images.device
        with torch.autocast(device.type, enabled=False):  # the trainer's loop may have autocast on
            changed = self._checked(_call_seeded(transform, images, self.seed), images)
        finished = self.empty_like(changed)
        # The CPU takes a few images at a time through all the steps, so that they stay in its cache.
        count = len(changed) if changed.is_cuda else samples_in_cache(changed)
        mean, std = self.mean_and_std.to(device)
        for start in range(0, len(changed), count):
            part, out = changed[start : start + count], finished[start : start + count]
            if self.dtype == torch.uint8:
                part = (part * 255).round_().clamp_(0, 255)
            else:
                part = torch.sub(part, mean, out=out if self.dtype == torch.float32 else None).div_(std)
            if self.erasures is not None:
                erasures = self.erasures[start : start + count].to(device)
                torch.where(erasures.isnan(), part, erasures, out=part)
            out.copy_(part)  # which does nothing if `part` is `out`
        mix_images(finished, self.mix)
        return finished

    def _checked(self, changed: object, images: torch.Tensor) -> torch.Tensor:
        wanted = (
            f"a float tensor of shape [{len(images)}, 3, height, width] on {images.device}, with levels from 0 to 1"
        )
        if not isinstance(changed, torch.Tensor):
            raise UsageError(f"transform returned a {type(changed).__name__}. It must return {wanted}.")
        is_batch = changed.ndim == 4 and changed.shape[:2] == images.shape[:2]
        if not (is_batch and changed.is_floating_point() and changed.device == images.device):
            found = f"{changed.dtype} of shape {list(changed.shape)} on {changed.device}"
            raise UsageError(f"transform returned {found}. It must return {wanted}.")
        if changed.shape != images.shape and (self.recipe.erase or self.recipe.cutmix):
            raise UsageError(
                "transform changed the images' size, but the boxes of erase and cutmix are drawn for the recipe's. "
                "Resize with image_size, or set those two to 0."
            )
        return changed.float()


def _call_seeded(transform: Transform, images: torch.Tensor, seed: int) -> object:
    """Calls `transform` with torch's generators seeded, then restores them so the trainer's draws are unaffected."""
    generators = [torch.default_generator]
    if images.is_cuda:
        generators.append(torch.cuda.default_generators[images.device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        return transform(images)
    except StopIteration as error:
        raise RuntimeError("transform raised StopIteration, which would have ended the epoch.") from error
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def without_erasures(operations: Operations) -> Operations:
    kept = operations.copy()
    kept["kind"][operations["kind"] == Kind.ERASE] = Kind.NOTHING
    return kept


def erasures_alone(operations: Operations, shape: tuple[int, ...], any_address: int) -> Work:
    """Work that renders only the erasures, on N×H×W images stretched from one pixel that NAN_LEVELS maps to NaN.

    The kernels thus produce exactly the noise that they would have produced without a transform.
    """
    kept = operations.copy()
    kept["kind"][operations["kind"] != Kind.ERASE] = Kind.NOTHING
    size = np.array(shape[1:])[:, None].repeat(shape[0], axis=1)
    table = table_for(Scene(replace(Crop.whole(size), region_size=np.ones_like(size))))
    pixels = np.array([(any_address, (3, 3, 1), (1, 1), 3, 0)] * shape[0], IMAGE)
    return Work(table, kept, pixels, pixels, NO_MASKS)
