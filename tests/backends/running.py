"""Runs a batch on any back end. As a program, it does so for a parent process, under AddressSanitizer or qemu."""

import ctypes
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from dali_foraug._engine.backends import cuda, native
from dali_foraug._engine.backends.cpu import CpuBackend
from dali_foraug._engine.backends.launches import Launcher, batch_pass_launch
from dali_foraug._engine.backends.levels import UINT8_LEVELS, uint8_noise
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.crops import Crop
from dali_foraug._engine.plan.order import Cursor
from dali_foraug._engine.plan.scene import Scene
from dali_foraug._engine.plan.table import background_windows, foreground_windows, table_for
from dali_foraug._support import library
from dali_foraug._support.instruction_set import InstructionSet
from dali_foraug.pack import Pack
from dali_foraug.pack.masks import encode_mask

ROOT = Path(__file__).parents[2]
POISON = 0xAB
CPU_BACKENDS = {each.name.lower(): each for each in InstructionSet}


@dataclass
class Case:
    """Each window is an allocation of its own, so that a sanitizer sees any read beyond it."""

    table: np.ndarray
    operations: np.ndarray
    backgrounds: list
    foregrounds: list
    masks: np.ndarray
    levels: np.ndarray = field(default_factory=UINT8_LEVELS.copy)
    channels_last: bool = True
    noise: np.ndarray | None = None

    @classmethod
    def of(cls, scene, sources, own_alpha=False):
        table = table_for(scene)
        canvases, foregrounds = zip(*sources, strict=True)
        masks = [np.frombuffer(encode_mask(each[..., 3]), np.uint32) for each in foregrounds]
        if not own_alpha:
            words = np.array([len(mask) for mask in masks])
            table["mask_words"], table["mask_start"] = words, words.cumsum() - words
            foregrounds = [each[..., :3] for each in foregrounds]
        return cls(
            table,
            scene.operation_rows,
            _cut(canvases, background_windows(table, scene.crop)),
            _cut(foregrounds, foreground_windows(table)),
            np.concatenate(masks),
        )


def _cut(images, windows):
    return [image[y : y + h, x : x + w].copy() for image, (y, x), (h, w) in zip(images, *windows, strict=True)]


@dataclass
class EncodedCase:
    """A batch for the built-in decoder."""

    work: native.EncodedWork
    levels: np.ndarray = field(default_factory=UINT8_LEVELS.copy)
    channels_last: bool = True
    noise: np.ndarray | None = None

    @classmethod
    def of_windows(cls, files, windows):
        """Each sample is just a window, as (top, left, height, width), of a JPEG with its seek table."""
        jpegs, data = np.zeros((len(files), 2), native.JPEG), bytes(8)
        for record, (jpeg, table, size), window in zip(jpegs, files, windows, strict=True):
            padded = jpeg + bytes(-len(jpeg) % 8)
            record[0] = len(data), len(jpeg), len(padded), len(table), size, window[:2], window[2:]
            data += padded + table
        plain = Scene(Crop.whole(np.array(windows)[:, 2:].T))
        return cls(native.EncodedWork(table_for(plain), plain.operation_rows, jpegs, np.frombuffer(data, np.uint8), 2))


@dataclass
class ViewsCase:
    """A batch for the built-in decoder, with several views of each sample."""

    work: native.EncodedWork
    views: list


@dataclass
class PassCase:
    """A BATCH_PASS record without its addresses, and the bytes that those point to."""

    record: np.ndarray
    images: np.ndarray
    transformed: np.ndarray | None


class CudaOnHost(Launcher):
    """The real launcher, whose launches go to the CUDA source as cuda_on_host.cpp compiles it."""

    allocate, export, staging = CpuBackend.allocate, CpuBackend.export, staticmethod(native.host_bytes)

    def __init__(self):
        self._buffers = {}

    def _memory(self, purpose, size):
        self._buffers[purpose] = np.full(size, POISON, np.uint8)
        return self._buffers[purpose].ctypes.data

    def _upload(self, staged, address):
        ctypes.memmove(address, staged.ctypes.data, len(staged))

    def _launch(self, launch, arguments):
        values, triple = [np.array(each) for each in arguments], ctypes.c_int * 3
        pointers = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
        library.library().launch(launch.kernel.encode(), triple(*launch.grid), triple(*launch.block), pointers)


class ExactlySized(cuda.CudaBackend):
    """With no pool and no room to grow, so that compute-sanitizer sees each buffer's ends."""

    def _memory(self, purpose, size):
        self._buffers[purpose] = self._cupy.cuda.Memory(max(size, 1))
        return self._buffers[purpose].ptr


