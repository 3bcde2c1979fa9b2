"""The DALI operator that passes a batch of decoded images to the CPU or CUDA kernels."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn, ops
from nvidia.dali.backend import check_cuda_runtime

from ..backends import Backend
from ..backends.cpu import CpuBackend
from ..backends.cuda import CudaBackend
from ..backends.native import describe
from .forks import keep_thread_state

# Takes the back end and each input's IMAGE records. Returns each output's samples as the back end's arrays.
Render = Callable[[Backend, list[NDArray[np.void]]], Sequence[Sequence[Any]]]


def _check_cuda_without_npp() -> None:
    """Runs the CUDA check of DALI's first build, but hides the warning about NPP, which we do not use."""
    with warnings.catch_warnings(record=True) as caught:
        check_cuda_runtime()
    for warning in caught:
        if "NPP" not in str(warning.message):
            warnings.warn(warning.message, stacklevel=2)


def kernel_operator(
    render: Render,
    inputs: Sequence[Any],
    *,
    layouts: Sequence[str],
    threads: int,
    cache: dict[int, Backend] | None = None,
) -> Any:
    """`render` must not refer to the pipeline or its owner, which would then never be freed.

    The back ends and their scratch memory are stored in `cache`, so that the caller can free them promptly.
    """
    device = inputs[0].device
    if device == "gpu":
        _check_cuda_without_npp()
    backends = {} if cache is None else cache

    def run(*batches: list[Any]) -> tuple[list[Any], ...]:
        keep_thread_state()
        if not batches[0]:  # a conditional's branch that no sample took
            return tuple([] for _ in layouts)
        images = [describe(batch) for batch in batches]
        device_id = int(images[0]["device_id"][0])
        if device_id not in backends:
            backends[device_id] = CudaBackend(device_id) if device == "gpu" else CpuBackend(threads)
        backend = backends[device_id]
        with backend.on_stream(ops.PythonFunction.current_stream().ptr if device == "gpu" else 0):
            return tuple(list(map(backend.export, output)) for output in render(backend, images))

    def run_single(*batches: list[Any]) -> list[Any]:
        return run(*batches)[0]

    return fn.dl_tensor_python_function(
        *inputs,
        function=run if len(layouts) > 1 else run_single,
        num_outputs=len(layouts),
        output_layouts=list(layouts),
        device=device,
        batch_processing=True,
        synchronize_stream=False,
    )
