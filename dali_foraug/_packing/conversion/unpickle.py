"""Loads a pickle of NumPy's arrays and scalars, and runs none of the code that a pickle can name.

Even NumPy's constructors are unsafe, since they can be made to treat bytes as pointers. Stand-ins record their
arguments instead, and the arrays are built as views of the pickle's bytes, so none is larger than the file.
"""

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._support.messages import first_line
from ..image_files import BadImage

_MOST_STEPS = 1000  # pickle opcodes; a patch has about a hundred
_LONGEST_SHARED_TEXT = 100
_MAKES_STAND_IN = ("GLOBAL", "STACK_GLOBAL", "REDUCE")
_NUMBER_TYPE = re.compile(r"b1|[iu][1248]|f[248]")


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if not _NUMBER_TYPE.fullmatch(code):
            raise BadImage(f"it holds an array of type {code[:20]!r}, and only numbers are admitted")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    array: NDArray[Any]

    def __init__(self, *_: object) -> None:
        """Ignores its arguments, since the array's content arrives through `__setstate__`."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        self.array = _view(data, dtype, shape, "F" if is_fortran else "C")


def _view(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any, axes: Any = None) -> NDArray[Any]:
    flat = np.frombuffer(data, dtype.dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


def _from_buffer(*arguments: Any) -> _Array:
    result = _Array()
    result.array = _view(*arguments)
    return result


_STAND_INS: dict[str, Callable[..., object]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _view(data, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # how protocol 2 spells bytes
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}"):
            # Wrapped in a new function, since a pickle can set attributes on the object returned here.
            return lambda *arguments: stand_in(*arguments)
        refused = f"{module}.{name}"[:100]
        raise BadImage(f"it asks for {refused!r}, and only NumPy's arrays and scalars are admitted")


def load_arrays(data: bytes) -> dict[object, object]:
    """Loads a pickled dict, with read-only arrays and Python scalars. Raises BadImage for anything else."""
    try:
        _check_steps(data)
        loaded = _Unpickler(io.BytesIO(data)).load()
        if not isinstance(loaded, dict):
            raise BadImage(f"it holds a {type(loaded).__name__}, and not a dict")
        return {key: value.array if isinstance(value, _Array) else value for key, value in loaded.items()}
    except BadImage:
        raise
    except Exception as error:  # the unpickler raises many exception types for damaged data
        raise BadImage(f"it is not a whole pickle ({first_line(error)})") from None


def _check_steps(data: bytes) -> None:
    """Rejects a pickle that would cost far more memory or time to load than its size suggests.

    The unpickler allocates whatever a length or a memo index asks for. And a tuple that holds another tuple twice,
    60 levels deep, takes 2**60 steps to hash. So only short strings and stand-ins may be reused, as in NumPy's pickles.
    """
    may_be_shared: dict[object, bool] = {}  # by position in the memo
    is_shareable = False  # whether the previous opcode's result may be reused
    for count, (step, argument, _) in enumerate(pickletools.genops(data)):
        if count > _MOST_STEPS or (step.name.endswith("PUT") and not 0 <= int(argument or 0) <= _MOST_STEPS):
            raise BadImage("it holds far more objects than a patch does")
        if step.name.startswith("EXT"):  # these opcodes could bypass `find_class`
            raise BadImage("it asks for a registered extension, and only NumPy's arrays and scalars are admitted")
        if step.name == "DUP" or (step.name.endswith("GET") and not may_be_shared.get(argument)):
            raise BadImage("it uses a container or a long text twice, which no patch does")
        if step.name == "MEMOIZE" or step.name.endswith("PUT"):
            may_be_shared[len(may_be_shared) if argument is None else argument] = is_shareable
        elif step.name != "FRAME":
            is_short = isinstance(argument, str | bytes) and len(argument) <= _LONGEST_SHARED_TEXT
            is_shareable = is_short or step.name in _MAKES_STAND_IN
