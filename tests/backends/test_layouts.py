"""Python's mirrors of the C structs, checked by the compiler."""

import subprocess

import numpy as np
import pytest

from dali_foraug import Recipe
from dali_foraug._engine.backends import cpu, levels, native
from dali_foraug._engine.plan.operations import OPERATION, Kind
from dali_foraug._engine.plan.table import AXIS, SAMPLE
from dali_foraug.pack.format import SEEK_HEADER
from dali_foraug.pack.ranges import RANGE
from tests.backends.running import ROOT, Case
from tests.backends.test_shapes import drawn

MIRRORS = {
    "Axis": AXIS,
    "Sample": SAMPLE,
    "Image": native.IMAGE,
    "Output": np.dtype(cpu.Output),
    "BatchPass": native.BATCH_PASS,
    "Operation": OPERATION,
    "Range": RANGE,
    "Jpeg": native.JPEG,
    "SeekHeader": SEEK_HEADER,
}
# NumPy takes these runs of C's fields as one array.
GROUPS = {"Image.strides": ("row_stride", "channel_stride"), "Image.size": ("height", "width")}


def complaints(struct, mirror):
    claims = [f"sizeof({struct}) == {mirror.itemsize}"]
    for name, (kind, offset) in mirror.fields.items():
        first, last = GROUPS.get(f"{struct}.{name}", (name, name))
        claims.append(f"offsetof({struct}, {first}) == {offset}")
        claims.append(f"offsetof({struct}, {last}) + sizeof({struct}::{last}) == {offset + kind.itemsize}")
    return failures_of(claims)


def failures_of(claims):
    source = '#include <cstddef>\n#include "operations.h"\nusing namespace foraug;\n'
    source += "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{ROOT}/kernels", "-xc++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


@pytest.mark.parametrize("struct", MIRRORS)
def test_sizes_and_offsets_agree(struct):
    assert complaints(struct, MIRRORS[struct]) == ""


def test_the_kinds_of_operation_and_the_noise_agree():
    claims = [f"{kind.name} == {kind.value}" for kind in Kind] + [f"KINDS == {len(Kind)}"]
    assert failures_of([*claims, f"NOISE_LEVELS == {levels.NOISE_LEVELS}"]) == ""


def test_swapped_fields_are_noticed():
    swapped = np.dtype([(name, "i4") for name in reversed(AXIS.names)])
    assert "offsetof(Axis, first) == 16" in complaints("Axis", swapped)


def test_bind_refuses_a_target_that_is_one_pixel_short():
    case = Case.of(*drawn(Recipe(image_size=10), [((40, 50), (30, 30), 0.4, "blocks")] * 3, 0))
    capsules = [[image.__dlpack__() for image in images] for images in (case.backgrounds, case.foregrounds)]
    work = native.Work(case.table, case.operations, *map(native.describe, capsules), case.masks)
    assert len(work.bind(native.Target(0, 0, 300, case.levels, True), one_at_a_time=True)[0]) == 3
    with pytest.raises(ValueError, match="do not fit the 299 pixels"):
        work.bind(native.Target(0, 0, 299, case.levels, True), one_at_a_time=True)
