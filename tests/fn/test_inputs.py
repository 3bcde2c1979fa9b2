import numpy as np
import pytest
from nvidia.dali import fn

from dali_foraug import fn as foraug
from dali_foraug.errors import UsageError
from tests.fn.graphs import decoded, fed, needs_webp_alpha, pair_files, pipeline_of, run, same

RGB = np.random.default_rng(0).integers(0, 256, (24, 30, 3), np.uint8)
RGBA = np.full((8, 9, 4), 200, np.uint8)


def as_foregrounds(images, **options):
    return foraug.recombine(images, fed(RGB), **options)


def as_backgrounds(images, **options):
    return foraug.recombine(fed(RGBA), images, **options)


def as_images(images, **options):
    return foraug.augment(images, **options)


every_input = pytest.mark.parametrize("use", [as_foregrounds, as_backgrounds, as_images])


@every_input
@pytest.mark.parametrize("make", [lambda: fn.readers.file(files=pair_files()[1]), lambda: RGB])
def test_anything_but_one_node_is_refused(use, make):
    with pytest.raises(UsageError, match=f"{use.__name__[3:]} must be one output of a DALI operator"):
        pipeline_of(lambda: use(make()))


@every_input
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fed(RGB.astype(np.float32)), "takes uint8 HWC images"),
        (lambda: fed(RGB[..., :1].copy()), r"must be HWC images with 3.* channels, not of shape \[24, 30, 1\]"),
        (lambda: fed(RGB[..., 0].copy()), r"not of shape \[24, 30\]"),
        (lambda: fed(RGB[:0]), r"not of shape \[0, 30, 3\]"),
        (lambda: fn.transpose(fed(RGB[:, :3].copy(), "HWC"), perm=[2, 0, 1]), "must be HWC images.*CHW"),
        (lambda: fn.readers.file(files=pair_files()[1])[0], "Pass what fn.decoders.image gives"),
    ],
)
def test_wrong_dtypes_shapes_and_layouts_are_refused(use, make, message):
    with pytest.raises(RuntimeError, match=message):
        run(lambda: use(make()))


def test_swapped_inputs_are_refused():
    with pytest.raises(RuntimeError, match="backgrounds must be HWC images with 3 channels"):
        run(lambda: foraug.recombine(fed(RGB), fed(RGBA)))


def test_inputs_on_two_devices_are_refused():
    with pytest.raises(UsageError, match=r"different devices. Call \.gpu\(\)"):
        pipeline_of(lambda: foraug.recombine(fed(RGBA), fed(RGB).gpu()))


@pytest.mark.parametrize(
    "make", [lambda: -0.1, lambda: "big", lambda: fed(np.float32("nan")), lambda: fed(np.float32([0.1, 0.2]))]
)
def test_a_bad_ratio_is_named(make):
    with pytest.raises((RuntimeError, UsageError), match=r"background_ratio(=| must be one number)"):
        run(lambda: as_foregrounds(fed(RGBA), background_ratio=make()))


@pytest.mark.parametrize("use", [as_backgrounds, as_images])
def test_seeds(use):
    def outputs(own_seed, pipeline_seed, **options):
        return run(lambda: use(fed(RGB), seed=own_seed), 2, seed=pipeline_seed, **options)[0]

    first = outputs(None, 1)
    assert len({each.tobytes() for each in first}) == 16
    assert same(first, outputs(None, 1, num_threads=1)) and not same(first, outputs(None, 2))
    assert same(outputs(7, 1), outputs(7, 2)) and not same(outputs(7, 1), outputs(8, 1))
    assert not same(*run(lambda: (use(fed(RGB)), use(fed(RGB)))))


@needs_webp_alpha
def test_a_dali_checkpoint_restores_the_draws():
    def graph():
        return foraug.augment(foraug.recombine(*decoded(*pair_files())))

    first = pipeline_of(graph, enable_checkpointing=True)
    first.run()
    second = pipeline_of(graph, enable_checkpointing=True, seed=2, checkpoint=first.checkpoint())
    assert same(first.run()[0], second.run()[0])
