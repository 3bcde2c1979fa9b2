"""rejected.txt, as browsers and file managers leave it."""

import pytest

from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from dali_foraug.preprocessing import segment
from tests.preprocessing.scenes import own_stages, write_scenes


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
