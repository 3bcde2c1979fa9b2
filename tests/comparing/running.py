"""Runs `compare` with timm's smallest ResNet, and reads what it wrote."""

import csv

from dali_foraug.cli import main

TINY = ["--model", "test_resnet", "--from-scratch", "--set", "image_size=48", "--batch-size", "16", "--device", "cpu"]
BRIEF = ["--epochs", "1", "--seeds", "3"]


def compare(pack, out, *options):
    return main(["compare", str(pack), "-o", str(out), *TINY, *map(str, options)])


def tables_of(out):
    return {path.name: path.read_bytes() for path in out.iterdir() if path.suffix in (".md", ".csv")}


def runs_of(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "finished-runs").glob("*.json")}


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
