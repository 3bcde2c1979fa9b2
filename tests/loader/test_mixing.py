import numpy as np
import pytest
import torch
from scipy import stats
from timm.data import FastCollateMixup, Mixup
from timm.data.mixup import cutmix_bbox_and_lam

from dali_foraug import Recipe
from dali_foraug._engine.plan.draws import Stream, key_of
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.loader.mixing import draw_mix

OUTPUTS = ("images", "labels")


def seed_timm_as(cursor, rank):
    """timm draws from NumPy's global generator."""
    np.random.seed(key_of(0, Stream.MIX, *cursor, rank).view(np.uint32))


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.8, 0), (0, 1.0), (0.8, 1.0)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_batches_equal_timms_given_its_random_numbers(small, mixup, cutmix, dtype):
    options = {"outputs": OUTPUTS, "dtype": dtype, "batch_size": 6, "rank": 1, "world_size": 2}
    plain = small(recipe=Recipe(image_size=16), **options)
    mixed = small(recipe=Recipe(image_size=16, mixup=mixup, cutmix=cutmix, label_smoothing=0.1), **options)
    timm = (Mixup if dtype == torch.float32 else FastCollateMixup)(mixup, cutmix, label_smoothing=0.1, num_classes=3)
    for epoch in range(8):
        ((images, labels),), (ours,) = plain, mixed
        seed_timm_as(Cursor(epoch, 0), rank=1)
        theirs = (
            timm(images, labels) if dtype == torch.float32 else timm(list(zip(images.numpy(), labels, strict=True)))
        )
        torch.testing.assert_close(ours[0], theirs[0], atol=1 if dtype == torch.uint8 else 1e-5, rtol=0)
        torch.testing.assert_close(ours[1], theirs[1])


def test_the_two_probabilities_and_oblong_images_equal_timms(small):
    options = {"outputs": OUTPUTS, "dtype": torch.float32, "batch_size": 12}
    mixing = Recipe(image_size=(12, 30), mixup=0.8, cutmix=1.0, mixup_prob=0.6, mixup_switch_prob=0.8)
    plain, mixed = small(recipe=Recipe(image_size=(12, 30)), **options), small(recipe=mixing, **options)
    timm = Mixup(0.8, 1.0, prob=0.6, switch_prob=0.8, label_smoothing=0, num_classes=3)
    for epoch in range(24):
        (batch,), (ours,) = plain, mixed
        seed_timm_as(Cursor(epoch, 0), rank=0)
        torch.testing.assert_close(ours, timm(*batch), atol=1e-5, rtol=0)


def test_draws_follow_their_distributions_and_differ_by_step_and_rank():
    recipe = Recipe(mixup=0.8, cutmix=1.0)
    mixes = [
        draw_mix(recipe, 0, Cursor(epoch, at), rank) for epoch in range(20) for at in range(20) for rank in range(4)
    ]
    blends, cuts = ([mix.share for mix in mixes if bool(mix.box) == cut] for cut in (False, True))
    np.random.seed(0)
    timms = [cutmix_bbox_and_lam((224, 224), np.random.beta(1, 1))[1] for _ in range(2000)]
    assert stats.binomtest(len(cuts), len(mixes)).pvalue > 1e-3
    assert stats.kstest(blends, "beta", (0.8, 0.8)).pvalue > 1e-3
    assert stats.ks_2samp(cuts, timms).pvalue > 1e-3
    assert len(set(blends)) == len(blends)


def test_turning_mixup_off_applies_to_the_very_next_batch(small):
    loader = small(recipe=Recipe(image_size=16, mixup=50, label_smoothing=0.3), outputs=OUTPUTS)
    batches, plain = iter(loader), list(small(outputs=OUTPUTS))
    assert loader.mixup_enabled
    assert not torch.equal(next(batches)[0], plain[0][0])
    loader.mixup_enabled = False
    images, targets = next(batches)
    assert torch.equal(images, plain[1][0])
    torch.testing.assert_close(targets, torch.eye(3)[plain[1][1]] * 0.7 + 0.1)


def test_repeats_spread_over_ranks_as_deits_sampler_does(small):
    loaders = [small(recipe=Recipe(image_size=16, repeats=3), batch_size=2, rank=r, world_size=3) for r in range(3)]
    images, ids = zip(*(map(torch.cat, zip(*loader, strict=True)) for loader in loaders), strict=True)
    assert len(loaders[0]) == 2
    assert ids[0].tolist() == ids[1].tolist() == ids[2].tolist()
    assert len(set(ids[0].tolist())) == 4
    assert not torch.equal(images[0], images[1])
