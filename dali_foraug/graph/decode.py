"""Feeds fetched JPEGs to DALI and decodes their windows."""

from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any

import numpy as np
from nvidia.dali import fn, types

from ..errors import UsageError
from ..feed.fetch import Fetched, blank_jpeg
from . import dali

_FIXED_OPTIONS = {"axes": [0, 1], "output_type": types.RGB, "dtype": types.UINT8, "adjust_orientation": False}
_BLANK_WINDOW = np.array([[[0, 0]], [[1, 1]]], np.int32)


def _gpu_can_match_cpu_chroma() -> bool:
    """Before nvJPEG 13.2, asking for Pillow's chroma upsampling of a window sends the image to the CPU's decoder."""
    versions = [each.version for each in metadata.distributions(name="nvidia-nvjpeg")]  # CUDA 12's has another name
    return bool(versions) and [int(part) for part in versions[0].split(".")[:2]] >= [13, 2]


def decoded_windows(
    source: Callable[[], Fetched], *, device: str, recombines: bool, decoder_options: Mapping[str, Any] | None
) -> tuple[list[Any], Any]:
    """The backgrounds' windows and, if the recipe recombines, the foregrounds'; and the labels.

    A step that could not be read gives one blank sample.
    """
    options = dict(decoder_options or {})
    if taken := sorted(options.keys() & {*_FIXED_OPTIONS, "device", "start", "shape"}):
        raise UsageError(f"decoder_options cannot set {taken[0]!r}, which the kernels depend on. Leave it out.")
    schema = dali.backend.GetSchema("decoders__ImageSlice")
    if unknown := [name for name in options if not schema.HasArgument(name)]:
        raise UsageError(f"decoder_options has {unknown[0]!r}. Use arguments of DALI's fn.decoders.image_slice.")
    if device == "gpu":
        options.setdefault("jpeg_fancy_upsampling", _gpu_can_match_cpu_chroma())
    decoders = 1 + recombines

    def inputs() -> list[Any]:
        fetched = source()
        step = fetched.step
        if fetched.error:
            return [step.labels[:1, None], *[[blank_jpeg()], *_BLANK_WINDOW] * decoders]
        fed: list[Any] = [step.labels[:, None]]
        for part in range(decoders):
            fed += [dali.tensors.TensorListCPU(fetched.files(part), contiguous=False), *fetched.windows(part)]
        # A tensor's last owner must take the GIL. Were that DALI's thread, it would queue for it once for each JPEG.
        fetched.lent.append(fed)
        return fed

    dtypes = [types.INT64, *[types.UINT8, types.INT32, types.INT32] * decoders]
    labels, *fed = fn.external_source(inputs, num_outputs=len(dtypes), dtype=dtypes, no_copy=True)
    decoder = {"device": "mixed" if device == "gpu" else "cpu", **_FIXED_OPTIONS, **options}
    images = [
        fn.decoders.image_slice(jpegs, start=start, shape=size, **decoder)
        for jpegs, start, size in zip(fed[::3], fed[1::3], fed[2::3], strict=True)
    ]
    return images, labels


def placeholders(source: Callable[[], Fetched], *, device: str) -> tuple[list[Any], Any]:
    """As `decoded_windows`, for the built-in decoder: a pixel a sample gives the operator its turn and its device."""

    def inputs() -> list[Any]:
        labels = source().step.labels[:, None]
        return [labels, np.zeros((len(labels), 1, 1, 1), np.uint8)]

    labels, pixels = fn.external_source(inputs, num_outputs=2, dtype=[types.INT64, types.UINT8])
    return [pixels.gpu() if device == "gpu" else pixels], labels
