"""The `dali-foraug` command.

Each subcommand is a module with `add_arguments(parser)` and `run(args)`, which returns an exit status or None. Only the
chosen module is imported, and it keeps its slow imports inside `run`, so that `--help` is instant.
"""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .. import __version__
from .._support.options import named_as_flags
from .._support.spelling import printable
from .._support.urls import without_secrets
from ..errors import ForAugError

COMMANDS = {
    "demo": ("cli.demo", "run the loader on bundled photos and draw what it serves"),
    "pack": ("cli.pack", "turn ForNet's and ImageNet's downloads, or any photos, into a pack"),
    "info": ("cli.info", "show what a pack holds"),
    "verify": ("cli.verify", "check every byte of a pack"),
    "stage": ("cli.stage", "download a pack from a URL before a job, and print its folder"),
    "cache": ("cli.cache", "list the packs that were downloaded, or delete them"),
    "preview": ("cli.preview", "draw a labelled grid of what a recipe gives"),
    "doctor": ("cli.doctor", "check the driver, DALI, CuPy and torch, and run the pipeline"),
    "bench": ("benchmarks.harness.command", "compare the loader's speed with stock loaders"),
    "segment": ("preprocessing.command", "cut labelled photos into foregrounds and backgrounds"),
    "compare": ("cli.compare", "train with and without ForAug, and say whether it helps"),
    "bias": ("cli.bias", "measure a model's background, focus, centre and size biases"),
    "class-effects": ("cli.class_effects", "find the classes that an augmentation harms or helps"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {without_secrets(message)} (see {self.prog} --help)\n")


def _shown(message: str, words: Sequence[str]) -> str:
    """A secret that was typed may hold spaces. Without one, a URL ends at a space, and the text after it is kept."""
    if any(without_secrets(word) != word for word in words):
        return without_secrets(message)
    return " ".join(map(without_secrets, message.split(" ")))


def _printable_lines(message: str) -> str:
    """Messages hold the names of users' files, and some are lists."""
    return "\n".join(map(printable, message.split("\n")))


class _PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(record.message)  # a line break here is part of a name


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="dali-foraug", description="ForAug as a fast NVIDIA DALI data loader.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:
            module = import_module(f"dali_foraug.{module_name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run)
    args = parser.parse_args(words)
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    logging.basicConfig(handlers=[handler])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names may hold any Unicode character
    try:
        with named_as_flags():
            return args.run_command(args) or 0
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ForAugError, OSError) as error:
        print(_printable_lines(f"dali-foraug: error: {_shown(str(error), words)}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dali-foraug: interrupted", file=sys.stderr)
        return 130
