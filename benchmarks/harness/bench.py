"""One whole run of `dali-foraug bench`: from its options to its report."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dali_foraug._support.environment.device import choose_device
from dali_foraug._support.environment.ranks import launched_ranks
from dali_foraug._support.instruction_set import instruction_set
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack

from ..peers.contenders import CONTENDERS
from ..peers.workload import RECIPE, RECIPES, SIZE, VIEWS, Workload
from . import inputs, machine
from .competition import Measurements, Schedule, compete, joined_ranks
from .process import Unavailable
from .summary import summarise
from .training import check_model
from .verdicts import faster_decoder, noise_warnings, verdict

REPORT_VERSION = 1
_MOST_BYTES_PRELOADED = 4 << 30


def bench(args: argparse.Namespace) -> dict[str, Any]:
    device, cores = str(choose_device(args.device)), inputs.own_cores(args.cores)
    if args.hw_decoder_load is not None and device == "cpu":
        raise UsageError("--hw-decoder-load is a setting of the GPU's decoder, and this run is on the CPU. Drop it.")
    instruction_set()  # rejects an invalid choice before the measurements
    if args.model:
        check_model(args.model)
    with joined_ranks(), TemporaryDirectory(prefix="dali-foraug-") as scratch:
        rank, ranks = launched_ranks()
        if args.pack:
            folders = args.pack, args.originals, args.fornet
            split_among = {"shard": rank, "shards": ranks}
        else:  # every rank writes its own copy, so the nodes need no shared folder
            folders = inputs.write_demo(Path(scratch), args.batch_size or inputs.usual_batch_size(device))
            split_among = {"seed": rank, "shards": 1}
        return _bench_on(args, *folders, Path(scratch), device, cores, split_among)


def _bench_on(
    args: argparse.Namespace,
    pack_folder: Path,
    originals: Path | None,
    fornet: Path | None,
    scratch: Path,
    device: str,
    cores: tuple[int, ...],
    split_among: dict[str, int],
) -> dict[str, Any]:
    pack = Pack(pack_folder)
    split = pack.split("train")
    image_folder, folder_images, folder_classes = inputs.find_image_folder(originals) if originals else (None, None, 0)
    fewest_images = min(split.num_images, folder_images or split.num_images)
    work = Workload(
        pack=pack.path,
        image_folder=image_folder,
        fornet_folders=inputs.find_fornet_folders(fornet) if fornet else None,
        images=split.num_images,
        classes=max(len(pack.classes), folder_classes),
        batch_size=inputs.fitting_batch_size(args.batch_size, device, fewest_images, split_among["shards"]),
        device=device,
        cores=cores,
        prefetch=args.prefetch,
        hw_decoder_load=args.hw_decoder_load,
        scratch=scratch,
        recipe=RECIPES.get(args.recipe, RECIPE),
        views=VIEWS.get(args.recipe, ()),
        **split_among,
    )
    preload = sum(split.shard_sizes) <= _MOST_BYTES_PRELOADED
    usual = [name for name, each in CONTENDERS.items() if args.recipe in each.recipes]
    chosen = [each for each in CONTENDERS.values() if each.name in (args.only or usual)]
    unmet = {each.name: reason for each in chosen if (reason := inputs.unmet_need(each, split, image_folder))}
    schedule = Schedule(args.seconds, args.turns, args.cold_turns, args.model, preload)
    records = compete([each for each in chosen if each.name not in unmet], work, schedule)
    records |= {name: Measurements(Unavailable("skipped", reason)) for name, reason in unmet.items()}
    results = summarise({each.name: records[each.name] for each in chosen})
    return {
        "version": REPORT_VERSION,
        "settings": {
            "device": device.partition(":")[0],
            "ranks": launched_ranks()[1],
            "cores": len(cores),
            "batch_size": work.batch_size,
            "image_size": SIZE,
            "view_sizes": [view.image_size for view in work.views],
            "preloaded": preload,
            **{name: getattr(args, name) for name in ("recipe", "turns", "cold_turns", "seconds", "model")},
            **{name: getattr(work, name) for name in ("prefetch", "hw_decoder_load")},
        },
        "data": {
            "demo": not args.pack,
            "pack": str(pack.path),
            "file_system": machine.file_system(pack.path),
            "images": split.num_images,
            "max_side": pack.max_side,
            "packed": split.counts,
            "image_folder": image_folder and str(image_folder),
            "image_folder_images": folder_images,
            "pillow_reads": "fornet" if fornet else "pack",
        },
        "hardware": machine.hardware(device),
        "versions": machine.versions(),
        "contenders": results,
        "decoders": faster_decoder(results),
        "warnings": list(noise_warnings(results)),
        "verdict": verdict(results, args.model),
    }
