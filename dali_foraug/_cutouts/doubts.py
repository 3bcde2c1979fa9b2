"""Heuristics that flag a cut-out as probably wrong. `segment` shows them, and `pack --skip-doubtful` uses them."""

from typing import NamedTuple

from .journal import Entry

_LEAST_RATIO, _MOST_RATIO = 0.02, 0.8
_MOST_EDGE_SHARE = 0.5
_MOST_PIECES = 3
_LEAST_PREDICTED_IOU = 0.9
_LEAST_PROBABILITY = 0.1
_LEAST_ON_FOREGROUND = 0.01


class Doubt(NamedTuple):
    weight: float  # above 1 means past the limit, and larger is worse
    reason: str


def doubt_about(entry: Entry) -> Doubt | None:
    """The strongest sign that a finished cut-out is wrong. Each sign is weighed by how far it is past its limit."""
    signs = [
        Doubt(_LEAST_RATIO / max(entry.ratio, 1e-6), f"only {entry.ratio:.1%} of the photo"),
        Doubt(entry.ratio / _MOST_RATIO, f"as much as {entry.ratio:.0%} of the photo"),
        Doubt(entry.edge_share / _MOST_EDGE_SHARE, f"along {entry.edge_share:.0%} of the photo's edge"),
        Doubt(entry.pieces / _MOST_PIECES, f"in {entry.pieces} pieces"),
    ]
    if entry.predicted_iou is not None:
        reason = f"SAM rates its own mask only {entry.predicted_iou:.2f}"
        signs.append(Doubt((1 - entry.predicted_iou) / (1 - _LEAST_PREDICTED_IOU), reason))
    if entry.probabilities:
        on_foreground, on_background = entry.probabilities
        reason = f"the class scores {on_background:.0%} on the background, {on_foreground:.0%} on the cut-out"
        signs.append(Doubt(on_background / max(on_foreground, _LEAST_PROBABILITY), reason))
        reason = f"the class scores only {on_foreground:.1%} on the cut-out"
        signs.append(Doubt(_LEAST_ON_FOREGROUND / max(on_foreground, 1e-3), reason))
    strongest = max(signs)
    return strongest if strongest.weight > 1 else None
