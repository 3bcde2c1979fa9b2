import re

import numpy as np
import pytest

from dali_foraug import Recipe
from dali_foraug.backends import cuda
from dali_foraug.backends.launches import compositing_launches, decoder_launches
from dali_foraug.benchmarks.support.synthetic import inflate_pack
from dali_foraug.feed import Feed
from dali_foraug.pack import Pack
from dali_foraug.plan.order import Cursor
from tests.backends.running import Case, run
from tests.backends.test_shapes import drawn

SPEC = ((40, 50), (30, 30), 0.4, "blocks")


def launches_of(pack, batch_size):
    step = next(Feed(Pack(pack), "train", Recipe(original_prob=0), batch_size=batch_size).steps(Cursor(0, 0)))
    return decoder_launches(step.jpegs) + compositing_launches(step.table, step.operations)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_every_kernel_without_spills_or_local_arrays(architecture, demo_pack):
    nvrtc = pytest.importorskip("cupy.cuda").nvrtc
    program = nvrtc.createProgram(cuda.cuda_source(), "foraug.cu", (), ())
    try:
        nvrtc.compileProgram(
            program, [*cuda.NVRTC_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v", "--no-cache"]
        )
    finally:
        report = nvrtc.getProgramLog(program)
        print(report)
    launched = [launch.kernel for launch in launches_of(demo_pack, 6)]
    assert sorted(re.findall(r"entry function '(\w+)'", report)) == sorted(launched)
    assert report.count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads") == len(launched)
    assert "warning" not in report


def test_the_launches_do_not_grow_with_the_batch(demo_pack, tmp_path):
    pack = inflate_pack(demo_pack, tmp_path, 200).path
    assert [len(launches_of(pack, size)) for size in (4, 200)] == [10, 10]


def test_the_sanitizer_is_watching(sanitized, capfd):
    case = Case.of(*drawn(Recipe(image_size=16), [SPEC], 0))
    case.levels = np.zeros((1, 300), np.float32)  # too few
    sanitized.close()  # so that the next process writes to this test's stderr
    with pytest.raises(AssertionError, match="died"):
        sanitized.call(run, "cuda-on-host", case)
    assert re.search(r"AddressSanitizer: .*finish\.cu", capfd.readouterr().err, re.DOTALL)
