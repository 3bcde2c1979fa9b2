"""Defaults for DALI's decoder on a GPU. They follow published settings, and have not been tuned."""

import math
from typing import Any

import numpy as np

from ...errors import require
from ...pack import Split
from ...pack.format import PARTS

# Threads and the hardware decoder's share, as NVIDIA sets them for an H100 in MLPerf.
_FEW_THREADS, _MANY_THREADS = (6, 0.99), (70, 0.12)
_DALIS_LOAD = 0.65
_SAMPLED_ROWS = 4096
_MEBIBYTE = 1 << 20


def gpu_decoder_settings(split: Split, device_id: int | None, threads: int) -> dict[str, Any]:
    return {"hw_decoder_load": hw_decoder_load(_compute_capability(device_id), threads), **memory_paddings(split)}


def hw_decoder_load(capability: tuple[int, int] | None, threads: int) -> float:
    """The share of JPEGs for the hardware decoder. The threads do the Huffman stage of the rest."""
    threads_and_loads = np.log([_FEW_THREADS, _MANY_THREADS]).T
    load = round(math.exp(np.interp(math.log(threads), *threads_and_loads)), 2)
    if capability and capability[0] in (9, 10):  # H100, H200 and B200
        return load
    if capability == (8, 0):  # A100 and A30, for which DALI chose its default
        return max(load, _DALIS_LOAD)
    return _DALIS_LOAD


def memory_paddings(split: Split) -> dict[str, int]:
    """Sizes each decoder thread's buffers to fit 99% of the JPEGs. A larger JPEG makes the buffers grow.

    The host holds an image's coefficients, up to 6 bytes a pixel. The device also holds two copies of its pixels.
    """
    rows = split.rows(np.arange(0, len(split.keys), -(-len(split.keys) // _SAMPLED_ROWS)))
    pixels = max(float(np.percentile(rows[part]["height"] * rows[part]["width"].astype(float), 99)) for part in PARTS)
    host = max(math.ceil(6 * pixels / _MEBIBYTE), 1) * _MEBIBYTE
    return {"host_memory_padding": host, "device_memory_padding": 2 * host}


def _compute_capability(device_id: int | None) -> tuple[int, int] | None:
    """None without a GPU, where a graph can still be defined."""
    runtime = require("cupy", "cuda13").cuda.runtime
    try:
        # Not from CuPy's Device, which would open a context on this thread's current GPU.
        properties = runtime.getDeviceProperties(runtime.getDevice() if device_id is None else device_id)
    except runtime.CUDARuntimeError:
        return None
    return properties["major"], properties["minor"]
