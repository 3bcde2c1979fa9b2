"""Looking at an output, rejecting from it, and making another from its masks."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dali_foraug._cutouts.doubts import doubt_about
from dali_foraug._cutouts.journal import DONE, Entry
from dali_foraug._cutouts.rejected import line_for, read_rejected
from dali_foraug._support.spreadsheet import read_table
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from dali_foraug.preprocessing import Settings, segment
from tests.preprocessing.scenes import (
    SIZE,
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

VERSION_1 = Path(__file__).parents[1] / "data/segment1"
VERSION_2 = VERSION_1.with_name("segment2")


@pytest.fixture
def photos(tmp_path):
    save(scene(box=(0, 0, 0, 0)), tmp_path / "photos/box/empty.png")
    return write_scenes(tmp_path / "photos", ["box/a", "box/b", "box/caf\u00e9"])


def halves(pack, split="train"):
    """Each key's foreground, background and original."""
    index = pack.split(split).index
    sizes = np.stack([index[part]["size"] > 0 for part in ("foreground", "background", "original")], axis=1)
    return dict(zip(pack.split(split).keys, sizes.tolist(), strict=True))


def test_a_rejected_cut_out_is_not_made_again(photos, tmp_path):
    out = tmp_path / "out"
    segment(photos, out, own_stages())
    (out / "rejected.txt").write_text("train/box/a\n")
    (out / "train/foregrounds/box/a.WEBP").unlink()
    report = segment(photos, out, own_stages())
    assert (counts(report), report.rejected, report.processed) == ((2, 1, 0, 0), 1, 0)
    (out / "rejected.txt").write_text("")
    assert segment(photos, out, own_stages()).processed == 1


def test_the_list_as_people_type_it(photos, tmp_path):
    out = tmp_path / "out"
    segment(photos, out, own_stages())
    lines = [
        "\ufeff# blurred",
        "",
        " train/box/a ",
        '"C:\\cut\\train\\foregrounds\\box\\b.WEBP"',
        "train/box/cafe\u0301",
        "box/z",
    ]
    (out / "rejected.txt").write_text("\r\n".join(lines), "utf-8")
    assert read_rejected(out) == {"train/box/a", "train/box/b", "train/box/caf\u00e9", "box/z"}
    (out / "rejected.txt").write_text("train/box/a", "utf-16")
    with pytest.raises(UsageError, match="UTF-8"):
        read_rejected(out)


def test_any_name_fits_on_a_line_and_windows_paths_are_no_escapes(tmp_path):
    keys = {f"val/box/{stem}" for stem in ("caf\udce9", "a\nb", "a\u2028b", "a ", 'a"', "a\\b", "a\\u0041", "#a")}
    paths = ["train\\box\\u0041", "train/box\\u0042", "train/foregrounds\\box\\u0043.WEBP"]
    (tmp_path / "rejected.txt").write_text("\n".join([*map(line_for, keys), *paths]), "utf-8")
    assert read_rejected(tmp_path) == keys | {f"train/box/u004{digit}" for digit in "123"}


def test_a_cut_out_may_be_rejected_by_any_of_its_files(photos, tmp_path):
    out = tmp_path / "out"
    segment(photos, out, own_stages())
    files = list(out.rglob("a.*"))
    (out / "rejected.txt").write_text("\n".join(map(str, files)))
    assert len(files) == 3 and read_rejected(out) == {"train/box/a"}


def test_the_sheet_and_the_review_lead_with_the_doubtful_and_show_the_misses(photos, tmp_path):
    save(scene(box=(5, 5, 9, 9)), photos / "box/speck.png")
    save(scene(box=(0, 0, 85, 75)), photos / "box/large.png")
    report = segment(photos, tmp_path / "out", own_stages())
    rows = read_table(tmp_path / "out/review.csv", ("photo", "note"))
    assert [(row["photo"], row["note"]) for row in rows] == [
        ("train/box/speck", "only 0.2% of the photo"),
        ("train/box/large", "along 70% of the photo's edge"),
        ("train/box/empty", "nothing found: no object was detected"),
    ]
    sheet = np.asarray(Image.open(report.contact_sheet))
    # The first photo of each of the three sections, and the second of the first.
    first, missed, other, second = (
        sheet[y + 30 : y + 234, x : x + 166] for y, x in ((0, 0), (234, 0), (468, 0), (0, 492))
    )
    red = [np.count_nonzero((tile[..., 0] > 220) & (tile[..., 1] < 40)) for tile in (first, missed, other, second)]
    assert report.doubtful == 2 and red[1] == 0 < red[0] < red[2] < red[3]
    assert (missed[..., 2].astype(int) - missed[..., 0] > 100).sum() > 5000


def test_the_other_signs_of_doubt():
    assert doubt_about(Entry(DONE, 0.3, pieces=3, probabilities=[0.01, 0.05])) is None
    assert doubt_about(Entry(DONE, 0.3, pieces=7)).reason == "in 7 pieces"
    assert "60% on the background" in doubt_about(Entry(DONE, 0.3, probabilities=[0.2, 0.6])).reason
    assert "only 0.4% on the cut-out" in doubt_about(Entry(DONE, 0.3, probabilities=[0.004, 0.0])).reason


