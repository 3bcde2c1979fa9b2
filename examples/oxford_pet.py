"""What does ForAug do to a small network on real photos?

    python examples/oxford_pet.py DOWNLOAD OUT

DOWNLOAD holds `images` and `annotations` of the Oxford-IIIT Pet data set (Parkhi, Vedaldi, Zisserman and Jawahar,
2012), from https://www.robots.ox.ac.uk/~vgg/data/pets/. This cuts three breeds out by their trimaps, packs them,
trains with and without ForAug, and compares the networks' accuracy, biases and classes.

Needs the segment and analysis extras. docs/oxford-pet.md gives the results.
"""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import stats
from torch import nn

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.analysis import BiasReport, ClassAccuracy, measure_bias, plot_bias
from dali_foraug.cli import main as dali_foraug

BREEDS = ["Abyssinian", "Bengal", "american_bulldog"]
IMAGE_SIZE = 64
# A quarter of ForNet's 512 pixels, so the hole's margin and the feather are a quarter of theirs too.
MAX_SIDE, GROW, FEATHER = 128, 5, 1.0
# ForAug's defaults with its authors' crop. 3-augment's blur is made for 224 pixels, so that step is off.
WITH_FORAUG = Recipe(image_size=IMAGE_SIZE, crop="simple", feather=FEATHER, three_augment=False)
RECIPES = {"without": replace(WITH_FORAUG, original_prob=1.0), "with": WITH_FORAUG}


def run(*words: object) -> None:
    arguments = list(map(str, words))
    print("$ dali-foraug", shlex.join(arguments), flush=True)
    if status := dali_foraug(arguments):
        raise SystemExit(status)


def write_labels(download: Path, breeds: list[str], path: Path) -> None:
    """The data set's own split. A photo is named for its breed, as in american_bulldog_12."""
    rows = [
        (f"{stem}.jpg", breed, split)
        for split, name in {"train": "trainval.txt", "val": "test.txt"}.items()
        for stem in (download / "annotations" / name).read_text().split()[::4]
        if (breed := stem.rpartition("_")[0]) in breeds
    ]
    if unknown := set(breeds) - {breed for _, breed, _ in rows}:
        raise SystemExit(f"{download} has no breed named {', '.join(sorted(unknown))}. Spell each as its photos do.")
    path.write_text("".join(f"{','.join(row)}\n" for row in [("file", "class", "split"), *rows]))


def make_pack(download: Path, breeds: list[str], out: Path) -> Path:
    photos, labels, cut, pack = download / "images", out / "labels.csv", out / "cut", out / "pet.pack"
    write_labels(download, breeds, labels)
    both = ["--labels", labels, "--max-side", MAX_SIDE]
    # In a trimap 1 is the animal, 2 the background, and 3 the border, where the fur ends.
    masks = ["--masks", download / "annotations/trimaps", "--mask-values", 1, 3]
    run("segment", photos, cut, *both, *masks, "--infill", "opencv", "--grow", GROW)
    run("pack", cut, pack, "--originals", photos, *both, "--overwrite")
    return pack


def make_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in (3, 24, 2), (24, 48, 2), (48, 64, 2), (64, 96, 1):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(outputs, classes))


