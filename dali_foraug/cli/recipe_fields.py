"""A recipe's fields as they are typed on the command line."""

import argparse
import ast
from dataclasses import fields
from typing import Any

from ..errors import UsageError
from ..recipe import Recipe


def add_set_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="FIELD=VALUE",
        action="append",
        default=[],
        help="a field of the recipe, such as bates=-2, order=crop-paste or crop_scale=0.5,1; may be repeated",
    )


def read_changes(args: argparse.Namespace) -> dict[str, Any]:
    return {name: read_value(value) for name, value in (split_field("--set", text) for text in args.set)}


def split_field(option: str, text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    name, names = name.lower().replace("-", "_"), [each.name for each in fields(Recipe)]
    if not equals or name not in names:
        raise UsageError(f"{option} {text}: give FIELD=VALUE, where FIELD is one of {', '.join(names)}.")
    return name, value


def read_value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.isalpha() else text)
    except (ValueError, SyntaxError, TypeError):
        return text.lower()
