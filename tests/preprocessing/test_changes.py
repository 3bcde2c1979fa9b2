"""A rerun follows what the user did to photos and masks, with no flag, and loses nothing."""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dali_foraug._cutouts.rejected import read_rejected
from dali_foraug.preprocessing import Concept, Prompt, segment
from tests.preprocessing.scenes import (
    box_mask,
    counts,
    cut_with,
    files_of,
    kept_mask,
    own_stages,
    save,
    scene,
    write_scenes,
)

DATA = Path(__file__).parents[1] / "data"
KEYS = ["train/cat/a", "train/cat/b", "train/dog/c", "val/cat/d"]
MENDED = (5, 5, 25, 35)


@pytest.fixture
def photos(tmp_path):
    for key in KEYS:
        draw(tmp_path / f"masks/{key[-1]}.png")
    return write_scenes(tmp_path / "photos", KEYS)


def draw(path, *box):
    save(Image.fromarray(box_mask(*box)), path)


def move(photos, old, new):
    os.renames(photos / f"{old}.png", photos / f"{new}.png")


def cut_sizes(out):
    paths = out.glob("*/foregrounds/*/*.WEBP")
    return {f"{path.parts[-4]}/{path.parent.name}/{path.stem}": Image.open(path).size for path in paths}


def test_moved_renamed_and_swapped_photos_keep_their_cut_outs(photos, out, tmp_path, caplog):
    segment(photos, out, own_stages())
    for old, new in [("train/cat/a", "x"), ("train/cat/b", "train/cat/a"), ("x", "train/cat/b")]:
        move(photos, old, new)
    move(photos, "train/dog/c", "test/bird/renamed")
    move(photos, "val/cat/d", "train/cat/d")
    write_scenes(photos, ["train/bird/new"])
    report = segment(photos, out, own_stages())
    assert (counts(report), report.embedded, report.moved, report.removed) == ((5, 0, 0, 0), 1, 4, 0)
    segment(photos, tmp_path / "fresh", own_stages())
    ours, fresh = (files_of(folder) | {"review.html": b"", "segment.json": b""} for folder in (out, tmp_path / "fresh"))
    assert ours == fresh and not caplog.messages
    assert not any((out / name).exists() for name in ("val", "train/foregrounds/dog", "removed"))


def test_a_relabelled_photo_is_cut_again_if_its_prompts_differ(photos, out):
    class ByClass:
        def describe(self, names):
            return [Concept(name, (Prompt("table" if name == "dog" else "box"),)) for name in names]

    segment(photos, out, own_stages(prompts=ByClass()))
    move(photos, "train/cat/a", "train/dog/a")
    assert segment(photos, out, own_stages(prompts=ByClass())).embedded == 1
    assert cut_sizes(out)["train/dog/a"] == (76, 10)


def test_a_replaced_photo_and_a_mended_mask_are_cut_again(photos, out, tmp_path):
    cut_with(tmp_path)
    draw(tmp_path / "masks/a.png", MENDED)
    save(Image.new("RGB", (101, 75), "lime"), photos / "train/cat/b.png")
    Image.open(tmp_path / "masks/c.png").convert("L").save(tmp_path / "masks/c.png")  # the same mask in other bytes
    assert [cut_with(tmp_path).processed for _ in range(2)] == [2, 0]
    assert cut_sizes(out)["train/cat/a"] == (20, 30)
    assert np.asarray(Image.open(out / "train/foregrounds/cat/b.WEBP"))[..., 1].min() > 240


def test_a_deleted_mask_ends_its_cut_out_but_one_left_behind_by_a_rename_does_not(photos, out, tmp_path):
    cut_with(tmp_path)
    (tmp_path / "masks/a.png").unlink()
    move(photos, "train/cat/b", "train/cat/renamed")
    for _ in range(2):
        assert counts(cut_with(tmp_path)) == (3, 0, 1, 0)
    assert sorted(cut_sizes(out)) == ["train/cat/renamed", "train/dog/c", "val/cat/d"]


def test_a_file_of_boxes_for_each_split_redoes_only_the_photo_whose_box_changed(photos, out, tmp_path):
    def run(name, **boxes):
        images = [{"id": stem, "file_name": f"{stem}.png"} for stem in boxes]
        objects = [{"image_id": stem, "bbox": box} for stem, box in boxes.items()]
        (tmp_path / name).write_text(json.dumps({"images": images, "annotations": objects}))
        return segment(photos, out, own_stages(prompts=None, boxes=tmp_path / name))

    box = [5, 5, 10, 10]
    run("train.json", a=box, b=box, c=box)
    assert counts(run("val.json", d=box)) == (4, 0, 0, 0)
    report = run("train.json", a=box, b=[5, 5, 20, 30], c=box)
    assert (counts(report), report.embedded, cut_sizes(out)["train/cat/b"]) == ((4, 0, 0, 0), 1, (20, 30))


