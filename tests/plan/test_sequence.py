"""The draws after the crop, against timm's and torchvision's own."""

import random
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from timm.data import auto_augment as timm
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import TrivialAugmentWide, autoaugment

from dali_foraug import Recipe
from dali_foraug._engine.plan import policies
from dali_foraug._engine.plan.operations import Kind
from dali_foraug._engine.plan.scene import draw_flips
from dali_foraug._engine.plan.sequence import draw_operations
from tests.plan.test_scene import DRAWS, LEVEL, N, each, is_even, is_uniform

SIZE = (100, 150)
PLAIN = {"three_augment": False, "color_jitter": 0}


def operations(**options):
    return draw_operations(Recipe(**options), DRAWS, each(*SIZE))


def test_three_augment_and_flips():
    flips, drawn = draw_flips(Recipe(flip=0.3, vertical_flip=0.6), DRAWS), operations()
    assert all(stats.binomtest(int(flips[axis].sum()), N, p).pvalue > LEVEL for axis, p in enumerate([0.6, 0.3]))
    kinds, amounts = drawn["kind"], drawn["values"][..., 0]
    assert set(kinds[:, 0]) == {Kind.GREYSCALE, Kind.SOLARISE, Kind.BLUR}
    assert is_even(kinds, 3 * 6)
    assert is_uniform(amounts[kinds[:, 0] == Kind.BLUR, 0], 0.1, 2)
    assert all(is_uniform(factors, 0.7, 1.3) for factors in amounts[:, 1:].T)
    assert np.abs(np.corrcoef([*flips, kinds[:, 0], *amounts[:, 1:].T]) - np.eye(6)).max() < 0.05


def test_each_step_keeps_its_draws_whatever_the_others_do():
    everything = operations(auto_augment="rand-n3", erase=0.5)
    np.testing.assert_array_equal(everything[:, :3], operations(auto_augment="rand-n3", **PLAIN))
    np.testing.assert_array_equal(everything[:, 3:7], operations())
    np.testing.assert_array_equal(everything[:, 4:7], operations(three_augment=False))
    np.testing.assert_array_equal(everything[:, 7:], operations(erase=0.5, **PLAIN))


def test_the_separate_effects_come_between_the_jitter_and_the_erasing():
    chances = {"grayscale_prob": 1, "gaussian_blur_prob": 1, "solarize_prob": 1}
    everything = operations(erase=0.5, **chances)
    assert (everything["kind"][:, 4:7] == [Kind.GREYSCALE, Kind.BLUR, Kind.SOLARISE]).all()
    np.testing.assert_array_equal(np.delete(everything, [4, 5, 6], axis=1), operations(erase=0.5))
    np.testing.assert_array_equal(everything[:, 5:6], operations(gaussian_blur_prob=1, **PLAIN))


def test_a_jitter_leaves_out_what_has_no_strength():
    """Even a hue that moves by nothing would round the colours."""
    kinds = operations(three_augment=False, color_jitter=(0.4, 0, 0.2, 0))["kind"]
    assert set(kinds.flat) == {Kind.BRIGHTNESS, Kind.SATURATION} and is_even(kinds, 2)
    assert operations(three_augment=False, color_jitter_prob=0).size == 0


def as_called(operation):
    """The name of timm's function for an operation, and its argument."""
    kind, (a, b, c, d, _, f) = Kind(operation["kind"]), operation["values"].tolist()
    if kind != Kind.AFFINE:
        names = {Kind.SATURATION: "color", Kind.AUTOCONTRAST: "auto_contrast"}
        return names.get(kind, kind.name.lower().replace("ise", "ize")), a
    if b and d:
        return "rotate", np.degrees(np.arctan2(d, a))
    moves = {"shear_x": b, "shear_y": d, "translate_x_rel": c / SIZE[1], "translate_y_rel": f / SIZE[0]}
    return max(moves.items(), key=lambda move: abs(move[1]))


def assert_alike(ours, theirs):
    """Two lists of names with arguments."""
    by_name = [defaultdict(list), defaultdict(list)]
    for calls, found in zip((ours, theirs), by_name, strict=True):
        for name, argument in calls:
            found[name].append(round(argument, 3))
    assert by_name[0].keys() == by_name[1].keys()
    assert stats.chi2_contingency([[len(found[name]) for name in by_name[0]] for found in by_name]).pvalue > LEVEL
    for name in by_name[0]:
        assert stats.ks_2samp(by_name[0][name], by_name[1][name], method="asymp").pvalue > LEVEL / 10, name


