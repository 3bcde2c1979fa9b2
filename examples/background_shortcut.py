"""Does ForAug stop a network from reading the background, and what does that cost?

    python examples/background_shortcut.py OUT

Trains a small network on drawn scenes, three seeds for each setting, and measures each network's biases:

    without    originals only
    foraug     ForAug's default schedule, which moves from recombined images to originals
    always     recombined images only
    per-class  the same, but with originals for the sun and the moon, which need their backgrounds

Needs the analysis extra. docs/bias.md and docs/class-effects.md give the results.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from drawn_scenes import CLASSES, draw_split
from torch import nn

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.analysis import BiasReport, ClassAccuracy, format_bias, measure_bias, plot_bias
from dali_foraug.cli import main as command
from dali_foraug.pack import write_pack

IMAGE_SIZE = 48
# The settings differ only in recombination. The colour steps are off, since they would blunt the shortcut themselves.
WITH_FORAUG = Recipe(image_size=IMAGE_SIZE, crop="simple", feather=1.0, three_augment=False, color_jitter=0.0)


def make_pack(path: Path, per_class: int) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        fornet, originals = Path(scratch, "fornet"), Path(scratch, "originals")
        draw_split(fornet, originals, "train", per_class, rng)
        draw_split(fornet, originals, "val", per_class // 2, rng)
        write_pack(fornet, path, originals=originals, overwrite=True)


def make_network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in (3, 16, 2), (16, 24, 2), (24, 32, 2), (32, 48, 1):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(outputs, len(CLASSES)))


def train(pack: Path, recipe: Recipe, epochs: int, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    with ForAugLoader(pack, batch_size=64, recipe=recipe, epochs=epochs, seed=seed, channels_last=True) as loader:
        network = make_network().to(loader.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=epochs * len(loader))
        for _ in range(epochs):
            for images, labels in loader:
                optimiser.zero_grad()
                nn.functional.cross_entropy(network(images), labels).backward()
                optimiser.step()
                schedule.step()
    return network.eval()


@torch.no_grad()
def validate(network: nn.Module, pack: Path) -> ClassAccuracy:
    with ForAugLoader(pack, split="val", batch_size=200, recipe=Recipe.evaluation(image_size=IMAGE_SIZE)) as loader:
        accuracy = ClassAccuracy(loader.dataset.classes)
        for images, labels in loader:
            accuracy.update(network(images), labels)
    return accuracy


def run_setting(name: str, recipe: Recipe, pack: Path, args: argparse.Namespace) -> dict[str, BiasReport]:
    """Writes NAME.csv for class-effects, and prints each seed's biases."""
    runs, reports = args.out / f"{name}.csv", {}
    runs.unlink(missing_ok=True)
    for seed in range(args.seeds):
        network = train(pack, recipe, args.epochs, seed)
        accuracy = validate(network, pack)
        accuracy.append_to(runs, run=seed)
        print(f"{name}, seed {seed}: {accuracy.overall():.1%} on the validation originals", flush=True)
        reports[f"{name} {seed}"] = measure_bias(
            network, pack, head="pack", image_size=IMAGE_SIZE, ig_images=120, batch_size=200
        )
    print(format_bias(reports), end="\n\n", flush=True)
    return reports


def compare(out: Path, settings: list[str]) -> None:
    """Runs `dali-foraug class-effects` on the settings, against "without"."""
    files = [f"{out}/{name}.csv" for name in ("without", *settings)]
    outputs = ["--csv", f"{out}/{settings[-1]}-effects.csv", "--plot", f"{out}/{settings[-1]}-effects.png"]
    if status := command(["class-effects", *files, *outputs]):
        raise SystemExit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="folder for the pack and the results")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--per-class", type=int, default=200, help="training images; half as many validate")
    args = parser.parse_args()
    out, pack = args.out, args.out / "scenes.pack"
    out.mkdir(parents=True, exist_ok=True)
    make_pack(pack, args.per_class)

    without = run_setting("without", replace(WITH_FORAUG, original_prob=1.0), pack, args)
    foraug = run_setting("foraug", WITH_FORAUG, pack, args)
    plot_bias(without | foraug, out / "bias.png")
    always = replace(WITH_FORAUG, original_prob=0.0)
    run_setting("always", always, pack, args)
    compare(out, ["foraug", "always"])
    keep_sky = {name: {"original_prob": 1.0} for name in ("sun", "moon")}
    run_setting("per-class", replace(always, per_class=keep_sky), pack, args)
    compare(out, ["per-class"])


if __name__ == "__main__":
    main()
