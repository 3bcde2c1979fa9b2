"""Lets a child of os.fork start and exit. It has none of DALI's threads, and would hang or crash waiting for them."""

import ctypes
import os
import sys
import weakref
from typing import Any

_pipelines: weakref.WeakSet[Any] = weakref.WeakSet()


def abandon_after_fork(pipeline: Any) -> None:
    _pipelines.add(pipeline)


def keep_thread_state() -> None:
    """Call on a DALI thread, so that Python keeps its record of that thread in place of making one for each call.

    Making one takes a lock, and before Python 3.12 a child forked at that moment can wait for it forever (gh-112275).
    """
    if sys.version_info < (3, 12):
        ctypes.pythonapi.PyGILState_Ensure()  # never released, which leaves the record in place but not the GIL held


def _abandon_all() -> None:
    # DALI has no public way to do this. Without its native half a pipeline has nothing to shut down.
    for pipeline in list(_pipelines):
        if native := getattr(pipeline, "_pipe", None):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))  # so that its destructor never runs
            pipeline._pipe = None


os.register_at_fork(after_in_child=_abandon_all)
