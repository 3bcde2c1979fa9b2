"""Lists of packs and `backgrounds=`, through every door. Flat colours say where a sample's pixels came from."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from dali_foraug import PackError, Recipe
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack
from tests.fn.manual import run_blocks
from tests.pack.mixtures import KEYS, LONE_BACKGROUNDS, SIDE, colour, draw_packs
from tests.trainers.script_flags import args_of

PLAIN = Recipe(image_size=SIDE, original_prob=0, three_augment=False, color_jitter=0, feather=0, bates=0)
PLAIN = replace(PLAIN, crop_scale=(1, 1), crop_ratio=(1, 1), size_jitter=0)


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    return draw_packs(tmp_path_factory.mktemp("mixtures"))


@pytest.fixture
def both(packs):
    return [packs["pets"], packs["farm"]]


def sources(*names):
    return [(name, key) for name in names for key in KEYS[name]["train"]]


def source_of(pixel, candidates, part):
    (found,) = (each for each in candidates if np.abs(np.subtract(colour(*each, part), pixel.numpy())).max() <= 4)
    return found


def samples(loader):
    return [sample for batch in loader for sample in zip(*batch, strict=True)]


def test_objects_keep_their_labels_on_the_backgrounds_of_both_packs(small, both, decoder):
    outputs = ("images", "image_ids", "labels", "background_labels")
    loader = small(both, recipe=PLAIN, outputs=outputs, epoch_size=160, decoder=decoder)
    objects, classes, met = sources("pets", "farm"), loader.dataset.classes, set()
    backgrounds = objects + [(name, key) for name, (key,) in LONE_BACKGROUNDS.items()]
    for image, image_id, label, background_label in samples(loader):
        name, key = source_of(image[:, SIDE // 2, SIDE // 2], objects, "foreground")
        other_name, other_key = source_of(image[:, 0, 0], backgrounds, "background")
        assert (name, key) == objects[image_id] and key == loader.dataset.keys[image_id]
        assert [classes[label], classes[background_label]] == [key.split("/")[0], other_key.split("/")[0]]
        met.add((name, other_name))
    assert len(met) == 4


def test_format_1_beside_format_2_gives_what_its_copy_does(small, packs, drawn_pack, seekable_pack):
    old, new = (small([packs["pets"], each], backgrounds=each) for each in (drawn_pack, seekable_pack))
    next(iter(old))
    new.load_state_dict(old.state_dict())
    old.load_state_dict(old.state_dict())
    torch.testing.assert_close(list(old), list(new), rtol=0, atol=0)


def test_one_pack_in_a_list_is_that_pack(small, drawn_pack):
    listed, alone = small([drawn_pack]), small(drawn_pack)
    torch.testing.assert_close(list(listed), list(alone), rtol=0, atol=0)
    assert listed.state_dict() == alone.state_dict() and alone.state_dict()["backgrounds"] is None


def test_a_state_names_every_pack_and_the_backgrounds(small, packs, both):
    saved = small(both, backgrounds=packs["scenes"])
    state = json.loads(json.dumps(saved.state_dict()))
    small(both, backgrounds=packs["scenes"]).load_state_dict(state)
    for name, pack, backgrounds in [
        ("pack", both[::-1], packs["scenes"]),
        ("pack", both[:1], packs["scenes"]),
        ("backgrounds", both, packs["floors"]),
        ("backgrounds", both, None),
    ]:
        with pytest.raises(UsageError, match=f"saved with {name}="):
            small(pack, backgrounds=backgrounds, batch_size=2).load_state_dict(state)
    with pytest.raises(UsageError, match="saved with backgrounds=None"):
        saved.load_state_dict(small(both).state_dict())


def test_a_pack_without_originals_is_always_recombined(small, packs, caplog):
    joined, recipe = [packs["things"], packs["pets"]], Recipe.evaluation(image_size=16, original_prob=0.999)
    with pytest.raises(UsageError, match=r"has no original, and original_prob=1 serves only originals.*subset="):
        small(joined, recipe=None, training=False)
    loader = small(joined, recipe=recipe, training=False, outputs=["background_labels"])
    assert [bool(label >= 0) for (label,) in samples(loader)] == [True] * 3 + [False] * 3
    assert "3 image(s)" in caplog.text


@pytest.mark.parametrize("damaged", ["farm", "scenes"])
def test_an_error_names_the_file_and_key_of_the_right_pack(small, packs, tmp_path, damaged):
    paths = packs | {damaged: shutil.copytree(packs[damaged], tmp_path / damaged)}
    shard = tmp_path / damaged / "train-000000.tar"
    shard.write_bytes(bytes(shard.stat().st_size))
    loader = small([paths["pets"], paths["farm"]], backgrounds=paths["scenes"], recipe=PLAIN, decoder="builtin")
    with pytest.raises(PackError, match=f"of ({'|'.join(KEYS[damaged]['train'])}) in {shard}"):
        list(loader)


@pytest.mark.parametrize("name", ["pets", "things"])
def test_objects_land_on_the_photos_at_their_own_size(small, packs, name, decoder):
    options = {"outputs": ("images", "masks", "image_ids"), "epoch_size": 48, "decoder": decoder}
    loader = small(packs[name], backgrounds=packs["scenes"], recipe=replace(PLAIN, size_factor=0.5), **options)
    assert loader.dataset.classes == Pack(packs[name]).classes and list(loader.dataset.keys) == KEYS[name]["train"]
    ratios, seen = Pack(packs[name]).split("train").index["ratio"], set()
    for image, mask, image_id in [*samples(loader), loader.dataset[0]]:
        seen.add(source_of(image[:, 0, 0], sources("scenes"), "original"))
        assert source_of(image[:, SIDE // 2, SIDE // 2], sources(name), "foreground") == sources(name)[image_id]
        assert (mask.sum() / 255).sqrt() == pytest.approx(SIDE * (0.5 * ratios[image_id]) ** 0.5, abs=0.6)
    assert seen == set(sources("scenes"))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"recipe": Recipe(background="same-class")}, "background='same-class'"),
        ({"recipe": Recipe(background="own")}, "background='own'"),
        ({"outputs": ("images", "background_labels")}, "'background_labels'"),
        ({"outputs": {"x": "background_labels"}}, "'background_labels'"),
    ],
)
def test_what_needs_a_backgrounds_class_is_refused(small, packs, options, named):
    with pytest.raises(UsageError, match=f"{named}.* backgrounds="):
        small(backgrounds=packs["scenes"], **options)


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"max_infill": 0.5}, "max_infill=0.5 changes nothing"),
        ({"foreground_size": "max"}, "foreground_size='max' changes nothing"),
        ({"original_prob": 1}, "backgrounds= is not used"),
    ],
)
def test_what_has_no_effect_warns(small, packs, caplog, fields, warning):
    small(backgrounds=packs["scenes"])
    assert "backgrounds=" not in caplog.text
    small(packs["pets"], backgrounds=packs["scenes"], recipe=Recipe(**fields), batch_size=2)
    assert warning in caplog.text


def test_the_reader_serves_and_resumes_the_loaders_samples(small, packs, both):
    from dali_foraug import fn
    from tests.fn.graphs import pipeline_of, same
    from tests.fn.graphs import samples as outputs_of

    def pipeline(pack=both, backgrounds=packs["scenes"], outputs=("images",), **options):
        choices = {"backgrounds": backgrounds, "recipe": PLAIN, "outputs": outputs}
        return pipeline_of(lambda: fn.reader(pack, **choices), batch_size=2, enable_checkpointing=True, **options)

    loader = small(both, backgrounds=packs["scenes"], recipe=PLAIN, batch_size=2)
    assert fn.steps_per_epoch(both, batch_size=2) == len(loader) == 3
    first = pipeline()
    assert same(outputs_of(first, 3)[0], [image.permute(1, 2, 0).numpy() for image, _ in samples(loader)])
    saved = first.checkpoint()
    assert same(outputs_of(pipeline(checkpoint=saved))[0], outputs_of(first)[0])
    for name, changed in {"pack": both[::-1], "backgrounds": None}.items():
        with pytest.raises(UsageError, match=f"saved with {name}="):
            pipeline(checkpoint=saved, **{name: changed})
    with pytest.raises(UsageError, match=r"'background_labels'.* backgrounds="):
        pipeline(outputs=("background_labels",))


def test_pairs_gives_a_photo_the_objects_ratio(packs, both):
    from dali_foraug import fn
    from tests.fn.graphs import run

    choices = {"backgrounds": packs["scenes"], "recipe": Recipe(original_prob=0)}
    _, photos, ratios, background_ratios, _ = run(lambda: fn.pairs(both, **choices), batch_size=7)
    assert len({source_of(torch.tensor(photo[0, 0]), sources("scenes"), "original") for photo in photos}) > 1
    assert np.min(ratios) > 0 and np.array_equal(ratios, background_ratios)


@pytest.mark.slow
def test_the_adapters_pass_both_on(packs, both):
    from dali_foraug.integrations import timm, torchvision

    args = args_of("torchvision", "", batch_size=2)
    args.data_path, options = both, {"backgrounds": packs["scenes"], "decoder": "builtin"}
    train, val = torchvision.create_loaders(args, **options)
    dataset = timm.create_dataset("", both, split="train")
    timms = timm.create_loader(dataset, 32, 2, is_training=True, epochs=1, device=torch.device("cpu"), **options)
    assert timms.dataset.classes == sorted(train.dataset.classes) == sorted(val.dataset.classes)
    for loader in train, timms:
        assert list(loader.dataset.keys) == [key for _, key in sources("pets", "farm")]
        assert loader.state_dict()["backgrounds"] == Pack(packs["scenes"]).fingerprint
    with pytest.raises(UsageError, match="backgrounds= needs a pack"):
        timm.create_loader([], 32, 2, **options)


def test_the_manuals_blocks(packs, monkeypatch):
    monkeypatch.chdir(packs["pets"].parent)
    names = {}
    for heading in "Several packs", "Backgrounds of":
        run_blocks("loader.md", heading, names)
    assert names["train"].dataset.classes == names["val"].dataset.classes == ["cat", "dog", "ant", "hen"]
    assert next(iter(names["cut_outs"]))[0].shape == (2, 3, 224, 224)
    with names["mixture"] as mixture:
        ids = torch.cat([batch[2] for _ in range(50) for batch in mixture])
    firsts = int((ids < names["sizes"][0]).sum())
    assert stats.binomtest(firsts, len(ids), 0.7).pvalue > 1e-3 > stats.binomtest(firsts, len(ids), 3 / 7).pvalue
