"""Loads the C++ library that is built from kernels/."""

import ctypes
from ctypes import c_char_p, c_float, c_int, c_int64, c_uint32, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import SetupError

# Each function's result, its arguments, and whether it releases the GIL.
# Short calls keep the GIL, since getting it back can take milliseconds.
_FUNCTIONS: dict[str, tuple[Any, list[Any], bool]] = {
    "describe": (c_int, [ctypes.py_object, c_int, c_void_p, c_void_p, c_void_p], False),
    "bind": (c_int, [*[c_void_p] * 4, c_int, c_int, c_int64, c_int64, c_int, c_int, *[c_void_p] * 3], False),
    "job_size": (c_int, [], False),
    "stage_size": (c_int, [], False),
    "bind_jpegs": (c_int, [c_void_p, c_int, c_void_p, c_int64, c_int, *[c_void_p] * 4], True),
    "decode_size": (c_int, [], False),
    "count_segments": (c_int, [c_void_p], False),
    "find_segments": (c_int, [c_void_p, c_char_p, c_uint32, c_uint32, c_void_p], True),
    "best_instruction_set": (c_int, [], False),
    "render": (c_float, [c_void_p, c_void_p, c_int, *[c_void_p] * 4, c_int64, c_int64, c_void_p, c_int, c_int], True),
    "render_views": (
        c_float,
        [c_void_p, c_int, c_int, *[c_void_p] * 3, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int, c_int],
        True,
    ),
    "pass_over_batch": (None, [c_void_p, c_int, c_int], True),
    "open_shards": (c_void_p, [c_void_p, c_int, c_int, c_int, c_int], False),
    "close_shards": (None, [c_void_p], True),
    "read": (c_int, [c_void_p, c_void_p, c_int, c_void_p, c_int], True),
    "gather_mapped": (c_int64, [c_void_p, c_int64, c_void_p, c_int64, c_int64, c_void_p], True),
    "gather": (c_int, [c_int, c_void_p, c_int64, c_int64, c_void_p, c_void_p], True),
}
RELEASING_GIL = [name for name, (_, _, releases_gil) in _FUNCTIONS.items() if releases_gil]


def library_path() -> Path:
    spec = find_spec("dali_foraug._libforaug")
    if not spec or not spec.origin:
        raise SetupError(
            f"the kernels are not built in {Path(__file__).parents[1]}. Run pip install -e . in the checkout, "
            "or start Python in another folder to use an installed copy."
        )
    return Path(spec.origin)


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library_path()))
    for name, (result, arguments, releases_gil) in _FUNCTIONS.items():
        prototype = (ctypes.CFUNCTYPE if releases_gil else ctypes.PYFUNCTYPE)(result, *arguments)
        setattr(loaded, name, prototype((f"foraug_{name}", loaded)))
    return loaded
