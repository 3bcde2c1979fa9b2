"""`pack` takes only cut-outs that belong to today's photos, and after a rerun gives what a fresh run would."""

import os
import random
import shutil

import pytest
from PIL import Image

from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from dali_foraug.preprocessing import Settings, segment
from tests.preprocessing.scenes import cut_with, files_of, own_stages, save, scene, write_scenes
from tests.preprocessing.test_changes import DATA, KEYS, MENDED, draw, move
from tests.preprocessing.test_photos import save_turned


@pytest.fixture
def photos(tmp_path):
    return write_scenes(tmp_path / "photos", [*KEYS, "val/dog/e"])


def pack(out, **options):
    return write_pack(out, out.with_suffix(".pack"), overwrite=True, workers=1, **options)


CHANGES = {
    "moved": lambda photos, out: move(photos, "train/cat/a", "val/cat/a"),
    "relabelled": lambda photos, out: move(photos, "train/cat/a", "train/dog/a"),
    "deleted": lambda photos, out: (photos / "train/cat/a.png").unlink(),
    "replaced": lambda photos, out: save(scene(9), photos / "train/cat/a.png"),
    "edited": lambda photos, out: draw(out / "masks/train/cat/a.png", MENDED),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_stale_cut_out_is_refused_with_or_without_originals(photos, out, change):
    segment(photos, out, own_stages())
    CHANGES[change](photos, out)
    for options in {}, {"originals": photos}:
        with pytest.raises(UsageError, match=r"out of date for 1 of its cut-outs: train/cat/a \(.*Run segment again"):
            pack(out, **options)


def test_splits_that_a_labels_file_swaps_are_refused_until_a_rerun(photos, out, tmp_path):
    segment(photos, out, own_stages())
    other = {"train": "val", "val": "train"}
    rows = [f"{path.name},{path.parent.name},{other[path.parts[-3]]}" for path in photos.glob("*/*/*")]
    (labels := tmp_path / "labels.csv").write_text("\n".join(["file,class,split", *rows]))
    with pytest.raises(UsageError, match="no original has its split, class and name"):
        pack(out, originals=photos, labels=labels)
    assert segment(photos, out, own_stages(), labels=labels).embedded == 0
    assert list(pack(out, originals=photos, labels=labels).split("train").keys) == ["cat/d", "dog/e"]


def test_an_output_packs_with_copied_photos_or_far_from_any(photos, out, tmp_path):
    segment(photos, out, own_stages())
    shutil.copytree(photos, tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(photos)
    assert pack(out).split("train").num_images == pack(out, originals=tmp_path / "copy").split("train").num_images == 3


def test_an_earlier_output_is_refused_if_a_photo_has_moved(tmp_path):
    shutil.copytree(DATA / "segment3", tmp_path, dirs_exist_ok=True)
    (tmp_path / "photos/train/box/a.jpg").rename(tmp_path / "photos/val/box/moved.jpg")
    with pytest.raises(UsageError, match="out of date for 1 of its cut-outs: train/box/a"):
        pack(tmp_path / "cut", originals=tmp_path / "photos")


def test_an_output_of_version_4_packs(tmp_path):
    shutil.copytree(DATA / "segment4", tmp_path, dirs_exist_ok=True)
    train = pack(tmp_path / "cut", originals=tmp_path / "photos").split("train")
    widths = dict(zip(train.keys, train.index["foreground"]["width"].tolist(), strict=True))
    assert widths == {"box/edited": 20, "box/rejected": 0, "box/turned": 30}


def test_a_lost_shard_is_refused_and_photos_added_later_are_not(photos, out):
    for shard in 0, 1:
        segment(photos, out, own_stages(), shard=(shard, 3))
    with pytest.raises(UsageError, match="is unfinished"):
        pack(out, originals=photos)
    segment(photos, out, own_stages(), shard=(2, 3))
    write_scenes(photos, ["train/cat/later"])
    assert pack(out, originals=photos).split("train").num_images == 4


@pytest.mark.parametrize(("upright", "width"), [(None, 101), (False, 75)])
def test_originals_lie_as_the_pairs_do(tmp_path, out, upright, width):
    save_turned(scene(), tmp_path / "photos/box/a.jpg", 6)
    segment(tmp_path / "photos", out, own_stages(upright=upright))
    (row,) = pack(out, originals=tmp_path / "photos").split("train").index
    assert row["original"]["width"] == row["background"]["width"] == width


def test_a_mask_with_its_own_rotation_needs_no_option(tmp_path):
    save_turned(scene(), tmp_path / "photos/box/a.jpg", 3)
    draw(tmp_path / "mask.png")
    save_turned(Image.open(tmp_path / "mask.png"), tmp_path / "masks/a.png", 3)
    assert cut_with(tmp_path).done == 1
    assert Image.open(tmp_path / "out/train/foregrounds/box/a.WEBP").getpixel((15, 12))[0] > 200


def test_a_class_with_a_backslash_keeps_its_ratios(tmp_path, out):
    segment(write_scenes(tmp_path / "photos", ["AC\\DC/a"]), out, own_stages(infill="none", grow=Settings.grow))
    assert pack(out).split("train").index["ratio"][0] == pytest.approx(30 * 24 / (101 * 75), rel=1e-3)


def test_names_are_printed_as_plain_text(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])  # as outside pytest
    photos = write_scenes(tmp_path / "photos", ["box/a", "box/b\x1b[2J\nThen run"])
    draw(tmp_path / "masks/a.png")
    assert main(["segment", str(photos), str(tmp_path / "out"), f"--masks={tmp_path}/masks", "--infill=none"]) == 0
    assert "b\\x1b[2J\\nThen run.png: failed" in capsys.readouterr().err
    (photos / "box/c\nThen run.heic").touch()
    assert main(["pack", str(photos), str(tmp_path / "pack")]) == 1
    assert "c\\nThen run.heic" in capsys.readouterr().err


class World:
    """Photos and masks under random edits. `wanted` holds each photo's mask as the user means it, for a fresh run."""

    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.wanted, self.edited, self.bin = {}, set(), []
        self.count = 0
        for key in "train/cat/fixed", "train/dog/fixed", "val/cat/fixed":  # so that no class or split runs empty
            self.put(key, scene(self.number()), self.box())
        self.fixed = set(self.wanted)
        for _ in range(4):
            self.add()

    def number(self):
        self.count += 1
        return self.count

    def box(self):
        left, top = self.random.randrange(10, 40), self.random.randrange(10, 30)
        return left, top, left + self.random.randrange(8, 40), top + self.random.randrange(8, 30)

    def free_key(self):
        keys = [f"{split}/{name}/{stem}" for split in ("train", "val") for name in ("cat", "dog") for stem in "abcdef"]
        return self.random.choice([key for key in keys if key not in self.wanted])

    def pick(self):
        return self.random.choice(sorted(self.wanted.keys() - self.fixed))

    def put(self, key, image, box):
        save(image, self.folder / f"photos/{key}.png")
        draw(self.folder / f"masks/{key}.png", box)
        self.wanted[key] = box

    def add(self):
        self.put(self.free_key(), scene(self.number()), self.box())

    def copy(self):
        if (key := self.pick()) not in self.edited:
            self.put(self.free_key(), Image.open(self.folder / f"photos/{key}.png"), self.box())
            self.fixed |= {key, next(reversed(self.wanted))}  # an edit of one twin could follow either
            self.add()

    def move(self, old=None, new=None):
        old, new = old or self.pick(), new or self.free_key()
        for top in "photos", "masks":
            move(self.folder / top, old, new)
        self.wanted[new] = self.wanted.pop(old)
        self.edited = {new if key == old else key for key in self.edited}

    def swap(self):
        if (first := self.pick()) != (second := self.pick()):
            for old, new in (first, "x"), (second, first), ("x", second):
                self.move(old, new)

    def delete(self):
        if len(self.wanted.keys() - self.fixed) > 2:
            key = self.pick()
            for top in "photos", "masks":
                os.renames(self.folder / f"{top}/{key}.png", self.folder / f"bin/{top}/{self.number()}.png")
            self.bin.append((self.count, self.wanted.pop(key), key in self.edited))
            self.edited.discard(key)

    def restore(self):
        if self.bin:
            (number, box, is_edited), key = self.bin.pop(), self.free_key()
            for top, own in ("photos", number - 1), ("masks", number):
                os.renames(self.folder / f"bin/{top}/{own}.png", self.folder / f"{top}/{key}.png")
            self.wanted[key] = box
            self.edited |= {key} if is_edited else set()

    def replace(self):
        self.put(key := self.pick(), scene(self.number()), self.box())
        self.edited.discard(key)

    def touch(self):
        os.utime(self.folder / f"photos/{self.pick()}.png", (0, self.number()))

    def mend(self):
        if (key := self.pick()) not in self.edited:
            self.wanted[key] = self.random.choice([self.box(), self.box(), (0, 0, 0, 0)])
            draw(self.folder / f"masks/{key}.png", self.wanted[key])

    def edit_kept_mask(self):
        self.wanted[key := self.pick()] = self.box()
        draw(self.folder / f"out/masks/{key}.png", self.wanted[key])
        self.edited.add(key)

    def change(self):
        if self.random.random() < 0.6:
            self.edit_kept_mask()  # first, while the output still has the photos' names
        names = "add", "copy", "move", "move", "swap", "delete", "restore", "replace", "touch", "mend"
        for name in self.random.choices(names, k=4):
            getattr(self, name)()


@pytest.mark.parametrize("seed", range(2))
def test_after_random_edits_a_rerun_packs_as_a_fresh_run_does(tmp_path, out, seed, monkeypatch):
    monkeypatch.setattr("dali_foraug.preprocessing.runner.write_sheet", lambda *_: None)  # it takes most of the time
    world, photos = World(tmp_path, seed), tmp_path / "photos"
    settings = Settings(masks=tmp_path / "masks", infill="opencv", grow=2)
    segment(photos, out, settings)
    for step in range(4):
        world.change()
        shards = world.random.choice([1, 3])
        for index in world.random.sample(range(shards), shards):
            segment(photos, out, settings, shard=(index, shards))
        for key, box in world.wanted.items():
            draw(tmp_path / f"wanted{step}/{key}.png", box)
        cut_with(tmp_path, f"wanted{step}", f"fresh{step}")
        ours, fresh = (pack(folder, originals=photos).path for folder in (out, tmp_path / f"fresh{step}"))
        assert files_of(ours) == files_of(fresh)
