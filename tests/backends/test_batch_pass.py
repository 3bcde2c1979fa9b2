"""The pass that normalises and mixes a batch gives torch's bytes."""

import numpy as np
import pytest
import torch

from dali_foraug._engine.backends.native import BATCH_PASS
from dali_foraug.loader.batch_pass import DTYPES
from tests.backends.running import PassCase

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def passed(backend, images, channels_last, transformed=None, **fields):
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    record = np.zeros((), BATCH_PASS)
    record["count"], _, record["height"], record["width"] = images.shape
    record["type"], record["channels_last"] = DTYPES.index(images.dtype), channels_last
    for name, value in fields.items():
        record[name] = value
    laid_out = [
        None if each is None else each.permute(order).flatten().view(torch.uint8).numpy()
        for each in (images, transformed)
    ]
    result = torch.from_numpy(backend(PassCase(record, *laid_out))).view(images.dtype)
    return result.view(images.permute(order).shape).permute(*np.argsort(order))


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 3, 8, 8), (7, 3, 9, 75), (4, 3, 90, 7)])
def test_normalising_and_mixing(backend, shape, dtype, channels_last):
    levels = 1.2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 0.1
    images = ((levels * 255).round().clamp(0, 255) if dtype == torch.uint8 else (levels - MEAN) / STD).to(dtype)
    normalising = {"transformed": levels, "mean": MEAN.ravel(), "std": STD.ravel()}
    for given, options in (images, {}), (torch.zeros_like(images), normalising):
        for weight in 0.19, 0.5, 0.7:
            blended = images.float().lerp(images.float().flip(0), weight)
            ours = passed(backend, given, channels_last, bottom=shape[2], right=shape[3], weight=weight, **options)
            assert_equal(ours, (blended.round() if dtype == torch.uint8 else blended).to(dtype))
        cut = images.clone()
        cut[:, :, 2:8, 3:-1] = images.flip(0)[:, :, 2:8, 3:-1]
        box = {"top": 2, "bottom": 8, "left": 3, "right": shape[3] - 1}
        assert_equal(passed(backend, given, channels_last, swaps=True, **box, **options), cut)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_value_and_every_tie_rounds_as_in_torch(backend, dtype):
    values = torch.arange(-(2**15), 2**15).short().view(dtype).float()
    values[values.abs() < 1e-30] = 0  # a GPU flushes float32's subnormals
    floats = torch.stack([values, values.lerp(values.roll(1), 0.5), values * 1.0003]).view(1, 3, 64, -1)
    assert_equal(passed(backend, torch.zeros_like(floats, dtype=dtype), False, floats, std=1), floats.to(dtype))
    pair = torch.cat([floats, floats.roll(3)]).to(dtype)
    assert_equal(passed(backend, pair, False, bottom=64, right=1024, weight=0.3), pair.lerp(pair.flip(0), 0.3))
