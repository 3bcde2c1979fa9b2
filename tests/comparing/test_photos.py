"""Which photos `compare` trains on and scores, their groups, and how long it trains."""

import shutil
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from dali_foraug import ForAugError, Recipe
from dali_foraug._engine.plan.backgrounds import BackgroundPool
from dali_foraug._engine.plan.selection import Selection
from dali_foraug.analysis.comparison.groups import group_photos
from dali_foraug.analysis.comparison.length import batch_size_for, epochs_for
from dali_foraug.analysis.comparison.photos import choose_photos
from dali_foraug.pack import Pack, write_pack
from tests.comparing.worlds import shifted, write_world

DEMO = files("dali_foraug") / "demo_data/originals"


def pack_with_copies(folder, splits, copies):
    write_world(folder, splits, pairs=())
    for source, target in copies:
        shutil.copy(folder / f"photos/{source}.JPEG", folder / f"photos/{target}.JPEG")
    return write_pack(folder / "photos", folder / "copies.pack", workers=1)


def bytes_of(pack, part):
    return [pack.split(part.split).read(int(row), "original") for row in part.rows]


def test_a_held_out_fifth_of_each_class_gives_training_no_background(tmp_path):
    sizes = {"many": 20, "some": 9, "two": 2, "one": 1}
    pack = Pack(write_world(tmp_path, {"train": {name: [("rows", "red")] * count for name, count in sizes.items()}}))
    photos = choose_photos(pack)
    train, val = photos.train, photos.val
    assert dict(zip(pack.classes, np.bincount(val.labels), strict=True)) == {"many": 4, "some": 2, "two": 1, "one": 0}
    assert sorted([*train.subset, *val.subset]) == list(range(32)) and "'one' in val" in photos.notes[1]
    pool = BackgroundPool(Selection(pack, "train", subset=train.subset), Recipe())
    drawn, _ = pool.draw(np.zeros(500, int), pack.split("train").rows([0] * 500), np.arange(500) / 500)
    assert set(drawn) == set(train.subset)


def test_a_held_out_photo_has_no_copy_in_training(tmp_path):
    copies = [(f"train/{name}/{n}", f"train/{name}/{n} (1)") for name in ("across", "down") for n in range(10)]
    pack = pack_with_copies(tmp_path, {"train": shifted(10)["train"]}, copies)
    photos = choose_photos(pack)
    train, val = bytes_of(pack, photos.train), bytes_of(pack, photos.val)
    assert (len(train), len(set(val)), len(val)) == (32, 4, 4) and not set(train) & set(val)
    assert photos.notes[-1].endswith("copies of held-out photos: 4.")


def test_no_photo_is_scored_twice_or_after_being_trained_on(tmp_path):
    copies = [("train/across/0", "val/across/a"), ("train/down/1", "test/across/b"), ("train/down/2", "test/down/c")]
    copies += [("val/down/0", "val/down/d"), ("val/down/1", "test/down/e")]
    pack = pack_with_copies(tmp_path, shifted(4), copies)
    photos = choose_photos(pack)
    for part in photos.scored.values():
        assert part.keys(pack) == ["across/0", "across/1", "down/0", "down/1"]
    assert [note.partition("photos that ")[2] for note in photos.notes] == [
        "are trained on: 1 of val's (across/a).",
        "are scored already: 1 of val's (down/d).",
        "are trained on: 2 of test's (across/b, down/c).",
        "are scored already: 1 of test's (down/e).",
    ]


@pytest.mark.parametrize("sides", [{"max_side": 200}, {"max_val_side": 150}, {"max_side": 100, "max_val_side": 300}])
def test_a_copy_is_found_though_pack_has_shrunk_it_and_a_photo_with_a_flaw_is_none(tmp_path, sides):
    for number, path in enumerate(sorted(DEMO.glob("*/*/*"))):
        for split in "train", "val":
            (tmp_path / f"photos/{split}/{number % 2}").mkdir(parents=True, exist_ok=True)
            shutil.copy(path, tmp_path / f"photos/{split}/{number % 2}/{number}.jpg")
        with Image.open(path) as photo:
            photo.paste("magenta", (100, 100, 116, 116))
            photo.save(tmp_path / f"photos/val/{number % 2}/{number}-flawed.jpg", quality=95)
    pack = write_pack(tmp_path / "photos", tmp_path / "shrunk.pack", workers=1, **sides)
    keys = choose_photos(pack).val.keys(pack)
    assert len(keys) == number + 1 and all(key.endswith("-flawed") for key in keys)


