"""Several packs under one numbering, against what each pack says by itself."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from dali_foraug import PackError, Recipe
from dali_foraug._engine.decoders import choose_decoder
from dali_foraug._engine.plan.backgrounds import pool_for
from dali_foraug._engine.plan.planner import Planner
from dali_foraug._engine.plan.selection import Selection
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack
from dali_foraug.pack.format import PARTS
from dali_foraug.pack.joined import is_copy_of, open_packs
from dali_foraug.pack.manifest import encode_manifest
from tests.pack.mixtures import KEYS, draw_packs

BOTH = KEYS["pets"]["train"] + KEYS["farm"]["train"]


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    return draw_packs(tmp_path_factory.mktemp("mixtures"))


@pytest.fixture
def both(packs):
    return open_packs([packs["pets"], packs["farm"]])


def pairs_drawn(selection, **recipe):
    """Rows of objects, and of their backgrounds."""
    planner = Planner(selection, Recipe(original_prob=0, **recipe), seed=1, epochs=None, training=True)
    plan = planner.plan_positions(*np.divmod(np.arange(300 * len(selection)), len(selection)))
    return set(zip(plan.image_rows.tolist(), plan.background_rows.tolist(), strict=True))


def photos_drawn(pack, split):
    selection = Selection(pack, split)
    images = np.zeros(2000, np.int64)
    uniform = np.random.default_rng(0).random(len(images))
    rows, _ = pool_for(selection, Recipe()).draw(images, selection.split.rows(images), uniform)
    return np.unique(list(selection.split.keys.of_rows(rows)), return_counts=True)


def test_images_come_pack_by_pack_and_the_first_packs_labels_stay(both):
    selection = Selection(both, "train")
    assert selection.classes == ["cat", "dog", "ant", "hen"]
    assert list(selection.split.keys) == [*BOTH, "cat/lone", "hen/lone"]
    assert [selection.classes[label] for label in selection.labels()] == [key.split("/")[0] for key in BOTH]
    assert selection.split.index["label"].tolist() == [*selection.labels(), 0, 3]


def test_every_row_leads_to_its_own_packs_bytes_in_either_format(packs, drawn_pack):
    members = [Pack(path).split("train") for path in (packs["pets"], drawn_pack, packs["farm"])]
    expected = [(each, row) for each in members for row in range(each.num_images)]
    expected += [(each, row) for each in members for row in range(each.num_images, len(each.keys))]
    joined = open_packs([packs["pets"], drawn_pack, packs["farm"]]).split("train")
    assert len(joined.keys) == len(expected)
    for number, (member, row) in enumerate(expected):
        for part in (part for part in PARTS if member.index[row][part]["size"]):
            assert joined.read(number, part) == member.read(row, part)
    order = np.random.default_rng(0).integers(len(expected), size=100)
    assert joined.rows(order).tobytes() == b"".join(joined.rows([row]).tobytes() for row in order)
    assert list(joined.keys.of_rows(order)) == [expected[row][0].keys[expected[row][1]] for row in order]
    for outside in (-1, len(expected)):
        with pytest.raises(IndexError):
            joined.rows([0, outside])


def test_accents_spelled_apart_make_no_second_class(packs, tmp_path):
    def with_first_class(name, spelling):
        pack = Pack(shutil.copytree(packs[name], tmp_path / name))
        manifest = replace(pack.manifest, classes=[spelling, *pack.classes[1:]])
        (pack.path / "manifest.json").write_bytes(encode_manifest(manifest))
        return pack.path

    joined = open_packs([with_first_class("pets", "caf\u00e9"), with_first_class("farm", "cafe\u0301")])
    assert joined.classes == ["caf\u00e9", "dog", "hen"]


def test_any_object_lands_on_any_packs_background(both):
    assert pairs_drawn(Selection(both, "train")) == {(image, other) for image in range(7) for other in range(9)}


def test_same_class_crosses_packs_and_own_does_not(both):
    selection = Selection(both, "train")
    names = [key.split("/")[0] for key in selection.split.keys]
    same = {(image, other) for image in range(7) for other in range(9) if names[image] == names[other]}
    assert (2, 5) in same and pairs_drawn(selection, background="same-class") == same
    assert pairs_drawn(selection, background="own") == {(image, image) for image in range(7)}


def test_objects_that_have_no_background_of_their_own_are_named(packs, caplog):
    pairs_drawn(Selection(open_packs([packs["pets"], packs["farm"]]), "train"), background="own")
    assert not caplog.text
    with pytest.raises(UsageError, match=r"'cup/1' .* background='own' finds it none"):
        pairs_drawn(Selection(open_packs([packs["pets"], packs["things"]]), "train"), background="own")


def test_classes_subset_and_weights_apply_to_the_whole(both):
    selection = Selection(both, "train", classes=["hen", "dog"], subset=[3, 0, 2], weights="balanced")
    assert list(selection.keys_of(range(3))) == ["hen/1", "dog/1", "dog/2"]
    assert selection.labels().tolist() == [0, 1, 1]
    assert selection.kept_classes().tolist() == [False, True, False, True]
    assert selection.draw_weighted(np.array([0.49, 0.51, 0.76])).tolist() == [0, 1, 2]
    assert {background for _, background in pairs_drawn(selection)} == {6, 2, 5}


def test_a_pack_without_the_split_still_gives_its_classes(packs, caplog):
    joined = open_packs([packs["farm"], packs["pets"]])
    selection = Selection(joined, "val")
    assert f"{packs['farm']} has no split 'val'" in caplog.text
    assert [selection.classes[label] for label in selection.labels()] == ["cat", "dog"]
    assert selection.classes == Selection(joined, "train").classes
    assert selection.split.read(1, "original") == Pack(packs["pets"]).split("val").read(1, "original")
    with pytest.raises(PackError, match=r"no split 'test' in .*farm.pack, .*pets.pack. Choose one of: train, val"):
        joined.split("test")


def test_one_pack_in_a_list_is_that_pack(packs):
    pack = Pack(packs["pets"])
    assert open_packs([pack]) is pack


def test_a_pack_given_twice_is_refused_under_any_name(packs, drawn_pack, seekable_pack, tmp_path):
    for twice in [packs["pets"], shutil.copytree(packs["pets"], tmp_path / "copy")], [drawn_pack, seekable_pack]:
        with pytest.raises(UsageError, match=f"{twice[0]} and {twice[1]} are the same pack.*weights"):
            open_packs([twice[0], packs["farm"], twice[1]])


@pytest.mark.parametrize("pack", [[], {"a.pack"}, [["a.pack"]], ["a.pack", None], {"a.pack": 0.7}])
def test_what_is_no_list_of_packs_is_refused(pack):
    with pytest.raises(UsageError, match=r"pack=.* a list of such paths"):
        open_packs(pack)


def test_a_refused_list_shows_no_password(packs):
    url = "http://me:secret@127.0.0.1/a.pack"
    for arguments in ([url, None],), (packs["pets"], [url]):
        with pytest.raises(UsageError, match=r"\['http://127.0.0.1/a.pack'"):
            open_packs(*arguments)


def test_urls_are_staged_beside_local_packs(packs, tmp_path):
    pytest.importorskip("fsspec")
    joined = open_packs([packs["farm"], f"file://{packs['pets']}"], f"file://{packs['floors']}", cache_dir=tmp_path)
    joined.stage("train")
    assert sorted(path.name for path in tmp_path.rglob("*.tar")) == ["train-000000.tar", "val-000000.tar"]
    assert joined.split("train").read(-1, "background") == Pack(packs["floors"]).split("val").read(-1, "original")
    with pytest.raises(UsageError, match="cache_dir is for a URL"):
        open_packs([packs["farm"], packs["pets"]], cache_dir=tmp_path)


def test_copies_count_as_their_pack_in_its_place(packs, drawn_pack, seekable_pack):
    saved = open_packs([packs["pets"], drawn_pack]).fingerprint
    assert is_copy_of(open_packs([packs["pets"], seekable_pack]), "pack", saved)
    for others in [seekable_pack, packs["pets"]], [packs["pets"]], [packs["pets"], seekable_pack, packs["farm"]]:
        assert not is_copy_of(open_packs(others), "pack", saved)


def test_the_built_in_decoder_names_the_pack_of_format_1(packs, drawn_pack):
    for joined in open_packs([packs["pets"], drawn_pack]), open_packs(packs["pets"], drawn_pack):
        with pytest.raises(PackError, match=f"^{drawn_pack} is in pack format 1"):
            choose_decoder("builtin", joined)


@pytest.mark.parametrize(
    ("photos", "split", "used"),
    [("scenes", "train", "train"), ("scenes", "val", "val"), ("floors", "train", "val")],
)
def test_photos_come_evenly_from_the_split_of_that_name_or_the_only_one(packs, photos, split, used):
    keys, counts = photos_drawn(open_packs(packs["pets"], packs[photos]), split)
    assert keys.tolist() == KEYS[photos][used]
    assert len(keys) == 1 or stats.chisquare(counts).pvalue > 1e-3


def test_only_whole_photos_are_backgrounds(packs, drawn_pack):
    split = Pack(drawn_pack).split("train")
    whole = [key for key, size in zip(split.keys, split.index["original"]["size"], strict=True) if size]
    assert photos_drawn(open_packs(packs["pets"], drawn_pack), "train")[0].tolist() == sorted(whole)


def test_backgrounds_that_cannot_serve_are_refused(packs, tmp_path):
    with pytest.raises(PackError, match=f"backgrounds={packs['things']} has no whole photos"):
        open_packs(packs["pets"], packs["things"]).split("train")
    with pytest.raises(UsageError, match=r"backgrounds=.* one pack"):
        open_packs(packs["pets"], [packs["scenes"]])
    tested = Pack(shutil.copytree(packs["pets"], tmp_path / "tested"))
    manifest = replace(tested.manifest, splits={"test": tested.manifest.splits["val"]})
    (tested.path / "manifest.json").write_bytes(encode_manifest(manifest))
    with pytest.raises(PackError, match="has no split 'test', and any of train, val"):
        open_packs(tested.path, packs["scenes"]).split("test")
