"""`dali-foraug pack`."""

import argparse
import logging

from .info import print_summary, summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="ForNet's patches, folders or zips; any source of photos; or a pack to copy"
    )
    parser.add_argument("pack", metavar="PACK", help="the folder to write; a run that was stopped resumes in it")
    parser.add_argument(
        "--originals",
        metavar="SOURCE",
        help="the photos that the pairs were cut from: an ImageFolder, ImageNet's tars, Kaggle's download, "
        "WebDataset shards, Parquet files or a pack",
    )
    parser.add_argument(
        "--labels", metavar="FILE", help="a CSV file of file, class and optionally split, or ImageNet's devkit"
    )
    parser.add_argument("--unlabelled", action="store_true", help="pack every photo, at any depth, as one class")
    parser.add_argument(
        "--upright",
        action=argparse.BooleanOptionalAction,
        help="turn photos as their EXIF data asks (default: yes, unless the pairs were cut from the stored pixels)",
    )
    parser.add_argument("--partial", action="store_true", help="go on though images are missing or left out")
    parser.add_argument(
        "--max-side",
        type=int,
        metavar="PIXELS",
        help="shrink images with a longer side, except validation originals (default: 1024)",
    )
    parser.add_argument(
        "--max-val-side",
        type=int,
        metavar="PIXELS",
        help="the same for validation originals (default: keep their size)",
    )
    parser.add_argument("--skip-bad", action="store_true", help="leave damaged files out, and record which")
    parser.add_argument("--skip-doubtful", action="store_true", help="leave out the pairs that `segment` doubts")
    parser.add_argument("--overwrite", action="store_true", help="replace a pack at PACK once the new one is complete")
    parser.add_argument("--workers", type=int, metavar="N", help="processes (default: the usable cores, up to 16)")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def run(args: argparse.Namespace) -> None:
    from ..pack import write_pack

    pack = write_pack(
        args.source,
        args.pack,
        originals=args.originals,
        labels=args.labels,
        unlabelled=args.unlabelled,
        max_side=args.max_side,
        max_val_side=args.max_val_side,
        upright=args.upright,
        partial=args.partial,
        skip_bad=args.skip_bad,
        skip_doubtful=args.skip_doubtful,
        overwrite=args.overwrite,
        workers=args.workers,
        progress=True,
    )
    summary = summarise(pack)
    print_summary(summary, args.json)
    if not any(split["originals"] for split in summary["splits"].values()):
        logging.getLogger("dali_foraug").warning(
            "This pack has no originals, which validation and the default recipe need. Pack with --originals, or "
            "train with Recipe(original_prob=0)."
        )
