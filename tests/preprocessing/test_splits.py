"""`segment --splits` leaves splits out, and `pack` takes their photos as they are."""

import shutil

import pytest

from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from dali_foraug.preprocessing import Settings, segment
from tests.preprocessing.scenes import counts, files_of, own_stages, write_scenes
from tests.preprocessing.test_changes import MENDED, draw, move

KEYS = [f"{split}/box/{stem}" for split in ("train", "val", "test") for stem in "ab"]


@pytest.fixture
def photos(tmp_path):
    return write_scenes(tmp_path / "photos", KEYS)


def packed(out, photos):
    """The numbers of originals and of objects in train, val and test."""
    pack = write_pack(out, out.with_suffix(".pack"), originals=photos, overwrite=True, workers=1)
    indexes = [pack.split(name).index for name in ("train", "val", "test")]
    return [tuple(int((index[part]["size"] > 0).sum()) for part in ("original", "foreground")) for index in indexes]


def test_a_split_that_is_left_out_needs_no_masks_and_is_packed_as_photos(photos, out, tmp_path, caplog, capsys):
    for key in KEYS[:4]:
        draw(tmp_path / f"masks/{key}.png")
    words = ["segment", photos, out, "--masks", tmp_path / "masks", "--infill=opencv", "--splits", "train", "val"]
    assert main(list(map(str, words))) == 0
    assert "4 done, 0 nothing found, 0 failed\n" in capsys.readouterr().out
    assert packed(out, photos) == [(2, 2), (2, 2), (2, 0)] and not caplog.messages


def test_more_splits_are_added_and_fewer_delete_nothing(photos, out, tmp_path):
    for key in KEYS:
        draw(tmp_path / f"masks/{key}.png")
    settings = Settings(masks=tmp_path / "masks", infill="opencv")
    assert segment(photos, out, settings, splits=["train"]).processed == 2
    assert segment(photos, out, settings).processed == 4
    (out / "rejected.txt").write_text("test/box/a")
    segment(photos, out, settings)
    before = files_of(out)
    shutil.rmtree(tmp_path / "masks/test")
    assert segment(photos, out, settings, splits=["train"]).processed == 0
    assert files_of(out) == before and packed(out, photos) == [(2, 2), (2, 2), (2, 1)]


def test_cut_outs_of_a_split_that_is_left_out_stay_up_to_date(photos, out):
    segment(photos, out, own_stages())
    move(photos, "train/box/a", "test/box/moved")
    (photos / "test/box/a.png").unlink()
    write_scenes(photos, ["test/box/new"])
    draw(out / "masks/test/box/b.png", MENDED)
    report = segment(photos, out, own_stages(), splits=["train", "val"])
    assert (report.processed, report.embedded, counts(report)) == (1, 0, (5, 0, 0, 0))
    assert packed(out, photos) == [(1, 1), (2, 2), (3, 2)]


def test_shards_share_the_splits_that_are_cut(photos, out):
    reports = [segment(photos, out, own_stages(), splits=["train"], shard=(index, 2)) for index in range(2)]
    assert [(report.processed, report.remaining) for report in reports] == [(1, 1), (1, 0)]
    assert packed(out, photos) == [(2, 2), (2, 0), (2, 0)]


@pytest.mark.parametrize("splits", ["train", [], ["train", "vall"], ["test"]])
def test_splits_that_the_photos_do_not_have_are_refused(photos, out, splits):
    shutil.rmtree(photos / "test")
    with pytest.raises(UsageError, match="that the photos have: train, val"):
        segment(photos, out, own_stages(), splits=splits)
    assert not out.exists()
