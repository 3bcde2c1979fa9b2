import collections
import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageOps

from dali_foraug._packing.conversion.patches import apply_patch
from dali_foraug._packing.conversion.unpickle import load_arrays
from dali_foraug._packing.image_files import BadImage
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from dali_foraug.pack.masks import decode_mask
from tests.pack.pictures import cutout, decode, encode, photo, psnr, save

MASK = (np.asarray(cutout())[..., 3:] > 0).astype(np.int64)
OBJECT = {"fg_mask": MASK, "fg_off": (7, 3)}
PATCH = {"bg_diff": np.random.default_rng(0).integers(-150, 150, (40, 48, 3)), **OBJECT}


def pack_patches(tmp_path, patches, original, exif=b"", **options):
    (tmp_path / "fornet").mkdir(exist_ok=True)
    with zipfile.ZipFile(tmp_path / "fornet/val.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for stem, patch in patches.items():
            archive.writestr(f"a/{stem}.pkl", pickle.dumps(patch))
            save(original, tmp_path / f"photos/val/a/{stem}.JPEG", exif=exif)
    return write_pack(tmp_path / "fornet", tmp_path / "pack", originals=tmp_path / "photos", **options).split("val")


def test_a_pair_is_rebuilt_from_the_resized_original(tmp_path):
    patches = {"0": PATCH, "1": OBJECT, "2": {"bg_diff": PATCH["bg_diff"]}, "3": {}}
    split = pack_patches(tmp_path, patches, photo(size=(1100, 700)).convert("L"))
    original = Image.open(tmp_path / "photos/val/a/0.JPEG").convert("RGB")
    background = (np.asarray(original.resize((48, 40))) + PATCH["bg_diff"]).clip(0, 255).astype(np.uint8)
    assert split.read(0, "background") == split.read(2, "background") == encode(Image.fromarray(background))
    for row, size in enumerate([(48, 40), (512, 326)]):
        np.testing.assert_array_equal(decode_mask(split.read(row, "mask"), 20, 24), MASK[..., 0] * 255)
        cut, visible = np.asarray(original.resize(size).crop((7, 3, 31, 23))), MASK[..., 0] > 0
        assert psnr(decode(split.read(row, "foreground"))[visible], cut[visible]) >= 40
    assert [counts["stored"] for counts in split.counts.values()] == [4, 2, 2]


@pytest.mark.parametrize("kind", [bool, np.uint8, np.float32])
def test_a_mask_may_have_any_type_that_the_authors_script_takes(kind):
    parts = apply_patch(pickle.dumps(OBJECT | {"fg_mask": MASK.astype(kind)}), photo())
    np.testing.assert_array_equal(np.asarray(parts["foreground"])[..., 3:], MASK * 255)


def test_a_resized_imagenet_is_refused_but_not_an_odd_patch(tmp_path):
    larger = {"bg_diff": np.zeros((50, 60, 3), int)}
    with pytest.raises(UsageError, match=r"2 of the first 3 originals are smaller .*0.JPEG.*not a resized copy"):
        pack_patches(tmp_path, {"0": larger, "1": larger, "2": PATCH}, photo(), skip_bad=True)
    assert pack_patches(tmp_path, {"0": larger, "1": PATCH, "2": PATCH}, photo()).num_images == 3


def test_a_pack_that_changed_its_originals_takes_no_patches(tmp_path):
    pack_patches(tmp_path, {"0": PATCH}, photo())
    small = write_pack(tmp_path / "photos", tmp_path / "small", max_val_side=40)
    with pytest.raises(UsageError, match=r"1 originals in .* were shrunk"):
        write_pack(tmp_path / "fornet", tmp_path / "new", originals=small.path)


def test_upright_turns_the_pair_with_its_original(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    split = pack_patches(tmp_path, {"0": PATCH | {"bg_diff": np.zeros((40, 48, 3), int)}}, photo(), exif, upright=True)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "photos/val/a/0.JPEG")))
    assert min(psnr(decode(split.read(0, part)), upright) for part in ("original", "background")) > 35
    np.testing.assert_array_equal(decode_mask(split.read(0, "mask"), 24, 20), np.rot90(MASK[..., 0], -1) * 255)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_scalars_load_as_pickle_loads_them(protocol):
    cube = np.arange(24).reshape(2, 3, 4)
    arrays = [cube, cube.T, cube.transpose(1, 0, 2), cube[::2, 1:], cube > 5, cube.astype(">i2"), cube.astype("f4")]
    loaded = load_arrays(pickle.dumps({"offset": (np.int64(-3), np.uint8(200)), **dict(enumerate(arrays))}, protocol))
    assert loaded.pop("offset") == (-3, 200)
    for found, array in zip(loaded.values(), arrays, strict=True):
        np.testing.assert_array_equal(found, array)


def test_pickles_of_numpy_1_and_2_both_load():
    data = pickle.dumps(PATCH, 3).replace(b"numpy._core", b"numpy.core")
    for each in data, data.replace(b"numpy.core", b"numpy._core"):
        np.testing.assert_array_equal(load_arrays(each)["bg_diff"], PATCH["bg_diff"])


def test_a_patch_that_names_code_is_refused_by_name_and_runs_none(tmp_path):
    class MakesFile:
        def __reduce__(self):
            return io.FileIO, (str(tmp_path / "made"), "w")

    with pytest.raises(UsageError, match=r"val.zip/a/1.pkl"):
        pack_patches(tmp_path, {"0": PATCH, "1": PATCH | {"extra": MakesFile()}}, photo())
    split = pack_patches(tmp_path, {"0": PATCH, "1": PATCH | {"extra": MakesFile()}}, photo(), skip_bad=True)
    assert "'_io.FileIO'" in split.skipped[0]["reason"] and not (tmp_path / "made").exists()


REFUSED = {
    "'collections.OrderedDict'": pickle.dumps(collections.OrderedDict(PATCH)),
    "'numpy.load'": pickle.dumps({"bg_diff": np.load}),
    "type 'O8'": pickle.dumps({"bg_diff": np.array([None])}),
    "a list, and not a dict": pickle.dumps([]),
    "neither bg_diff nor fg_mask": pickle.dumps({"weights": 1}),
    "bg_diff is not an array": pickle.dumps({"bg_diff": np.zeros((4, 4), int)}),
    "holds float64": pickle.dumps({"bg_diff": np.zeros((4, 4, 3))}),
    "past the limit": pickle.dumps({"bg_diff": np.zeros((1, 65_501, 3), np.int8)}),
    "fg_off is not two": pickle.dumps({"fg_mask": MASK}),
    "lies outside": pickle.dumps(OBJECT | {"fg_off": (-1, 0)}),
    "outside the original": pickle.dumps(OBJECT | {"fg_off": (0, 21)}),
    "gzip data is truncated": gzip.compress(pickle.dumps(PATCH))[:-9],
    "far more objects": b"\x80\x04}r\xff\xff\xff\x7f.",  # a memo of 2**31 places
    "not a whole pickle": b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"),  # a terabyte of bytes
}


@pytest.mark.parametrize("reason", REFUSED)
def test_anything_else_is_refused(reason):
    with pytest.raises(BadImage, match=reason):
        apply_patch(REFUSED[reason], photo())


def test_a_patch_may_not_inflate_past_the_limit(monkeypatch):
    for module in "conversion.patches", "image_files":
        monkeypatch.setattr(f"dali_foraug._packing.{module}.MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(BadImage, match="past the limit of 1 MiB"):
        apply_patch(gzip.compress(bytes(3 << 20)), photo())
