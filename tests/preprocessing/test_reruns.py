"""Going round the review loop: retrying misses, keeping doubts, and packing without the doubtful."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack, write_pack
from dali_foraug.preprocessing import Settings, segment
from dali_foraug.preprocessing.models.infill import SDXL
from dali_foraug.preprocessing.output import Output, RunRecord
from dali_foraug.preprocessing.reruns import match_recorded_defaults, with_light_threshold
from dali_foraug.preprocessing.settings import describe
from tests.preprocessing.scenes import (
    Names,
    box_mask,
    counts,
    files_of,
    kept_mask,
    own_stages,
    save,
    scene,
    write_scenes,
)
from tests.preprocessing.test_review import VERSION_1, VERSION_2, halves

WHOLE, ALONE = [True, True, True], [False, False, True]


@pytest.fixture
def photos(tmp_path):
    for name in "empty", "void":
        save(scene(box=(0, 0, 0, 0)), tmp_path / f"photos/box/{name}.png")
    return write_scenes(tmp_path / "photos", ["box/a", "box/b"])


def record_of(out):
    return json.loads((out / "segment.json").read_text())


class Unconvinced:
    def knows(self, concept):
        return True

    def probabilities(self, images, concepts):
        return [0.004] * len(images)


@pytest.mark.parametrize("form", ["masks", "boxes"])
def test_masks_or_boxes_rescue_only_the_misses(photos, out, tmp_path, form, caplog):
    segment(photos, out, own_stages())
    before, settings = files_of(out / "train"), record_of(out)["settings"]
    for name in "a", "empty":
        save(Image.fromarray(box_mask((5, 5, 25, 25))), tmp_path / f"masks/{name}.png")
    coco = {"images": [{"id": 1, "file_name": "empty.png"}], "annotations": [{"image_id": 1, "bbox": [5, 5, 20, 20]}]}
    (tmp_path / "boxes").write_text(json.dumps(coco))
    report = segment(photos, out, own_stages(prompts=None, **{form: tmp_path / form}))
    assert (counts(report), report.processed) == ((3, 1, 0, 0), 1) and "only its misses" in caplog.text
    assert before.items() < files_of(out / "train").items()
    assert np.array_equal(kept_mask(out, "train/box/empty"), box_mask((5, 5, 25, 25)))
    again = segment(photos, out, own_stages())
    assert (counts(again), again.processed) == ((3, 1, 0, 0), 0)
    assert record_of(out)["settings"] == settings and len(record_of(out)["retries"]) == 1


def test_a_retry_may_change_how_objects_are_found_and_nothing_else(photos, out):
    with pytest.raises(UsageError, match="no earlier run"):
        segment(photos, out, own_stages(), retry_misses=True)
    segment(photos, out, own_stages())
    with pytest.raises(UsageError, match="grow 4, not 5"):
        segment(photos, out, own_stages(grow=5), retry_misses=True)
    report = segment(photos, out, own_stages(prompts=Names("table")), retry_misses=True)
    assert (counts(report), report.processed) == ((4, 0, 0, 0), 2)
    assert record_of(out)["retries"][0]["prompts"] == {"box": ["a table."]}
    assert segment(photos, out, own_stages()).processed == 0


def test_a_retry_replaces_a_deleted_cut_out_and_leaves_new_photos(photos, out, tmp_path):
    segment(photos, out, own_stages())
    write_scenes(photos, ["box/new"])
    for name in "a", "new":
        save(Image.fromarray(box_mask((5, 5, 25, 25))), tmp_path / f"masks/{name}.png")
    drawn = own_stages(prompts=None, masks=tmp_path / "masks")
    assert segment(photos, out, drawn, retry_misses=True).processed == 0
    (out / "train/foregrounds/box/a.WEBP").unlink()
    assert counts(segment(photos, out, drawn, retry_misses=True)) == (2, 2, 0, 1)
    assert np.array_equal(kept_mask(out, "train/box/a"), box_mask((5, 5, 25, 25)))


def test_a_retry_keeps_the_rejections_of_the_output_that_gave_the_masks(photos, out, tmp_path):
    segment(photos, tmp_path / "old", own_stages())
    (tmp_path / "old/rejected.txt").write_text("train/box/a")
    kept = own_stages(prompts=None, masks=tmp_path / "old")
    segment(photos, out, kept)
    report = segment(photos, out, own_stages(prompts=Names("table")), retry_misses=True)
    assert (counts(report), report.rejected) == ((3, 0, 0, 0), 1)
    (tmp_path / "old/rejected.txt").unlink()
    assert counts(segment(photos, out, kept)) == (4, 0, 0, 0)


def test_a_class_with_one_prompt_is_scored_too(wordnet, tmp_path, out, tiny, caplog):
    (tmp_path / "prompts.csv").write_text("class,name,category\nn02219486,ant,insect\n")
    settings = own_stages(prompts=tmp_path / "prompts.csv", classifiers=[tiny("classifier")])
    assert segment(write_scenes(tmp_path / "photos", ["n02219486/a"]), out, settings).doubtful == 1
    assert "on the cut-out" in (out / "review.csv").read_text()
    without_weights = replace(settings, classifiers=[tmp_path / "absent"])
    assert segment(tmp_path / "photos", tmp_path / "unscored", without_weights).done == 1
    assert "get no class score" in caplog.text


def test_the_default_threshold_is_no_change_and_another_needs_a_retry(photos, out, tiny):
    def run(threshold, **options):
        settings = own_stages(detector=tiny("owl_vit"), threshold=threshold, infill="none", grow=18)
        return segment(photos, out, settings, **options)

    run(None)
    assert run(0.05).processed == 0
    shutil.rmtree(out)
    assert counts(run(0.999999)) == (0, 4, 0, 0)
    with pytest.raises(UsageError, match=r"threshold 0.999999, not 1e-06.*--retry-misses"):
        run(1e-6)
    assert run(1e-6, retry_misses=True).done == 4


# What 0.3.0 recorded for --preset light.
EARLIER_LIGHT = {
    "masks": "detected",
    "detector": "google/owlvit-base-patch32",
    "threshold": None,
    "sam": "facebook/sam-vit-base",
    "infill": "opencv",
    "infill_model": None,
    "grow": 18,
    "max_side": 512,
    "classifiers": ["resnet18.a1_in1k"],
}


def test_the_light_threshold_goes_with_the_light_detector():
    changes = {}, {"threshold": 0.1}, {"detector": "other/detector"}
    assert [with_light_threshold(Settings.light(**each)).threshold for each in changes] == [0.02, 0.1, None]


def test_an_output_of_the_earlier_light_preset_opens_with_the_settings_that_the_refusal_prints(out):
    def check(**changes):
        return Output(out, describe(with_light_threshold(Settings.light(**changes))), {}).check()

    out.mkdir()
    (out / "segment.json").write_text(json.dumps({"version": 2, "settings": EARLIER_LIGHT, "prompts": {}}))
    with pytest.raises(UsageError, match=r"infill opencv, not .*threshold 0\.05, not .*sam facebook/sam-vit-base, not"):
        check(infill="patchmatch")
    assert check(infill="opencv", threshold=0.05, sam="facebook/sam-vit-base").version == 2


def test_the_default_infill_model_is_no_change():
    unnamed, named, other = (Settings(infill="eraser", infill_model=model) for model in (None, SDXL, "other/sdxl"))
    for first, second, is_same in (unnamed, named, True), (named, unnamed, True), (unnamed, other, False):
        record = RunRecord(3, describe(first), {}, [])
        assert (match_recorded_defaults(describe(second), second, record) == record.settings) == is_same


@pytest.mark.parametrize("old", [VERSION_1, VERSION_2])
def test_a_retry_brings_an_earlier_version_up_to_date(tmp_path, old):
    shutil.copytree(old, tmp_path, dirs_exist_ok=True)
    photos, out = tmp_path / "photos", tmp_path / "cut"
    before, record = files_of(out / "train"), record_of(out)
    assert segment(photos, out, own_stages(prompts=Names("table")), retry_misses=True).nothing_found == 0
    assert before.items() < files_of(out / "train").items()
    assert record_of(out)["version"] == 4 and record_of(out)["settings"].items() > record["settings"].items()
    assert segment(photos, out, own_stages()).remaining == 0
    assert halves(write_pack(out, tmp_path / "pack", originals=photos, skip_doubtful=True))["box/empty"] == WHOLE


def test_a_doubt_outlasts_other_infills_until_its_mask_is_mended(photos, out, tmp_path):
    assert segment(photos, out, own_stages(classifiers=Unconvinced())).doubtful == 2
    Image.fromarray(box_mask((5, 5, 25, 25))).save(out / "masks/train/box/b.png")
    for old, new in ("out", "second"), ("second", "third"):
        report = segment(photos, tmp_path / new, Settings(masks=tmp_path / old, infill="opencv", max_side=64))
        assert report.doubtful == 1
        assert '"train/box/a","the class scores only 0.4%' in (tmp_path / new / "review.csv").read_text()


def test_skip_doubtful_keeps_only_the_original(photos, out, tmp_path):
    save(scene(box=(5, 5, 9, 9)), photos / "box/speck.png")
    segment(photos, out, own_stages())
    assert main(["pack", str(out), str(tmp_path / "pack"), "--originals", str(photos), "--skip-doubtful"]) == 0
    expected = {"box/a": WHOLE, "box/b": WHOLE, "box/empty": ALONE, "box/speck": ALONE, "box/void": ALONE}
    assert halves(Pack(tmp_path / "pack")) == expected
    assert halves(write_pack(out, tmp_path / "all", originals=photos))["box/speck"] == WHOLE
    (out / "rejected.txt").write_text("train/box/a\ntrain/box/b")
    for source, message in (photos, "--skip-doubtful needs the journal"), (out, "every pair.*--skip-doubtful"):
        with pytest.raises(UsageError, match=message):
            write_pack(source, tmp_path / "other", skip_doubtful=True)


def test_objects_alone_resume_keep_their_ratios_and_land_on_other_photos(photos, out, tmp_path, caplog):
    settings = own_stages(infill="none", grow=Settings.grow)
    assert counts(segment(photos, out, settings)) == (2, 2, 0, 0)
    assert segment(photos, out, settings).processed == 0 and not list(out.rglob("*.JPEG"))
    things = write_pack(out, tmp_path / "things.pack")
    assert things.split("train").index["ratio"].tolist() == pytest.approx([box_mask().mean()] * 2, rel=1e-3)
    assert "ratio" not in caplog.text
    save(Image.new("RGB", (80, 60), (0, 255, 0)), tmp_path / "scenes/lawn.png")
    scenes = write_pack(tmp_path / "scenes", tmp_path / "scenes.pack", unlabelled=True)
    loader = ForAugLoader(things.path, backgrounds=scenes.path, batch_size=2, recipe=Recipe(original_prob=0))
    assert len(next(iter(loader))[0]) == 2
    assert segment(photos, tmp_path / "filled", Settings(masks=out, infill="opencv")).done == 2
    with pytest.raises(UsageError, match="--grow would not be used"):
        own_stages(infill="none")
