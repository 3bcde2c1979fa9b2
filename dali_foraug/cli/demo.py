"""`dali-foraug demo`: times each decoder on the bundled photos and draws its samples."""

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
    from .._engine.decoders import choose_decoder, installed_decoders
    from ..analysis.sample_grid import captioned, write_grid
    from ..demo import demo_pack
    from ..pack import Pack

    recipe = Recipe(original_prob=0.0)
    with demo_pack() as pack:
        pairs, rates = Pack(pack).split("train").num_images, {}
        for decoder in installed_decoders():
            with ForAugLoader(pack, batch_size=pairs, recipe=recipe, rank=0, world_size=1, decoder=decoder) as loader:
                loader.peek()  # starts the pipeline
                served, start = 0, time.perf_counter()
                while (seconds := time.perf_counter() - start) < _SECONDS:
                    served += sum(len(images) for images, _ in loader)
            rates[decoder] = served / seconds
        default = choose_decoder(None, Pack(pack), on_gpu=loader.device.type == "cuda")
        # Two rows show the method, with the object in view and its colours kept. A third shows the default recipe.
        plain = replace(recipe, order="crop-paste", three_augment=False, color_jitter=0.0)
        write_grid(captioned(pack, plain, count=12) + captioned(pack, recipe, count=6), args.output)
    device, threads = str(loader.device), loader.num_threads
    if args.json:
        figures = {"images_per_second": rates[default], "decoder": default, "decoders": rates}
        print(json.dumps({**figures, "device": device, "threads": threads, "picture": args.output}))
        return
    print(f"On {device} with {threads} threads, in batches of the {pairs} bundled pairs:")
    for decoder, rate in rates.items():
        print(f"{rate:10,.0f} images/s with decoder={decoder!r}{', the default here' * (decoder == default)}")
    print(f"Wrote {args.output}")
