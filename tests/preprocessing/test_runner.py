import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from dali_foraug.errors import SetupError, UsageError
from dali_foraug.pack import write_pack
from dali_foraug.preprocessing import Settings, segment
from dali_foraug.preprocessing.masks import grow
from dali_foraug.preprocessing.models.infill import AttentiveEraser
from tests.preprocessing.scenes import Names, box_mask, counts, files_of, own_stages, save, scene, write_scenes

KEYS = ["train/box/a", "train/box/b.1", "train/crate/deep/a", "val/box/a"]


@pytest.fixture
def photos(tmp_path):
    return write_scenes(tmp_path / "photos", KEYS)


@pytest.fixture
def one_thread():
    """As under torchrun. The number of threads can change a sum's last bits."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


class Green:
    """Paints the whole photo, and refuses those 90 pixels wide."""

    def infill(self, photos, holes):
        assert all(photo.getchannel("R").getextrema()[1] < 128 for photo in photos), "the object is not blanked"
        if any(photo.width == 90 for photo in photos):
            raise RuntimeError("out of paint")
        return [Image.new("RGB", photo.size, (0, 255, 0)) for photo in photos]


def test_the_output_is_fornets_layout_and_packs(photos, out, tmp_path):
    report = segment(photos, out, own_stages(infill=Green()), batch_size=3)
    assert counts(report) == (4, 0, 0, 0)
    foreground = np.asarray(Image.open(out / "train/foregrounds/box/a.WEBP").convert("RGBA"))
    np.testing.assert_allclose(foreground, np.broadcast_to((250, 10, 10, 255), (24, 30, 4)), atol=12)
    background = np.asarray(Image.open(out / "train/backgrounds/box/a.JPEG"))
    assert np.array_equal(background[..., 1] > 128, grow(box_mask(), 4))
    ratios = json.loads((out / "fg_bg_ratios_val.json").read_text())
    assert ratios == {"val/backgrounds/box/a.JPEG": pytest.approx(30 * 24 / (101 * 75))}
    assert Image.open(report.contact_sheet).width > 1000
    pack = write_pack(out, tmp_path / "out.pack", originals=photos)
    assert list(pack.split("train").keys) == ["box/a", "box/b.1", "crate/deep/a"]


def test_one_embedding_serves_all_prompts_and_size_decides_without_classifiers(photos, out):
    settings = own_stages(prompts=Names("box", "thing", "table"))
    segment(photos, out, settings)
    assert settings.sam.embedded == 4
    assert Image.open(out / "train/foregrounds/box/a.WEBP").size == (76, 10)


def test_classes_unknown_to_the_classifiers_are_named(photos, out, tiny, caplog):
    caplog.set_level("INFO", "dali_foraug")
    segment(photos, out, own_stages(prompts=Names("box", "table"), classifiers=[tiny("classifier")]))
    assert "do not know box, crate: choosing those cut-outs by size alone" in caplog.text


def test_bad_photos_are_logged_and_only_failures_are_tried_again(photos, out, caplog):
    (photos / "train/box/broken.jpg").write_bytes(b"not a photo")
    save(scene(box=(0, 0, 0, 0)), photos / "train/box/empty.png")
    save(scene(box=(1, 1, 100, 74)), photos / "train/box/full.png")
    save(scene(size=(90, 75)), photos / "train/box/narrow.png")
    assert counts(segment(photos, out, own_stages(infill=Green()), batch_size=8)) == (4, 2, 2, 0)
    for message in (
        "broken.jpg: failed: it is not an image",
        "empty.png: nothing found: no object was detected",
        "full.png: nothing found: the object leaves no background",
        "narrow.png: failed: RuntimeError: out of paint",
    ):
        assert message in caplog.text
    save(scene(), photos / "train/box/broken.jpg")
    report = segment(photos, out, own_stages(infill=Green()))
    assert (counts(report), report.processed) == ((5, 2, 1, 0), 2)


def test_a_rerun_does_only_what_is_missing(photos, out):
    segment(photos, out, own_stages())
    before = files_of(out)
    assert segment(photos, out, own_stages()).processed == 0
    (out / "train/backgrounds/box/a.JPEG").unlink()
    (journal,) = out.glob("journal/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-20])
    assert segment(photos, out, own_stages()).processed == 2
    assert files_of(out) == before


def test_given_masks(photos, out, tmp_path, caplog):
    masks = tmp_path / "masks"
    save(Image.fromarray(box_mask()), masks / "train/box/a.png")
    save(Image.new("L", (101, 75)), masks / "train/box/b.1.png")
    save(Image.new("L", (10, 10), 255), masks / "val/box/a.png")
    assert counts(segment(photos, out, Settings(masks=masks, infill="opencv", max_side=50, grow=2))) == (1, 1, 2, 0)
    assert Image.open(out / "train/foregrounds/box/a.WEBP").size == (15, 12)
    for message in ("its mask is empty", "it has no mask in", "val/box/a.png is 10×10"):
        assert message in caplog.text
    with pytest.raises(UsageError, match="match no photo"):
        segment(write_scenes(tmp_path / "others", ["cup/a"]), out, Settings(masks=masks, infill="opencv"))


def test_settings_are_not_mixed(photos, out):
    segment(photos, out, own_stages(), shard=(0, 2))
    before = files_of(out)
    with pytest.raises(UsageError, match="made with infill opencv, not Green; grow 4, not 5"):
        segment(photos, out, own_stages(grow=5, infill=Green()))
    with pytest.raises(UsageError, match=r"cut-outs of box from the prompts \['a box.'\], not \['an urn.'\]"):
        segment(photos, out, own_stages(prompts=Names("urn")))
    assert files_of(out) == before


def test_a_class_without_cut_outs_may_get_new_prompts(tmp_path, out):
    save(scene(box=(0, 0, 0, 0)), tmp_path / "photos/box/a.png")
    assert counts(segment(tmp_path / "photos", out, own_stages())) == (0, 1, 0, 0)
    assert counts(segment(tmp_path / "photos", out, own_stages(prompts=Names("table")))) == (1, 0, 0, 0)


def test_a_class_is_done_again_once_its_foregrounds_are_deleted(tmp_path, out):
    save(scene(box=(0, 0, 0, 0)), tmp_path / "photos/box/a.png")
    segment(tmp_path / "photos", out, own_stages(prompts=Names("table")))
    shutil.rmtree(out / "train/foregrounds/box")
    assert counts(segment(tmp_path / "photos", out, own_stages())) == (0, 1, 0, 0)
    assert not list(out.glob("train/**/*.JPEG"))


def test_a_model_file_is_known_by_its_contents(photos, out, tiny, tmp_path):
    settings = own_stages(infill="lama", infill_model=tiny("lama"))
    segment(photos, out, settings, shard=(0, 2))
    moved = shutil.copy(tiny("lama"), tmp_path / "moved.pt")
    assert segment(photos, out, replace(settings, infill_model=moved)).done == 4
    moved.write_bytes(b"other weights")
    with pytest.raises(UsageError, match="infill_model sha256:"):
        segment(photos, out, replace(settings, infill_model=moved))


def test_a_model_that_cannot_be_had_leaves_the_folder_free(photos, out, tmp_path):
    with pytest.raises(SetupError, match=r"absent\.pt"):
        segment(photos, out, own_stages(infill="lama", infill_model=tmp_path / "absent.pt"))
    assert not out.exists()


def test_folders_that_must_not_be_written(photos, out, tmp_path):
    with pytest.raises(UsageError, match="lies within"):
        segment(photos, photos / "out", own_stages())
    with pytest.raises(UsageError, match="files that segment did not write"):
        segment(photos, tmp_path, own_stages())
    segment(photos, out, own_stages())
    with pytest.raises(UsageError, match="foregrounds and backgrounds already"):
        segment(out, tmp_path / "again", own_stages())
    (out / "segment.json").write_text('{"version": 5}')
    with pytest.raises(UsageError, match="later release"):
        segment(photos, out, own_stages())


@pytest.mark.slow
def test_two_processes_killed_and_resumed_as_three_give_the_same_files(tmp_path, out, tiny, one_thread):
    photos = tmp_path / "photos"
    for n in range(24):  # of many sizes, which Grounding DINO pads to the largest in their batch
        save(scene(n, size=(100 + 7 * (n % 9), 120 - 5 * (n % 7))), photos / "cup" / f"{n}.png")
    table = tmp_path / "prompts.csv"
    table.write_text("class,name,category\ncup,cup,container\ncup,container,\n")
    models = {"detector": tiny("grounding_dino"), "sam": tiny("sam"), "infill_model": tiny("lama"), "prompts": table}
    options = [f"--{name.replace('_', '-')}={path}" for name, path in models.items()]
    command = [sys.executable, "-m", "dali_foraug", "segment", photos, out, *options]
    command += ["--grow=0", "--batch-size=2", "--device=cpu", "--classifiers"]
    launcher = os.environ | {"WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    running = [subprocess.Popen(command, env=launcher | {"RANK": rank}) for rank in "01"]
    try:
        # Each is killed at its first photo. In the order of names, the second half starts at 2.
        while any(process.poll() is None for process in running):
            for process, first in zip(running, ("cup/0", "cup/2"), strict=True):
                if (out / f"masks/train/{first}.png").exists():  # which is written last
                    process.kill()
            time.sleep(0.01)
    finally:
        for process in running:
            process.kill()
    assert [process.wait() for process in running] == [-9, -9]

    settings = Settings(**models, grow=0, classifiers=())
    reports = [segment(photos, out, settings, batch_size=2, device="cpu", shard=(n, 3)) for n in (2, 0, 1)]
    assert 0 < sum(report.processed for report in reports) < 23
    whole = segment(photos, tmp_path / "whole", settings, batch_size=2, device="cpu")
    assert counts(reports[-1]) == counts(whole) and whole.done > 12
    assert files_of(out) == files_of(tmp_path / "whole")


@pytest.mark.parametrize("batch_sizes", [(4, 1), (1, 16), (3, 5, 2)])
def test_each_photo_has_one_shard_whatever_the_batch_sizes(tmp_path, out, batch_sizes):
    photos = write_scenes(tmp_path / "photos", [f"box/{number}" for number in range(16)])
    reports = [
        segment(photos, out, own_stages(), batch_size=size, shard=(index, len(batch_sizes)))
        for index, size in enumerate(batch_sizes)
    ]
    assert counts(reports[-1]) == (16, 0, 0, 0)
    assert {report.processed for report in reports} <= {5, 6, 8}


def test_a_feathered_infill_fades_out_and_leaves_nothing_of_the_object(photos, out):
    infill = Green()
    infill.feather = AttentiveEraser.feather
    segment(photos, out, own_stages(infill=infill, grow=10))
    green = np.asarray(Image.open(out / "train/backgrounds/box/a.JPEG"))[..., 1]
    faded = ndimage.gaussian_filter(grow(box_mask(), 10).astype(float), 10, mode="nearest")
    np.testing.assert_allclose(green[32, 64:], 15 + 240 * faded[32, 64:], atol=25)
    assert green[22:42, 32:58].min() > 235


def test_a_mended_mask_is_used(tmp_path, out):
    photos, settings = write_scenes(tmp_path / "photos", ["box/a"]), Settings(masks=tmp_path / "masks", infill="opencv")
    for mask, expected in (box_mask() & False, (0, 1, 0, 0)), (box_mask(), (1, 0, 0, 0)):
        save(Image.fromarray(mask), tmp_path / "masks/box/a.png")
        assert counts(segment(photos, out, replace(settings, grow=2))) == expected


def test_the_output_is_not_a_file(photos, out):
    out.touch()
    with pytest.raises(UsageError, match="out is a file"):
        segment(photos, out, own_stages())
