import pytest
import torch
from torch import nn

from dali_foraug.analysis.bias import attribution
from dali_foraug.errors import UsageError

TIMM_MODELS = {
    "resnet10t": ({}, "layer4"),
    "vit_tiny_patch16_224": ({"img_size": 64, "depth": 2, "reg_tokens": 4}, "blocks.1.norm1"),
    "swin_tiny_patch4_window7_224": ({"img_size": 64, "embed_dim": 12, "depths": (1, 1, 1, 1)}, "norm"),
}


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 4, 4),
        nn.ReLU(),
        nn.Conv2d(8, 6, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(96, 5),
    ).eval()


def inputs(size=16):
    labels = torch.tensor([0, 3, 4])
    return (
        torch.randn(3, 3, size, size, generator=torch.Generator().manual_seed(1)),
        labels,
        torch.eye(5).bool()[labels],
    )


def enlarged(maps):
    return nn.functional.interpolate(maps, size=16, mode="bilinear")[:, 0]


def test_focus_of_known_importance():
    masks = torch.zeros(4, 8, 8, dtype=torch.uint8)
    masks[:, :4, :4] = 255
    masks[0, 4] = 100
    on_object = masks[1].float()
    importance = torch.stack([torch.full((8, 8), 3.0), on_object, 255 - on_object, torch.zeros(8, 8)])
    focus = attribution.foreground_focus(importance, masks)
    assert focus.tolist() == pytest.approx([1, 4, 0, float("nan")], nan_ok=True)


def test_grad_cam_matches_captum():
    from captum.attr import LayerGradCam

    model, (images, labels, targets) = small_network().requires_grad_(False), inputs()
    expected = LayerGradCam(model, model[3]).attribute(images.requires_grad_(), labels, relu_attributions=True)
    maps = attribution.class_activation_maps(model, attribution.choose_layer(model, images), images.detach(), targets)
    assert maps["grad-cam"].any()
    torch.testing.assert_close(maps["grad-cam"], enlarged(expected))


def test_grad_cam_plus_plus_matches_the_derivatives_of_the_exponential_score():
    model, (images, _, targets) = small_network(), inputs()
    features = model[:4](images[:1]).detach().requires_grad_()
    score = model[4:](features)[0, 0].exp()

    def derivatives(index):
        found = [score]
        for _ in range(3):
            found.append(torch.autograd.grad(found[-1], features, create_graph=True)[0].flatten()[index])
        return torch.stack(found[1:]).detach()

    first, second, third = torch.stack([derivatives(i) for i in range(96)], 1).reshape(3, *features.shape)
    alpha = second / (2 * second + features.sum((2, 3), keepdim=True) * third)
    weights = (alpha * first.relu()).sum((2, 3), keepdim=True) / score
    maps = attribution.class_activation_maps(model, model[3], images, targets)
    torch.testing.assert_close(maps["grad-cam++"][:1], enlarged((weights * features).sum(1, keepdim=True).relu()))


def test_integrated_gradients_of_a_linear_model():
    model, (images, labels, targets) = nn.Sequential(nn.Flatten(), nn.Linear(768, 5)), inputs()
    expected = (model[1].weight[labels].view_as(images) * images).abs().sum(1)
    torch.testing.assert_close(attribution.integrated_gradients(model, images, targets, 4, 7), expected)


@pytest.mark.parametrize("name", TIMM_MODELS)
def test_finds_the_usual_layer(name):
    import timm

    options, layer_name = TIMM_MODELS[name]
    torch.manual_seed(0)
    model, (images, _, targets) = timm.create_model(name, num_classes=5, **options).eval(), inputs(64)
    layer = attribution.choose_layer(model, images)
    assert layer is model.get_submodule(layer_name)
    maps = attribution.class_activation_maps(model, layer, images, targets)
    for importance in *maps.values(), attribution.integrated_gradients(model, images, targets, 2, 3):
        assert importance.shape == (3, 64, 64) and importance.isfinite().all() and importance.any()


@pytest.mark.parametrize("layout", ["tokens", "channels last"])
def test_an_oblong_image_gets_a_map_of_its_own_shape(layout):
    model, images = Rearranged(layout), torch.zeros(1, 3, 16, 28)
    images[..., 4:8, 20:24] = 1
    (importance,) = attribution.class_activation_maps(model, model.layer, images, torch.tensor([[True]]))["grad-cam"]
    assert importance.shape == (16, 28)
    assert importance[4:8, 20:24].min() > importance[10:].max() == importance[:, :18].max() == 0


class Rearranged(nn.Module):
    """Scores the brightness of 4×4 patches, which pass through `self.layer` in another layout."""

    num_prefix_tokens = 9  # with 16 patches, the tokens alone would suggest a 5×5 grid

    def __init__(self, layout):
        super().__init__()
        self.layout, self.layer = layout, nn.Identity()

    def forward(self, images):
        features = nn.functional.avg_pool2d(images, 4).permute(0, 2, 3, 1)
        if self.layout == "tokens":
            features = nn.functional.pad(features.flatten(1, 2), (0, 0, 9, 0))
        return self.layer(features).flatten(1).sum(1, keepdim=True)


@pytest.mark.parametrize("layout", ["tokens", "channels last"])
def test_maps_land_where_the_evidence_is(layout):
    model, images = Rearranged(layout), torch.zeros(1, 3, 16, 16)
    images[:, :, :4, 8:12] = 1
    for importance in attribution.class_activation_maps(model, model.layer, images, torch.tensor([[True]])).values():
        assert nn.functional.avg_pool2d(importance, 4).argmax() == 2


def test_says_when_there_is_no_layer():
    model, (images, _, _) = nn.Sequential(nn.Flatten(), nn.Linear(768, 5)), inputs()
    with pytest.raises(UsageError, match="no feature map"):
        attribution.choose_layer(model, images)
    with pytest.raises(UsageError, match="no layer 'stem'"):
        attribution.choose_layer(model, images, "stem")


@pytest.mark.gpu
def test_cuda_gives_the_cpus_focus_and_counts():
    from dali_foraug.analysis import ClassAccuracy

    def measure(device):
        model = small_network().double().to(device)
        images, labels, targets = (part.to(device) for part in inputs())
        images = images.double()
        maps = attribution.class_activation_maps(model, attribution.choose_layer(model, images), images, targets)
        masks = (images[:, 0] > 0).byte() * 255
        accuracy = ClassAccuracy("abcde")
        accuracy.update(torch.tensor([0, 3, 1], device=device), labels)
        return torch.stack([attribution.foreground_focus(m, masks) for m in maps.values()]).cpu(), accuracy.compute()

    focus, accuracies = measure("cuda")
    assert focus.isfinite().any() and accuracies == {"a": 1, "d": 1, "e": 0}
    torch.testing.assert_close(focus, measure("cpu")[0], equal_nan=True, rtol=1e-4, atol=1e-4)
