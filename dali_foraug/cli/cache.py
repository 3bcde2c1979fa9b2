"""`dali-foraug cache`."""

import argparse

from ..errors import PackError, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache-dir", metavar="DIR", help="default: $FORAUG_CACHE_DIR, or ~/.cache/dali-foraug")
    parser.add_argument(
        "--clear", metavar="FINGERPRINT", nargs="*", help="delete these packs (default: all), unless a job uses them"
    )


def run(args: argparse.Namespace) -> None:
    from ..pack.remote.cache import amount, cache_folder
    from ..pack.remote.clearing import staged_packs

    packs = staged_packs(cache := cache_folder(args.cache_dir))
    if args.clear is None:
        sizes = [pack.size() for pack in packs]
        for pack, size in zip(packs, sizes, strict=True):
            print(f"{pack.fingerprint}  {amount(size):>7}  {pack.url()}\n    {pack.folder}", pack.obstacle() or "")
        print(f"{cache} holds {amount(sum(sizes))} of packs")
        return
    if unknown := set(args.clear) - {pack.fingerprint for pack in packs}:
        raise UsageError(f"{cache} has no pack {min(unknown)}. Give a fingerprint that `dali-foraug cache` lists.")
    kept = []
    for pack in packs:
        if pack.fingerprint in args.clear or not args.clear:
            size = pack.size()
            if obstacle := pack.clear():
                kept.append(f"{pack.folder} {obstacle}.")
            else:
                print(f"cleared {pack.fingerprint}: {amount(size)}")
    if kept:
        raise PackError("\n".join(["some packs were kept.", *kept]))
