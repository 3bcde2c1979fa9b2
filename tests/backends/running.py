"""Runs a batch on any back end. As a program, it does so for a parent process, under AddressSanitizer."""

import ctypes
import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dali_foraug import library
from dali_foraug.backends import cuda, native
from dali_foraug.backends.cpu import CpuBackend
from dali_foraug.pack.masks import encode_mask
from dali_foraug.plan.table import instructions_for

ROOT = Path(__file__).parents[2]
POISON = 0xAB


@dataclass
class Case:
    """Each window is an allocation of its own, so that a sanitizer sees any read beyond it."""

    table: np.ndarray
    backgrounds: list
    foregrounds: list
    masks: np.ndarray
    levels: np.ndarray = field(default_factory=native.UINT8_LEVELS.copy)
    channels_last: bool = True

    @classmethod
    def of(cls, scene, sources, own_alpha=False):
        instructions = instructions_for(scene)
        canvases, foregrounds = zip(*sources, strict=True)
        masks = [np.frombuffer(encode_mask(each[..., 3]), np.uint32) for each in foregrounds]
        if not own_alpha:
            words = np.array([len(mask) for mask in masks])
            instructions.table["mask_words"], instructions.table["mask_start"] = words, words.cumsum() - words
            foregrounds = [each[..., :3] for each in foregrounds]
        return cls(
            instructions.table,
            _cut(canvases, instructions.background_windows),
            _cut(foregrounds, instructions.foreground_windows),
            np.concatenate(masks),
        )


def _cut(images, windows):
    return [image[y : y + h, x : x + w].copy() for image, (y, x), (h, w) in zip(images, *windows, strict=True)]


class CudaOnHost(CpuBackend):
    """The real launcher's grids and arguments, given to the .cu as cuda_on_host.cpp compiles it."""

    def render(self, work, target):
        jobs, scratch_bytes = work.bind(target, one_at_a_time=False)
        scratch = np.full(scratch_bytes, POISON, np.uint8)
        addresses = (each.ctypes.data for each in (jobs, work.masks, scratch, target.levels))
        arguments = [np.ctypeslib.as_ctypes_type(v.dtype)(v) for v in cuda.kernel_arguments(*addresses, target)]
        triple = ctypes.c_int * 3
        for name, grid in cuda.launches_for(work.table):
            library.library().launch(name.encode(), triple(*grid), triple(*cuda.BLOCK), *arguments)


def run(name, case):
    """The samples' images and masks, as two lists."""
    if name == "gpu":
        import cupy

        cupy.cuda.set_allocator(None)  # unpooled, so that compute-sanitizer sees each buffer's ends
        backend, upload, download = cuda.CudaBackend(0), cupy.asarray, cupy.asnumpy
    else:
        backend = CudaOnHost(1) if name == "cuda-on-host" else CpuBackend(2, portable=name == "portable")
        upload, download = np.array, np.asarray
    inputs = [[upload(image) for image in images] for images in (case.backgrounds, case.foregrounds)]
    work = native.Work(case.table, *(native.describe(list(map(backend.export, each))) for each in inputs), case.masks)
    work.bind(native.Target(0, 0, 2**62, case.levels, True), one_at_a_time=True)  # before its sizes are believed
    sizes = work.output_sizes()
    ends = sizes.prod(axis=1).cumsum()
    (images, images_at), (masks, masks_at) = (
        backend.allocate(int(n * ends[-1])) for n in (3 * case.levels.itemsize, 1)
    )
    images[:], masks[:] = POISON, POISON
    backend.render(work, native.Target(images_at, masks_at, int(ends[-1]), case.levels, case.channels_last))
    images, masks = (
        np.split(download(images).view(case.levels.dtype), 3 * ends[:-1]),
        np.split(download(masks), ends[:-1]),
    )
    return (
        [
            x.reshape(*size, 3) if case.channels_last else x.reshape(3, *size)
            for x, size in zip(images, sizes, strict=True)
        ],
        [mask.reshape(size) for mask, size in zip(masks, sizes, strict=True)],
    )


class Sanitized:
    """A process whose library, with the CUDA source in it, is built with AddressSanitizer and UBSan."""

    def __init__(self, folder, environment):
        built = folder / "libforaug_sanitized.so"
        sources = [*(ROOT / "kernels").glob("*.cpp"), Path(__file__).with_name("cuda_on_host.cpp")]
        flags = "-std=c++20 -O1 -g1 -ffp-contract=off -fsanitize=address,undefined -fno-sanitize-recover=all"
        subprocess.run(
            ["g++", *flags.split(), "-shared", "-fPIC", "-pthread", f"-I{ROOT}/kernels", *sources, "-o", built],
            check=True,
        )
        runtimes = [
            subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
            for name in ("libasan.so", "libstdc++.so")
        ]
        self._command = [sys.executable, "-m", "tests.backends.running", built]
        self._environment = {**environment, "LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
        self._process = None

    def call(self, function, *arguments):
        if not self._process:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen(self._command, cwd=ROOT, env=self._environment, **pipes)
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()
        try:
            result = pickle.load(self._process.stdout)
        except EOFError:
            self.close()
            raise AssertionError("the sanitized process died: its report is in the captured stderr") from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self):
        if self._process:
            self._process.communicate()
            self._process = None


def _serve(path):
    library.library_path = lambda: Path(path)
    while sys.stdin.buffer.peek(1):
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = function(*arguments)
        except Exception as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
