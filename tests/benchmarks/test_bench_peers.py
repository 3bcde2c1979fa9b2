from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
import torch
from PIL import Image

from dali_foraug.benchmarks.harness import inputs
from dali_foraug.benchmarks.peers.contenders import CONTENDERS, COSINE_MEAN
from dali_foraug.benchmarks.peers.pillow import recombine
from dali_foraug.benchmarks.peers.workload import RECIPE, RECIPES, VIEWS, Workload
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack

ORANGE = (200, 100, 40)
IMAGES = 8
LOADERS = [name for name, contender in CONTENDERS.items() if contender.is_loader and "3-augment" in contender.recipes]
MULTI_CROP = [name for name, contender in CONTENDERS.items() if "dino" in contender.recipes]
WITHOUT_COLOUR_STEPS = ("dali", "ffcv")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Every pixel is orange, and every image is a class of its own."""
    root = tmp_path_factory.mktemp("orange")
    files = {
        "originals/train/{}/a.JPEG": Image.new("RGB", (120, 90), ORANGE),
        "fornet/train/backgrounds/{}/a.JPEG": Image.new("RGB", (96, 72), ORANGE),
        "fornet/train/foregrounds/{}/a.WEBP": Image.new("RGBA", (40, 30), ORANGE),
    }
    for label in range(IMAGES):
        for name, image in files.items():
            path = root / name.format(label)
            path.parent.mkdir(parents=True)
            image.save(path, quality=100)
    pack = write_pack(root / "fornet", root / "pack", originals=root / "originals")
    folders = inputs.find_image_folder(root / "originals")[0], inputs.find_fornet_folders(root / "fornet")
    return Workload(pack.path, *folders, IMAGES, IMAGES, 4, "cpu", inputs.own_cores(1), 2, None, root)


def opened(name, work):
    contender = CONTENDERS[name]
    if name == "ffcv":
        pytest.importorskip("ffcv")
    module = import_module(f"dali_foraug.benchmarks.peers.{contender.module}")
    if hasattr(module, "prepare"):
        work = replace(work, scratch=Path(mkdtemp(dir=work.scratch)))  # an earlier loader may still map its file
        module.prepare(work)
    torch.manual_seed(0)
    return getattr(module, contender.opener)(work, **contender.options)


def first_batches(name, work, count):
    with closing(opened(name, work).batches) as batches:
        return list(map(deepcopy if name == "ffcv" else tuple, islice(batches, count)))  # it reuses its buffers


def colours_of(batches):
    images = torch.cat([images for images, _ in batches])
    return 255 * (images.mean((2, 3)).numpy() * RECIPE.std + RECIPE.mean)


@pytest.mark.parametrize("name", LOADERS)
def test_every_loader_serves_the_same_kind_of_batch_for_many_epochs(name, work):
    batches = first_batches(name, work, 20)
    assert len(batches) == 20
    for images, labels in batches:
        assert (images.shape, images.dtype) == ((4, 3, 224, 224), torch.float32)
        assert (labels.shape, labels.dtype) == ((4,), torch.int64)
    assert set(torch.cat([labels for _, labels in batches]).tolist()) == set(range(IMAGES))

    colours = colours_of(batches)
    if name in WITHOUT_COLOUR_STEPS:
        assert np.abs(colours - ORANGE).max() < 3
        return
    grey = np.ptp(colours, axis=1) < 3
    solarised, blurred = (~grey & (colours.argmax(axis=1) == strongest) for strongest in (1, 0))
    assert min(grey.sum(), solarised.sum(), blurred.sum()) >= 10
    assert colours[blurred].std(axis=0).min() > 5  # jittered
    assert np.abs(colours[blurred].mean(axis=0) - ORANGE).max() < 20


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ours", "builtin", "fn", "pillow", "torchvision", "timm", "dali-rand"])
def test_the_loaders_do_randaugment_when_it_is_chosen(name, work):
    images = torch.cat([images for images, _ in first_batches(name, replace(work, recipe=RECIPES["randaugment"]), 20)])
    is_flat = images.flatten(2).std(2).amax(1) < 0.05
    assert 10 < is_flat.sum() < 70  # only an affine step's fill or erasing can break up an orange picture


@pytest.mark.slow
@pytest.mark.parametrize("name", MULTI_CROP)
def test_the_loaders_serve_dinos_views_with_its_chances(name, work):
    batches = first_batches(name, replace(work, views=VIEWS["dino"]), 25)
    for crops, labels in batches:
        assert [view.shape for view in crops] == [(4, 3, 224, 224)] * 2 + [(4, 3, 96, 96)] * 8
        assert (crops[0].dtype, labels.dtype) == (torch.float32, torch.int64)
    colours = np.array([colours_of([(crops[view], None) for crops, _ in batches]) for view in range(10)])
    red, green, blue = np.delete(colours, 1, axis=0).transpose(2, 0, 1)  # the views that are never solarised
    grey = np.ptp([red, green, blue], axis=0) < 3
    untouched = np.abs(np.stack([red, green, blue], -1) - ORANGE).max(-1) < 3
    assert grey.mean() == pytest.approx(0.2, abs=0.06) and untouched.mean() == pytest.approx(0.2 * 0.8, abs=0.06)
    assert (grey[1:-1] & grey[2:]).mean() < 0.1  # each view draws for itself
    hues = np.degrees(np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue))[~grey]
    assert 55 < np.ptp(hues) < 100  # a tenth of a turn each way
    assert (colours[1].max(axis=1) < 129).mean() > (colours[0].max(axis=1) < 129).mean()  # solarised


def test_pillow_reads_the_pack_unless_fornet_is_named(work):
    packed = replace(work, fornet_folders=None)
    assert {str(path).rpartition(".")[2] for path in opened("pillow", work).files()} == {"JPEG", "WEBP"}
    assert {path.suffix for path in opened("pillow", packed).files()} == {".tar"}
    from_files, from_pack = (colours_of(first_batches("pillow", each, 2)) for each in (work, packed))
    assert np.abs(from_files - from_pack).max() < 6


def test_pillow_refuses_another_fornet(work, tmp_path):
    with pytest.raises(UsageError, match="lacks '0/a'"):
        opened("pillow", replace(work, fornet_folders={"foreground": tmp_path}))


@pytest.mark.parametrize("name", ["ours", "builtin", "fn", "pillow", "torchvision", "timm", "ffcv"])
def test_ranks_share_an_epoch(name, work):
    shares = [first_batches(name, replace(work, shard=shard, shards=2), 1)[0][1] for shard in range(2)]
    assert sorted(torch.cat(shares).tolist()) == list(range(IMAGES))


def test_the_floor_decodes_both_windows_of_the_loaders_samples(work):
    served = first_batches("ours", work, 5)
    for (windows, labels), (_, expected) in zip(first_batches("decode", work, 5), served, strict=True):
        assert labels.tolist() == expected.tolist()
        assert 4 < len(windows) <= 8  # a foreground that is out of view is not decoded
        assert all(np.abs(np.array(window).astype(int) - ORANGE).max() < 3 for window in windows)


@pytest.mark.parametrize("name", ["dali", "dali-3aug", "decode"])
def test_the_gpu_graphs_can_be_constructed(name, work):
    """The bad value shows that construction does check the arguments."""
    opened(name, replace(work, device="cuda:0", hw_decoder_load=0.8))
    with pytest.raises((TypeError, ValueError, RuntimeError), match=r"hw_decoder_load|high"):
        opened(name, replace(work, device="cuda:0", hw_decoder_load="high"))


def test_the_multi_crop_gpu_graph_can_be_constructed(work):
    work = replace(work, device="cuda:0", views=VIEWS["dino"][1:3])
    opened("dali-dino", work)
    with pytest.raises((TypeError, ValueError, RuntimeError), match=r"hw_decoder_load|high"):
        opened("dali-dino", replace(work, hw_decoder_load="high"))


def on_gpu(name):
    has_dali_operators = CONTENDERS[name].module in ("dali", "graph")
    return pytest.param(name, marks=[pytest.mark.hardware("DALI's own kernels")] * has_dali_operators)


@pytest.mark.gpu_dali
@pytest.mark.parametrize("name", list(map(on_gpu, LOADERS)))
def test_every_loader_delivers_to_the_gpu(name, work):
    for images, labels in first_batches(name, replace(work, device="cuda:0"), 3):
        assert images.is_cuda and labels.is_cuda
        assert (images.shape, images.dtype) == ((4, 3, 224, 224), torch.float32)


@pytest.mark.parametrize(("box_area", "covered"), [(5_000, 5_000), (80_000, 150 * 100)])
def test_pillow_pastes_a_box_of_the_given_area_cut_to_the_background(box_area, covered):
    pasted = recombine(Image.new("RGBA", (20, 10), "red"), Image.new("RGB", (150, 100), "blue"), box_area)
    assert (np.array(pasted) == (255, 0, 0)).all(axis=2).sum() == covered


def test_pillow_feathers_inside_the_object():
    half = Image.new("RGBA", (60, 60))
    half.paste("red", (0, 0, 30, 60))
    red = np.array(recombine(half, Image.new("RGB", (60, 60), "blue"), 3600))[30, :, 0]
    assert red[0] == 255 and 0 < red[29] < 255 and not red[30:].any()


def test_the_middle_setting_is_the_cosine_schedules_mean():
    assert round(np.mean(1 - np.cos(np.pi / 2 * np.arange(300) / 300)), 2) == COSINE_MEAN


@pytest.mark.parametrize("name", ["builtin", "fn", "decode"])
def test_ours_are_timed_on_plain_photos_too(work, tmp_path, name):
    plain = replace(work, pack=write_pack(work.image_folder.parent, tmp_path / "plain", workers=1).path)
    contender = CONTENDERS[name]
    opener = getattr(import_module(f"dali_foraug.benchmarks.peers.{contender.module}"), contender.opener)
    with closing(opener(plain, **contender.options).batches) as batches:
        assert len(next(batches)[0]) == work.batch_size
