"""`dali-foraug segment`."""

import argparse
import json
import logging
import shlex
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING

from dali_foraug._cutouts.rejected import REJECTED_NAME
from dali_foraug._support.spelling import printable
from dali_foraug.cli.arguments import add_shard_argument, given_shard
from dali_foraug.errors import UsageError

from .settings import INFILLERS, Settings

if TYPE_CHECKING:
    from .runner import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", metavar="PHOTOS", type=Path, help="CLASS/IMAGE or train/CLASS/IMAGE; with --labels, any folder")
    add("out", metavar="OUT", type=Path, nargs="?", help="where to write ForNet's layout; a rerun goes on from there")
    add(
        "--preset",
        choices=("default", "light"),
        default="default",
        help="default: Grounding DINO, SAM, LaMa and six classifiers; light: OWL-ViT, SAM 2.1, PatchMatch, ResNet-18",
    )
    add("--labels", type=Path, metavar="FILE", help="a CSV file (file, class and optionally split) for a flat folder")
    add("--splits", nargs="+", metavar="SPLIT", help="cut only these of train, val and test; a test split needs none")
    add("--upright", action=argparse.BooleanOptionalAction, help="turn photos as their EXIF says (the default)")
    add("--dry-run", action="store_true", help="print each class's prompts, and stop")
    add("--json", action="store_true", help="print the report as JSON")

    add = parser.add_argument_group("stages").add_argument
    add("--prompts", metavar="FILE", help="a CSV file (class, name, category) whose rows replace WordNet's prompts")
    add("--category", metavar="WORD", help="what every class is a kind of, such as bird")
    add("--wordnet", metavar="DIR", help="a local copy of WordNet 3.0")
    add("--detector", metavar="MODEL", help="a Grounding DINO or OWL-ViT, by hub name or folder")
    add("--threshold", type=float, metavar="SCORE", help="the least score of a box (default preset 0.3, light 0.02)")
    add("--sam", metavar="MODEL", help="a SAM 1 or 2 by hub name or folder, or SAM 1's official .pth checkpoint")
    add("--boxes", metavar="PATH", help="COCO, VOC, YOLO or labelme annotations, in place of prompts and detector")
    add("--masks", metavar="PATH", help="a folder of masks, COCO, YOLO or labelme outlines, or an earlier OUT")
    add("--mask-values", nargs="+", metavar="VALUE", help="the object's values in the masks: 1 3, 1-20 or cat=8 dog=12")
    add("--border-values", nargs="+", metavar="VALUE", help="those of a trimap's unknown band, which gets soft alpha")
    add("--infill", choices=INFILLERS, help="how to fill the hole that the object leaves; none: write objects alone")
    add("--infill-model", metavar="MODEL", help="a local big-lama.pt, or for eraser an SDXL by hub name or folder")
    add("--grow", type=int, metavar="PIXELS", help=f"how far the hole reaches past the mask ({Settings.grow})")
    add("--classifiers", nargs="*", metavar="MODEL", help="timm models that choose among cut-outs; none: by size")
    add("--max-side", type=int, metavar="PIXELS", help=f"photos are first shrunk to this ({Settings.max_side})")

    add = parser.add_argument_group("running").add_argument
    add("--retry-misses", action="store_true", help="try only photos with no cut-out, as with another --threshold")
    add("--device", help="cpu, cuda or cuda:N (this rank's GPU, if there is one)")
    add("--batch-size", type=int, metavar="N", help="photos at once (4 on a GPU, 1 on a CPU)")
    add_shard_argument(add)


def run(args: argparse.Namespace) -> int:
    if args.out is None and not args.dry_run:
        raise UsageError("no output folder is given. Run: dali-foraug segment PHOTOS OUT")
    given = {field.name: value for field in fields(Settings) if (value := getattr(args, field.name, None)) is not None}
    settings = Settings.light(**given) if args.preset == "light" else Settings(**given)
    if args.dry_run:
        _print_prompts(args, settings)
        return 0

    from dali_foraug._support.environment.resources import limit_torch_threads

    from .runner import segment

    limit_torch_threads()
    report = segment(
        args.photos,
        args.out,
        settings,
        labels=args.labels,
        splits=args.splits,
        retry_misses=args.retry_misses,
        device=args.device,
        batch_size=args.batch_size,
        shard=given_shard(args),
    )
    if args.json:
        print(json.dumps(asdict(report), indent=2, default=str))
    else:
        _print_report(args, report)
    # A few bad photos still exit with 0. So does an unfinished run, or torchrun would stop the other shards.
    return int(not report.done and not report.remaining)


def _print_prompts(args: argparse.Namespace, settings: Settings) -> None:
    from dali_foraug._packing import list_photos

    from .output import prompts_in_use
    from .prompts import describe_classes

    if settings.masks is not None or settings.boxes is not None:
        raise UsageError("--masks and --boxes use no prompts, so --dry-run has nothing to print. Leave it out.")
    class_names = sorted({photo.class_name for photo in list_photos(args.photos, args.labels)})
    log = logging.getLogger("dali_foraug")
    level = log.level
    log.setLevel(logging.INFO)  # shows which of WordNet's senses were chosen
    try:
        concepts = describe_classes(class_names, settings, prompts_in_use(args.out) if args.out else None)
    finally:
        log.setLevel(level)
    prompts = {name: [str(prompt) for prompt in concept.prompts] for name, concept in concepts.items()}
    if args.json:
        print(json.dumps(prompts, indent=2))
    else:
        for name, texts in prompts.items():
            print(*map(printable, (name, *texts)), sep="\n    ")


def _print_report(args: argparse.Namespace, report: "Report") -> None:
    from dali_foraug._cutouts.journal import REMOVED_NAME

    from .review.notes import REVIEW_NAME

    rejected = f", {report.rejected:,} rejected" if report.rejected else ""
    remaining = f", {report.remaining:,} not tried yet" if report.remaining else ""
    print(
        f"{report.done:,} done, {report.nothing_found:,} nothing found, {report.failed:,} failed{rejected}{remaining}"
    )
    if report.moved:
        print(f"Photos that were moved or brought back, and known by their content: {report.moved:,}")
    if report.removed:
        print(f"Photos that are gone or replaced: {report.removed:,}. Their files are in {args.out / REMOVED_NAME}")
    if report.processed:
        stages = ", ".join(f"{stage} {seconds / report.processed:.2f}" for stage, seconds in report.seconds.items())
        print(f"Seconds per photo, over this run's {report.processed:,}: {stages}")
    if report.failed:
        print(f"The reasons are in {args.out / REVIEW_NAME}. Mend them, and run the same command.")
    if report.review_page:
        print(
            f"Open {report.review_page} in a browser"
            + f". It leads with the doubtful cut-outs ({report.doubtful:,})" * bool(report.doubtful)
        )
    if report.done:
        print(f"Reject cut-outs there, and save its list as {args.out / REJECTED_NAME}")
    if report.contact_sheet:
        print(f"With no browser at hand, look at {report.contact_sheet}")
    if report.doubtful:
        print("To leave out all the doubtful ones, though some may be good, give pack --skip-doubtful")
    if report.done and not report.remaining:
        words = ["dali-foraug", "pack", args.out, f"{args.out.resolve().name}.pack", "--originals", args.photos]
        labels = args.labels or report.labels
        words += ["--labels", labels] * bool(labels) + ["--partial"] * bool(report.unlabelled)
        print("Then run:", shlex.join(map(str, words)))
