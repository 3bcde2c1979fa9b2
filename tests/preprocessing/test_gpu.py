"""Each stage on CUDA, against itself on the CPU. Tiny random models: nothing is downloaded."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

from dali_foraug.preprocessing import Concept, Prompt
from tests.preprocessing import tiny_models
from tests.preprocessing.scenes import Names, box_mask, files_of, scene, write_scenes

pytestmark = pytest.mark.gpu

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
PHOTOS = [scene(0), scene(1, size=(90, 120))]


def needs(*modules):
    for module in modules:
        pytest.importorskip(module)


@contextmanager
def in_half_precision():
    seen = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear):
            seen.add((output.device.type, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield
    assert (CUDA.type, torch.float16) in seen


@pytest.mark.parametrize("name", ["grounding_dino", "owl_vit"])
def test_detectors(tiny, name):
    needs("transformers")
    from dali_foraug.preprocessing.models.detection import load_detector

    prompts = [[Prompt("cup", "container")], [Prompt("cat", "feline"), Prompt("feline")]]
    with in_half_precision():
        found = load_detector(tiny(name), 0.01, CUDA).detect(PHOTOS, prompts)
    expected = load_detector(tiny(name), 0.01, CPU).detect(PHOTOS, prompts)
    # Near ties may fall the other way, so most boxes, not all, must have a twin.
    distances = [
        np.abs(ours[:, None] - theirs).max(axis=2).min(axis=0)
        for own, others in zip(found, expected, strict=True)
        for ours, theirs in zip(own, others, strict=True)
    ]
    assert np.median(np.concatenate(distances)) < 1


@pytest.mark.parametrize("name", ["sam", "sam2", "official"])
def test_sam(tiny, name):
    needs("segment_anything" if name == "official" else "transformers", "cv2")
    from dali_foraug.preprocessing.models.sam import OfficialSam, load_sam

    def load(device):
        return (
            OfficialSam(tiny_models.official_sam().to(device)) if name == "official" else load_sam(tiny(name), device)
        )

    sam = load(CUDA)
    with in_half_precision():
        embedding = sam.embed(PHOTOS)[1]
    # The embeddings are compared, since one pixel can change which of a random mask's outlines is the largest.
    for found, expected in zip(embedding.features, load(CPU).embed(PHOTOS)[1].features, strict=True):
        assert (found.cpu() - expected).norm() < 0.05 * expected.norm()
    masks = sam.mask(embedding, np.array([[10.0, 10, 60, 80], [30, 40, 85, 110]]))
    assert masks.shape == (2, 120, 90) and 0 < masks.mean() < 1


def test_classifiers(tiny):
    needs("timm")
    from dali_foraug.preprocessing.models.selection import TimmEnsemble

    def probabilities(device):
        return TimmEnsemble([tiny("classifier")], device).probabilities(PHOTOS, [Concept("", (), (*range(500),))] * 2)

    with in_half_precision():
        found = probabilities(CUDA)
    np.testing.assert_allclose(found, probabilities(CPU), atol=0.02)


def test_lama(tiny):
    from dali_foraug.preprocessing.models.infill import Lama

    found, expected = (Lama(tiny("lama"), device).infill(PHOTOS[:1], [box_mask()])[0] for device in (CUDA, CPU))
    np.testing.assert_allclose(np.asarray(found, int), expected, atol=2)


def test_the_eraser(sdxl):
    from dali_foraug.preprocessing.models.infill import AttentiveEraser

    with in_half_precision():
        (filled,) = AttentiveEraser(sdxl, CUDA).infill(PHOTOS[:1], [box_mask()])
    assert filled.size == PHOTOS[0].size and np.asarray(filled).std() > 1


def test_a_whole_run_uses_the_gpu_unasked_and_is_the_same_in_shards(tiny, tmp_path):
    needs("transformers", "cv2", "tqdm")
    from dali_foraug.preprocessing import Settings, segment

    photos = write_scenes(tmp_path / "photos", [f"cup/{n}" for n in range(10)])
    models = {"detector": tiny("grounding_dino"), "sam": tiny("sam"), "infill_model": tiny("lama")}
    settings = Settings(**models, prompts=Names("cup", "container"), grow=0, classifiers=())
    with in_half_precision():
        report = segment(photos, tmp_path / "whole", settings)
    assert report.done and not report.failed
    for index in range(2):
        segment(photos, tmp_path / "shards", settings, shard=(index, 2))
    assert files_of(tmp_path / "shards") == files_of(tmp_path / "whole")
