"""Argument validators. Each names the argument when it rejects a value, and returns a valid one in canonical form."""

import math
from collections.abc import Callable, Hashable, Sequence
from numbers import Integral, Real
from typing import Any

from ..errors import UsageError
from .messages import brief

Check = Callable[[str, Any], Any]  # takes the argument's name and its value


def invalid(name: str, value: Any, wanted: str) -> UsageError:
    return UsageError(f"{name}={brief(value)} is not valid: give {wanted}.")


def number(low: float, high: float, *, whole: bool = False, above_low: bool = False) -> Check:
    bounds = [f"above {low}" if above_low else f"at least {low}"] if low > -math.inf else []
    bounds += [f"at most {high}"] if high < math.inf else []
    wanted = f"{'an integer' if whole else 'a number'} {' and '.join(bounds)}".strip().replace("r at", "r of at", 1)

    def check(name: str, value: Any) -> float:
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if not is_number or not low <= value <= high or abs(value) == math.inf or (above_low and value == low):
            raise invalid(name, value, wanted)
        return int(value) if whole else float(value)

    return check


def _integer_from(low: int) -> Check:
    def check(name: str, value: Any) -> int:
        if (integer := number(low, math.inf, whole=True)(name, value)) >= 1 << 62:  # sums must fit NumPy's int64
            raise invalid(name, value, "a smaller integer")
        return int(integer)

    return check


positive_integer, count_from_zero = _integer_from(1), _integer_from(0)


def flag(name: str, value: Any, default: bool | None = None) -> bool:
    """Also takes 0, 1, and NumPy's and torch's booleans. None stands for the default, where there is one."""
    if value is None and default is not None:
        return default
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(plain, Real) or plain not in (0, 1):
        raise invalid(name, value, "True or False")
    return bool(plain)


def one_of(*choices: Any) -> Check:
    def check(name: str, value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, Hashable) or value not in choices:
            raise invalid(name, value, f"one of {', '.join(map(repr, choices))}")
        return choices[choices.index(value)]

    return check


def numbers(count: int, each: Check) -> Check:
    def check(name: str, value: Any) -> tuple[float, ...]:
        values = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(values, Sequence) or len(values) != count:
            raise invalid(name, value, f"{count} numbers")
        return tuple(each(f"{name}[{i}]", item) for i, item in enumerate(values))

    return check
