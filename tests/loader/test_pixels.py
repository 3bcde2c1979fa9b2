"""What comes out of the real DALI pipeline."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

from dali_foraug import ForAugLoader, Recipe
from dali_foraug._engine.plan.planner import Planner
from dali_foraug._engine.plan.selection import Selection
from dali_foraug.demo import ORIGINALS
from dali_foraug.pack import Pack, write_pack
from tests import pillow_statement as pillow
from tests.loader.samples import samples


@pytest.mark.parametrize(
    "recipe", [Recipe(original_prob=0.2), Recipe(original_prob=0, order="crop-paste", crop="simple", jut_out=0.5)]
)
def test_batches_match_the_pillow_statement_from_the_packs_bytes(small, photo_pack, recipe):
    loader = small(
        photo_pack,
        recipe=recipe,
        batch_size=6,
        outputs=("image_ids", "masks", "labels", "images"),
        seed=5,
        decoder="dali",
    )
    loader.set_epoch(2)
    ids, masks, labels, images = (torch.cat(each).numpy() for each in zip(*loader, strict=True))
    planner = Planner(Selection(Pack(photo_pack), "train"), recipe, seed=5, epochs=4, training=True)
    plan = planner.plan(np.full(len(ids), 2), ids, np.zeros(len(ids), int))
    for i, row in enumerate(ids):
        image, mask = pillow.render(plan.scene, i, *pillow.sources(planner.split, plan, i))
        assert pillow.psnr(images[i].transpose(1, 2, 0), image) >= 45
        assert pillow.psnr(masks[i], mask) >= 45
        assert loader.dataset.keys[row].split("/")[0] == loader.dataset.classes[labels[i]]
    assert not masks[plan.is_original].any()


@pytest.mark.parametrize("crop_pct", [1.0, 0.875])
@pytest.mark.parametrize("source", ["demo", "real"])
def test_validation_matches_torchvision(request, source, crop_pct):
    folder = ORIGINALS if source == "demo" else request.getfixturevalue("real_data") / "imagenet-sample"
    recipe = Recipe.evaluation(crop_pct=crop_pct)
    steps = [
        transforms.Resize(int(224 / crop_pct), transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(recipe.mean, recipe.std),
    ]
    theirs = datasets.ImageFolder(folder / "val", transforms.Compose(steps))
    pack = request.getfixturevalue(f"{source}_pack")
    with ForAugLoader(pack, split="val", batch_size=7, recipe=recipe, device="cpu", decoder="dali") as loader:
        images, labels = map(torch.cat, zip(*loader, strict=True))
    assert (labels.dtype, labels.tolist()) == (torch.int64, theirs.targets)
    scale = 255 * torch.tensor(recipe.std)[:, None, None]
    for image, (expected, _) in zip(images, theirs, strict=True):
        assert pillow.psnr((image * scale).numpy(), (expected * scale).numpy()) >= 55


def test_awkward_originals_match_pillow(small, tmp_path, decoder):
    photo = Image.open(next((ORIGINALS / "train").glob("cat/*")))
    rotated = Image.Exif()
    rotated[274] = 6
    (folder := tmp_path / "photos" / "cat").mkdir(parents=True)
    photo.convert("CMYK").save(folder / "cmyk.jpg")
    photo.save(folder / "exif.jpg", exif=rotated)
    photo.convert("L").save(folder / "grey.jpg")
    photo.save(folder / "png.JPEG", "PNG")
    photo.save(folder / "progressive.jpg", progressive=True)
    photo.save(folder / "subsampled.jpg", subsampling="4:2:2")
    photo.resize((1, 1)).save(folder / "tiny.jpg")
    photo.resize((900, 2)).save(folder / "wide.jpg")
    pack = write_pack(folder.parent, tmp_path / "pack", upright=False)
    ((images, _),) = small(pack.path, split=pack.splits[0], training=False, recipe=None, batch_size=8, decoder=decoder)
    steps = transforms.Compose(
        [transforms.Resize(224, Image.BICUBIC), transforms.CenterCrop(224), transforms.PILToTensor()]
    )
    for image, (expected, _) in zip(images, datasets.ImageFolder(folder.parent, steps), strict=True):
        assert pillow.psnr(image.numpy(), expected.numpy()) >= 38


def test_pixels_do_not_depend_on_batch_size_threads_or_ranks(small):
    expected = samples(small(batch_size=12, num_threads=1))
    assert samples(small(batch_size=1, num_threads=3, prefetch=1)) == expected
    assert samples(small(batch_size=5, num_threads=2, drop_last=False, prefetch=5)) == expected
    ranks = [samples(small(batch_size=2, rank=rank, world_size=3)) for rank in range(3)]
    assert [sample for turn in zip(*ranks, strict=True) for sample in turn] == expected
    assert not set(samples(small(seed=1))) & set(expected)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_types_and_layouts_equal_torchvisions_normalisation(small, dtype, channels_last):
    recipe = Recipe(image_size=17, mean=(0.1, 0.5, 0.9), std=(0.2, 0.3, 0.4))
    levels, _ = next(iter(small(recipe=recipe)))
    images, _ = next(iter(small(recipe=recipe, dtype=dtype, channels_last=channels_last)))
    expected = transforms.Normalize(recipe.mean, recipe.std)(levels / 255).to(dtype)
    torch.testing.assert_close(images, expected, rtol=0, atol=0)
    assert images.is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
