"""rejected.txt, as browsers and file managers leave it."""

import pytest

from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from dali_foraug.preprocessing import Settings, segment
from tests.preprocessing.scenes import own_stages, write_scenes
from tests.preprocessing.test_changes import move


def test_a_list_under_another_name_is_never_passed_over(tmp_path):
    photos, out = write_scenes(tmp_path / "photos", ["box/a", "box/b"]), tmp_path / "out"
    segment(photos, out, own_stages())
    for name in "rejected (1).txt", "rejected(1).txt", "rejected-2.txt", "Rejected - Copy.TXT", "rejected.txt.txt":
        (out / name).write_text("train/box/a")
        with pytest.raises(UsageError, match=r"rename it to rejected\.txt") as refusal:
            write_pack(out, tmp_path / "out.pack", originals=photos)
        assert name in str(refusal.value)
        with pytest.raises(UsageError, match=r"rename it to rejected\.txt"):
            segment(photos, out, own_stages())
        (out / name).replace(out / "rejected.txt")
    pack = write_pack(out, tmp_path / "out.pack", originals=photos)
    assert (pack.split("train").index["foreground"]["size"] > 0).tolist() == [False, True]


@pytest.fixture
def photos(tmp_path):
    return write_scenes(tmp_path / "photos", ["train/box/a", "train/box/b", "val/box/c"])


def pairs_in(out, **options):
    train = write_pack(out, out.with_suffix(".pack"), overwrite=True, workers=1, **options).split("train")
    return [key for key, size in zip(train.keys, train.index["foreground"]["size"], strict=True) if size]


@pytest.mark.parametrize("line", ["train/box/aa", "box/a", "test/box/a", "train/box/a.png"])
def test_a_line_that_names_nothing_is_refused_wherever_it_would_let_a_pair_through(photos, tmp_path, line):
    segment(photos, out := tmp_path / "out", own_stages())
    (out / "rejected.txt").write_text(f"train/box/b\n{line}")
    assert segment(photos, out, own_stages()).rejected == 1  # its page shows the line, which can be taken back there
    refusal = rf"name no photo or cut-out \(1\): {line}\."
    with pytest.raises(UsageError, match=refusal):
        pairs_in(out, originals=photos, partial=True)
    with pytest.raises(UsageError, match=refusal):
        segment(photos, tmp_path / "new", Settings(masks=out, infill="opencv"))


@pytest.mark.parametrize("listed", ["before it was cut", "after it was cut", "after it was deleted"])
def test_a_rejected_photo_may_be_deleted(photos, tmp_path, listed, caplog):
    (out := tmp_path / "out").mkdir()
    for moment in "before it was cut", "after it was cut", "after it was deleted":
        if moment == listed:
            (out / "rejected.txt").write_text("train/box/a")
        if moment == "after it was cut":
            assert pairs_in(out) == ["box/b"] or listed == "after it was deleted"
            (photos / "train/box/a.png").unlink()
        segment(photos, out, own_stages())
    assert pairs_in(out, originals=photos) == ["box/b"] and not caplog.messages


def test_a_list_from_before_a_move_is_refused(photos, tmp_path):
    segment(photos, out := tmp_path / "out", own_stages())
    move(photos, "train/box/a", "train/box/z")
    segment(photos, out, own_stages())
    (out / "rejected.txt").write_text("train/box/a")
    with pytest.raises(UsageError, match="name no photo or cut-out"):
        pairs_in(out, originals=photos)


def test_a_photo_that_was_rejected_before_it_was_cut_stays_so_when_moved_and_can_be_taken_back(photos, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "rejected.txt").write_text("train/box/a\nval/box/c")
    segment(photos, out, own_stages())
    move(photos, "train/box/a", "train/box/z")
    assert segment(photos, out, own_stages()).rejected == 2
    assert pairs_in(out / "train") == ["box/b"]
    (out / "rejected.txt").unlink()
    assert segment(photos, out, own_stages()).done == 3
