"""Draws the scored photos that the last arm fixed and broke."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..._support.spelling import printable
from ..sample_grid import TILES_IN_A_ROW, Tile, write_grid
from .copies import open_original
from .findings import Findings
from .study import Study

_SIDE, _MOST_OF_EACH = 180, 18


def write_sheet(study: Study, findings: Findings, path: Path) -> None:
    """A photo is shown if the answers of at least half of the seeds changed one way. With none, nothing is written."""
    changed, seeds = [], len(findings.seeds)
    for split, answers in reversed(findings.answers.items()):
        part = study.photos.scored[split]
        before, after = (answers[[0, -1]] == part.labels).sum(1)
        places = np.flatnonzero(2 * abs(after - before) >= seeds)
        changed += [(int(before[at]), int(after[at]), split, int(part.rows[at])) for at in places]
    splits = {name: study.pack.split(part.split) for name, part in study.photos.scored.items()}
    tiles: list[Tile] = []
    for title, sign in ("Fixed", 1), ("Broken", -1):
        own = sorted((each for each in changed if sign * (each[1] - each[0]) > 0), key=lambda e: sign * (e[0] - e[1]))
        tiles += [(Image.new("RGB", (_SIDE, _SIDE), "white"), "", "")] * (-len(tiles) % TILES_IN_A_ROW if own else 0)
        for number, (old, new, split, row) in enumerate(own[:_MOST_OF_EACH], 1):
            photo = open_original(splits[split], row).convert("RGB")
            details = f"{split}: {printable(splits[split].keys[row])}\nright in {old}, then {new}, of {seeds} seeds"
            tiles.append(
                (ImageOps.pad(photo, (_SIDE, _SIDE), color="white"), f"{title} {number}/{len(own):,}", details)
            )
    if tiles:
        write_grid(tiles, str(path))
