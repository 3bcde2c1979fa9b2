import threading
import traceback
import weakref
from dataclasses import replace

import pytest
import torch
from torchvision.transforms import v2

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import UsageError
from tests.collecting import collect_garbage

RECIPE = Recipe(image_size=16)
ERASING_AND_MIXING = replace(RECIPE, erase=0.7, erase_count=2, mixup=0.8, cutmix=1.0)


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0, check_stride=True)


def noisy(images):
    return images + 0.1 * torch.rand_like(images)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("dtype", "channels_last"), [(torch.float32, False), (torch.bfloat16, True), (torch.uint8, False)]
)
def test_one_that_changes_nothing_gives_the_same_bytes(small, seekable_pack, dtype, channels_last, device):
    views = [ERASING_AND_MIXING, replace(ERASING_AND_MIXING, std=(0.5,) * 3, erase_mode="rand")]
    for recipes in ({"recipe": views[0]}, {"recipe": None, "views": views}):
        options = {"dtype": dtype, "channels_last": channels_last, "outputs": ["images", "labels"], **recipes}
        options |= {"device": device, "decoder": "builtin"}
        ours, plain = small(seekable_pack, transform=torch.clone, **options), small(seekable_pack, **options)
        assert_equal(ours.dataset[3], plain.dataset[3])
        assert_equal(list(ours), list(plain))


@pytest.mark.parametrize("channels_last", [False, True])
def test_its_result_may_have_any_strides_and_floating_type(small, channels_last):
    def served(transform):
        return small(recipe=ERASING_AND_MIXING, transform=transform, channels_last=channels_last).peek()

    assert_equal(served(lambda images: images.mT.double()), served(lambda images: images.mT.contiguous()))
    assert_equal(served(lambda x: x[:, :1].expand_as(x)), served(lambda x: x[:, :1].repeat(1, 3, 1, 1)))


def test_it_gets_levels_from_0_to_1_before_normalising_erasing_and_mixing(small):
    seen = []

    def transform(images):
        seen.append(images.clone())
        return v2.functional.invert(images)

    list(small(recipe=ERASING_AND_MIXING, transform=transform))
    assert_equal(seen, [images / 255 for images, _ in small()])
    normalise = v2.Normalize(RECIPE.mean, RECIPE.std)
    served = [images for images, _ in small(transform=transform, dtype=torch.float32)]
    torch.testing.assert_close(served, [normalise(1 - images / 255) for images, _ in small()])


def test_torchs_draws_repeat_resume_and_leave_the_trainers_alone(small):
    torch.manual_seed(1)
    state, loader = torch.get_rng_state(), small(transform=noisy)
    peeked, batches = loader.peek(), iter(loader)
    assert_equal(next(batches), peeked)
    next(batches)
    resumed = small(transform=noisy)
    resumed.load_state_dict(loader.state_dict())
    assert_equal(list(resumed), list(batches))
    assert torch.equal(torch.get_rng_state(), state)

    def draws(**options):
        return [images.numpy().tobytes() for images, _ in small(transform=torch.rand_like, **options)]

    drawn = [*draws(rank=0, world_size=2), *draws(rank=1, world_size=2), *draws(seed=1)]
    assert len(set(drawn)) == len(drawn)


def test_it_draws_anew_for_each_image_of_the_dataset(small):
    dataset = small(transform=torch.rand_like).dataset
    assert len({dataset[image_id][0].numpy().tobytes() for image_id in [0, 1, 2, 1]}) == 3


@pytest.mark.parametrize("error", [KeyError, StopIteration, KeyboardInterrupt])
def test_an_error_in_it_has_its_own_traceback_and_loses_no_position(small, error):
    calls = []

    def failing_once(images):
        calls.append(threading.current_thread())
        if len(calls) == 3:
            images.zero_()
            raise error("in the transform")
        return images

    served, batches = [], iter(loader := small(transform=failing_once))
    with pytest.raises(RuntimeError if error is StopIteration else error) as caught:
        served.extend(batches)
    assert "in failing_once" in "".join(traceback.format_exception(caught.value))
    assert loader.state_dict()["position"] == 8 and set(calls) == {threading.current_thread()}
    assert_equal([*served, *batches], list(small()))


def test_the_trainers_autocast_and_gradients_stay_outside_it(small):
    layer = torch.nn.Conv2d(3, 3, 1)
    wanted = small(transform=layer, dtype=torch.float32).peek()
    with torch.autocast("cpu", torch.bfloat16):
        served = small(transform=layer, dtype=torch.float32).peek()
    assert_equal(served, wanted)
    assert not served[0].requires_grad


def test_a_transform_that_refers_to_its_loader_does_not_keep_it_alive(drawn_pack):
    owner = []
    owner.append(ForAugLoader(drawn_pack, batch_size=2, epochs=1, transform=lambda images, owner=owner: images))
    owner[0].peek()
    reference = weakref.ref(owner[0])
    del owner
    collect_garbage()
    assert reference() is None


def test_it_may_resize_unless_boxes_were_drawn_for_the_size(small):
    assert small(transform=v2.Resize(8)).peek()[0].shape == (4, 3, 8, 8)
    for options, message in [
        ({"transform": v2.Resize(8), "recipe": ERASING_AND_MIXING}, "changed the images' size"),
        ({"transform": v2.ToDtype(torch.uint8, scale=True)}, "returned torch.uint8"),
        ({"transform": v2.Grayscale()}, r"shape \[4, 1, 16, 16\]"),
        ({"transform": lambda images: None}, "returned a NoneType"),
        ({"transform": "flip"}, "give a function"),
        ({"transform": noisy, "outputs": ["labels"]}, "outputs has none"),
    ]:
        with pytest.raises(UsageError, match=message):
            small(**options).peek()
