"""The lines that CHANGELOG.md gives for keeping an old pack's labels."""

from dali_foraug.pack import write_pack
from tests.fn.manual import run_blocks
from tests.pack.pictures import draw_image_folder


def test_a_new_pack_is_served_with_the_labels_of_one_that_had_another_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = draw_image_folder(tmp_path / "photos", ["val/a/1", "val/b/1", "val/c/1"])
    write_pack(photos, "old.pack", workers=1)
    (photos / "val/b/1.JPEG").unlink()
    assert write_pack(photos, "new.pack", workers=1).classes == ["a", "c"]
    with run_blocks("../CHANGELOG.md", "Keeping the old labels", {})["val"] as val:
        assert [labels.tolist() for _, labels in val] == [[0, 2]]
