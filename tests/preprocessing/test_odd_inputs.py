"""Annotations, lists and records that ask for much memory or time, hold odd values, or say two things."""

import json
import os

import numpy as np
import pytest
from PIL import Image

from dali_foraug._cutouts.rejected import read_rejected
from dali_foraug._labels.annotations import files_below
from dali_foraug._wordnet.database import open_wordnet
from dali_foraug.errors import UsageError
from dali_foraug.preprocessing import segment
from dali_foraug.preprocessing.annotations.mask_values import parse_values
from dali_foraug.preprocessing.output import Output
from dali_foraug.preprocessing.prompts import WordNetPrompter
from tests.capped import assert_outcomes
from tests.preprocessing.scenes import box_mask, counts, cut_with, kept_mask, own_stages, save, write_scenes


def test_odd_files_get_a_refusal_in_little_memory_and_time(tmp_path):
    def coco(**image):
        return json.dumps({"images": [{"id": 0, "file_name": "a.jpg", "height": 1} | image], "annotations": []})

    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    box = "<bndbox><xmin>{0}</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    cases = {
        "deep.json": ("[" * 100_000, "not a COCO file"),
        "wide.json": (coco(width=1e400), "not a COCO file"),
        "long.json": (coco(file_name="a/" * 100_000), "limit of 4,096 characters"),
        "large.json": ("", "limit of 8 GiB"),
        "laughs.xml": (f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><a>&e9;</a>', "declares entities"),
        "wide.xml": ("<a><size><width>inf</width></size></a>", "not a VOC file"),
        "encoding.xml": ('<?xml version="1.0" encoding="none"?><a/>', "not a VOC file"),
        "twice.xml": (f"<a><object>{box.format(1)}{box.format(5)}</object></a>", "2 values of bndbox/xmin"),
        "long/rejected.txt": ("train/foregrounds/" * 100_000, "past 4,096 characters"),
        "name/rejected.txt": ("train/a/" + "b" * 300, "train/a/bbb"),
        "large/rejected.txt": ("", "limit of 2 GiB"),
        "deep/segment.json": ("[" * 100_000, "is damaged"),
        "odd/segment.json": ('{"version": 2, "settings": {}, "prompts": {"a": 1}}', "is damaged"),
        "large/segment.json": ("", "limit of 2 GiB"),
    }
    for name, (text, _) in cases.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        os.truncate(tmp_path / name, len(text) or 9 << 30)
    os.mkfifo(tmp_path / "pipe.xml")
    setup = """
from dali_foraug._cutouts.rejected import read_rejected, refuse_strays
from dali_foraug.preprocessing.annotations.listings import read_coco, read_voc
from dali_foraug.preprocessing.output import read_record
def check_list(folder):
    refuse_strays(folder, read_rejected(folder))
def read(path):
    if in_folder := {"rejected.txt": check_list, "segment.json": read_record}.get(path.name):
        return in_folder(path.parent)
    return read_voc(path) if path.suffix == ".xml" else read_coco(path)
"""
    expected = {tmp_path / name: phrase for name, (_, phrase) in cases.items()}
    assert_outcomes(setup, "read(path)", expected | {tmp_path / "pipe.xml": "not a regular file"})


ENTRY = {"photo": "train/box/a", "prompts": 0, "status": "done"}
ODD_FIELDS = [{"photo": "a"}, {"photo": 1}, {"status": []}, {"ratio": "1"}, {"pieces": 10**400}, {"colour": 1}]


@pytest.mark.parametrize("line", [[], 1, {}, *(ENTRY | odd for odd in ODD_FIELDS), ENTRY | {"probabilities": [1]}])
def test_an_odd_line_of_the_journal_is_named(tmp_path, line):
    (tmp_path / "journal").mkdir()
    (tmp_path / "journal/1.jsonl").write_text(f"{json.dumps(ENTRY)}\n{json.dumps(line)}\n")
    with pytest.raises(UsageError, match=r"line 2 of .*1\.jsonl is damaged"):
        Output(tmp_path, {}, {}).entries()


def test_a_rejected_list_counts_in_any_letter_case_and_is_never_passed_over(tmp_path):
    (tmp_path / "Rejected.TXT").write_text("train/box/a")
    assert read_rejected(tmp_path) == {"train/box/a"}
    (tmp_path / "rejected.txt").symlink_to("unmounted/list.txt")
    with pytest.raises(UsageError, match=r"cannot read .*rejected\.txt"):
        read_rejected(tmp_path)


def test_a_mask_value_means_one_class():
    classes = ["Cat", "cat", "_"]
    with pytest.raises(UsageError, match="CAT=8 may be for Cat or cat"):
        parse_values([1, "CAT=8"], classes)
    assert parse_values([1, "Cat=8", "cat=9"], classes) == {"Cat": [1, 8], "cat": [1, 9], "_": [1]}


def test_masks_that_are_not_used_are_named(tmp_path, caplog):
    write_scenes(tmp_path / "photos", ["box/a", "box/b", "box/c"])
    mask = Image.fromarray(box_mask())
    for name in "a_mask", "a_mask_2", "b_mask", "other_mask":
        save(mask, tmp_path / f"masks/{name}.png")
    save(mask, tmp_path / "masks/c_mask.tif", save_all=True, append_images=[mask.rotate(180)])
    with pytest.raises(UsageError, match=r"a_mask_2.png in .* unite"):
        cut_with(tmp_path)
    (tmp_path / "masks/a_mask_2.png").unlink()
    assert counts(cut_with(tmp_path)) == (2, 0, 1, 0)
    assert "several pages" in caplog.text


def test_what_is_erased_from_a_kept_mask_is_background(tmp_path):
    segment(write_scenes(tmp_path / "photos", ["box/a"]), tmp_path / "first", own_stages(), progress=False)
    mask = Image.open(path := tmp_path / "first/masks/train/box/a.png").convert("RGBA")
    mask.putalpha(Image.fromarray(box_mask((0, 0, 50, 75))))
    mask.save(path)
    cut_with(tmp_path, "first")
    assert np.array_equal(kept_mask(tmp_path / "out", "train/box/a"), box_mask((30, 20, 50, 44)))


def test_folders_that_link_to_each_other_are_refused(tmp_path):
    for own, other in ("a", "b"), ("b", "a"):
        (tmp_path / own).mkdir()
        (tmp_path / own / f"{own}.png").touch()
        (tmp_path / own / "link").symlink_to(f"../{other}")
    with pytest.raises(UsageError, match=r"a/link/link links back.*Remove the link"):
        list(files_below(tmp_path / "a"))


def test_an_endless_prompt_is_refused(tmp_path):
    (tmp_path / "prompts.csv").write_text("class,name\nbox," + "a " * 5000)
    with pytest.raises(UsageError, match="limit of 1,000 characters"):
        WordNetPrompter(tmp_path / "prompts.csv", None, False).describe(["box"])


def test_a_part_of_wordnet_is_refused(tmp_path):
    (tmp_path / "data.noun").touch()
    with pytest.raises(UsageError, match="not a whole WordNet"):
        open_wordnet(tmp_path)
