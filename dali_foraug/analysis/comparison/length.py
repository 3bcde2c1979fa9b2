"""Chooses the batch size and the length of training from the number of photos. docs/results.md has the trials."""

import math

_SMALLEST_BATCH, _LARGEST_BATCH = 16, 128
_USUAL_EPOCHS = 10
_LEAST_STEPS, _MOST_STEPS = 200, 20_000
_FROM_SCRATCH_FACTOR = 5


def batch_size_for(photos: int) -> int:
    """The greatest power of two within twice the square root: 16 up to 255 photos, and 128 from 4,096."""
    return min(max(1 << int(math.log2(2 * math.sqrt(photos))), _SMALLEST_BATCH), _LARGEST_BATCH, photos)


def least_steps(from_scratch: bool) -> int:
    return _LEAST_STEPS * (_FROM_SCRATCH_FACTOR if from_scratch else 1)


def epochs_for(steps_per_epoch: int, from_scratch: bool) -> int:
    factor = _FROM_SCRATCH_FACTOR if from_scratch else 1
    steps = factor * min(max(_USUAL_EPOCHS * steps_per_epoch, _LEAST_STEPS), _MOST_STEPS)
    return -(-steps // steps_per_epoch)
