"""Every instruction set and aarch64 give the same bytes, and the environment can choose among the former."""

import platform
from pathlib import Path

import numpy as np
import pytest

from dali_foraug import ForAugLoader, Recipe
from dali_foraug._packing.conversion.jpeg import plain_jpeg
from dali_foraug._support.instruction_set import VARIABLE, InstructionSet, instruction_set
from dali_foraug.errors import UsageError
from tests.backends.running import Case, first_batch, run
from tests.backends.test_decoder import damaged, small_jpeg
from tests.backends.test_shapes import drawn


def test_the_best_is_what_linux_says_of_the_processor(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert instruction_set() == ({"avx2", "bmi2"} <= flags) + ({"avx512vbmi", "avx512_vnni"} <= flags)


@pytest.mark.parametrize(("asked", "wanted"), [("portable", 0), ("avx2", 1), (" AVX2", 1), ("AVX-512", 2)])
def test_the_environment_chooses_one_that_the_processor_has(monkeypatch, asked, wanted):
    monkeypatch.delenv(VARIABLE, raising=False)
    best = instruction_set()
    monkeypatch.setenv(VARIABLE, asked)
    if wanted <= best:
        assert instruction_set() is InstructionSet(wanted)
    else:
        with pytest.raises(UsageError, match="not valid on this processor"):
            instruction_set()


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv(VARIABLE, "sse2")
    with pytest.raises(UsageError, match=f"{VARIABLE}=sse2 .* give portable"):
        instruction_set()


@pytest.mark.parametrize("variable", [VARIABLE, "FORAUG_DALI_WINDOWS"])
def test_a_mistake_in_the_environment_is_refused_when_the_loader_is_built(monkeypatch, demo_pack, variable):
    monkeypatch.setenv(variable, "yes")
    with pytest.raises(UsageError, match=f"^{variable}=yes is not valid"):
        ForAugLoader(demo_pack, batch_size=2, epochs=1, decoder="dali")


def resizes():
    """From enlarging to shrinking ninefold, at widths around each vector's, and with reflected edges."""
    for width in (8, 15, 16, 17, 33, 70):
        specs = [((19, round(width * scale) + 1), (18, 45), 0.5, "soft") for scale in np.geomspace(0.3, 9, 24)]
        for options in ({"crop": "squash"}, {"crop": "squash", "interpolation": "bilinear"}, {"crop": "simple"}):
            yield Case.of(*drawn(Recipe(image_size=(8, width), **options), specs, seed=width))


def test_resizes_at_every_scale(backend):
    for case in resizes():
        np.testing.assert_equal(backend(case), run("portable", case))


def test_resizes_at_every_scale_in_the_shipped_library(shipped):
    for case in resizes():
        np.testing.assert_equal(shipped(case), run("portable", case))


@pytest.mark.parametrize("options", [{}, {"auto_augment": "rand-m9-n3", "erase": 1}, {"order": "crop-paste"}], ids=str)
def test_aarch64_serves_the_same_batch(aarch64, photo_pack, options):
    assert aarch64.call(platform.machine) == "aarch64"
    recipe = Recipe(original_prob=0.3, **options)
    np.testing.assert_equal(aarch64.call(first_batch, photo_pack, recipe), first_batch(photo_pack, recipe))


def test_aarch64_makes_the_same_seek_tables(aarch64):
    random = np.random.default_rng(0)
    jpegs = [small_jpeg(random) for _ in range(100)]
    for jpeg in jpegs + [damaged(random, each) for each in jpegs]:
        assert aarch64.call(plain_jpeg, jpeg) == plain_jpeg(jpeg)
