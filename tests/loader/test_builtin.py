"""The loader with decoder="builtin". tests/backends/test_decoder.py holds the decoder itself to Pillow."""

import json
import subprocess
import sys

import pytest
import torch

from dali_foraug import ForAugLoader, PackError, Recipe
from dali_foraug._support.instruction_set import InstructionSet, instruction_set
from dali_foraug.errors import UsageError
from tests.loader.samples import samples

SETTINGS = [
    {"recipe": Recipe(original_prob=0.3), "outputs": ("images", "masks", "labels", "image_ids")},
    {"recipe": Recipe(original_prob=0, order="crop-paste", crop="simple", jut_out=0.5), "dtype": torch.uint8},
    {"recipe": Recipe(image_size=33, mixup=0.8, cutmix=1), "dtype": torch.bfloat16, "channels_last": True},
    {"split": "val", "num_threads": 1, "dtype": torch.float16},
]


def epochs_of(pack, count=2, **options):
    with ForAugLoader(pack, batch_size=5, epochs=3, drop_last=False, **options) as loader:
        return [batch for _ in range(count) for batch in loader]


@pytest.mark.parametrize("settings", SETTINGS)
def test_both_decoders_give_the_same_batches_on_the_cpu(photo_pack, settings):
    builtin, dali = (epochs_of(photo_pack, device="cpu", decoder=name, **settings) for name in ("builtin", "dali"))
    torch.testing.assert_close(builtin, dali, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("settings", SETTINGS)
def test_dali_gives_the_same_batches_from_whole_jpegs(photo_pack, settings, monkeypatch):
    from_windows = epochs_of(photo_pack, device="cpu", decoder="dali", **settings)
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    torch.testing.assert_close(
        epochs_of(photo_pack, device="cpu", decoder="dali", **settings), from_windows, rtol=0, atol=0
    )


@pytest.mark.gpu
@pytest.mark.parametrize("settings", SETTINGS)
def test_the_gpu_gives_the_cpus_batches(photo_pack, settings):
    on_gpu, on_cpu = (epochs_of(photo_pack, 6, device=name, decoder="builtin", **settings) for name in ("cuda", "cpu"))
    assert all(tensor.is_cuda for batch in on_gpu for tensor in batch)
    tolerance = 0.02 if settings.get("recipe", Recipe()).mixup else 0  # torch's own mixing rounds by the device
    torch.testing.assert_close(on_gpu, on_cpu, rtol=0, atol=tolerance, check_device=False)


def test_jumps_and_missing_parts_give_what_format_1_gave(small, seekable_pack):
    old, new = small(), small(seekable_pack, decoder="builtin")
    for epoch in (0, 3, 1):
        for loader in old, new:
            loader.set_epoch(epoch)
            next(iter(loader))
        assert samples(new) == samples(old)


def test_a_state_resumes_on_a_copy_of_its_pack_with_the_other_decoder(small, seekable_pack, drawn_pack):
    recipe = Recipe(image_size=16, per_class={"disc": {"crop_scale": (0.5, 1)}})
    old, new = small(recipe=recipe, seed=7), small(seekable_pack, recipe=recipe, seed=7, decoder="builtin")
    for loader in old, new:
        loader.load_state_dict(json.loads(drawn_pack.with_name("state1.json").read_text()))
    rest = samples(new)
    assert len(rest) == 8 and rest == samples(old)


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[1:, 0], lambda x: x.numpy()[1]])
def test_what_is_kept_of_a_batch_never_changes(small, seekable_pack, keep):
    loader = small(seekable_pack, decoder="builtin", batch_size=2)
    kept = keep(next(iter(loader))[0])
    expected = kept.tolist()
    for _ in range(4):
        for images, _ in loader:
            images.detach_().zero_()
    assert kept.tolist() == expected and kept.any()


def test_format_1_names_the_remedy(small):
    with pytest.raises(PackError, match=r"format 1.*`dali-foraug pack OLD NEW` with \S+format1.pack as OLD"):
        small(decoder="builtin")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoder": "nvjpeg"}, "'dali' or 'builtin'"),
        ({"decoder": 0}, "'dali' or 'builtin'"),
        ({"decoder": "builtin", "decoder_options": {"hw_decoder_load": 1}}, "decoder_options are for DALI's"),
    ],
)
def test_bad_arguments(small, seekable_pack, options, message):
    with pytest.raises(UsageError, match=message):
        small(seekable_pack, **options)


@pytest.mark.slow
def test_the_loader_and_the_commands_need_no_dali(demo_pack, tmp_path):
    program = f"""
import sys
sys.modules["nvidia.dali"] = None
from dali_foraug import *
from dali_foraug.cli import main
loader = ForAugLoader({str(demo_pack)!r}, batch_size=3, epochs=1)
assert loader.decoder == "builtin"
assert [len(labels) for _, labels in loader] == [3, 3]
assert main(["preview", {str(demo_pack)!r}, "--count", "2"]) == main(["demo"]) == main(["doctor"]) == 0
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert (tmp_path / "preview.png").exists() and "the only one that works here" in ended.stdout


@pytest.mark.skipif(instruction_set() == InstructionSet.PORTABLE, reason="needs vector kernels")
def test_the_default_decoder_on_the_cpu(small, seekable_pack, drawn_pack, monkeypatch):
    assert small(seekable_pack).decoder == small(seekable_pack, decoder_options={}).decoder == "builtin"
    assert small(seekable_pack, decoder_options={"use_fast_idct": False}).decoder == "dali"
    assert small(drawn_pack).decoder == small(seekable_pack, backgrounds=drawn_pack).decoder == "dali"
    monkeypatch.setenv("FORAUG_INSTRUCTION_SET", "portable")
    assert small(seekable_pack).decoder == "dali"
    monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    assert small(seekable_pack).decoder == "builtin"
    with pytest.raises(PackError, match=r"format 1.*pack OLD NEW"):
        small(drawn_pack)


@pytest.mark.gpu_dali
def test_the_default_decoder_on_a_gpu(small, seekable_pack, drawn_pack, monkeypatch):
    monkeypatch.setenv("FORAUG_INSTRUCTION_SET", "portable")
    assert small(seekable_pack, device="cuda").decoder == "builtin"
    assert small(drawn_pack, device="cuda").decoder == "dali"
