import numpy as np
import pytest
import timm
import torch
from torchvision.transforms import functional

from dali_foraug.errors import UsageError
from dali_foraug.preprocessing import Concept
from dali_foraug.preprocessing.masks import cut_out
from dali_foraug.preprocessing.models.selection import TimmEnsemble, Variant, score, select
from tests.preprocessing import tiny_models
from tests.preprocessing.scenes import box_mask, scene

CPU = torch.device("cpu")
KNOWN, UNKNOWN = Concept("red", (), (1,)), Concept("other", ())


@pytest.mark.parametrize(
    ("ratio", "on_foreground", "on_background", "expected"),
    [
        (0.1, 1.0, 0.0, 0.0),
        (0.3, 0.8, 0.1, -0.774791),  # ln 0.8 + ln 0.9 + 2 ln 0.8
        (0.02, 0.5, 0.5, -1.553058),  # 2 ln 0.5 + 2 ln 0.92
        (0.6, 0.25, 0.75, -4.158883),  # ln(1/64)
    ],
)
def test_worked_scores(ratio, on_foreground, on_background, expected):
    assert score(ratio, on_foreground, on_background) == pytest.approx(expected, abs=1e-6)


def test_certain_classifiers_leave_the_score_finite():
    assert -100 < score(0.1, 0.0, 1.0) < score(0.1, 0.0, 0.5) < score(0.1, 1e-6, 0.5)


class Redness:
    def __init__(self):
        self.seen = []

    def knows(self, concept):
        return bool(concept.imagenet_outputs)

    def probabilities(self, images, concepts):
        self.seen += images
        return [0.9 if image.getchannel("R").getextrema()[1] > 240 else 0.1 for image in images]


def test_classifiers_outweigh_size_and_are_asked_only_about_classes_that_they_know():
    empty = scene(box=(0, 0, 0, 0))
    right = Variant(cut_out(scene(), box_mask()), empty, 0.5, box_mask())
    wrong = Variant(cut_out(empty, box_mask()), scene(), 0.1, box_mask())
    classifier = Redness()
    best = select([[wrong], [right, wrong], [wrong, right]], [KNOWN, UNKNOWN, KNOWN], classifier)
    assert [variant.ratio for variant in best] == [0.1, 0.1, 0.5]
    assert [variant.probabilities for variant in best] == [pytest.approx((0.1, 0.9)), None, pytest.approx((0.9, 0.1))]
    assert len(classifier.seen) == 3 * 4
    canvas = np.asarray(classifier.seen[9])
    assert (tuple(canvas[0, 0]), tuple(canvas[112, 112])) == ((128, 128, 128), (250, 10, 10))


def test_the_ensemble_averages_models_and_sums_descendants(tmp_path):
    folders = [tiny_models.save_classifier(tmp_path / str(seed), seed=seed) for seed in range(2)]
    images = [scene(size=(160, 160)), scene(box=(0, 0, 150, 150), size=(160, 160))]
    concepts = [Concept("dog", (), tuple(range(151, 269))), Concept("most", (), tuple(range(600)))]
    expected = np.zeros(2)
    for folder in folders:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        pixels = torch.stack(list(map(functional.to_tensor, images)))
        with torch.no_grad():
            shares = model(functional.normalize(pixels, *map(model.pretrained_cfg.get, ("mean", "std")))).softmax(1)
        expected += [shares[0, 151:269].sum() / 2, shares[1, :600].sum() / 2]
    np.testing.assert_allclose(TimmEnsemble(folders, CPU).probabilities(images, concepts), expected, rtol=1e-4)


def test_a_classifier_of_other_classes_is_refused(tmp_path):
    with pytest.raises(UsageError, match="has 10 classes"):
        TimmEnsemble([tiny_models.save_classifier(tmp_path, classes=10)], CPU)


def test_the_default_ensemble_is_six_imagenet_models_that_timm_knows():
    from dali_foraug.preprocessing import Settings

    assert [timm.get_pretrained_cfg(name).num_classes for name in Settings().classifiers] == [1000] * 6