def test_each_split_may_come_from_a_folder_of_its_own(photos, out):
    for split in "train", "val", "train":
        assert segment(photos / split, out, own_stages()).removed == 0
    assert sorted(cut_sizes(out)) == KEYS


@pytest.mark.parametrize("deletes_foreground", [False, True])
def test_an_edited_mask_is_used_and_stands_until_it_is_deleted(photos, out, tmp_path, caplog, deletes_foreground):
    cut_with(tmp_path)
    draw(out / "masks/train/cat/a.png", MENDED)
    edit = (out / "masks/train/cat/a.png").read_bytes()
    if deletes_foreground:
        (out / "train/foregrounds/cat/a.WEBP").unlink()
    move(photos, "train/cat/a", "val/dog/a")
    assert cut_with(tmp_path).processed == 1 and cut_sizes(out)["val/dog/a"] == (20, 30)
    draw(tmp_path / "masks/a.png", (5, 5, 15, 15))
    assert cut_with(tmp_path).processed == 0 and "stands until you delete it" in caplog.text
    assert (out / "masks/val/dog/a.png").read_bytes() == edit
    (out / "masks/val/dog/a.png").unlink()
    assert cut_with(tmp_path).processed == 1 and cut_sizes(out)["val/dog/a"] == (10, 10)


def test_a_mask_drawn_for_a_miss_needs_no_model(photos, out):
    save(scene(box=(0, 0, 0, 0)), photos / "train/cat/a.png")
    assert segment(photos, out, own_stages()).nothing_found == 1
    draw(out / "masks/train/cat/a.png", MENDED)
    report = segment(photos, out, own_stages())
    assert (report.done, report.embedded, cut_sizes(out)["train/cat/a"]) == (4, 0, (20, 30))


def test_a_rescue_follows_its_own_mask(photos, out, tmp_path):
    draw(tmp_path / "masks/a.png", (0, 0, 0, 0))
    cut_with(tmp_path)
    for box, size in (MENDED, (20, 30)), ((5, 5, 15, 15), (10, 10)):
        draw(tmp_path / "rescues/a.png", box)
        settings = own_stages(prompts=None, masks=tmp_path / "rescues", grow=2)
        assert segment(photos, out, settings, retry_misses=True).processed == 1
        assert cut_with(tmp_path).processed == 0 and cut_sizes(out)["train/cat/a"] == size


def test_retouched_files_outlast_their_photo_and_come_back_with_it(photos, out, tmp_path):
    segment(photos, out, own_stages())
    for stem in "ab":
        save(Image.new("RGB", (101, 75), "white"), out / f"train/backgrounds/cat/{stem}.JPEG")
    retouched = (out / "train/backgrounds/cat/a.JPEG").read_bytes()
    (photos / "train/cat/a.png").rename(tmp_path / "a.png")
    draw(out / "masks/train/cat/b.png", MENDED)
    assert segment(photos, out, own_stages()).removed == 1 and "train/cat/a" not in cut_sizes(out)
    assert [path.read_bytes() for path in out.glob("removed/train/cat/*/*/background.JPEG")] == [retouched] * 2
    shutil.copyfile(tmp_path / "a.png", photos / "val/cat/back.png")
    assert segment(photos, out, own_stages()).processed == 0
    assert (out / "val/backgrounds/cat/back.JPEG").read_bytes() == retouched


def test_a_rejection_moves_and_ends_with_its_cut_out(photos, out):
    segment(photos, out, own_stages())
    (out / "rejected.txt").write_text("# blurred\n" + "\n".join(KEYS))
    move(photos, "train/cat/a", "val/cat/a")
    save(scene(9), photos / "train/cat/b.png")
    draw(out / "masks/train/dog/c.png", MENDED)
    report = segment(photos, out, own_stages())
    assert (report.processed, report.rejected, read_rejected(out)) == (2, 2, {"val/cat/a", "val/cat/d"})
    assert all(line in (out / "rejected.txt").read_text() for line in ["# blurred", *KEYS])


def test_kept_masks_are_not_put_on_another_photo(photos, tmp_path, caplog):
    segment(photos, tmp_path / "first", own_stages())
    save(scene(box=MENDED), photos / "train/cat/a.png")
    assert counts(cut_with(tmp_path, "first")) == (3, 0, 1, 0) and "Run that folder's command again" in caplog.text
    segment(photos, tmp_path / "first", own_stages())
    assert cut_with(tmp_path, "first").processed == 1 and cut_sizes(tmp_path / "out")["train/cat/a"] == (20, 30)