@pytest.mark.parametrize(
    "policy",
    ["rand-m9-mstd0.5-inc1", "rand-m7-n3-p0.8-mstd2", "rand-m12-mstd101-mmax15-inc1", "rand", "3a", "3a-mstd1"],
)
def test_timms_policies(policy, monkeypatch):
    theirs = []

    def recorder(function):
        def record(image, argument=0, **_):
            name = function.__name__
            if name == "gaussian_blur_rand":
                name, argument = "blur", random.uniform(0.1, 2 * argument)
            theirs.append(
                {"invert": ("solarize", 0), "desaturate": ("color", 1 - argument)}.get(name, (name, argument))
            )

        return record

    monkeypatch.setattr(timm, "NAME_TO_OP", {name: recorder(function) for name, function in timm.NAME_TO_OP.items()})
    transform = (timm.rand_augment_transform if policy.startswith("rand") else timm.auto_augment_transform)(
        policy, {"": 0}
    )
    random.seed(0), np.random.seed(0)
    counts = []
    for _ in range(N):
        before = len(theirs)
        transform(None)
        counts.append(len(theirs) - before)
    drawn = operations(auto_augment=policy, **PLAIN)
    applied = drawn["kind"] != Kind.NOTHING
    assert_alike(map(as_called, drawn[applied]), theirs)
    assert stats.ks_2samp(applied.sum(axis=1), counts, method="asymp").pvalue > LEVEL


def test_trivial_augment_wide(monkeypatch):
    ours, theirs, space = [], [], TrivialAugmentWide()._augmentation_space(31)
    monkeypatch.setattr(autoaugment, "_apply_op", lambda _, name, magnitude, **__: theirs.append((name, magnitude)))
    torch.manual_seed(0)
    for _ in range(N // 2):
        TrivialAugmentWide()(Image.new("RGB", (1, 1)))

    def recorder(name):
        magnitudes, signed = space[name]

        def record(drawn):
            values = magnitudes.expand(31).numpy()[np.rint(30 * drawn.strength).astype(int)]
            ours.extend((name, float(value)) for value in values * (np.sign(drawn.signed) if signed else 1))
            return (Kind.NOTHING,)

        return record

    monkeypatch.setattr(policies, "TRIVIAL_WIDE", {name: recorder(name) for name in policies.TRIVIAL_WIDE})
    operations(auto_augment="ta_wide")
    assert_alike(ours, theirs)


def test_affine_steps_fill_and_interpolate_as_their_policy_does():
    for policy, fill in ("rand", 0x68747C), ("ta_wide", 0):
        for interpolation, share in ("bicubic", 0), ("random", 0.5), ("bilinear", 1):
            drawn = operations(auto_augment=policy, interpolation=interpolation, **PLAIN)
            affine = drawn[drawn["kind"] == Kind.AFFINE]
            assert set(affine["word"]) == {fill} and affine["option"].mean() == pytest.approx(share, abs=0.04)


class Boxes:
    """Stands in for the image that timm erases, and notes where."""

    dtype, device = torch.float32, "cpu"

    def __init__(self):
        self.found = []

    def size(self):
        return 3, *SIZE

    def __setitem__(self, place, _):
        _, rows, columns = place
        self.found.append((rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start))


@pytest.mark.parametrize("count", [1, 3])
def test_erased_boxes(count):
    random.seed(0)
    theirs = [RandomErasing(0.6, max_count=count, device="cpu")(Boxes()).found for _ in range(N)]
    drawn = operations(erase=0.6, erase_count=count, **PLAIN)
    erased = drawn["kind"] == Kind.ERASE
    counts = [Counter(each) for each in (erased.sum(axis=1), map(len, theirs))]
    assert stats.chi2_contingency([[found[n] for n in range(count + 1)] for found in counts]).pvalue > LEVEL
    boxes = np.array([box for found in theirs for box in found])
    for ours, expected in zip(drawn["values"][erased].T[:4], boxes.T, strict=True):
        assert stats.ks_2samp(ours, expected).pvalue > LEVEL
