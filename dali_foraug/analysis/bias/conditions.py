"""Serves a split under each test condition, and gathers a score per image from all ranks."""

import os
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import default_collate
from tqdm import tqdm

from ...loader import ForAugLoader
from ...recipe import Recipe
from ..ranks import sum_over_ranks
from .intervals import Trials


class MaskedBatch(NamedTuple):
    images: torch.Tensor
    labels: torch.Tensor
    image_ids: torch.Tensor
    masks: torch.Tensor


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The loader settings that all conditions share.

    Each random choice has its own counter, so changing one recipe field leaves the other random draws unchanged.
    """

    pack: str | os.PathLike[str]
    split: str
    recipe: Recipe
    image_ids: np.ndarray  # the images to score, ascending
    subset: np.ndarray | None = None  # the loader's `subset`; if set, `image_ids` are positions in it
    draws: int
    seed: int
    batch_size: int
    decoder: str | None
    device: torch.device
    dtype: torch.dtype

    def first(self, chosen: np.ndarray, among: np.ndarray) -> "Conditions":
        """Scores only the `chosen` rows of the split. The other rows of `among` only supply backgrounds."""
        subset = np.concatenate([chosen, np.setdiff1d(among, chosen)])
        return replace(self, image_ids=np.arange(len(chosen)), subset=subset)

    def scores(
        self, title: str, score: Callable[[MaskedBatch], torch.Tensor], width: int = 1, **changes: Any
    ) -> np.ndarray:
        """Returns width×images scores, averaged over the draws. `score` gives N×width values, and NaNs are skipped."""
        sums, counts = self._totals(title, score, width, replace(self.recipe, **changes)).sum(1)
        return (sums / counts).T.numpy()

    def trials(self, title: str, hits: Callable[[MaskedBatch], torch.Tensor], **changes: Any) -> Trials:
        recipe = replace(self.recipe, **changes)
        with self._loader(recipe, 0, 1) as loader:
            (planner,) = loader._recipes.latest.planners
            plans = [planner.plan_positions(np.full_like(self.image_ids, d), self.image_ids) for d in range(self.draws)]
        places = np.array([plan.backgrounds["background"] for plan in plans])
        grounds = places["shard"].astype(np.uint64) << np.uint64(40) | places["offset"]
        return Trials(self._totals(title, hits, 1, recipe)[0, ..., 0].numpy(), grounds)

    def _totals(
        self, title: str, score: Callable[[MaskedBatch], torch.Tensor], width: int, recipe: Recipe
    ) -> torch.Tensor:
        """The scores and whether each is known, both draws×images×width."""
        places = torch.from_numpy(self.image_ids).to(self.device)
        totals = torch.zeros(2, self.draws, len(places), width, dtype=torch.float64, device=self.device)
        with closing(self._batches(title, recipe)) as batches:
            for draw, batch in batches:
                wanted = torch.isin(batch.image_ids, places)
                if wanted.any():
                    batch = MaskedBatch(*(part[wanted] for part in batch))
                    values = score(batch).double().reshape(-1, width)
                    known = values.isfinite()
                    addition = torch.stack([values.where(known, 0), known.double()])
                    totals[:, draw].index_add_(1, torch.searchsorted(places, batch.image_ids), addition)
        return sum_over_ranks(totals, counts_all=True)

    def samples(self, places: np.ndarray, **changes: Any) -> MaskedBatch:
        """Loads the first draw of the images at these positions in `image_ids`, all on this rank."""
        with self._loader(replace(self.recipe, **changes), 0, 1) as loader:
            parts = default_collate([loader.dataset[int(image_id)] for image_id in self.image_ids[places]])
        batch = MaskedBatch(*(part.to(self.device) for part in parts))
        return batch._replace(images=batch.images.to(self.dtype))

    def _batches(self, title: str, recipe: Recipe) -> Generator[tuple[int, MaskedBatch], None, None]:
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        loader = self._loader(recipe, rank, ranks)
        last = int(self.image_ids[-1])
        steps = last // (self.batch_size * ranks) + 1
        progress = tqdm(desc=title, total=self.draws * steps, leave=False, disable=True if rank else None)
        with loader, progress:
            for draw in range(self.draws):
                loader.set_epoch(draw)
                for images, labels, image_ids, masks in loader:
                    ids = image_ids.to(self.device, torch.int64)
                    yield draw, MaskedBatch(images.to(self.dtype), labels, ids, masks)
                    progress.update()
                    if image_ids[-1] >= last:
                        break

    def _loader(self, recipe: Recipe, rank: int, ranks: int) -> ForAugLoader:
        return ForAugLoader(
            self.pack,
            split=self.split,
            subset=self.subset,
            training=False,
            recipe=recipe,
            batch_size=self.batch_size,
            seed=self.seed,
            device=self.device,
            rank=rank,
            world_size=ranks,
            outputs=MaskedBatch._fields,
            decoder=self.decoder,
        )
