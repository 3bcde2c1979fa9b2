"""Feeds fetched JPEGs to DALI's decoder, and collects the decoded crop windows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn, types

from ..._support.checks import invalid
from ...errors import UsageError
from ..backends.native import IMAGE, SampleMismatch, Work, windows_of
from ..decoders import WINDOWS_VARIABLE, windows_asked
from ..feed.fetch import Fetched, blank_jpeg, wanted_windows
from . import dali

_WINDOW_DECODER, _WHOLE_DECODER = "decoders__ImageSlice", "decoders__Image"
_FIXED_OPTIONS = {"axes": [0, 1], "output_type": types.RGB, "dtype": types.UINT8, "adjust_orientation": False}
_BLANK_WINDOW = np.array([[[0, 0]], [[1, 1]]], np.int32)
# nvImageCodec 0.9.0, in DALI's numbering. Decoding a window on a GPU may crash it, and no fixed version is known.
# See https://github.com/NVIDIA/nvImageCodec/issues/55.
_FIRST_UNSAFE_VERSION = 900


@dataclass(frozen=True)
class DecoderArguments:
    windows: bool  # if False, DALI decodes whole JPEGs and the kernels get each crop window as a view
    keywords: Mapping[str, Any]

    @property
    def input_types(self) -> list[Any]:
        """The DALI types of the files and, when decoding windows, of the windows' starts and sizes."""
        return [types.UINT8, types.INT32, types.INT32] if self.windows else [types.UINT8]


def checked_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Validates the user's `decoder_options`, and returns a copy."""
    if not isinstance(options, Mapping | None) or not all(isinstance(name, str) for name in options or ()):
        raise invalid("decoder_options", options, "a mapping such as {'hw_decoder_load': 0.8}")
    options = dict(options or {})
    if taken := sorted(options.keys() & {*_FIXED_OPTIONS, "device", "start", "shape"}):
        raise UsageError(f"decoder_options cannot set {taken[0]!r}, which the kernels depend on. Leave it out.")
    schema = dali.backend.GetSchema(_WINDOW_DECODER)
    if unknown := [name for name in options if not schema.HasArgument(name)]:
        raise UsageError(f"decoder_options has {unknown[0]!r}. Use arguments of DALI's fn.decoders.image_slice.")
    return options


def decoder_arguments(device: str, tuned: Mapping[str, Any], options: Mapping[str, Any] | None) -> DecoderArguments:
    """The user's `options` override the `tuned` defaults."""
    windows, options = decodes_windows(device), checked_options(options)
    schema = dali.backend.GetSchema(_WINDOW_DECODER if windows else _WHOLE_DECODER)
    if unused := [name for name in options if not schema.HasArgument(name)]:
        raise UsageError(
            f"decoder_options has {unused[0]!r}, but DALI decodes whole JPEGs here. "
            f"Leave it out, or set {WINDOWS_VARIABLE}=1 if dali-foraug doctor says that windows work."
        )
    # Before DALI 2.2 the decoder always gives uint8 and never rotates, so it lacks dtype and adjust_orientation.
    fixed = {name: value for name, value in _FIXED_OPTIONS.items() if schema.HasArgument(name)}
    return DecoderArguments(windows, {"device": "mixed" if device == "gpu" else "cpu", **fixed, **tuned, **options})


def decoded_jpegs(fed: Sequence[Any], arguments: DecoderArguments) -> Any:
    if arguments.windows:
        return fn.decoders.image_slice(fed[0], start=fed[1], shape=fed[2], **arguments.keywords)
    return fn.decoders.image(fed[0], **arguments.keywords)


def jpeg_inputs(fetched: Fetched, jpegs: NDArray[np.void], arguments: DecoderArguments) -> list[Any]:
    files = list(map(dali.tensors.TensorCPU, fetched.files(jpegs)))
    fed = [dali.tensors.TensorListCPU(files, contiguous=False), *(wanted_windows(jpegs) if arguments.windows else ())]
    # Freeing a tensor takes the GIL. Keeping the tensors alive saves DALI's thread a wait for the GIL on every JPEG.
    fetched.kept_alive.append(fed)
    return fed


def decoded_together(source: Callable[[], Fetched], arguments: DecoderArguments) -> Any:
    """Decodes a step as one DALI batch with a sample for each JPEG present, so up to twice the step's size.

    A step that could not be read gives one blank sample.
    """

    def inputs() -> list[Any]:
        fetched = source()
        if fetched.error:
            return [[blank_jpeg()], *(_BLANK_WINDOW if arguments.windows else ())]
        jpegs = fetched.step.jpegs.T
        return jpeg_inputs(fetched, jpegs[jpegs["size"] > 0], arguments)

    dtypes = arguments.input_types
    return decoded_jpegs(fn.external_source(inputs, num_outputs=len(dtypes), dtype=dtypes, no_copy=True), arguments)


def work_of_together(fetched: Fetched, decoded: NDArray[np.void], arguments: DecoderArguments) -> Work:
    """Builds the step's Work from the IMAGE records of `decoded_together`'s output."""
    present = fetched.step.jpegs["size"].T > 0
    images = np.zeros(present.shape, IMAGE)
    images[present] = decoded
    return work_of(fetched, list(images), arguments)


def work_of(fetched: Fetched, decoded: Sequence[NDArray[np.void]], arguments: DecoderArguments) -> Work:
    """Builds the step's Work. `decoded` has the IMAGE records of the backgrounds, and then of any foregrounds."""
    if not arguments.windows:
        decoded = [_windows_in(images, fetched.step.jpegs[:, part], part) for part, images in enumerate(decoded)]
    return fetched.decoded(decoded[0], decoded[-1])


def _windows_in(images: NDArray[np.void], jpegs: NDArray[np.void], part: int) -> NDArray[np.void]:
    windows = wanted_windows(jpegs) * (jpegs["size"] > 0)[:, None]  # empty where there is no JPEG
    if (too_small := windows[0] + windows[1] > images["size"]).any():
        raise SampleMismatch(int(np.argwhere(too_small)[0, 0]), part)
    return windows_of(images, windows)


def decodes_windows(device: str) -> bool:
    """Whether DALI decodes only crop windows on `device`, which is "cpu" or "gpu"."""
    if (asked := windows_asked()) is not None:
        return asked
    return device == "cpu" or dali.backend.GetNvimgcodecVersion() < _FIRST_UNSAFE_VERSION
