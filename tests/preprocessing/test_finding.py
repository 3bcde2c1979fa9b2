"""Detectors and SAM, held to their libraries' own pre- and post-processing."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scipy import ndimage

from dali_foraug._cutouts.doubts import doubt_about
from dali_foraug._cutouts.journal import DONE, Entry, latest_entries
from dali_foraug.errors import SetupError, UsageError
from dali_foraug.preprocessing import Prompt, segment
from dali_foraug.preprocessing.masks import grow, largest_outline, merge_alike
from dali_foraug.preprocessing.models.detection import load_detector
from dali_foraug.preprocessing.models.sam import load_sam, rated_masks
from tests.preprocessing import tiny_models
from tests.preprocessing.scenes import DEMO_PHOTOS, box_mask, own_stages, save

CPU = torch.device("cpu")
PROMPTS = [[Prompt("cup", "container")], [Prompt("cat", "feline"), Prompt("feline", "carnivore")]]
BOXES = np.array([[10.0, 20, 200, 250], [150, 5, 420, 140]])


@pytest.fixture(scope="module")
def photos():
    return [Image.open(DEMO_PHOTOS / "train" / name) for name in ("cup/espresso.JPEG", "cat/chelsea.JPEG")]


@pytest.mark.parametrize(
    ("name", "text", "threshold"),
    [("grounding_dino", "a feline, a type of carnivore.", 0.3), ("owl_vit", "a photo of a feline", 0.5)],
)
def test_boxes_are_those_of_transformers(tiny, photos, name, text, threshold):
    detector = load_detector(tiny(name), threshold, CPU)
    processor = transformers.AutoProcessor.from_pretrained(tiny(name))
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(tiny(name))
    photo = photos[1]
    with torch.no_grad():
        output = model(**processor(images=photo, text=text, return_tensors="pt"))
    (result,) = processor.post_process_grounded_object_detection(
        output, threshold=threshold, target_sizes=[photo.size[::-1]]
    )
    expected = result["boxes"][result["scores"].argsort(descending=True, stable=True)].numpy().clip(0, photo.size * 2)
    assert len(expected)
    np.testing.assert_allclose(detector.detect([photo], PROMPTS[1:])[0][1], expected, atol=0.05)

    # In a batch with unequal numbers of prompts, and photos of one size, so that none is padded.
    found = detector.detect([photos[0].resize(photo.size), photo], PROMPTS)
    assert list(map(len, found)) == [1, 2]
    np.testing.assert_allclose(found[1][1], expected, atol=0.05)


def assert_same_masks(masks, candidates, most_different=0.002):
    expected = np.stack([largest_outline(three.any(axis=0)) for three in np.asarray(candidates)])
    assert 0.01 < expected.mean() < 0.99
    assert (masks != expected).mean() < most_different


def test_sam_from_transformers(tiny, photos):
    sam = load_sam(tiny("sam"), CPU)
    processor = transformers.SamProcessor(
        transformers.SamImageProcessorPil(size={"longest_edge": 128}, pad_size={"height": 128, "width": 128})
    )
    model = transformers.SamModel.from_pretrained(tiny("sam"))
    for photo, embedding in zip(photos, sam.embed(photos), strict=True):
        inputs = processor(photo, input_boxes=[BOXES.tolist()], return_tensors="pt")
        with torch.no_grad():
            logits = model(inputs.pixel_values, input_boxes=inputs.input_boxes.float()).pred_masks
        (candidates,) = processor.post_process_masks(logits, inputs.original_sizes, inputs.reshaped_input_sizes)
        assert_same_masks(sam.mask(embedding, BOXES), candidates)


@pytest.mark.parametrize(("max_side", "side"), [(129, 256), (128, 128)])
def test_sam_2_at_its_own_size_and_at_half_for_small_photos(tiny, photos, max_side, side):
    sam = load_sam(tiny("sam2"), CPU, max_side)
    processor = transformers.Sam2Processor(transformers.Sam2ImageProcessor(size={"height": side, "width": side}))
    config = transformers.Sam2Config.from_pretrained(tiny("sam2"))
    config.prompt_encoder_config.image_size = side
    config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
    model = transformers.Sam2Model.from_pretrained(tiny("sam2"), config=config)
    for photo, embedding in zip(photos, sam.embed(photos), strict=True):
        inputs = processor(photo, input_boxes=[BOXES.tolist()], return_tensors="pt")
        with torch.no_grad():
            output = model(inputs.pixel_values, input_boxes=inputs.input_boxes, multimask_output=False)
        (candidates,) = processor.post_process_masks(output.pred_masks, inputs.original_sizes)
        assert rated_masks(sam, embedding, BOXES)[1] == pytest.approx(output.iou_scores.ravel().tolist(), abs=0.01)
        assert_same_masks(sam.mask(embedding, BOXES), candidates, 0.04)  # it resizes photo and logits otherwise


def test_sam_from_an_official_checkpoint(tmp_path, photos, monkeypatch):
    import segment_anything

    model = tiny_models.official_sam()
    torch.save(model.state_dict(), tmp_path / "sam.pth")
    monkeypatch.setitem(segment_anything.sam_model_registry, "vit_b", tiny_models.official_sam)
    sam = load_sam(tmp_path / "sam.pth", CPU)
    predictor = segment_anything.SamPredictor(model)
    predictor.set_image(np.asarray(photos[0]))
    assert_same_masks(sam.mask(sam.embed(photos)[0], BOXES), [predictor.predict(box=box)[0] for box in BOXES])


def test_the_wrong_model_is_refused(tiny, tmp_path):
    with pytest.raises(UsageError, match=r"of the type sam\. Use one of grounding-dino, owlvit"):
        load_detector(tiny("sam"), None, CPU)
    with pytest.raises(SetupError, match=r"cannot load the SAM model .*owl_vit"):
        load_sam(tiny("owl_vit"), CPU)
    with pytest.raises(SetupError, match="no such file"):
        load_sam(tmp_path / "absent.pth", CPU)
    torch.save({"other": torch.zeros(1)}, tmp_path / "other.pth")
    with pytest.raises(SetupError, match=r"other\.pth .*official \.pth"):
        load_sam(tmp_path / "other.pth", CPU)


def test_the_largest_outline_loses_specks_and_holes():
    ring = box_mask() & ~box_mask((40, 25, 50, 35))
    assert np.array_equal(largest_outline(ring | box_mask((0, 0, 5, 5))), box_mask())
    assert not largest_outline(np.zeros((4, 4), bool)).any()


def test_masks_merge_from_an_iou_of_nine_tenths():
    whole, at_limit, below = (box_mask((0, 0, width, 10)) for width in (100, 90, 89))
    merged = merge_alike([at_limit, np.zeros_like(whole), whole, below])
    assert [mask.sum() for mask in merged] == [1000, 890]


def test_growing_is_by_euclidean_distance():
    assert np.array_equal(grow(box_mask(), 18), ndimage.distance_transform_edt(~box_mask()) <= 18)


def test_a_mask_that_sam_2_rates_low_is_doubtful(tiny, photos, tmp_path):
    class OneBox:
        def detect(self, photos, prompts):
            return [[BOXES[:1]]]

    save(photos[1], tmp_path / "photos/cat/a.png")
    settings = own_stages(detector=OneBox(), sam=tiny("sam2"), infill="none", grow=18)
    report = segment(tmp_path / "photos", tmp_path / "out", settings, progress=False)
    (entry,) = latest_entries(tmp_path / "out").values()
    sam = load_sam(tiny("sam2"), CPU, 512)
    (rating,) = rated_masks(sam, sam.embed(photos[1:])[0], BOXES[:1])[1]
    assert entry.predicted_iou == round(rating, 3) < 0.9 and report.doubtful == 1
    assert "SAM rates" in doubt_about(Entry(DONE, 0.3, predicted_iou=0.89)).reason
    assert doubt_about(Entry(DONE, 0.3, predicted_iou=0.91)) is None
