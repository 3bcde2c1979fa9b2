"""A run whose models fail on photo after photo stops. Faults of single photos never hold one up."""

import pytest
from PIL import Image

from dali_foraug._cutouts.journal import latest_entries
from dali_foraug.cli import main
from dali_foraug.errors import SetupError, UsageError
from dali_foraug.preprocessing import segment
from dali_foraug.preprocessing.models.infill import Telea
from tests.preprocessing.scenes import box_mask, counts, cut_with, files_of, own_stages, save, scene

KINDS = {"good": {}, "narrow": {"size": (90, 75)}, "empty": {"box": (0, 0, 0, 0)}}


def write_photos(folder, kinds):
    for number, kind in enumerate(kinds):
        save(scene(number, **KINDS[kind]), folder / f"photos/box/{number:02}.png")
    return folder / "photos"


@pytest.fixture(autouse=True)
def fault(monkeypatch):
    """Until `fault.undo()`, OpenCV's infill fails on narrow photos."""
    infill = Telea.infill

    def failing(self, photos, holes):
        if any(photo.width == 90 for photo in photos):
            raise RuntimeError("out of paint")
        return infill(self, photos, holes)

    with monkeypatch.context() as patch:
        patch.setattr(Telea, "infill", failing)
        yield patch


def test_the_command_stops_with_the_error_and_a_remedy(tmp_path, out, capsys):
    photos = write_photos(tmp_path, ["narrow"] * 30)
    for path in photos.glob("box/*"):
        save(Image.fromarray(box_mask(size=(90, 75))), tmp_path / "masks" / path.name)
    assert main(["segment", str(photos), str(out), f"--masks={tmp_path / 'masks'}", "--infill=opencv"]) == 1
    assert "19.png: RuntimeError: out of paint. Mend that and run the same command" in capsys.readouterr().err
    assert len(latest_entries(out)) == 20


@pytest.mark.parametrize(("batch_size", "tried"), [(1, 23), (8, 24)])
def test_a_fault_in_mid_run_loses_nothing(tmp_path, out, fault, batch_size, tried):
    photos = write_photos(tmp_path, ["good"] * 3 + ["narrow"] * 27)
    with pytest.raises(SetupError, match="out of paint"):
        segment(photos, out, own_stages(), batch_size=batch_size)
    assert len(latest_entries(out)) == tried
    fault.undo()
    report = segment(photos, out, own_stages(), batch_size=batch_size)
    assert (counts(report), report.processed) == ((30, 0, 0, 0), 27)
    segment(photos, tmp_path / "whole", own_stages(), batch_size=batch_size)
    assert files_of(out) == files_of(tmp_path / "whole")


def test_a_cut_out_shows_that_the_models_work(tmp_path, out):
    photos = write_photos(tmp_path, (["narrow"] * 19 + ["good"]) * 2)
    assert counts(segment(photos, out, own_stages())) == (2, 0, 38, 0)


def test_a_photo_with_nothing_in_it_does_not_hide_the_fault(tmp_path, out):
    with pytest.raises(SetupError, match="failed on 20 photos"):
        segment(write_photos(tmp_path, ["narrow", "empty"] * 21), out, own_stages())


def test_damaged_photos_and_missing_masks_do_not_count(tmp_path):
    paths = sorted(write_photos(tmp_path, ["good"] * 51).glob("box/*"))
    for path in paths[:25]:
        path.write_bytes(b"not a photo")
    save(Image.fromarray(box_mask()), tmp_path / "masks/50.png")
    assert counts(cut_with(tmp_path)) == (1, 0, 50, 0)


def test_a_run_that_can_read_no_photo_stops_and_a_rerun_goes_on(tmp_path, out):
    photos = write_photos(tmp_path, ["good"])
    for number in range(130):
        (photos / f"box/0-{number:03}.png").write_bytes(b"not a photo")
    with pytest.raises(UsageError, match=r"first 100 photos all failed.*0-099\.png"):
        segment(photos, out, own_stages())
    assert len(latest_entries(out)) == 100
    assert counts(segment(photos, out, own_stages())) == (1, 0, 130, 0)


def test_a_rerun_gets_past_the_photos_that_failed_before(tmp_path, out):
    photos = write_photos(tmp_path, ["narrow"] * 45 + ["good"])
    for tried in 20, 40:
        with pytest.raises(SetupError):
            segment(photos, out, own_stages())
        assert len(latest_entries(out)) == tried
    for processed in 46, 45:
        report = segment(photos, out, own_stages())
        assert (counts(report), report.processed) == ((1, 0, 45, 0), processed)


def test_a_shard_stops_alone_and_counts_only_its_own_photos(tmp_path, out):
    photos = write_photos(tmp_path, ["good"] * 25 + ["narrow"] * 25)
    assert counts(segment(photos, out, own_stages(), shard=(0, 2), batch_size=50)) == (25, 0, 0, 25)
    with pytest.raises(SetupError, match="out of paint"):
        segment(photos, out, own_stages(), shard=(1, 2))
    assert counts(segment(photos, out, own_stages(), shard=(0, 2))) == (25, 0, 20, 5)


def test_a_small_folder_is_tried_to_its_end_and_fails(tmp_path, out, capsys):
    photos = write_photos(tmp_path, ["narrow"])
    save(Image.fromarray(box_mask(size=(90, 75))), tmp_path / "masks/00.png")
    assert main(["segment", str(photos), str(out), f"--masks={tmp_path / 'masks'}", "--infill=opencv"]) == 1
    assert "1 failed" in capsys.readouterr().out and "out of paint" in (out / "review.csv").read_text()