def test_shots_from_a_fixed_camera_are_no_copies(tmp_path):
    random = np.random.default_rng(0)
    with Image.open(DEMO / "train/cat/chelsea.JPEG") as photo:
        scene = np.asarray(photo.resize((400, 300)), int)
    for name in "train/a/0", "train/b/0", "val/a/1", "val/b/1":
        (tmp_path / "photos" / name).parent.mkdir(parents=True)
        shot = (scene + random.normal(0, 5, (300, 400, 1))).clip(0, 255).astype(np.uint8)
        Image.fromarray(shot).save(tmp_path / f"photos/{name}.jpg", quality=90)
    assert not choose_photos(write_pack(tmp_path / "photos", tmp_path / "shots.pack", max_side=200, workers=1)).notes


def test_a_val_split_of_nothing_but_copies_is_refused(tmp_path):
    copies = [(f"train/{name}/0", f"val/{name}/0") for name in ("across", "down")]
    with pytest.raises(ForAugError, match=r"all 2 val photos .* are copies"):
        choose_photos(pack_with_copies(tmp_path, shifted(2), copies))


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """Reads a groups file for a pack in which every split and class has a photo named 0."""
    folder = tmp_path_factory.mktemp("groups")
    pack = Pack(write_world(folder, shifted(2), pairs=()))

    def read(text):
        (folder / "groups.csv").write_text(text)
        return group_photos(folder / "groups.csv", pack, choose_photos(pack))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file,class,split,group\n0.JPEG,across,test,sea\n0.JPEG,down,test,land\n0.JPEG,down,train,air\n",
        "file,split,group\ntrain/across/0.JPEG,test,sea\nval/down/0.JPEG,test,land\n",
        "file,group\ntest/across/0.JPEG,sea\ntest/down/0,land\ntrain/down/0.JPEG,\ntest/down/gone.jpg,air\n",
        "\ufeffMy photos\n\nGroup;Filename\nsea;C:\\photos\\Testing\\across\\0.jpeg\n\n"
        "land;Test/Down/0\nSEA;test/across/0\n",
    ],
)
def test_groups_are_read_as_users_write_them(grouped, text):
    assert grouped(text) == {"test": {("across", "sea"): [0], ("down", "land"): [1]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class\n0.JPEG,down\n", "Add a column named group"),
        ("file,class,group\n0.JPEG,down,sea\n", "line 2: 0.JPEG may be any of train/down/0, val/down/0, test/down/0"),
        ("file,group\ntest/down/0,sea\n", "no group for 1 of the test photos: across/0"),
        ("file,group\ntest/down/0,sea\ntest/down/0,land\n", "line 3: test/down/0 is already in 'sea'"),
        ("file,group\ntrain/down/0,sea\n", "no group for any photo that is scored"),
    ],
)
def test_groups_that_leave_a_doubt_are_refused(grouped, text, message):
    with pytest.raises(ForAugError, match=message):
        grouped(text)


@pytest.mark.parametrize(
    ("photos", "batch_size", "steps"),
    [(4, 4, 200), (52, 16, 201), (300, 32, 207), (10_000, 128, 780), (1_281_167, 128, 20_018), (13e6, 128, 101_562)],
)
def test_few_photos_get_enough_steps_and_many_get_at_least_an_epoch(photos, batch_size, steps):
    per_epoch = int(photos) // batch_size_for(int(photos))
    assert (batch_size_for(int(photos)), epochs_for(per_epoch, False) * per_epoch) == (batch_size, steps)
    assert epochs_for(per_epoch, True) * per_epoch >= 1000
