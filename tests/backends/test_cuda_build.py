import re

import numpy as np
import pytest

from dali_foraug import Recipe
from dali_foraug._engine.backends import cuda
from dali_foraug._engine.backends.launches import compositing_launches, decoder_launches
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.benchmarks.support.synthetic import inflate_pack
from dali_foraug.pack import Pack
from tests.backends.running import Case, run
from tests.backends.test_shapes import drawn

SPEC = ((40, 50), (30, 30), 0.4, "blocks")


def launches_of(pack, batch_size):
    step = next(Feed(Pack(pack), "train", Recipe(original_prob=0), batch_size=batch_size).steps(Cursor(0, 0)))
    return decoder_launches(step.jpegs) + compositing_launches(step.table, step.operations, boxes=True)


@pytest.fixture(scope="module")
def source():
    return cuda.cuda_source()


@pytest.mark.parametrize(
    "architecture", [80, 90, *(pytest.param(each, marks=pytest.mark.slow) for each in (70, 75, 86, 89, 100, 120))]
)
def test_nvrtc_compiles_every_kernel_and_the_newest_spills_nothing(architecture, source, demo_pack):
    """.ci/oldest runs this too, with the oldest NVRTC that the manual names."""
    nvrtc = pytest.importorskip("cupy.cuda").nvrtc
    version = nvrtc.getVersion()
    if architecture not in nvrtc.getSupportedArchs():
        pytest.skip(f"NVRTC {version} does not know sm_{architecture}")
    # CuPy adds -ftz to every compile. A result from NVRTC's cache would come without ptxas's report.
    options = [*cuda.NVRTC_OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    program = nvrtc.createProgram(source, "foraug.cu", (), ())
    try:
        nvrtc.compileProgram(program, options + ["--no-cache"] * (version >= (12, 9)))
    finally:
        report = nvrtc.getProgramLog(program)
        print(report)
    launched = [launch.kernel for launch in launches_of(demo_pack, 6)] + ["pass_over_batch"]
    assert sorted(re.findall(r"entry function '(\w+)'", report)) == sorted(launched)
    # ptxas refuses too much shared memory, but only warns of launch bounds that the card cannot meet.
    assert not re.search("warning(?!: Architectures prior to)", report)
    if version >= (13, 0):
        assert report.count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads") == len(launched)


def test_the_launches_do_not_grow_with_the_batch(demo_pack, tmp_path):
    pack = inflate_pack(demo_pack, tmp_path, 200).path
    assert [len(launches_of(pack, size)) for size in (4, 200)] == [11, 11]


def test_the_sanitizer_is_watching(sanitized, capfd):
    case = Case.of(*drawn(Recipe(image_size=16), [SPEC], 0))
    case.levels = np.zeros((1, 300), np.float32)  # too few
    sanitized.close()  # so that the next process writes to this test's stderr
    with pytest.raises(AssertionError, match="died"):
        sanitized.call(run, "cuda-on-host", case)
    assert re.search(r"AddressSanitizer: .*finish\.cu", capfd.readouterr().err, re.DOTALL)
