"""What the adapters for DeiT's and torchvision's scripts share. Both scripts keep their flags in `args`."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._engine.plan.selection import Selection
from .._support.environment.ranks import launched_ranks
from ..errors import UsageError
from ..loader import ForAugLoader
from ..pack.joined import Packs, open_packs, packs_in
from ..recipe import Recipe
from .flags import REPEATED_EPOCH_MULTIPLE, URL_OPTIONS, Setting, check_fills_a_step, sampler_epoch_size, unsupported

_SHARED_FLAGS = ("data_path", "batch_size", "epochs", "start_epoch", "device", "distributed")
_TRAINING_OPTIONS = ("seed", "backgrounds", "subset", "weights", "transform", "targets")
_SHARED_OPTIONS = ("channels_last", "num_threads", "prefetch", "decoder", "decoder_options")


def require_flags(args: Namespace, names: Iterable[str], script: str) -> None:
    if missing := [name for name in (*_SHARED_FLAGS, *names) if not hasattr(args, name)]:
        raise UsageError(
            f"args has no {', '.join(missing)}. Pass the args of {script}, after its init_distributed_mode(args)."
        )


def flag_setting(args: Namespace, flag: str, remedy: str = "") -> Setting:
    """Returns the Setting for a recipe field that takes the flag's value unchanged."""
    value = getattr(args, flag.removeprefix("--").replace("-", "_"))
    return Setting(f"{flag} {value}", value, remedy)


class _TrainingLoader(ForAugLoader):
    """Starts no earlier than `args.start_epoch`.

    The scripts read the start epoch from a checkpoint after building the loaders, and call `set_epoch` only when
    distributed. A resumed run on one device would otherwise restart the `original_prob` schedule.
    """

    def __init__(self, pack: Packs, args: Namespace, **arguments: Any) -> None:
        super().__init__(pack, batch_size=args.batch_size, epochs=args.epochs, **arguments)
        self._args = args

    def __iter__(self) -> Iterator[Any]:
        if self.epoch < self._args.start_epoch:
            self.set_epoch(self._args.start_epoch)
        return super().__iter__()


def loader_pair(
    args: Namespace,
    options: Mapping[str, Any],
    *,
    train_recipe: Recipe,
    val_recipe: Recipe,
    workers: int,
    repeated_by: str | None,
    drop_last: bool,
    val_batch_size: int,
    val_is_distributed: bool,
) -> tuple[ForAugLoader, ForAugLoader]:
    """The training and validation loaders.

    `options` are the user's keywords, which override the flags. `repeated_by` is the flag that has turned repeated
    augmentation on, if any.
    """
    known = (*_TRAINING_OPTIONS, *_SHARED_OPTIONS, *URL_OPTIONS)
    if unknown := [name for name in options if name not in known]:
        raise UsageError(f"create_loaders takes no {unknown[0]}=. Its keywords are recipe, {', '.join(known)}.")
    shared = {"device": args.device, "num_threads": workers or None}
    shared |= {name: options[name] for name in _SHARED_OPTIONS if name in options}

    # Opened once, so that both loaders read the same pack even if the pack at the URL is replaced meanwhile.
    opened = packs_in(open_packs(args.data_path, options.get("backgrounds"), *map(options.get, URL_OPTIONS)))
    options = {name: value for name, value in options.items() if name not in URL_OPTIONS}
    options["backgrounds"] = next(iter(opened["backgrounds"]), None)
    pack = open_packs(opened["pack"])

    ranks = launched_ranks()[1] if args.distributed else 1
    images = len(Selection(pack, "train", subset=options.get("subset")))
    if repeated_by and images < REPEATED_EPOCH_MULTIPLE:
        raise unsupported(
            repeated_by,
            f"The script rounds such an epoch down to a multiple of {REPEATED_EPOCH_MULTIPLE} images, and there are "
            f"{images}. Train without repeats.",
        )
    epoch_size = sampler_epoch_size(images, ranks, repeated=bool(repeated_by))
    if drop_last:
        check_fills_a_step(f"--batch-size {args.batch_size}", args.batch_size, epoch_size, ranks)
    train = _TrainingLoader(
        pack,
        args,
        recipe=train_recipe,
        epoch_size=epoch_size,
        drop_last=drop_last,
        world_size=ranks,
        **{"seed": getattr(args, "seed", 0), **shared, **options},
    )
    val = ForAugLoader(
        pack,
        split="val",
        batch_size=val_batch_size,
        recipe=val_recipe,
        world_size=ranks if val_is_distributed else 1,
        **shared,
    )
    return train, val
