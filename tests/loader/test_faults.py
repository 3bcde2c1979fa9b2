"""A pack that is damaged during training."""

import os
import resource
import shutil
import zlib
from dataclasses import replace

import numpy as np
import pytest

from dali_foraug import ForAugError, PackError, Recipe
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack
from dali_foraug.pack.format import MANIFEST_NAME, index_name, seek_table_start
from dali_foraug.pack.index import index_header, write_file
from dali_foraug.pack.manifest import encode_manifest
from tests.loader.samples import samples

IN_ORDER = {"training": False, "batch_size": 2, "subset": range(8)}  # these have an original or their own background
OWN = Recipe.evaluation(original_prob=0, background="own", order="crop-paste", crop="squash", image_size=16)


@pytest.fixture
def copy(drawn_pack, tmp_path):
    return shutil.copytree(drawn_pack, tmp_path / "pack")


def overwrite(pack, row, part, offset, data):
    split = Pack(pack).split("train")
    place = split.index[row][part]
    with split.shard_paths[place["shard"]].open("r+b") as shard:
        shard.seek(int(place["offset"]) + offset % int(place["size"]))
        shard.write(data)
        shard.seek(int(place["offset"]))
        return zlib.adler32(shard.read(int(place["size"])))


def rewrite_index(pack, row, part, field, value):
    """With checksums to match, as a faulty writer would leave it."""
    opened = Pack(pack)
    index = np.array(opened.split("train").index)
    index[part][field][row] = value
    written = write_file(pack / index_name("train"), [index_header(len(index), index.dtype), index.tobytes()])
    splits = {"train": replace(opened.manifest.splits["train"], index=written)}
    (pack / MANIFEST_NAME).write_bytes(encode_manifest(replace(opened.manifest, splits=splits)))


@pytest.mark.parametrize(
    ("part", "offset"), [("background", 700), ("background", -3), ("foreground", 300), ("foreground", -2)]
)
def test_a_flipped_byte_is_named_after_the_good_batches(small, new_copy, any_decoder, part, offset):
    overwrite(new_copy, 6, part, offset, b"\x5a")
    batches, served = iter(small(new_copy, decoder=any_decoder, recipe=OWN, **IN_ORDER)), []
    for _ in range(2):  # the second loop goes on from the batch that failed
        with pytest.raises(PackError, match=rf"read the {part} of square/train1 in .*\.tar: .*checksum.*verify"):
            for batch in batches:
                served += samples([batch])
        assert [i for i, _ in served] == list(range(6))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [(lambda path: os.truncate(path, 9), "disc/train0 .*ends early"), (os.remove, r"\.tar: No such.*mounted")],
)
def test_a_shard_lost_after_opening(small, new_copy, decoder, harm, cause):
    loader = small(new_copy, decoder=decoder, recipe=OWN, **IN_ORDER)
    for shard in new_copy.glob("*.tar"):
        harm(shard)
    with pytest.raises(PackError, match=cause):
        list(loader)


@pytest.mark.parametrize("part", ["background", "foreground"])
def test_an_undecodable_image_is_named(small, copy, part):
    rewrite_index(copy, 6, part, "checksum", overwrite(copy, 6, part, 0, bytes(200)))
    with pytest.raises(PackError, match=f"decode the {part} of square/train1"):
        list(small(copy, recipe=OWN, **IN_ORDER))


@pytest.mark.parametrize("part", ["background", "foreground"])
def test_an_image_smaller_than_the_index_says_is_named(small, new_copy, any_decoder, part):
    rewrite_index(new_copy, 6, part, "width", 3000)
    with pytest.raises(PackError, match=f"{part} of square/train1"):
        list(small(new_copy, decoder=any_decoder, recipe=OWN, **IN_ORDER))


@pytest.mark.parametrize("part", ["background", "foreground"])
def test_an_impossible_seek_table_is_named(small, new_copy, part):
    table = seek_table_start(int(Pack(new_copy).split("train").index[6][f"{part}_jpeg_size"]))
    rewrite_index(new_copy, 6, part, "checksum", overwrite(new_copy, 6, part, table + 12, b"\xff" * 4))
    with pytest.raises(PackError, match=f"use the {part} of square/train1"):
        list(small(new_copy, decoder="builtin", recipe=OWN, **IN_ORDER))


def test_decoder_options_reach_dali(small):
    assert samples(small(decoder_options={"use_fast_idct": True})) != samples(small())
    with pytest.raises(ForAugError, match="hw_load"):
        list(small(decoder_options={"hw_load": 1}))
    with pytest.raises(UsageError, match="cannot set 'output_type'"):
        list(small(decoder_options={"output_type": 2}))


def test_shards_beyond_the_limit_of_open_files_are_read_too(small, monkeypatch):
    expected = samples(small())
    monkeypatch.setattr(resource, "getrlimit", lambda _: (0, 0))
    assert samples(small()) == expected


@pytest.mark.parametrize(
    "decoder", [pytest.param("builtin", marks=pytest.mark.gpu), pytest.param("dali", marks=pytest.mark.gpu_dali)]
)
def test_on_a_gpu_the_loader_goes_on_once_the_pack_is_restored(small, new_copy, seekable_pack, decoder):
    overwrite(new_copy, 6, "background", 700, b"\x5a")
    batches, served = iter(small(new_copy, decoder=decoder, recipe=OWN, device="cuda", **IN_ORDER)), []
    with pytest.raises(PackError, match="background of square/train1"):
        for _, ids in batches:
            served += ids.tolist()
    shutil.copytree(seekable_pack, new_copy, dirs_exist_ok=True)
    assert served + [each for _, ids in batches for each in ids.tolist()] == list(range(8))
