import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dali_foraug._packing.conversion.jpeg import plain_jpeg
from dali_foraug.cli import main
from dali_foraug.errors import PackError, UsageError
from dali_foraug.pack import Pack, verify_pack, write_pack
from dali_foraug.pack.masks import decode_mask
from tests.pack.pictures import contents, cutout, decode, draw_fornet, encode, photo, psnr, save, zip_fornet
from tests.pack.shards import write


def test_the_real_sample_survives_packing(real_data, tmp_path):
    fornet, originals = real_data / "fornet-sample", real_data / "imagenet-sample"
    split = write_pack(fornet, tmp_path / "pack", originals=originals).split("train")
    scores = []
    for row, key in enumerate(split.keys):
        source = np.asarray(Image.open(fornet / f"train/foregrounds/{key}.WEBP").convert("RGBA"))
        alpha = source[..., 3]
        np.testing.assert_array_equal(decode_mask(split.read(row, "mask"), *alpha.shape), alpha)
        scores.append(psnr(decode(split.read(row, "foreground"))[alpha > 0], source[alpha > 0][:, :3]))
        assert split.read(row, "background") == (fornet / f"train/backgrounds/{key}.JPEG").read_bytes()
    assert len(scores) == 120
    assert min(scores) >= 40


def test_shards_are_tars_in_webdatasets_layout(clean_pack):
    split = clean_pack.split("train")
    with tarfile.open(split.shard_paths[0]) as tar:
        members = tar.getmembers()
        assert len({member.name.partition(".")[0] for member in members}) == len(members) / 9 == split.num_images
        for row, key in enumerate(split.keys):
            record = {each.name.partition(".")[2]: tar.extractfile(each).read() for each in members[9 * row :][:9]}
            assert record == {
                "txt": key.encode(),
                "cls": b"%d" % clean_pack.classes.index(key.partition("/")[0]),
                "jpg": split.read(row, "original"),
                "bg.jpg": split.read(row, "background"),
                "fg.jpg": split.read(row, "foreground"),
                "seek": plain_jpeg(record["jpg"]).seek_table,
                "bg.seek": plain_jpeg(record["bg.jpg"]).seek_table,
                "fg.seek": plain_jpeg(record["fg.jpg"]).seek_table,
                "mask": split.read(row, "mask"),
            }


def test_missing_parts_set_the_order_and_the_ratio(tmp_path):
    parts_by_key = {"a/1": "b", "a/2": "fb", "a/3": "fo", "b/1": "f", "b/2": "o", "b/3": "bo"}
    for key, parts in parts_by_key.items():
        if "f" in parts:
            save(photo(size=(20, 10)), tmp_path / f"pairs/foregrounds/{key}.png")
        if "b" in parts:
            save(photo(size=(100, 20)), tmp_path / f"pairs/backgrounds/{key}.jpg")
        if "o" in parts:
            save(photo(size=(40, 10)), tmp_path / f"originals/{key}.jpg")
    pack = write_pack(
        tmp_path / "pairs", tmp_path / "pack", originals=tmp_path / "originals", max_side=30, partial=True
    )
    split = pack.split("train")
    assert (list(split.keys), split.num_images) == (["a/2", "a/3", "b/1", "b/2", "b/3", "a/1"], 5)
    assert split.index["ratio"] == pytest.approx([0.1, 0.5, 0.3, 0, 0, 0])
    with pytest.raises(PackError, match="a/1 has no foreground"):
        split.read(5, "foreground")


def test_validation_originals_alone_escape_shrinking(drawn, tmp_path):
    fornet, originals = drawn
    pack = write_pack(fornet, tmp_path / "pack", originals=originals, max_side=24)
    train, val = pack.split("train"), pack.split("val")
    assert set(train.index["original"]["width"]) == set(val.index["background"]["width"]) == {24}
    assert val.read(0, "original") == (originals / "val/disc/val0.JPEG").read_bytes()
    assert (train.num_resized, train.num_reencoded, val.num_resized) == (12, 12, 3)


def test_the_bytes_depend_on_neither_place_nor_workers(tmp_path):
    packs = []
    for workers in (1, 3):
        fornet, originals = draw_fornet(tmp_path / str(workers), train=40)
        packs.append(write_pack(fornet, fornet / "pack", originals=originals, workers=workers))
    assert len(packs[0].split("train").shard_paths) > 1
    assert contents(packs[0].path) == contents(packs[1].path)


def damage(fornet, originals):
    paths = [fornet / "train/backgrounds/disc/train0.JPEG", fornet / "train/foregrounds/wedge/train1.WEBP"]
    paths += [originals / f"val/disc/{name}.JPEG" for name in ("val0", "link", "pipe", "vast")]
    paths[0].write_bytes(paths[0].read_bytes()[:-40])
    paths[1].write_bytes(b"")
    paths[2].write_text("Not Found")
    paths[3].symlink_to("nowhere")
    os.mkfifo(paths[4])
    with paths[5].open("wb") as file:
        file.truncate(1 << 30)
    return paths


