"""Chooses the vector instruction set of the CPU kernels. Every choice gives the same output."""

import os
from enum import IntEnum

from ..errors import UsageError
from .library import library

VARIABLE = "FORAUG_INSTRUCTION_SET"


class InstructionSet(IntEnum):
    """Mirrors kernels/instruction_set.h. Each instruction set includes the ones before it."""

    PORTABLE = 0
    AVX2 = 1
    AVX512 = 2

    def __str__(self) -> str:
        return ("portable", "AVX2", "AVX-512")[self]


def instruction_set() -> InstructionSet:
    """Returns the best instruction set of this processor, unless FORAUG_INSTRUCTION_SET asks for a lower one."""
    best = InstructionSet(library().best_instruction_set())
    if not (asked := os.environ.get(VARIABLE)):
        return best
    usable = {each.name.lower(): each for each in InstructionSet if each <= best}
    if (chosen := usable.get(asked.strip().lower().replace("-", ""))) is None:
        raise UsageError(f"{VARIABLE}={asked} is not valid on this processor: give {' or '.join(usable)}, or unset it.")
    return chosen
