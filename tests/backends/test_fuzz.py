"""Corrupt masks, tables and index rows, under AddressSanitizer. FORAUG_FUZZ_ROUNDS makes a longer run."""

import os
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from dali_foraug import ForAugError, Recipe
from dali_foraug._engine.backends.levels import uint8_noise
from dali_foraug._engine.backends.native import host_bytes
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.feed.fetch import fetch
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.pack import Pack
from dali_foraug.pack.format import PARTS
from tests.backends.running import Case, run
from tests.backends.test_shapes import drawn

ROUNDS = int(os.environ.get("FORAUG_FUZZ_ROUNDS", 150))
EDGES = np.array([0, 1, 2, 255, 256, 65535, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 0x7FC00000, 0x7F800000], np.uint32)
SIDE = 19  # a vector of Pixels and a few more


def corrupt(words, random, count):
    for place in random.integers(len(words), size=count):
        nearby = (int(words[place]) + int(random.integers(-9, 10))) % 2**32
        words[place] = random.choice([nearby, nearby, random.choice(EDGES), random.integers(2**32)])


def small_case(seed):
    recipe = Recipe(image_size=SIDE, order=["paste-crop", "crop-paste"][seed % 2], crop_scale=(0.6, 1))
    return Case.of(*drawn(recipe, [((21, 37), (13, 39), 0.5, ["soft", "blocks"][seed // 2 % 2])], seed))


def test_any_mask_gives_an_image(backend):
    random = np.random.default_rng(0)
    for seed in range(ROUNDS):
        case = small_case(seed)
        corrupt(case.masks, random, random.integers(1, 40))
        assert backend(case)[0][0].shape == (SIDE, SIDE, 3)


def test_any_table_is_refused_or_stays_in_bounds(backend):
    random, outcomes = np.random.default_rng(1), Counter()
    for seed in range(3 * ROUNDS):
        case = small_case(seed)
        corrupt(case.table.view(np.uint32), random, random.integers(1, 3))
        counts = np.concatenate([case.table["background"]["count"], case.table["object"]["count"]])
        if np.any((counts > 300) & (counts <= 2**24)):
            continue  # sound, but slow
        try:
            backend(case)
            outcomes["ran"] += 1
        except ForAugError:
            outcomes["refused"] += 1
    assert min(outcomes["ran"], outcomes["refused"]) > ROUNDS / 3


@pytest.mark.slow
def test_any_operations_are_refused_or_stay_in_bounds(backend):
    recipe = Recipe(image_size=SIDE, auto_augment="rand-n4-p1", erase=1, erase_count=2)
    random, outcomes = np.random.default_rng(2), Counter()
    for seed in range(3 * ROUNDS):
        case = Case.of(*drawn(recipe, [((21, 37), (13, 39), 0.5, "soft")], seed))
        case.noise = uint8_noise(recipe) if seed % 10 else None
        corrupt(case.operations.reshape(-1).view(np.uint32), random, random.integers(1, 12))
        case.operations["values"].flat[random.integers(60)] = random.choice([-1, 1]) * 10 ** random.uniform(-2, 8)
        try:
            outcomes[backend(case)[0][0].shape] += 1
        except ForAugError:
            outcomes["refused"] += 1
    assert min(outcomes[SIDE, SIDE, 3], outcomes["refused"]) > ROUNDS / 3


def serve_corrupt_index(path, seed):
    """Rows that got past the checks at open, through the plan, the reader and the kernels. Says how far they came."""
    random = np.random.default_rng(seed)
    pack = Pack(path)
    split = pack.split("train")
    split.index = np.array(split.index)
    labels, sizes = (
        split.index["label"].copy(),
        [split.index[part]["size"].copy() for part in ("original", "background")],
    )
    corrupt(split.index.view(np.uint32), random, random.integers(1, 12))
    # What opening a pack does guarantee.
    split.index["label"], split.index["original"]["size"], split.index["background"]["size"] = labels, *sizes
    for part in PARTS:
        split.index[part]["shard"] %= len(split.shard_paths)
    split.index["foreground"]["size"] %= 2**16
    split.index["mask_size"] = np.minimum(split.index["mask_size"], split.index["foreground"]["size"])
    split.rows = split.index.take
    pack.split = lambda name: split
    feed = Feed(pack, "train", Recipe(original_prob=0.2, image_size=SIDE), batch_size=4, seed=seed)
    with np.errstate(all="ignore"):
        step = next(feed.steps(Cursor(0, 0)))
        fetched = fetch(step, split, pack.storage("train"), host_bytes)
    windows = step.jpegs["window_size"].swapaxes(0, 1)
    images = [[np.zeros((*size.clip(1, 200), 3), np.uint8) for size in each] for each in windows]
    with suppress(ForAugError):
        for name in ("simd", "cuda-on-host"):
            run(name, Case(step.table, step.operations, *images, fetched.masks.copy()))
        return "unreadable" if fetched.error else "served"
    return "refused"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_any_index_is_read_in_bounds(sanitized, drawn_pack):
    outcomes = Counter(sanitized.call(serve_corrupt_index, drawn_pack, seed) for seed in range(ROUNDS))
    assert outcomes.keys() == {"served", "unreadable", "refused"}
