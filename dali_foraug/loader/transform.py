"""Runs the user's own transform on a batch, and then the steps that come after it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from .._engine.plan.operations import Kind, Operations
from ..errors import UsageError
from .batch_pass import BatchPass

Transform = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class PendingTransform:
    """The remaining steps for one view's float32 images in [0, 1]: transform, normalise, erase and mix."""

    seed: int
    batch_pass: BatchPass
    empty_like: Callable[[torch.Tensor], torch.Tensor]  # gives images in the loader's dtype and memory format

    @torch.no_grad()
    def finish(self, images: torch.Tensor, transform: Transform) -> torch.Tensor:
        with torch.autocast(images.device.type, enabled=False):  # the trainer's loop may have autocast on
            changed = self._checked(_call_seeded(transform, images, self.seed), images)
        finished = self.empty_like(changed)
        self.batch_pass.run(finished, changed)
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
        recipe = self.batch_pass.recipe
        if changed.shape != images.shape and (recipe.erase or recipe.cutmix):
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
