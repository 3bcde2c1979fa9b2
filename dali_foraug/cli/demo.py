"""`dali-foraug demo`: times the loader on the bundled photos and draws its samples."""

import argparse
import json
import time
from dataclasses import replace

_SECONDS = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE.png", default="demo.png", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> None:
    from .. import ForAugLoader, Recipe
    from .._engine.decoders import default_decoder
    from ..analysis.sample_grid import captioned, write_grid
    from ..demo import demo_pack
    from ..pack import Pack

    recipe = Recipe(original_prob=0.0)
    with demo_pack() as pack:
        pairs = Pack(pack).split("train").num_images
        with ForAugLoader(
            pack, batch_size=pairs, recipe=recipe, rank=0, world_size=1, decoder=default_decoder()
        ) as loader:
            loader.peek()  # starts the pipeline
            served, start = 0, time.perf_counter()
            while (seconds := time.perf_counter() - start) < _SECONDS:
                served += sum(len(images) for images, _ in loader)
        # Two rows show the method, with the object in view and its colours kept. A third shows the default recipe.
        plain = replace(recipe, order="crop-paste", three_augment=False, color_jitter=0.0)
        write_grid(captioned(pack, plain, count=12) + captioned(pack, recipe, count=6), args.output)
    rate, device, threads = served / seconds, str(loader.device), loader.num_threads
    if args.json:
        print(json.dumps({"images_per_second": rate, "device": device, "threads": threads, "picture": args.output}))
    else:
        print(f"{rate:,.0f} images/s on {device} with {threads} threads, in batches of the {pairs} bundled pairs")
        print(f"Wrote {args.output}")
