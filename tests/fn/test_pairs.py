import numpy as np
import pytest
from nvidia.dali import fn
from PIL import Image

from dali_foraug import ForAugLoader, Recipe
from dali_foraug import fn as foraug
from dali_foraug.demo import FORNET
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack
from tests.fn.graphs import pipeline_of, placed, run, same, samples

decoders = pytest.mark.parametrize(("decoder", "windows"), [("dali", "1"), ("dali", "0"), ("builtin", "1")])


def pixels(file, mode="RGB"):
    return np.asarray(Image.open(file).convert(mode))


def distance(first, second):
    return np.abs(first.astype(int) - second).mean() if first.shape == second.shape else np.inf


@pytest.mark.hardware("DALI's own kernels")
@decoders
def test_it_gives_the_sources_objects_and_the_backgrounds_that_the_loader_draws(
    demo_pack, decoder, windows, device, monkeypatch
):
    if device == "cpu":  # a GPU keeps its default, which is there to avoid a crash
        monkeypatch.setenv("FORAUG_DALI_WINDOWS", windows)
    options = {"epochs": 2, "seed": 3, "decoder": decoder, "recipe": Recipe(original_prob=0.4)}
    with ForAugLoader(demo_pack, batch_size=6, outputs=["image_ids", "background_labels"], **options) as loader:
        drawn = [each for _ in range(3) for batch in loader for each in zip(*batch, strict=True)]
    served = run(lambda: foraug.pairs(demo_pack, device=device, **options), 3, batch_size=6, **placed(device))
    classes, kinds = Pack(demo_pack).classes, set()
    for (image_id, background_label), *sample in zip(drawn, *served, strict=True):
        cut_out, background, ratio, background_ratio, label = sample
        key = loader.dataset.keys[image_id]
        assert key.startswith(classes[label.item()] + "/")
        kinds.add(is_original := bool(background_label < 0))
        if is_original:
            assert (cut_out.shape, cut_out[0, 0, 3], ratio.item(), background_ratio.item()) == ((1, 1, 4), 0, 0, 0)
            assert distance(background, pixels(FORNET.parent / f"originals/train/{key}.JPEG")) < 2
            continue
        source, own_background = (
            pixels(FORNET / f"train/foregrounds/{key}.WEBP", "RGBA"),
            pixels(FORNET / f"train/backgrounds/{key}.JPEG"),
        )
        visible = source[..., 3] > 0
        assert np.array_equal(cut_out[..., 3], source[..., 3])
        assert distance(cut_out[visible], source[visible]) < 3  # a pack keeps the colours as a JPEG
        candidates = (FORNET / "train/backgrounds" / classes[background_label]).iterdir()
        assert min(distance(background, pixels(file)) for file in candidates) < 2
        assert ratio.item() == pytest.approx(source[..., 3].sum() / 255 / own_background[..., 0].size, rel=0.05)
        assert 0 < background_ratio.item() < 0.8
    assert kinds == {False, True}


@pytest.mark.hardware("DALI's own kernels")
def test_recombine_leaves_the_scheduled_originals_untouched(pack, device):
    def graph():
        objects, backgrounds, ratios, background_ratios, _ = foraug.pairs(pack, epochs=2, device=device)
        turned = fn.rotate(objects, angle=fn.random.uniform(range=[-30, 30]), fill_value=0)
        images = foraug.recombine(turned, backgrounds, foreground_ratio=ratios, background_ratio=background_ratios)
        return images, backgrounds, ratios

    pipeline, shares = pipeline_of(graph, **placed(device)), []
    for _ in range(3):
        images, backgrounds, ratios = samples(pipeline, 12)
        untouched = list(map(np.array_equal, images, backgrounds))
        assert untouched == [ratio.item() == 0 for ratio in ratios]
        shares.append(np.mean(untouched))
    assert shares == [0, pytest.approx(1 - np.cos(np.pi / 4), abs=0.12), 1]


@pytest.mark.hardware("DALI's own kernels")
def test_a_branch_on_the_ratio_recolours_the_objects_and_spares_the_originals(pack, device):
    def graph():
        objects, backgrounds, ratios, *_ = foraug.pairs(pack, recipe=Recipe(original_prob=0.5), device=device)
        new_objects, new_backgrounds = objects, backgrounds
        if ratios[0] > 0:
            colours = fn.brightness(objects[:, :, :3], brightness=0.0)
            new_objects = fn.cat(colours, objects[:, :, 3:], axis=2)
            new_backgrounds = fn.flip(backgrounds)
        return objects, backgrounds, new_objects, new_backgrounds, ratios

    served = run(graph, 2, enable_conditionals=True, **placed(device))
    for cut_out, background, new_cut_out, new_background, ratio in zip(*served, strict=True):
        assert np.array_equal(new_cut_out, cut_out * [0, 0, 0, 1] if ratio else cut_out)
        assert np.array_equal(new_background, background[:, ::-1] if ratio else background)
    assert {bool(ratio) for ratio in served[-1]} == {False, True}


@pytest.mark.parametrize("decoder", ["dali", "builtin"])
def test_it_resumes_under_the_iterator_and_validates_on_originals(pack, decoder):
    def iterator(checkpoint=None, **options):
        def graph():
            objects, backgrounds, *_, labels = foraug.pairs(pack, decoder=decoder, **options)
            return fn.resize(foraug.recombine(objects, backgrounds), size=[16, 16]), labels

        built = pipeline_of(graph, enable_conditionals=True, enable_checkpointing=True, checkpoint=checkpoint)
        return foraug.Iterator(built, ["images", "labels"])

    first = iterator(epochs=2, classes=["red"])
    next(first)
    rest = [batch["images"] for (batch,) in iterator(first.checkpoints()[0], epochs=2, classes=["red"])]
    assert same(rest, [next(first)[0]["images"] for _ in range(3)])
    assert [len(batch["labels"]) for (batch,) in iterator(split="val")] == [8, 8, 5]


def test_it_refuses_what_it_does_not_apply(pack):
    for split in "train", "val":
        pipeline_of(lambda split=split: foraug.pairs(pack, split=split, recipe=Recipe(original_prob=0, bates=3)))
    with pytest.raises(UsageError, match="does not apply the recipe's image_size or flip"):
        pipeline_of(lambda: foraug.pairs(pack, recipe=Recipe(original_prob=0, image_size=64, flip=0.2)))
    with pytest.raises(UsageError, match="does not apply the recipe's crop_scale in per_class"):
        pipeline_of(lambda: foraug.pairs(pack, epochs=2, recipe=Recipe(per_class={"red": {"crop_scale": (0.5, 1.0)}})))
    with pytest.raises(TypeError, match="outputs"):
        pipeline_of(lambda: foraug.pairs(pack, outputs=["images"]))