@pytest.mark.parametrize("masks", ["out", "out/masks"])
def test_another_infill_takes_the_kept_masks_and_rejections(photos, tmp_path, tiny, masks):
    out, lama = tmp_path / "out", {"infill": "lama", "infill_model": tiny("lama")}
    segment(photos, out, own_stages(max_side=64))
    with pytest.raises(UsageError, match=f"With --masks {out}, a new folder"):
        segment(photos, out, own_stages(max_side=64, **lama))
    segment(photos, tmp_path / "direct", own_stages(max_side=64, **lama))
    (out / "rejected.txt").write_text("train/box/b")
    report = segment(photos, tmp_path / "new", Settings(masks=tmp_path / masks, grow=4, max_side=64, **lama))
    assert (counts(report), report.rejected, report.embedded) == ((2, 1, 0, 0), 1, 0)
    assert files_of(tmp_path / "new/train").items() < files_of(tmp_path / "direct/train").items()
    (out / "rejected.txt").write_text("train/box/a")
    segment(photos, tmp_path / "new", Settings(masks=tmp_path / masks, grow=4, max_side=64, **lama))
    assert sorted(path.stem for path in (tmp_path / "new/train").rglob("*.WEBP")) == ["b", "caf\u00e9"]
    with pytest.raises(UsageError, match="both the source of the masks and the output"):
        cut_with(tmp_path, masks)


def test_the_masks_of_version_1_are_recovered_from_its_cut_outs(tmp_path, caplog):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    save(Image.new("RGB", SIZE, "green"), tmp_path / "photos/val/box/a.jpg")
    assert counts(cut_with(tmp_path, "cut")) == (1, 3, 1, 0)
    assert "a.WEBP was not cut from it" in caplog.text
    assert np.array_equal(kept_mask(tmp_path / "out", "train/box/a"), box_mask())


def test_an_output_of_version_1_resumes_and_packs(tmp_path):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    photos, out = tmp_path / "photos", tmp_path / "cut"
    whole, alone = [True, True, True], [False, False, True]
    pack = write_pack(out, tmp_path / "before.pack", originals=photos)
    assert halves(pack) == {"box/a": whole, "box/b": alone, "box/empty": alone, "crate/deep/a": alone}

    before = files_of(out / "train")
    report = segment(photos, out, own_stages())
    assert (counts(report), report.processed) == ((4, 1, 0, 0), 2)
    assert before.items() < files_of(out / "train").items()
    assert np.mean(kept_mask(out, "train/box/b") != box_mask()) < 0.02
    assert segment(photos, out, own_stages(upright=True)).processed == 0
    pack = write_pack(out, tmp_path / "after.pack", originals=photos)
    assert halves(pack) == {"box/a": whole, "box/b": whole, "box/empty": alone, "crate/deep/a": whole}
    assert halves(pack, "val") == {"box/a": whole}


def test_an_output_of_version_2_gives_its_masks_resumes_and_packs(tmp_path):
    """It has cut `a`, `rejected` and the sideways `turned`, found nothing in `empty`, and not yet seen `b`."""
    shutil.copytree(VERSION_2, tmp_path, dirs_exist_ok=True)
    photos, out = tmp_path / "photos", tmp_path / "cut"
    whole, alone = [True, True, True], [False, False, True]
    expected = {"box/a": whole, "box/b": alone, "box/empty": alone, "box/rejected": alone, "crate/deep/turned": whole}
    assert halves(write_pack(out, tmp_path / "before.pack", originals=photos)) == expected

    Image.fromarray(box_mask((5, 5, 25, 25))).save(out / "masks/val/box/a.png")  # only the kept file can give this
    report = cut_with(tmp_path, "cut")
    assert (counts(report), report.rejected) == ((3, 2, 0, 0), 1)
    assert np.mean(kept_mask(tmp_path / "out", "train/box/a") != box_mask()) < 0.02
    assert np.array_equal(kept_mask(tmp_path / "out", "val/box/a"), box_mask((5, 5, 25, 25)))

    before = files_of(out / "train")
    report = segment(photos, out, own_stages())
    assert (counts(report), report.rejected, report.processed) == ((4, 1, 0, 0), 1, 2)
    assert Image.open(out / "val/foregrounds/box/a.WEBP").size == (20, 20)
    assert before.items() < files_of(out / "train").items()
    assert segment(photos, out, own_stages(upright=True)).processed == 1
    assert kept_mask(out, "train/crate/deep/turned").shape == SIZE
    pack = write_pack(out, tmp_path / "after.pack", originals=photos, upright=True)
    assert halves(pack) == expected | {"box/b": whole}
    assert halves(pack, "val") == {"box/a": whole}


def test_an_output_of_version_3_resumes_gives_its_masks_and_packs(tmp_path):
    """A retry has cut `rescued` from a trimap. `speck` is doubtful, `empty` has nothing, and `b` is not yet seen."""
    pytest.importorskip("patchmatch")
    shutil.copytree(VERSION_1.with_name("segment3"), tmp_path, dirs_exist_ok=True)
    photos, out = tmp_path / "photos", tmp_path / "cut"
    pack = write_pack(out, tmp_path / "sure.pack", originals=photos, skip_doubtful=True)
    assert [key for key, parts in halves(pack).items() if all(parts)] == ["box/a", "box/rescued"]

    before = files_of(out / "train")
    report = segment(photos, out, own_stages(infill="patchmatch"))
    assert (counts(report), report.rejected, report.doubtful, report.processed) == ((5, 1, 0, 0), 1, 1, 1)
    assert before.items() < files_of(out / "train").items()
    assert cut_with(tmp_path, "cut").done == 5
    assert len(np.unique(np.asarray(Image.open(tmp_path / "out/train/foregrounds/box/rescued.WEBP"))[..., 3])) > 2
