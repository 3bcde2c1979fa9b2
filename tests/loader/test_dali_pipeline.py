"""What the loader asks of DALI, on the CPU and in the graph for a GPU."""

import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from nvidia import dali

from dali_foraug import Recipe, fn
from dali_foraug._engine.dali.tuning import hw_decoder_load, memory_paddings
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.errors import UsageError
from dali_foraug.loader import dali_pipeline
from dali_foraug.loader.maker import BatchMaker
from dali_foraug.loader.stats import Stats
from dali_foraug.pack import Pack, write_pack
from tests.pack.pictures import photo, save


def test_dali_decodes_only_real_jpegs_and_gets_nothing_back(small, demo_pack, monkeypatch):
    recipe, calls, render = Recipe(original_prob=0.36, image_size=16), [], dali_pipeline._Callbacks.render

    def record(callbacks, backend, images):
        outputs = render(callbacks, backend, images)
        calls.append(([each["size"].tolist() for each in images], sum(sample.size for sample in outputs[0])))
        return outputs

    monkeypatch.setattr(dali_pipeline._Callbacks, "render", record)
    loader = small(demo_pack, recipe=recipe, batch_size=6, decoder="dali")
    assert sum(len(list(loader)) for _ in range(5)) == 5
    steps = Feed(Pack(demo_pack), "train", recipe, batch_size=6).steps(Cursor(0, 0))
    for (inputs, returned), step in zip(calls[:5], steps, strict=False):
        in_view = step.table["object"]["count"][:, 0] > 0
        windows = np.concatenate([step.table["background"], step.table["object"][in_view]])["window_size"]
        assert (inputs, returned) == ([windows.tolist()], 0)
    assert min(len(inputs[0]) for inputs, _ in calls) < 12


def test_without_windows_dali_gives_whole_images(small, demo_pack, monkeypatch):
    recipe, sizes, render = Recipe(original_prob=1, image_size=16), [], dali_pipeline._Callbacks.render

    def record(callbacks, backend, images):
        sizes.append(images[0]["size"].tolist())
        return render(callbacks, backend, images)

    monkeypatch.setattr(dali_pipeline._Callbacks, "render", record)
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    list(small(demo_pack, recipe=recipe, batch_size=6, decoder="dali"))
    jpegs = next(Feed(Pack(demo_pack), "train", recipe, batch_size=6).steps(Cursor(0, 0))).jpegs[:, 0]
    assert sizes[0] == jpegs["image_size"].tolist() != jpegs["window_size"].tolist()


def test_what_cannot_apply_to_windows_or_whole_jpegs_is_refused(small, monkeypatch):
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "yes")
    with pytest.raises(UsageError, match="FORAUG_DALI_WINDOWS=yes is not valid"):
        list(small())
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    with pytest.raises(UsageError, match=r"'normalized_shape', but DALI decodes whole JPEGs.*FORAUG_DALI_WINDOWS=1"):
        list(small(decoder_options={"normalized_shape": False}))


def gpu_decoder_of(pack, decoder_options):
    feed = Feed(pack, "train", None, batch_size=4, epochs=4)
    form = {"dtype": torch.uint8, "channels_last": False, "outputs": ["images"]}
    maker = BatchMaker(feed.views, classes=3, seed=0, rank=0, device=torch.device("cpu"), **form)
    maker.device = torch.device("cuda")  # with no index, DALI checks the graph without looking for the GPU
    with patch.object(dali_pipeline, "producers_backend"):  # which would open the GPU
        built = dali_pipeline.DaliPipeline(feed, maker, bool, stats=Stats(), threads=1, decoder_options=decoder_options)
    (output,) = built._pipeline._graph_out
    (images,) = output.source.inputs
    assert output.device == "gpu"
    return repr(images.source.spec)


def test_the_gpu_graph_has_one_tuned_decoder_and_the_users_options_come_first(drawn_pack):
    tuned = gpu_decoder_of(drawn_pack, {})
    assert "mixed" in tuned and "hw_decoder_load" in tuned and "1048576" in tuned and "2097152" in tuned
    assert "jpeg_fancy_upsampling" not in tuned
    chosen = gpu_decoder_of(drawn_pack, {"host_memory_padding": 12345, "jpeg_fancy_upsampling": True})
    assert "12345" in chosen and "1048576" not in chosen and "jpeg_fancy_upsampling" in chosen


@pytest.mark.parametrize(
    ("version", "asked", "windows"),
    [(800, "", True), (900, "", False), (901, "", False), (900, "1", True), (800, "0", False)],
)
def test_a_gpu_gets_windows_only_where_they_are_safe_or_asked_for(demo_pack, monkeypatch, version, asked, windows):
    assert dali.backend.GetNvimgcodecVersion() >= 500  # as 0.5.0 is written
    monkeypatch.setattr(dali.backend, "GetNvimgcodecVersion", lambda: version)
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", asked)
    with dali.Pipeline(2, 1, None):
        of_reader = [repr(each.source.spec) for each in fn.reader(demo_pack, epochs=1, device="gpu")[0].source.inputs]
    assert ["ImageSlice" in each for each in (gpu_decoder_of(demo_pack, {}), *of_reader)] == [windows] * 3


def test_the_hardware_decoders_share_falls_with_the_threads():
    assert [hw_decoder_load((9, 0), threads) for threads in (1, 6, 16, 70, 200)] == [0.99, 0.99, 0.43, 0.12, 0.12]
    assert [hw_decoder_load((8, 0), threads) for threads in (4, 16)] == [0.99, 0.65]
    assert hw_decoder_load((8, 6), 4) == hw_decoder_load(None, 4) == 0.65


def test_paddings_fit_the_packs_jpegs_but_not_a_rare_giant(tmp_path):
    for number, size in enumerate([(8, 8)] * 200 + [(700, 500)] * 10 + [(3000, 2000)]):
        save(photo(size=size), tmp_path / f"val/a/{number}.jpg")
    paddings = memory_paddings(write_pack(tmp_path / "val", tmp_path / "pack").split("val"))
    assert paddings == {"host_memory_padding": 3 << 20, "device_memory_padding": 6 << 20}


def test_dali_does_not_warn_of_npp_for_our_graphs(demo_pack):
    def warnings_after(definition):
        program = f"from nvidia import dali\nimport dali_foraug\nwith dali.Pipeline(2, 1, None):\n {definition}\n"
        command = [sys.executable, "-c", program + "dali.backend.check_cuda_runtime()"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    if "NPP" not in warnings_after("pass"):
        pytest.skip("DALI finds NPP")
    assert "NPP" not in warnings_after(f"dali_foraug.fn.reader({str(demo_pack)!r}, epochs=1, device='gpu')")
