"""Lets a forked child start and exit. It inherits none of DALI's threads, and would hang or crash waiting for them."""

import ctypes
import os
import sys
import weakref
from typing import Any

_pipelines: weakref.WeakSet[Any] = weakref.WeakSet()


def abandon_after_fork(pipeline: Any) -> None:
    _pipelines.add(pipeline)


def keep_thread_state() -> None:
    """Call this on a DALI thread, so that Python keeps one thread state instead of creating one for each callback.

    Creating a thread state takes a lock, and before Python 3.12 a child forked just then can deadlock (gh-112275).
    """
    if sys.version_info < (3, 12):
        ctypes.pythonapi.PyGILState_Ensure()  # never released: the thread state persists, but the GIL is not kept


def _abandon_all() -> None:
    # DALI has no public API for this. Without its C++ object a pipeline has nothing to shut down.
    for pipeline in list(_pipelines):
        if native := getattr(pipeline, "_pipe", None):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))  # so that its destructor never runs
            pipeline._pipe = None


os.register_at_fork(after_in_child=_abandon_all)