def run(name, case):
    """The samples' images and masks, as two lists. It checks the boxes. "simd" is this processor's best."""
    if name == "gpu":
        import cupy

        cupy.cuda.set_allocator(None)  # unpooled, so that compute-sanitizer sees each buffer's ends
        backend, upload, download = ExactlySized(0), cupy.asarray, cupy.asnumpy
    else:
        backend = (
            CudaOnHost() if name == "cuda-on-host" else CpuBackend(2, None if name == "simd" else CPU_BACKENDS[name])
        )
        upload, download = np.array, np.asarray
    if isinstance(case, PassCase):
        return _run_pass(name, upload, download, case)
    if isinstance(case, ViewsCase):
        return _run_views(backend, download, case)
    if isinstance(case, EncodedCase):
        work = replace(case.work, data=case.work.data.copy())  # an allocation of its own
    else:
        inputs = [[upload(image) for image in images] for images in (case.backgrounds, case.foregrounds)]
        images = (native.describe(list(map(backend.export, each))) for each in inputs)
        work = native.Work(case.table, case.operations, *images, case.masks)
        work.bind(
            native.Target(0, 0, 2**62, case.levels, True, case.noise), one_at_a_time=True
        )  # before its sizes are believed
    sizes = work.table["background"]["count"]
    ends = sizes.prod(axis=1).cumsum()
    (images, images_at), (masks, masks_at), (boxes, boxes_at) = (
        backend.allocate(int(size)) for size in (3 * case.levels.itemsize * ends[-1], ends[-1], 16 * len(sizes))
    )
    for output in images, masks, boxes:
        output.fill(POISON) if isinstance(output, np.ndarray) else output.data.memset(POISON, len(output))
    backend.render(
        work, native.Target(images_at, masks_at, int(ends[-1]), case.levels, case.channels_last, case.noise, boxes_at)
    )
    images, masks = (
        np.split(download(images).view(case.levels.dtype), 3 * ends[:-1]),
        np.split(download(masks), ends[:-1]),
    )
    masks = [mask.reshape(size) for mask, size in zip(masks, sizes, strict=True)]
    assert download(boxes).view(np.float32).reshape(-1, 4).tolist() == list(map(_box_of, masks))
    return (
        [
            x.reshape(*size, 3) if case.channels_last else x.reshape(3, *size)
            for x, size in zip(images, sizes, strict=True)
        ],
        masks,
    )


def _box_of(mask):
    return list(Image.fromarray(mask).getbbox() or (0, 0, 0, 0))


def _run_pass(name, upload, download, case):
    record = case.record.copy()
    arrays = {name: upload(each) for name in ("images", "transformed") if (each := getattr(case, name)) is not None}
    for part, array in arrays.items():
        record[part] = array.data.ptr if name == "gpu" else array.ctypes.data
    if name == "gpu":
        cuda.pass_over_batch(record, 0, 0)
    elif name == "cuda-on-host":
        CudaOnHost()._launch(batch_pass_launch(record), [record])
    else:
        library.library().pass_over_batch(record.ctypes.data, 2, CPU_BACKENDS[name])
    return download(arrays["images"])


def _run_views(backend, download, case):
    """Each view's images and masks, flat."""
    arrays, targets = [], []
    for view in case.views:
        pixels = int(view.table["background"]["count"].prod(axis=1).sum())
        (images, images_at), (masks, masks_at) = backend.allocate(3 * pixels), backend.allocate(pixels)
        arrays.append((images, masks))
        targets.append(native.Target(images_at, masks_at, pixels, UINT8_LEVELS, True))
    backend.render_views(replace(case.work, data=case.work.data.copy()), case.views, targets)
    return [tuple(map(download, each)) for each in arrays]


def first_batch(pack, recipe):
    """All the way from the plan through the reads and their checksums."""
    fetched = next(Feed(Pack(pack), "train", recipe, batch_size=6).fetched(Cursor(0, 0)))
    return run("simd", EncodedCase(fetched.encoded(), noise=uint8_noise(recipe)))


def sanitized_process(folder):
    """Its library, with the CUDA source in it, is built with AddressSanitizer and UBSan."""
    built = folder / "libforaug_sanitized.so"
    sources = [*(ROOT / "kernels").rglob("*.cpp"), Path(__file__).with_name("cuda_on_host.cpp")]
    flags = "-std=c++20 -O1 -g1 -ffp-contract=off -fsanitize=address,undefined -fno-sanitize-recover=all"
    flags += " -Wno-subobject-linkage"  # of the coroutines' frames
    subprocess.run(
        ["g++", *flags.split(), "-shared", "-fPIC", "-pthread", f"-I{ROOT}/kernels", *sources, "-o", built], check=True
    )
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return Process([sys.executable], built, LD_PRELOAD=" ".join(runtimes), ASAN_OPTIONS="detect_leaks=0")


def arm_process(root):
    """In the folder that .ci/arm has laid out."""
    return Process(["qemu-aarch64", "-L", root, root / "usr/bin/python3"], next(root.glob("dali_foraug/*.so")))


class Process:
    """Another Python, which calls functions for us with another build of the library."""

    def __init__(self, python, built, **environment):
        self._command = [*python, "-m", "tests.backends.running", built]
        self._environment = {**os.environ, **environment}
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
            raise AssertionError("the process died: its report is in the captured stderr") from None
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
