"""Plans and renders a pack's objects and backgrounds whole and unpasted, for `fn.pairs`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine.backends import Backend
from .._engine.feed import Fetched
from .._engine.plan.crops import Crop
from .._engine.plan.draws import Ints
from .._engine.plan.planner import Plan, Planner
from .._engine.plan.scene import Placement, Scene
from .._engine.plan.table import table_for
from .reader_graph import Images, ReaderGraph


class PairPlanner(Planner):
    """Chooses the same images, backgrounds and originals as Planner, but has each read and decoded in full.

    Its scene stretches the whole background to the object's size, and pastes the whole object on top, unchanged.
    """

    def plan(self, epochs: Ints, image_ids: Ints, repeats: Ints) -> Plan:
        plan = super().plan(epochs, image_ids, repeats)
        whole = Crop.whole(np.array([plan.canvases["height"], plan.canvases["width"]], np.int64))
        present, size = np.zeros(len(image_ids), bool), np.ones_like(whole.size)
        if drawn := plan.scene.placement:
            present, size = drawn.present, np.where(drawn.present, drawn.foreground_size, 1)
        corner = np.zeros_like(size)
        placement = Placement(present, size, size, corner, size, corner, np.zeros(len(present)), after_crop=True)
        return replace(plan, scene=Scene(replace(whole, resized=size, size=size), placement))


def render_unpasted(graph: ReaderGraph, backend: Backend, fetched: Fetched, images: list[Images]) -> list[list[Any]]:
    """The objects' colours, their alpha, and the backgrounds. An original's object is one transparent pixel."""
    step = fetched.step
    backgrounds, foregrounds = step.jpegs.T

    # The kernels output an object's alpha as its paste mask, so paste each object onto its own colours.
    table, jpegs = step.table.copy(), step.jpegs.copy()
    table["background"] = _whole(table["background"]["count"])["background"]
    jpegs[:, 0] = np.where(foregrounds["size"] > 0, foregrounds, backgrounds)
    jpegs["window_size"][:, 0] = table["background"]["count"]
    objects = replace(fetched, step=replace(step, table=table, jpegs=jpegs))

    jpegs = step.jpegs.copy()
    jpegs["size"][:, 1] = 0
    bare = replace(fetched, step=replace(step, table=_whole(backgrounds["image_size"]), jpegs=jpegs))
    return [
        *graph.render(backend, objects, [images[-1], images[-1]], with_masks=True),
        *graph.render(backend, bare, images[:1], with_masks=False),
    ]


def _whole(sizes: NDArray[np.int32]) -> NDArray[np.void]:
    """The table that leaves images of these N×2 sizes as they are."""
    return table_for(Scene(Crop.whole(sizes.T.astype(np.int64))))
