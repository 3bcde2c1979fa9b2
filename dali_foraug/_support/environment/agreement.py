"""Compares values among the ranks of a process group, through its key-value store, so that no rank waits."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any

_numbers: dict[str, dict[str, int]] = defaultdict(dict)  # for each topic, this process's values in their order


def differences_from_first_rank(topic: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries of the first rank to reach this point that differ from `values`.

    A rank's n-th distinct values on a topic meet the other ranks' n-th, so a call that only one rank repeats is safe.
    """
    from torch.distributed.distributed_c10d import _get_default_store

    own = json.dumps(values, sort_keys=True)
    number = _numbers[topic].setdefault(own, len(_numbers[topic]))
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