def train(pack: Path, recipe: Recipe, epochs: int, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    with ForAugLoader(
        pack, batch_size=30, recipe=recipe, epochs=epochs, seed=seed, channels_last=True, decoder="builtin"
    ) as loader:
        network = make_network(len(loader.dataset.classes))
        network.to(loader.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=epochs * len(loader))
        for _ in range(epochs):
            for images, labels in loader:
                optimiser.zero_grad()
                nn.functional.cross_entropy(network(images), labels, label_smoothing=0.1).backward()
                optimiser.step()
                schedule.step()
    return network.eval()


@torch.no_grad()
def validate(network: nn.Module, pack: Path) -> ClassAccuracy:
    recipe = Recipe.evaluation(image_size=IMAGE_SIZE)
    with ForAugLoader(pack, split="val", batch_size=100, recipe=recipe, decoder="builtin") as loader:
        accuracy = ClassAccuracy(loader.dataset.classes)
        for images, labels in loader:
            accuracy.update(network(images), labels)
    return accuracy


def biases_of(network: nn.Module, pack: Path) -> BiasReport:
    """What `dali-foraug bias` measures for a timm model."""
    return measure_bias(
        network,
        pack,
        head="pack",
        image_size=IMAGE_SIZE,
        focus_methods=["grad-cam"],
        size_factors=[0.25, 0.5, 2],
        draws=2,
        batch_size=100,
        decoder="builtin",
    )


def figures_of(accuracy: ClassAccuracy, report: BiasReport) -> dict[str, float]:
    estimates = {
        "accuracy, same-class background (%)": (100, report.same_class),
        "accuracy, any background (%)": (100, report.any),
        "background gap (points)": (100, report.background_gap),
        "focus, Grad-CAM": (1, report.focus["grad-cam"]),
        "centre bias": (1, report.centre_bias),
        "relative accuracy at size 0.25": (1, report.sizes[0.25]),
    }
    return {"accuracy on the test photos (%)": 100 * accuracy.overall()} | {
        name: scale * estimate.value if estimate and estimate.value is not None else np.nan
        for name, (scale, estimate) in estimates.items()
    }


def table(figures: dict[str, list[dict[str, float]]]) -> str:
    """Means over the seeds with Student's 95% intervals, and their difference with Welch's."""
    lines = ["| | without ForAug | with ForAug | difference |", "| --- | --- | --- | --- |"]
    for name in figures["with"][0]:
        before, after = (np.array([seed[name] for seed in figures[setting]]) for setting in ("without", "with"))
        results = [(values.mean(), stats.ttest_1samp(values, 0)) for values in (before, after)]
        results.append((after.mean() - before.mean(), stats.ttest_ind(after, before, equal_var=False)))
        form = "{0:.1f} [{1:.1f}, {2:.1f}]" if name.endswith(")") else "{0:.2f} [{1:.2f}, {2:.2f}]"
        cells = [form.format(mean, *test.confidence_interval()) for mean, test in results]
        lines.append(f"| {' | '.join([name, *cells])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("download", type=Path, help="the folder that holds images and annotations")
    parser.add_argument("out", type=Path, help="folder for the cut-outs, the pack and the results")
    parser.add_argument("--breeds", nargs="+", default=BREEDS)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=8)
    args = parser.parse_args()
    if not (args.download / "annotations/trainval.txt").is_file():
        parser.error(f"{args.download} has no annotations/trainval.txt. Extract both of the data set's archives there.")
    if args.seeds < 2:
        parser.error("an interval needs two seeds or more.")
    torch.set_num_threads(1)  # the loader needs the other core, and the results then do not depend on the count
    out = args.out
    out.mkdir(parents=True, exist_ok=True)
    pack = make_pack(args.download, args.breeds, out)

    figures: dict[str, list[dict[str, float]]] = {setting: [] for setting in RECIPES}
    plotted = {}
    for setting, recipe in RECIPES.items():
        (out / f"{setting}.csv").unlink(missing_ok=True)
        for seed in range(args.seeds):
            network = train(pack, recipe, args.epochs, seed)
            accuracy, report = validate(network, pack), biases_of(network, pack)
            accuracy.append_to(out / f"{setting}.csv", run=seed)
            figures[setting].append(figures_of(accuracy, report))
            if seed < 3:
                plotted[f"{setting}, seed {seed}"] = report
            print(f"{setting} ForAug, seed {seed}: {accuracy.overall():.1%} on the test photos", flush=True)

    plot_bias(plotted, out / "bias.png")
    results = ["--csv", out / "class-effects.csv", "--plot", out / "class-effects.png"]
    run("class-effects", out / "without.csv", out / "with.csv", *results)
    (out / "results.md").write_text(table(figures) + "\n")
    print(f"\n{table(figures)}\nIn brackets: 95% intervals over {args.seeds} seeds. The figures are in {out}.")


if __name__ == "__main__":
    main()
