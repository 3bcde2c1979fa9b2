import numpy as np
import pytest
from nvidia.dali import fn

from dali_foraug import Recipe
from dali_foraug import fn as foraug
from tests.fn.graphs import decoded, pair_files, pipeline_of, run

conditionals = pytest.mark.parametrize("enable_conditionals", [False, True])


def transforms(device, decoder="cpu"):
    foregrounds, backgrounds = decoded(*pair_files(), decoder)
    ratio = fn.random.uniform(range=[0.05, 0.3], seed=3)
    if device == "gpu":
        foregrounds, backgrounds, ratio = foregrounds.gpu(), backgrounds.gpu(), ratio.gpu()
    images, masks = foraug.recombine(
        foregrounds, backgrounds, foreground_ratio=ratio, background_ratio=0.1, seed=4, return_masks=True
    )
    return images, masks, foraug.augment(backgrounds, seed=5)


def branched(device):
    images = transforms(device)[0]
    if fn.random.coin_flip(probability=0.1, seed=6):
        images = foraug.augment(images, recipe=Recipe(three_augment=False), seed=7)
    return images


def reader(pack, device, decoder="dali"):
    return foraug.reader(pack, recipe=Recipe(image_size=32), epochs=2, device=device, decoder=decoder)


def devices_of(graph, **options):
    """Without a GPU, DALI checks each operator's arguments and input devices, and can go no further."""
    return [node.device for node in pipeline_of(graph, **options)._graph_out]


@conditionals
def test_gpu_graphs_can_be_defined(pack, enable_conditionals):
    options = {"enable_conditionals": enable_conditionals}
    assert devices_of(lambda: reader(pack, "gpu"), **options) == ["gpu", "cpu"]
    assert devices_of(lambda: reader(pack, "gpu", "builtin"), **options) == ["gpu", "cpu"]
    assert devices_of(lambda: foraug.pairs(pack, epochs=2, device="gpu"), **options) == ["gpu"] * 2 + ["cpu"] * 3
    assert devices_of(lambda: transforms("gpu"), **options) == ["gpu"] * 3
    assert devices_of(lambda: transforms("gpu", "mixed"), **options) == ["gpu"] * 3


def test_a_gpu_branch_can_be_defined():
    assert devices_of(lambda: branched("gpu"), enable_conditionals=True) == ["gpu"]


def assert_gpu_matches_cpu(graph, mean_error, **options):
    # DALI finds a lambda's source by its line, and cannot tell two on one line apart.
    on_gpu = run(lambda: graph("gpu"), 6, device_id=0, **options)
    on_cpu = run(lambda: graph("cpu"), 6, **options)
    for outputs, wanted in zip(on_gpu, on_cpu, strict=True):
        errors = [np.abs(a.astype(int) - b).mean() for a, b in zip(outputs, wanted, strict=True)]
        assert max(errors) <= mean_error


@pytest.mark.gpu_dali
@pytest.mark.hardware("DALI's own kernels")
@conditionals
def test_transforms_on_the_gpu_match_the_cpu(enable_conditionals):
    assert_gpu_matches_cpu(transforms, 0.1, enable_conditionals=enable_conditionals)


@pytest.mark.gpu_dali
@pytest.mark.hardware("DALI's own kernels")
def test_a_branch_on_the_gpu_matches_the_cpu():
    assert_gpu_matches_cpu(branched, 0.1, enable_conditionals=True)


@pytest.mark.gpu_dali
@pytest.mark.hardware("DALI's own kernels", "nvJPEG")
def test_the_mixed_decoder_keeps_alpha():
    assert_gpu_matches_cpu(lambda device: transforms(device, "mixed" if device == "gpu" else "cpu")[1], 0.1)


@pytest.mark.gpu_dali
def test_the_reader_on_the_gpu_matches_the_cpu(pack):
    assert_gpu_matches_cpu(lambda device: reader(pack, device)[0], 2)  # the two JPEG decoders round differently
    assert_gpu_matches_cpu(lambda device: reader(pack, device)[1], 0)


@pytest.mark.gpu_dali
def test_the_reader_with_the_built_in_decoder_gives_the_cpus_bytes_on_the_gpu(pack):
    assert_gpu_matches_cpu(lambda device: reader(pack, device, "builtin"), 0)


@pytest.mark.gpu_dali
@conditionals
def test_augment_on_the_gpu_gives_the_cpus_bytes(pack, enable_conditionals):
    def graph(device):
        images = reader(pack, "cpu")[0]
        return foraug.augment(images.gpu() if device == "gpu" else images, recipe=Recipe(erase=0.5), seed=3)

    assert_gpu_matches_cpu(graph, 0, enable_conditionals=enable_conditionals)


@pytest.mark.gpu_dali
def test_boxes_on_the_gpu_are_the_cpus(pack):
    assert_gpu_matches_cpu(lambda device: foraug.reader(pack, epochs=2, device=device, outputs=["boxes"]), 0)
