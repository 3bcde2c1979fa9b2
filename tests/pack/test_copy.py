"""`pack OLD NEW`. tests/data/format2.pack is format1.pack's copy, and every release must read it. Never rebuild it."""

import shutil

import numpy as np
import pytest

from dali_foraug._packing.output.shards import Shard
from dali_foraug.cli import main
from dali_foraug.errors import PackError, UsageError
from dali_foraug.pack import Pack, verify_pack, write_pack
from dali_foraug.pack.format import PARTS
from tests.loader.test_faults import overwrite, rewrite_index
from tests.pack.pictures import contents, decode, draw_fornet, psnr
from tests.pack.test_reader import flip


def everything_in(pack):
    found = [pack.classes, pack.max_side]
    for split in map(pack.split, pack.splits):
        found += [split.name, list(split.keys), split.num_images, split.counts, split.skipped]
        for row, entry in enumerate(split.index):
            parts = [part for part in PARTS if entry[part]["size"]]
            found += [entry[field] for field in ("label", "ratio", "mean_alpha")]
            found += [(part, entry[part]["height"], entry[part]["width"]) for part in parts]
            found += [split.read(row, part) for part in parts + ["mask"] * ("foreground" in parts)]
    return found


@pytest.fixture
def old(drawn_pack, tmp_path):
    return shutil.copytree(drawn_pack, tmp_path / "old")


def test_the_stored_format_2_pack_opens_whole(seekable_pack, drawn_pack):
    pack = Pack(seekable_pack)
    assert (pack.format, pack.fingerprint, verify_pack(seekable_pack)) == (2, "52e25776896abe96", [])
    assert everything_in(pack) == everything_in(Pack(drawn_pack))


def test_a_copy_of_format_1_has_all_of_it_and_leaves_it_alone(old, drawn_pack, tmp_path, capsys):
    assert main(["pack", str(old), str(tmp_path / "new")]) == 0
    assert "format 2" in capsys.readouterr().out and verify_pack(tmp_path / "new") == []
    assert everything_in(Pack(tmp_path / "new")) == everything_in(Pack(old))
    assert contents(old) == contents(drawn_pack)
    again = write_pack(tmp_path / "new", tmp_path / "newer", max_side=1024)
    assert again.manifest.copy_of == [Pack(old).fingerprint, Pack(tmp_path / "new").fingerprint]


def test_a_stopped_copy_resumes_to_the_shards_of_a_fresh_pack(tmp_path, monkeypatch):
    fornet, originals = draw_fornet(tmp_path, train=50)
    (fornet / "train/foregrounds/disc/train7.WEBP").unlink()
    (originals / "train/disc/train7.JPEG").unlink()
    fresh, written, write = write_pack(fornet, tmp_path / "fresh", originals=originals, max_side=30), [], Shard.write

    def write_or_stop(shard, images):
        written.append(shard.tar_path)
        if len(written) == 2:
            raise KeyboardInterrupt
        return write(shard, images)

    monkeypatch.setattr(Shard, "write", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        write_pack(fresh.path, tmp_path / "copy")
    copy = write_pack(fresh.path, tmp_path / "copy")
    assert written.count(written[0]) == 1
    assert copy.manifest.splits == fresh.manifest.splits  # which hold each file's checksum


def test_a_jpeg_that_only_libjpeg_can_mend_is_reencoded_and_counted(old, tmp_path):
    size = int(Pack(old).split("train").index[6]["background"]["size"])
    rewrite_index(old, 6, "background", "checksum", overwrite(old, 6, "background", size - 30, b"\xff\xd3"))
    before, after = Pack(old).split("train"), write_pack(old, tmp_path / "new").split("train")
    assert after.num_reencoded == before.num_reencoded + 1
    assert psnr(decode(after.read(6, "background")), decode(before.read(6, "background"))) > 40


def test_damage_in_the_old_pack_is_named_and_may_be_skipped(old, tmp_path):
    split = Pack(old).split("train")
    flip(split.shard_paths[0], int(split.index[6]["foreground"]["offset"]) + 50)
    with pytest.raises(UsageError, match=r"train-000000.tar/square/train1 \(foreground\).*--skip-bad"):
        write_pack(old, tmp_path / "new")
    new = write_pack(old, tmp_path / "new", skip_bad=True)
    assert [bad["key"] for bad in new.split("train").skipped] == ["wedge/empty", "square/train1"]
    assert np.count_nonzero(new.split("train").index["foreground"]["size"]) == 9
    assert new.manifest.copy_of == []  # its samples differ, so the old states do not apply


def test_what_a_copy_cannot_do_is_refused(old, drawn_pack, tmp_path):
    for target, options, message in [
        (old, {"overwrite": True}, "onto itself"),
        (old / "new", {}, "onto itself"),
        (tmp_path / "new", {"originals": tmp_path}, "To add --originals"),
        (tmp_path / "new", {"upright": True}, "Leave --upright out"),
        (tmp_path / "new", {"labels": tmp_path}, "--labels cannot set"),
        (tmp_path / "new", {"max_side": 20}, "with --max-side 1024"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_pack(old, target, **options)
    assert contents(old) == contents(drawn_pack)
    (old / "val-000000.tar").unlink()
    with pytest.raises(PackError, match=r"val-000000\.tar is missing"):
        write_pack(old, tmp_path / "new")
    assert not (tmp_path / "new").exists()
