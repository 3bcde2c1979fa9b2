"""DINO's and SimCLR's recipes, against the same transforms built from torchvision's."""

import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from scipy import stats
from torchvision import transforms
from torchvision.transforms import functional

from dali_foraug import ForAugLoader, Recipe, views
from dali_foraug._engine.plan.crops import draw_crop
from dali_foraug._engine.plan.operations import Kind
from dali_foraug._engine.plan.planner import Planner
from dali_foraug._engine.plan.scene import draw_flips
from dali_foraug._engine.plan.selection import Selection
from dali_foraug._engine.plan.sequence import draw_operations
from dali_foraug.pack import Pack
from tests import pillow_statement as pillow
from tests.plan.test_scene import DRAWS, LEVEL, N, each, is_even
from tests.plan.test_sequence import assert_alike

PHOTO = (375, 500)
DINO, SIMCLR = (0.4, 0.4, 0.2, 0.1), (0.8, 0.8, 0.8, 0.2)
# The recipe's list and place, and the authors' size, scale, jitter, and chances of a blur and of solarising.
VIEWS = {
    "dino-first": (views.dino, 0, 224, (0.4, 1), DINO, 1, 0),
    "dino-second": (views.dino, 1, 224, (0.4, 1), DINO, 0.1, 0.2),
    "dino-local": (views.dino, 2, 96, (0.05, 0.4), DINO, 0.5, 0),
    "simclr": (views.simclr, 0, 224, (0.08, 1), SIMCLR, 0.5, 0),
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
JITTERS = [Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE]


def test_the_lists_and_their_changes():
    dino, simclr = views.dino(), views.simclr()
    assert dino[2:] == [dino[2]] * 8 and simclr == [simclr[0]] * 2
    assert {recipe.original_prob for recipe in dino + simclr} == {Recipe().original_prob}
    assert (dino[0].mean, simclr[0].mean, simclr[0].std) == (Recipe().mean, (0, 0, 0), (1, 1, 1))
    for preset in (views.dino, views.simclr):
        assert {(one.image_size, one.grayscale_prob) for one in preset(image_size=32, grayscale_prob=0)} == {(32, 0)}
        with pytest.raises(TypeError, match="local_crops_number"):
            preset(local_crops_number=4)


def test_they_are_imported_on_first_use():
    code = "import dali_foraug, sys; assert 'dali_foraug.recipe' not in sys.modules; dali_foraug.views.dino()"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'numpy' not in sys.modules"], check=True)


@each_view
def test_crops_are_distributed_as_torchvisions(view):
    preset, place, size, scale, *_ = view
    recipe, photo = preset()[place], Image.new("L", PHOTO[::-1])
    crop = draw_crop(recipe, DRAWS, each(*PHOTO), each(*recipe.crop_scale))
    torch.manual_seed(0)
    theirs = [transforms.RandomResizedCrop.get_params(photo, scale, (3 / 4, 4 / 3)) for _ in range(N // 3)]
    for ours, expected in zip([*crop.region_start, *crop.region_size], np.transpose(theirs), strict=True):
        assert stats.ks_2samp(ours, expected, method="asymp").pvalue > LEVEL
    assert (crop.size == size).all() and not crop.bilinear.any()


@each_view
def test_colours_and_chances_are_distributed_as_torchvisions(view, monkeypatch):
    preset, place, _, _, jitter, blur, solarise = view
    theirs = []

    def note(kind, image, amount=128, **_):
        theirs[-1].append((kind, int(255 * amount) if kind == Kind.HUE else amount))
        return image

    for kind in JITTERS:
        monkeypatch.setattr(functional, f"adjust_{kind.name.lower()}", partial(note, kind))
    monkeypatch.setattr(functional, "rgb_to_grayscale", partial(note, Kind.GREYSCALE))
    transform = transforms.Compose(
        [
            transforms.RandomApply([transforms.ColorJitter(*jitter)], 0.8),
            transforms.RandomGrayscale(0.2),
            transforms.RandomApply([lambda x: note(Kind.BLUR, x, transforms.GaussianBlur.get_params(0.1, 2))], blur),
            transforms.RandomApply([partial(note, Kind.SOLARISE)], solarise),
        ]
    )
    torch.manual_seed(0)
    for _ in range(N // 4):
        theirs.append([])
        transform(Image.new("RGB", (1, 1)))

    drawn = draw_operations(preset()[place], DRAWS, each(*PHOTO))
    kinds, amounts = drawn["kind"], drawn["values"][..., 0]
    amounts = np.where(kinds == Kind.HUE, np.trunc(amounts), amounts)
    assert_alike(zip(kinds[kinds > 0], amounts[kinds > 0].tolist(), strict=True), [x for row in theirs for x in row])

    def effects(row):
        """How many jitters a sample got, and then what followed them."""
        return sum(kind in JITTERS for kind in row[:4]), *(kind for kind in row if kind and kind not in JITTERS)

    counts = Counter(map(effects, kinds.tolist())), Counter(effects([kind for kind, _ in row]) for row in theirs)
    assert stats.chi2_contingency([[found[key] for key in counts[0] | counts[1]] for found in counts]).pvalue > LEVEL
    jittered, mirrored = kinds[:, 0] > 0, draw_flips(preset()[place], DRAWS)[1]
    assert is_even(np.c_[kinds[:, :4], mirrored][jittered], 24 * 2)
    by_kind = [amounts[kinds == kind] for kind in JITTERS]
    assert np.abs(np.corrcoef([*by_kind, amounts[jittered, 5]]) - np.eye(5)).max() < 0.05


@each_view
def test_the_loader_serves_what_torchvision_makes_of_the_same_draws(view, photo_pack):
    preset, place, size, *_ = view
    recipe, count = preset(original_prob=1)[place], 6
    options = {"batch_size": count, "device": "cpu", "decoder": "builtin", "dtype": torch.uint8}
    with ForAugLoader(photo_pack, recipe=recipe, **options) as loader:
        images = next(iter(loader))[0].permute(0, 2, 3, 1).numpy()
    planner = Planner(Selection(Pack(photo_pack), "train"), recipe, seed=0, epochs=None, training=True)
    plan = planner.plan_positions(np.zeros(count, int), np.arange(count))
    changes = {
        **{kind: getattr(functional, f"adjust_{kind.name.lower()}") for kind in JITTERS},
        Kind.HUE: lambda image, shift: functional.adjust_hue(image, shift / 255),
        Kind.GREYSCALE: lambda image, _: functional.rgb_to_grayscale(image, 3),
        Kind.BLUR: lambda image, sigma: image.filter(ImageFilter.GaussianBlur(sigma)),
        Kind.SOLARISE: lambda image, _: ImageOps.solarize(image),
    }
    scores, scene = [], plan.scene
    for i, ours in enumerate(images):
        region = *scene.crop.region_start[:, i], *scene.crop.region_size[:, i]
        photo = Image.fromarray(pillow.sources(planner.split, plan, i)[0])
        image = functional.resized_crop(photo, *region, [size, size], Image.BICUBIC)
        image = functional.hflip(image) if scene.flips[1, i] else image
        for operation in scene.operations[i][scene.operations[i]["kind"] > 0]:
            image = changes[operation["kind"]](image, float(operation["values"][0]))
        scores.append(pillow.psnr(ours, np.asarray(image)))
    print(f"median {np.median(scores):.1f} dB, worst {min(scores):.1f}")
    assert min(scores) >= 45
