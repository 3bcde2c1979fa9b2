"""Stores a reader's settings in DALI's checkpoints, and rejects a checkpoint saved with different settings.

A Python operator cannot save state, but a checkpoint lists operators by name, so the settings are encoded in a name.
"""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode

from .._engine.feed import Feed
from ..errors import UsageError
from ..pack.joined import is_copy_of


@dataclass(frozen=True)
class ReaderCheckpoint:
    operator_name: str  # DALI requires the saved names
    first_epoch: int  # the epoch in which DALI's count of iterations began
    parts: int  # the JPEGs that the graph decodes for a sample. DALI requires the saved operators too


def checkpoint_for(feed: Feed, pipeline: Any, number: int, start_epoch: int, parts: int) -> ReaderCheckpoint:
    """Encodes the settings of the pipeline's reader `number`, or checks them against the checkpoint being restored."""
    settings, prefix = _settings_of(feed), f"dali_foraug_reader_{number}?"
    checkpoint = pipeline._checkpoint  # DALI has no public accessor for this before the pipeline is built
    if checkpoint is None:
        if feed.training and pipeline._enable_checkpointing:
            parts = 2  # the resumed run may recombine, even if this one does not
        recorded = {**settings, "parts": parts, "start_epoch": start_epoch}
        return ReaderCheckpoint(f"{prefix}{urlencode(recorded)};", start_epoch, parts)
    if not isinstance(checkpoint, bytes | bytearray):
        raise UsageError(
            f"checkpoint must be one pipeline's bytes, not a {type(checkpoint).__name__}. "
            "An iterator's checkpoints() gives a list: pass each pipeline its own item."
        )
    if not (found := re.search(re.escape(prefix.encode()) + rb"([^;]*);", checkpoint)):
        raise UsageError(
            "this checkpoint is from another graph or from dali-foraug 0.3, and does not say where the reader was. "
            "Use start_epoch and no checkpoint."
        )

    saved = {"decoder": feed.decoder, "parts": str(parts)} | dict(parse_qsl(found[1].decode()))  # 0.4 saved neither
    for name, value in settings.items():
        if saved.get(name) != value and not is_copy_of(feed.pack, name, saved.get(name)):
            raise UsageError(
                f"the checkpoint was saved with {name}={saved.get(name)}, and this reader has {name}={value}. Build "
                "the pipeline as it was and give each shard its own checkpoint, or use start_epoch and no checkpoint."
            )
    if feed.decoder == "dali" and parts > int(saved["parts"]):
        raise UsageError(
            "the checkpoint was saved by a reader that served only originals, and this one recombines. "
            "Keep original_prob=1, or use start_epoch and no checkpoint."
        )
    return ReaderCheckpoint(found[0].decode(), int(saved["start_epoch"]), int(saved["parts"]))


def _settings_of(feed: Feed) -> dict[str, str]:
    """The settings that determine which images a given iteration serves, and by which operators."""
    sharding = feed.sharding
    shards = {"num_shards": sharding.world_size, "shard_id": sharding.rank, "batch_size": sharding.batch_size}
    epoch = {"epoch_size": sharding.images, "drop_last": sharding.drop_last, "repeats": feed.recipe.repeats}
    return {name: str(value) for name, value in {**feed.identity, **shards, **epoch, "decoder": feed.decoder}.items()}