@pytest.fixture(scope="module")
def opened():
    """Every file that Python opens while the list holds its first item. An audit hook cannot be removed."""
    paths = []
    sys.addaudithook(lambda event, args: paths.append(str(args[0])) if paths and event == "open" else None)
    yield paths
    paths.clear()


def test_an_idle_rerun_reads_no_photo_and_a_touched_one_once(photos, tmp_path, opened):
    def read_by_rerun():
        opened[:] = [""]
        assert cut_with(tmp_path).processed == 0
        return {Path(path).stem for path in opened if path.startswith(str(photos))}

    (photos / "train/cat/broken.tif").write_bytes(b"not a photo")
    save(scene(), photos / "train/cat/unmasked.tif")
    draw(tmp_path / "masks/b.png", (0, 0, 0, 0))
    assert counts(cut_with(tmp_path)) == (3, 1, 2, 0)
    assert read_by_rerun() == set()
    os.utime(photos / "train/cat/a.png", (1, 1))
    assert "a" in read_by_rerun() and read_by_rerun() == set()


def test_a_run_killed_at_any_rename_resumes_to_the_same_files(tmp_path, monkeypatch):
    start = tmp_path / "start"
    photos = write_scenes(start / "photos", KEYS[:2])
    monkeypatch.setattr("dali_foraug.preprocessing.runner.write_sheet", lambda *_: None)  # it takes most of the time
    segment(photos, start / "out", own_stages())
    draw(start / "out/masks/train/cat/a.png", MENDED)
    (start / "out/rejected.txt").write_text("train/cat/b")
    for old, new in [("train/cat/a", "x"), ("train/cat/b", "train/cat/a"), ("x", "train/cat/b")]:
        move(photos, old, new)
    replace = Path.replace
    for last in itertools.count():
        folder, renames = shutil.copytree(start, tmp_path / str(last)), itertools.count()

        def dying(path, target, last=last, renames=renames):
            if next(renames) == last:
                raise KeyboardInterrupt
            return replace(path, target)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(Path, "replace", dying)
                segment(folder / "photos", folder / "out", own_stages())
            break
        except KeyboardInterrupt:
            assert segment(folder / "photos", folder / "out", own_stages()).embedded == 0
        assert cut_sizes(folder / "out") == {"train/cat/a": (30, 24), "train/cat/b": (20, 30)}
        assert read_rejected(folder / "out") == {"train/cat/a"}
    assert last > 15


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_output_is_checked_against_the_pixels_and_then_follows(tmp_path, version):
    shutil.copytree(DATA / f"segment{version}", tmp_path, dirs_exist_ok=True)
    photos, out = tmp_path / "photos", tmp_path / "cut"
    Image.new("RGB", (101, 75), "green").save(photos / "val/box/a.jpg")
    segment(photos, out, own_stages())
    assert "val/box/a" not in cut_sizes(out)
    (photos / "train/box/a.jpg").rename(photos / "val/box/moved.jpg")
    assert segment(photos, out, own_stages()).processed == 0 and "val/box/moved" in cut_sizes(out)


def test_a_run_on_the_wrong_photos_costs_an_earlier_output_nothing(tmp_path):
    shutil.copytree(DATA / "segment2", tmp_path, dirs_exist_ok=True)
    out = tmp_path / "cut"
    before = files_of(out / "train")
    assert segment(write_scenes(tmp_path / "wrong", ["box/x"]), out, own_stages()).removed == 4
    report = segment(tmp_path / "photos", out, own_stages(upright=False))
    assert (report.processed, report.rejected) == (1, 1) and before.items() < files_of(out / "train").items()


def test_an_output_of_version_4_resumes(tmp_path):
    """The mask of `edited` was edited, `rejected` is listed, `turned` has EXIF, and `deleted` is set aside."""
    shutil.copytree(DATA / "segment4", tmp_path, dirs_exist_ok=True)
    photos, out = tmp_path / "photos", tmp_path / "cut"
    before = files_of(out / "train")
    (tmp_path / "deleted.jpg").rename(photos / "val/box/back.jpg")
    report = cut_with(tmp_path, out="cut")
    assert (counts(report), report.rejected, report.moved, report.processed) == ((4, 0, 0, 0), 1, 1, 0)
    assert files_of(out / "train") == before and np.array_equal(kept_mask(out, "train/box/edited"), box_mask(MENDED))


def test_a_name_too_long_for_its_cut_out_fails_alone(tmp_path):
    photos = write_scenes(tmp_path / "photos", ["box/a", "box/" + "m" * 251, "box/z"])
    for _ in range(2):
        assert counts(segment(photos, tmp_path / "out", own_stages())) == (2, 0, 1, 0)
    assert "Shorten it" in (tmp_path / "out/review.csv").read_text()
