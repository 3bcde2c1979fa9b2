"""Compares values among the ranks of a process group, through its key-value store, so that no rank waits."""

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

_latest: dict[str, tuple[int, str]] = {}  # for each topic, how often this process's values have changed, and to what


def differences_from_first_rank(topic: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries of the first rank to reach this point that differ from `values`.

    A rank's n-th change of values on a topic meets the other ranks' n-th, so one rank alone may repeat a call.
    """
    from torch.distributed.distributed_c10d import _get_default_store

    own = json.dumps(values, sort_keys=True)
    number, before = _latest.get(topic, (0, ""))
    _latest[topic] = (number := number + (own != before)), own
    try:
        first = _get_default_store().compare_set(f"{_folder()}/{topic}/{number}", "", own)
    except RuntimeError:  # the rank that kept the store has finished, or the backend has none
        return {}
    ours, theirs = json.loads(own), json.loads(first)
    return {name: theirs.get(name) for name in values if theirs.get(name) != ours[name]}


@cache
def _folder() -> str:
    """torchrun keeps its store when it restarts the ranks, so each start needs keys of its own."""
    from torch.distributed.distributed_c10d import _get_default_store, get_rank, get_world_size

    launch = f"dali_foraug/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{get_world_size()}"
    return f"{launch}/{_get_default_store().add(f'{launch}/starts of {get_rank()}', 1)}"
