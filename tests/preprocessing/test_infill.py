import hashlib

import numpy as np
import pytest
import torch
from PIL import Image

from dali_foraug.errors import SetupError
from dali_foraug.preprocessing.models.infill import download_lama, load_infiller
from tests.preprocessing.scenes import box_mask, scene

CPU = torch.device("cpu")


def test_opencv_fills_from_the_surroundings():
    (filled,) = load_infiller("opencv", None, CPU).infill([scene()], [box_mask()])
    np.testing.assert_allclose(np.asarray(filled)[box_mask()].mean(axis=0), (15, 15, 200), atol=10)


@pytest.mark.parametrize("size", [(101, 75), (401, 301)])
def test_patchmatch_carries_stripes_through_the_hole_where_opencv_smears_them(size):
    pytest.importorskip("patchmatch")
    stripes = np.where(np.indices((*size[::-1], 3))[0] // 8 % 2, 220, 60).astype(np.uint8)
    hole = box_mask((31, 21, 71, 55), size)
    blanked = Image.fromarray(stripes * ~hole[..., None])
    patched, again = load_infiller("patchmatch", None, CPU).infill([blanked] * 2, [hole] * 2)
    (smeared,) = load_infiller("opencv", None, CPU).infill([blanked], [hole])
    errors = [np.abs(np.asarray(each, float) - stripes)[hole].mean() for each in (patched, smeared)]
    assert errors[0] < 30 < 60 < errors[1]
    assert patched == again


@pytest.mark.parametrize("size", [(2, 1), (5, 5), (300, 1), (300, 200)])
def test_patchmatch_fills_from_a_single_pixel(size):
    pytest.importorskip("patchmatch")
    hole = ~box_mask((0, 0, 1, 1), size)
    blanked = Image.fromarray(np.where(hole[..., None], 0, (10, 200, 90)).astype(np.uint8))
    (filled,) = load_infiller("patchmatch", None, CPU).infill([blanked], [hole])
    np.testing.assert_allclose(filled, np.full((*size[::-1], 3), (10, 200, 90)), atol=2)


def test_lama_gets_padded_batches_and_gives_each_photo_its_own_result(tiny):
    sizes = [(101, 75), (64, 48), (101, 75)]
    photos = [scene(seed, size=size) for seed, size in enumerate(sizes)]
    holes = [box_mask(size=size) for size in sizes]
    results = load_infiller("lama", tiny("lama"), CPU).infill(photos, holes)
    for photo, hole, filled in zip(photos, holes, results, strict=True):
        assert np.array_equal(np.asarray(filled)[~hole], np.asarray(photo)[~hole])
        assert np.asarray(filled)[hole][:, 0].max() < 200
    image = torch.tensor(np.asarray(photos[1])).permute(2, 0, 1)[None] / 255
    direct = torch.jit.load(tiny("lama"))(image, torch.tensor(holes[1])[None, None].float())
    np.testing.assert_allclose(results[1], direct[0].permute(1, 2, 0).detach() * 255, atol=0.51)


def test_lamas_download_is_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    source = tmp_path / "published.pt"
    source.write_bytes(b"weights")
    checksum = hashlib.sha256(b"weights").hexdigest()
    with pytest.raises(SetupError, match=r"invalid hash.*--infill-model.*--infill opencv"):
        download_lama(source.as_uri(), "0" * 64)
    path = download_lama(source.as_uri(), checksum)
    source.unlink()
    assert download_lama(source.as_uri(), checksum).read_bytes() == b"weights"
    path.write_bytes(b"weigh")
    with pytest.raises(SetupError, match="checksum"):
        download_lama(source.as_uri(), checksum)


def test_a_file_that_is_not_lama_stops_the_run(tmp_path):
    (tmp_path / "big-lama.pt").write_text("<html>")
    with pytest.raises(SetupError, match=r"cannot load the LaMa model .*TorchScript"):
        load_infiller("lama", tmp_path / "big-lama.pt", CPU)


def test_the_eraser_loads_sdxl_with_the_pipeline_beside_it(sdxl):
    eraser, encoded = load_infiller("eraser", sdxl, CPU), []
    eraser._pipeline.vae.encoder.register_forward_pre_hook(lambda _, inputs: encoded.append(inputs[0]))
    (filled,) = eraser.infill([scene()], [box_mask()])
    assert type(eraser._pipeline.scheduler).__name__ == "DDIMScheduler"
    assert (filled.mode, filled.size) == ("RGB", scene().size)
    assert np.asarray(filled).std() > 1
    square = np.asarray(scene().resize((1024, 1024), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(encoded[0][0].permute(1, 2, 0), square / 127.5 - 1, atol=1e-6)
