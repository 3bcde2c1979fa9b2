"""Lets a child of os.fork exit. It has none of DALI's threads, and would hang or crash waiting for them."""

import ctypes
import os
import weakref
from typing import Any

_pipelines: weakref.WeakSet[Any] = weakref.WeakSet()


def abandon_after_fork(pipeline: Any) -> None:
    _pipelines.add(pipeline)


def _abandon_all() -> None:
    # DALI has no public way to do this. Without its native half a pipeline has nothing to shut down.
    for pipeline in list(_pipelines):
        if native := getattr(pipeline, "_pipe", None):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))  # so that its destructor never runs
            pipeline._pipe = None


os.register_at_fork(after_in_child=_abandon_all)
