"""Feeds fetched JPEGs to DALI and decodes their windows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn, types

from ..backends.native import IMAGE, Work
from ..checks import invalid
from ..errors import UsageError
from ..feed.fetch import Fetched, blank_jpeg, wanted_windows
from . import dali

_DECODER = "decoders__ImageSlice"
_FIXED_OPTIONS = {"axes": [0, 1], "output_type": types.RGB, "dtype": types.UINT8, "adjust_orientation": False}
_BLANK_WINDOW = np.array([[[0, 0]], [[1, 1]]], np.int32)
_JPEG_INPUT_TYPES = [types.UINT8, types.INT32, types.INT32]  # the files, and the windows' starts and sizes


def checked_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The user's `decoder_options`."""
    if not isinstance(options, Mapping | None) or not all(isinstance(name, str) for name in options or ()):
        raise invalid("decoder_options", options, "a mapping such as {'hw_decoder_load': 0.8}")
    options = dict(options or {})
    if taken := sorted(options.keys() & {*_FIXED_OPTIONS, "device", "start", "shape"}):
        raise UsageError(f"decoder_options cannot set {taken[0]!r}, which the kernels depend on. Leave it out.")
    schema = dali.backend.GetSchema(_DECODER)
    if unknown := [name for name in options if not schema.HasArgument(name)]:
        raise UsageError(f"decoder_options has {unknown[0]!r}. Use arguments of DALI's fn.decoders.image_slice.")
    return options


def decoder_arguments(device: str, tuned: Mapping[str, Any], options: Mapping[str, Any] | None) -> dict[str, Any]:
    """For `fn.decoders.image_slice`. The user's `options` come before the `tuned` ones."""
    schema = dali.backend.GetSchema(_DECODER)
    # Before DALI 2.2 the decoder always gives uint8 and never rotates, and so lacks those two.
    fixed = {name: value for name, value in _FIXED_OPTIONS.items() if schema.HasArgument(name)}
    return {"device": "mixed" if device == "gpu" else "cpu", **fixed, **tuned, **checked_options(options)}


def _jpeg_inputs(fetched: Fetched, jpegs: NDArray[np.void]) -> list[Any]:
    files = list(map(dali.tensors.TensorCPU, fetched.files(jpegs)))
    fed = [dali.tensors.TensorListCPU(files, contiguous=False), *wanted_windows(jpegs)]
    # Freeing a tensor takes the GIL. Holding them here spares DALI's thread a wait for it on every JPEG.
    fetched.kept_alive.append(fed)
    return fed


def decoded_together(source: Callable[[], Fetched], arguments: Mapping[str, Any]) -> Any:
    """One batch of windows, with a sample for each JPEG that a step really has. It may be twice the step's size.

    A step that could not be read gives one blank sample.
    """

    def inputs() -> list[Any]:
        fetched = source()
        if fetched.error:
            return [[blank_jpeg()], *_BLANK_WINDOW]
        jpegs = fetched.step.jpegs.T
        return _jpeg_inputs(fetched, jpegs[jpegs["size"] > 0])

    jpegs, start, size = fn.external_source(inputs, num_outputs=3, dtype=_JPEG_INPUT_TYPES, no_copy=True)
    return fn.decoders.image_slice(jpegs, start=start, shape=size, **arguments)


def work_of_together(fetched: Fetched, decoded: NDArray[np.void]) -> Work:
    """From the IMAGE records of what `decoded_together` gave."""
    present = fetched.step.jpegs["size"].T > 0
    images = np.zeros(present.shape, IMAGE)
    images[present] = decoded
    return fetched.decoded(*images)


def decoded_apart(
    source: Callable[[], Fetched], arguments: Mapping[str, Any], *, recombines: bool
) -> tuple[list[Any], Any]:
    """The backgrounds' windows and, if the recipe recombines, the foregrounds'; and the labels.

    For a graph whose batch size is not ours to choose. A sample with no foreground gets a blank one.
    """
    decoders = 1 + recombines

    def inputs() -> list[Any]:
        fetched = source()
        fed: list[Any] = [fetched.step.labels[:, None]]
        for part in range(decoders):
            fed += _jpeg_inputs(fetched, fetched.step.jpegs[:, part])
        return fed

    dtypes = [types.INT64, *_JPEG_INPUT_TYPES * decoders]
    labels, *fed = fn.external_source(inputs, num_outputs=len(dtypes), dtype=dtypes, no_copy=True)
    images = [
        fn.decoders.image_slice(jpegs, start=start, shape=size, **arguments)
        for jpegs, start, size in zip(fed[::3], fed[1::3], fed[2::3], strict=True)
    ]
    return images, labels


def placeholders(source: Callable[[], Fetched], *, device: str) -> tuple[list[Any], Any]:
    """As `decoded_apart`, for the built-in decoder: a pixel a sample gives the operator its turn and its device."""

    def inputs() -> list[Any]:
        labels = source().step.labels[:, None]
        return [labels, np.zeros((len(labels), 1, 1, 1), np.uint8)]

    labels, pixels = fn.external_source(inputs, num_outputs=2, dtype=[types.INT64, types.UINT8])
    return [pixels.gpu() if device == "gpu" else pixels], labels