def test_all_bad_files_are_listed_and_may_then_be_skipped(drawn, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)  # as many training scripts do
    fornet, originals = drawn
    paths = damage(fornet, originals)
    with pytest.raises(UsageError, match=r"train0\.JPEG.*--skip-bad"):
        write_pack(fornet, tmp_path / "pack", originals=originals)
    assert all(str(path) in caplog.text for path in paths)
    with pytest.raises(PackError, match="unfinished"):
        Pack(tmp_path / "pack")

    pack = write_pack(fornet, tmp_path / "pack", originals=originals, skip_bad=True)
    train, val = pack.split("train"), pack.split("val")
    assert [(bad["key"], bad["part"]) for bad in train.skipped] == [
        ("disc/train0", "background"),
        ("wedge/train1", "foreground"),
    ]
    assert [counts["stored"] for counts in train.counts.values()] == [6, 5, 5]
    assert (len(val.skipped), val.num_images) == (4, 3)
    assert str(tmp_path) not in (pack.path / "manifest.json").read_text()
    assert verify_pack(pack.path) == []


def test_a_damaged_zip_member_is_named_and_a_fresh_copy_mends_it(drawn, clean_pack, tmp_path):
    fornet, originals = drawn
    path = zip_fornet(fornet, tmp_path / "zips", compression=zipfile.ZIP_STORED) / "foregrounds_val.zip"
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"RIFF", b"RIFX", 1))
    with pytest.raises(UsageError, match=r"foregrounds_val\.zip/wedge/val0\.WEBP"):
        write_pack(path.parent, tmp_path / "pack", originals=originals)
    path.write_bytes(whole)
    assert write_pack(path.parent, tmp_path / "pack", originals=originals).fingerprint == clean_pack.fingerprint


def test_a_source_with_no_usable_image_makes_no_pack(tmp_path):
    save(cutout(), tmp_path / "photos/a/1.png").write_bytes(b"")
    with pytest.raises(UsageError, match="none of the source's images"):
        write_pack(tmp_path / "photos", tmp_path / "pack", skip_bad=True)


def test_a_script_needs_no_main_guard(drawn, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("from dali_foraug.pack import write_pack\nprint(write_pack('fornet', 'pack').splits)")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("['train', 'val']\n", "")


BAD_ARGUMENTS = {
    "max_side": [0, 70_000, True, "512", 1.5],
    "max_val_side": [0, True],
    "workers": [0, True, "2"],
    **{name: ["False", 2, []] for name in ("skip_bad", "overwrite", "upright", "partial", "progress")},
    **{name: [3, b"folder", "a\0b", ["a"]] for name in ("source", "target", "originals", "labels")},
}


@pytest.mark.parametrize("name", BAD_ARGUMENTS)
def test_a_bad_argument_is_refused_by_name(tmp_path, name):
    for value in BAD_ARGUMENTS[name]:
        with pytest.raises(UsageError, match=f"^{name}=.* is not valid"):
            write_pack(**{"source": tmp_path / "photos", "target": tmp_path / "pack", name: value})


def test_numpys_values_and_0_and_1_are_good_arguments(drawn, tmp_path):
    pack = write_pack(drawn[0], tmp_path / "pack", max_side=np.int64(9), skip_bad=np.True_, overwrite=0, progress=None)
    assert pack.max_side == 9 and verify_pack(pack.path, progress=0) == []
    with pytest.raises(UsageError, match="progress='no'"):
        verify_pack(pack.path, progress="no")


@pytest.mark.parametrize("url", ["s3://bucket/data", Path("https://example.com/a.tar"), "pipe:cat a.tar"])
@pytest.mark.parametrize("name", ["source", "target", "originals", "labels"])
def test_a_url_is_refused(tmp_path, name, url):
    with pytest.raises(UsageError, match=r"is a URL.*local disk"):
        write_pack(**{"source": tmp_path, "target": tmp_path / "pack", name: url})


def test_large_validation_photos_are_named_and_shrunk_on_request(tmp_path, caplog, capsys):
    save(Image.new("RGB", (2600, 1950), "teal"), tmp_path / "val/a/1.jpg")
    large = write_pack(tmp_path / "val", tmp_path / "large", progress=True)
    assert re.search("5.1 million pixels.*--max-val-side", capsys.readouterr().err)
    for source in tmp_path / "val", large.path:
        small = write_pack(source, tmp_path / "small", max_val_side=400, overwrite=True)
        assert decode(small.split("val").read(0, "original")).shape == (300, 400, 3)
        assert (small.split("val").num_resized, small.manifest.copy_of, caplog.text) == (1, [], "")


@pytest.mark.parametrize(("flags", "width"), [([], 40), (["--upright"], 40), (["--no-upright"], 48)])
def test_photos_are_upright_by_default(tmp_path, caplog, flags, width):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(photo(), tmp_path / "photos/a/0.jpg", exif=exif)
    assert main(["pack", str(tmp_path / "photos"), str(tmp_path / "pack"), *flags]) == 0
    assert Pack(tmp_path / "pack").split("train").index["original"]["width"].tolist() == [width] and not caplog.text


def test_the_originals_of_fornet_stay_as_stored(drawn, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(photo(), drawn[1] / "val/disc/val0.JPEG", exif=exif)
    assert write_pack(drawn[0], tmp_path / "pack", originals=drawn[1]).split("val").read(0, "original") == encode(
        photo()
    )


def test_a_fault_of_most_images_stops_the_run_at_its_first_shard(tmp_path):
    twelve_bits = encode(Image.fromarray(np.full((4, 4), np.uint16(4095))), "PNG")
    source = write(tmp_path / "photos", {f"a/{number}.png": twelve_bits for number in range(300)})
    with pytest.raises(UsageError, match=r"files of the first \d+ images.*values reach 4095.*--skip-bad"):
        write_pack(source, tmp_path / "pack", workers=1)
