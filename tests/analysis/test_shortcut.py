"""The figures and the verdict that show whether a model leans on the background."""

import numpy as np
import pytest
import torch
from PIL import Image

from dali_foraug.analysis import format_bias, measure_bias
from dali_foraug.pack import Pack, write_pack
from tests.analysis.known_models import INPUT, BackgroundModel, ObjectModel, saturation


def measured(model, pack, **options):
    report = measure_bias(model, pack, measures=["background"], head="pack", **INPUT, **options)
    return report, format_bias({"model": report}).splitlines()[-1]


def test_a_model_that_reads_the_background(colour_pack):
    report, verdict = measured(BackgroundModel(), colour_pack, draws=3)
    assert (report.background_only.value, report.other_classes.value, report.shortcut.value) == (1, 0, 1)
    assert {name: each.value for name, each in report.class_shortcuts.items()} == {"blue": 1, "green": 1, "red": 1}
    assert verdict == (
        "model: it leans on the background: 100% right on backgrounds of the same class, and 0% on those of other "
        "classes."
    )


def test_a_model_that_reads_the_object(colour_pack):
    model = ObjectModel(least=1e-9)  # one pixel of the object would do
    report, verdict = measured(model, colour_pack)
    assert (report.background_only.value, report.other_classes.value, report.shortcut.value) == (0, 1, 0)
    assert verdict.startswith("model: no clear sign")
    for limit in 1, 6:
        assert measured(model, colour_pack, limit=limit)[1].startswith("model: too few images")


def test_chance_is_the_share_of_the_commonest_class(colour_pack):
    labels = Pack(colour_pack).split("val").index["label"]
    subset = np.concatenate([np.flatnonzero(labels == 0), np.flatnonzero(labels == 2)[:4]])
    model = BackgroundModel()  # which here always says blue
    model.register_forward_hook(lambda _, __, logits: logits + torch.tensor([10, 0, 0]))
    report, verdict = measured(model, colour_pack, subset=subset)
    assert report.background_only.value == report.background_chance == 0.75
    assert report.shortcut.value == 0 and not verdict.startswith("model: it leans")


def test_few_images_get_more_draws(colour_pack):
    for limit, draws in (None, 5), (4, 8):
        reports = (measured(BackgroundModel(), colour_pack, limit=limit, draws=each) for each in (None, draws))
        assert next(reports) == next(reports)


@pytest.mark.filterwarnings("error")
def test_a_launched_process_without_a_group_measures_every_image(colour_pack, monkeypatch):
    alone = measured(BackgroundModel(), colour_pack)
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    assert measured(BackgroundModel(), colour_pack) == alone


def test_one_class_has_no_others(colour_pack):
    report, verdict = measured(ObjectModel(), colour_pack, subset=Pack(colour_pack).split("val").index["label"] == 0)
    assert report.other_classes is report.shortcut is None and not report.class_shortcuts
    assert "only one class" in verdict


@pytest.fixture
def sizes_pack(tmp_path):
    """Small blue and large green squares on one grey. The first of each has a coloured photo and no background."""
    for name, colour, side in ("blue", "blue", 16), ("green", "lime", 64):
        for number in range(8):
            images = {
                f"cut/val/foregrounds/{name}/{number}.WEBP": Image.new("RGBA", (side, side), colour),
                f"cut/val/backgrounds/{name}/{number}.JPEG": number and Image.new("RGB", (96, 96), "grey"),
                f"photos/val/{name}/{number}.JPEG": Image.new("RGB", (96, 96), colour),
            }
            for path, image in images.items():
                (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
                if image:
                    image.save(tmp_path / path, lossless=True)
    return write_pack(tmp_path / "cut", tmp_path / "pack", originals=tmp_path / "photos", partial=True).path


def test_a_model_that_goes_by_size_has_no_shortcut(sizes_pack):
    class BySize(torch.nn.Module):
        def forward(self, images):
            return torch.eye(2)[(saturation(images).amax(1) > 0).float().mean((1, 2)).gt(0.15).long()]

    report, _ = measured(BySize(), sizes_pack, draws=3)
    assert report.same_class.value > 0.8 > report.any.value + 0.05
    assert report.shortcut.value == 0


def test_a_photo_never_stands_in_for_a_missing_background(sizes_pack):
    report, _ = measured(ObjectModel(), sizes_pack)
    assert report.images == 16 and report.background_only.value == 0
