"""The built-in decoder against Pillow, byte for byte, and on hostile bytes. FORAUG_FUZZ_ROUNDS makes a longer run."""

import io
import warnings
from collections import Counter
from itertools import islice, product

import numpy as np
import pytest
import torch
from PIL import Image

from dali_foraug import ForAugError, ForAugLoader, Recipe
from dali_foraug._engine.decoders import installed_decoders
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.order import Cursor
from dali_foraug._packing.conversion.jpeg import plain_jpeg
from dali_foraug.demo import FORNET
from dali_foraug.pack import Pack
from dali_foraug.pack.format import SEEK_HEADER
from tests.backends.running import EncodedCase, run
from tests.backends.test_fuzz import ROUNDS, corrupt
from tests.pack.pictures import decode, encode

KINDS = ("grey", "4:4:4", "4:2:2", "4:2:0")


def generated(random, kind, height, width, **options):
    """Patches of noise, black and white, strong colours and one flat colour, which need the most and the least bits."""
    noise = random.integers(0, 256, (height, width, 3), np.uint8)
    styles = [noise, noise[..., :1] // 128 * 255, noise // 128 * 255, noise[:1, :1]]
    choice = random.integers(4, size=(height // 12 + 1, width // 12 + 1, 1)).repeat(12, 0).repeat(12, 1)
    image = Image.fromarray(np.choose(choice[:height, :width], styles))
    if kind == "grey":
        return encode(image.convert("L"), **options)
    return encode(image, subsampling=kind, **options)


def seekable(jpeg):
    return *plain_jpeg(jpeg), Image.open(io.BytesIO(jpeg)).size[::-1]


def random_window(random, size):
    (top, bottom), (left, right) = (sorted(random.choice(side + 1, 2, replace=False)) for side in size)
    return top, left, bottom - top, right - left


def assert_windows_equal_pillows(backend, jpegs, windows_each=3):
    random = np.random.default_rng(0)
    for jpeg in jpegs:
        file, expected = seekable(jpeg), decode(jpeg)
        windows = [(0, 0, *file[2])] + [random_window(random, file[2]) for _ in range(windows_each - 1)]
        images, _ = backend(EncodedCase.of_windows([file] * len(windows), windows))
        for image, (top, left, height, width) in zip(images, windows, strict=True):
            np.testing.assert_array_equal(image, expected[top : top + height, left : left + width])


def test_the_bundled_photos(backend):
    assert_windows_equal_pillows(backend, [path.read_bytes() for path in sorted(FORNET.parent.rglob("*.JPEG"))[::4]])


def test_the_real_photos(real_data, backend):
    paths = sorted(real_data.rglob("*.JPEG"))
    assert paths
    assert_windows_equal_pillows(backend, [path.read_bytes() for path in paths[::15]], 2)


@pytest.mark.slow
def test_all_real_photos_in_the_shipped_library(real_data, shipped):
    jpegs = [path.read_bytes() for path in sorted(real_data.rglob("*.JPEG"))]
    assert_windows_equal_pillows(shipped, jpegs, 4)


@pytest.mark.parametrize("kind", KINDS)
def test_narrow_and_low_images(backend, kind):
    random = np.random.default_rng(1)
    sizes = [*product([1, 2, 3, 17], range(1, 6)), *product(range(1, 6), [6, 16, 65])]
    assert_windows_equal_pillows(backend, [generated(random, kind, *size, quality=90) for size in sizes])


def test_every_quality_with_standard_and_optimised_tables(backend):
    random = np.random.default_rng(2)
    jpegs = [
        generated(random, KINDS[quality % 4], *random.integers(9, 90, 2), quality=quality, optimize=quality % 3 == 0)
        for quality in range(1, 101)
    ]
    assert_windows_equal_pillows(backend, jpegs, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_restart_markers(backend, kind):
    random = np.random.default_rng(3)
    intervals = [{"restart_marker_blocks": count} for count in (1, 2, 3, 4, 8, 11, 1000)] + [{"restart_marker_rows": 1}]
    jpegs = [generated(random, kind, 40, 150, quality=95, **each) for each in intervals]
    closed = jpegs[0][:-2] + b"\xff\xd7\xff\xd9"  # as some cameras do
    assert_windows_equal_pillows(backend, [*jpegs, closed], 4)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_whose_streams_end_far_apart(backend, kind):
    """The CPU decodes several rows at once, and those that are flat must wait for one that is noise."""
    random = np.random.default_rng(8)
    is_noisy = (random.random(25) < 0.2).repeat(16)[:, None, None]
    image = Image.fromarray(np.where(is_noisy, random.integers(0, 256, (400, 150, 3), np.uint8), 90))
    jpeg = encode(image.convert("L"), quality=100) if kind == "grey" else encode(image, subsampling=kind, quality=100)
    assert_windows_equal_pillows(backend, [jpeg], 6)


def test_a_table_of_its_own_for_each_component(backend):
    """The red component gets a copy of the blue one's Huffman tables, under other names."""
    steps = [[step] * 64 for step in (2, 9, 5)]
    jpeg = generated(np.random.default_rng(4), "4:2:0", 50, 100, qtables=steps, optimize=True)
    header, scan = np.frombuffer(plain_jpeg(jpeg).seek_table, SEEK_HEADER, 1)[0], jpeg.index(b"\xff\xda")
    copies = b"".join(
        bytes([name]) + jpeg[start : start + 16 + sum(jpeg[start : start + 16])]
        for name, start in ((0x02, header["dc"][2]), (0x13, header["ac"][2]))
    )
    segment = b"\xff\xc4" + (len(copies) + 2).to_bytes(2, "big") + copies
    jpeg = jpeg[:scan] + segment + jpeg[scan : scan + 10] + b"\x23" + jpeg[scan + 11 :]
    header = np.frombuffer(plain_jpeg(jpeg).seek_table, SEEK_HEADER, 1)[0]
    assert [len(set(header[field])) for field in ("quantisers", "dc", "ac")] == [3, 3, 3]
    assert_windows_equal_pillows(backend, [jpeg])


def test_more_segments_and_rows_than_a_grid_has_threads(backend):
    assert_windows_equal_pillows(backend, [generated(np.random.default_rng(5), "grey", 33_000, 65, quality=5)], 1)


@pytest.mark.parametrize("options", [{}, {"order": "crop-paste", "crop": "simple"}])
def test_from_the_pack_to_the_batch_every_back_end_equals_the_default_loader(backend, photo_pack, options):
    recipe = Recipe(original_prob=0.3, image_size=64, **options)
    steps = Feed(Pack(photo_pack), "train", recipe, batch_size=6).fetched(Cursor(0, 0))
    common = {"batch_size": 6, "device": "cpu", "dtype": torch.uint8, "outputs": ("images", "masks")}
    with ForAugLoader(photo_pack, recipe=recipe, decoder=installed_decoders()[0], **common) as loader:
        expected = list(islice((batch for _ in range(3) for batch in loader), 3))
    for (images, masks), fetched in zip(expected, steps, strict=False):
        ours = backend(EncodedCase(fetched.encoded(), channels_last=False))
        np.testing.assert_array_equal(ours[0], images)
        np.testing.assert_array_equal(ours[1], masks)


def small_jpeg(random):
    options = {"quality": int(random.integers(1, 101)), "restart_marker_blocks": int(random.integers(3))}
    height = random.integers(1, random.choice([40, 40, 160]))  # the last has more rows of MCUs than the CPU keeps
    return generated(random, random.choice(KINDS), height, random.integers(1, 140), **options)


def damaged(random, data):
    data = np.frombuffer(data, np.uint8).copy()
    for start in random.integers(len(data), size=random.choice([1, 1, 2, 30])):
        data[start : start + random.choice([1, 1, 1, 300])] = random.choice(
            [0, 255, 0xD0, *random.integers(256, size=3)]
        )
    return data.tobytes()


def test_any_bytes_and_any_seek_table_are_refused_or_stay_in_bounds(backend):
    random, outcomes = np.random.default_rng(6), Counter()
    for _ in range(4 * ROUNDS):
        jpeg, table, size = seekable(small_jpeg(random))
        window, harm = random_window(random, size), random.integers(5)
        if harm in (0, 1):
            jpeg = damaged(random, jpeg)
        if harm == 2:
            jpeg = random.bytes(len(jpeg))[: random.integers(len(jpeg) // 2, len(jpeg))]
        if harm in (1, 3):
            table = np.frombuffer(table, np.uint32).copy()
            corrupt(table, random, random.integers(1, 6))
        case = EncodedCase.of_windows([(jpeg, bytes(table), size)], [window])
        if harm == 4:
            corrupt(case.work.jpegs.reshape(-1).view(np.uint32), random, 1)
        try:
            assert backend(case)[0][0].shape == (*window[2:], 3)
            outcomes["ran"] += 1
        except ForAugError:
            outcomes["refused"] += 1
    assert min(outcomes["ran"], outcomes["refused"]) > ROUNDS / 2


def keep_or_refuse(seed):
    """Says whether packing keeps a damaged JPEG. If so, Pillow must read it, and to the decoder's very pixels."""
    random = np.random.default_rng(seed)
    plain = plain_jpeg(damaged(random, small_jpeg(random)))
    if not plain:
        return "refused"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            Image.open(io.BytesIO(plain.jpeg))
        except OSError:
            return "refused"  # packing has Pillow read the header first
        for name in ("simd", "portable"):
            assert_windows_equal_pillows(lambda case, name=name: run(name, case), [plain.jpeg], 2)
    return "kept"


@pytest.mark.slow
def test_a_damaged_jpeg_keeps_its_bytes_only_if_it_decodes_as_in_pillow():
    outcomes = Counter(map(keep_or_refuse, range(20 * ROUNDS)))
    assert min(outcomes["kept"], outcomes["refused"]) > ROUNDS


def test_making_a_seek_table_stays_in_bounds(sanitized):
    random = np.random.default_rng(7)
    results = [sanitized.call(plain_jpeg, damaged(random, small_jpeg(random))) for _ in range(4 * ROUNDS)]
    assert any(results) and not all(results)
