"""The sequence of GPU work for a batch: uploads, scratch memory, and kernel launches with their grids."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .native import EncodedWork, Target, View, Work

# As in kernels/gpu_grid.h and kernels/jpeg.h.
LANES, WARPS, SAMPLE_WARPS, BAND, SEGMENT_WIDTH = 32, 4, 16, 16, 64

_MAX_BLOCKS_PER_IMAGE = 64  # blocks loop over their work, so a huge image need not add thousands of idle blocks
_PIXELS_PER_FINISH_BLOCK = 64 * LANES * WARPS
_SCAN_PADDING = 7  # the decoder loads aligned chunks of eight bytes
_WHOLE_SAMPLE = LANES, SAMPLE_WARPS, 1


class Launch(NamedTuple):
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int] = (LANES, WARPS, 1)


def _blocks(items: int, per_block: int) -> int:
    return min(-(-items // per_block), _MAX_BLOCKS_PER_IMAGE)


def _largest(sizes: NDArray[np.int32]) -> tuple[int, int]:
    return int(sizes[:, 0].max()), int(sizes[:, 1].max())  # quicker than max(axis=0), which goes row by row


def decoder_launches(jpegs: NDArray[np.void]) -> list[Launch]:
    height, width = _largest(jpegs["window_size"].reshape(-1, 2))
    # An upper bound: a window may reach into one more segment on each side.
    segments = (height // 8 + 2) * (width // SEGMENT_WIDTH + 2)
    return [
        Launch("decode_segments", (2 * _blocks(segments, LANES * WARPS), len(jpegs), 1)),
        Launch("convert_colours", (2 * _blocks(height, BAND), len(jpegs), 1)),
    ]


def compositing_launches(table: NDArray[np.void], operations: NDArray[np.void], boxes: bool = False) -> list[Launch]:
    background, patch = table["background"], table["object"]
    height, width = _largest(background["count"])
    samples, patch_height = len(table), int(patch["count"][:, 0].max())

    def in_bands(kernel: str, rows: int) -> Launch:
        return Launch(kernel, (_blocks(rows, BAND), samples, 1))

    launches = [Launch("fill_filters", (4, samples, 1))]
    if patch_height > 0:
        launches.append(in_bands("resize_object_rows", int(patch["window_size"][:, 0].max())))
        launches.append(in_bands("make_patch", patch_height))
        if table["feather_sigma"].any():
            launches.append(Launch("feather", (1, samples, 1), _WHOLE_SAMPLE))
    launches.append(in_bands("resize_background_rows", int(background["window_size"][:, 0].max())))
    launches.append(in_bands("make_image", height))
    if operations.size:
        launches.append(Launch("run_stages", (1, samples, 1), _WHOLE_SAMPLE))
    if boxes:
        launches.append(Launch("find_boxes", (1, samples, 1), _WHOLE_SAMPLE))
    return [*launches, Launch("finish", (_blocks(height * width, _PIXELS_PER_FINISH_BLOCK), samples, 1))]


def batch_pass_launch(record: NDArray[np.void]) -> Launch:
    return Launch("pass_over_batch", (_blocks(int(record["height"]), WARPS), (int(record["count"]) + 1) // 2, 1))


class Launcher(ABC):
    """Queues a batch on one stream. A subclass supplies the device calls, so this logic also runs without a GPU."""

    def render(self, work: Work | EncodedWork, target: Target) -> None:
        self._composite(*self._decoded(work), target)

    def render_views(self, work: Work | EncodedWork, views: Sequence[View], targets: Sequence[Target]) -> None:
        """Decodes once, and then renders the views one after another in the same scratch memory."""
        shared, masks_at = self._decoded(work)
        for view, target in zip(views, targets, strict=True):
            self._composite(view.work_from(shared), masks_at, target)

    def _decoded(self, work: Work | EncodedWork) -> tuple[Work, int | None]:
        return self.decode(work) if isinstance(work, EncodedWork) else (work, None)

    def _composite(self, decoded: Work, masks_at: int | None, target: Target) -> None:
        jobs, stages, scratch_bytes = decoded.bind(target, one_at_a_time=False)
        noise = target.levels[:0] if target.noise is None else target.noise
        masks = decoded.masks if masks_at is None else decoded.masks[:0]
        # The noise comes last, since its size would misalign what follows it.
        jobs_at, stages_at, levels_at, own_masks_at, noise_at = self._upload_together(
            "jobs", jobs, stages, target.levels, masks, noise
        )
        inputs = jobs_at, stages_at, own_masks_at if masks_at is None else masks_at
        outputs = target.images, target.masks, target.boxes
        addresses = *inputs, self._memory("scratch", scratch_bytes), *outputs, levels_at, noise_at
        arguments: tuple[np.generic, ...] = (
            *(np.uint64(each) for each in addresses),
            np.int32(target.levels.itemsize),
            np.int32(target.channels_last),
        )
        for launch in compositing_launches(decoded.table, decoded.operations, bool(target.boxes)):
            self._launch(launch, arguments)

    def decode(self, work: EncodedWork) -> tuple[Work, int]:
        """Returns the decoded work and its masks' address on the device. Both stay valid until the next batch."""
        decodes, decoded, scratch_bytes, window_bytes = work.bind(one_at_a_time=False)
        data_at = self._memory("data", len(work.data) + _SCAN_PADDING)
        windows_at = self._memory("windows", window_bytes)
        scratch_at = self._memory("scratch", scratch_bytes)  # holds the decoder's planes; compositing then reuses it
        self._upload(work.data, data_at)
        (decodes_at,) = self._upload_together("decodes", decodes)
        arguments = np.uint64(decodes_at), np.uint64(data_at), np.uint64(scratch_at), np.uint64(windows_at)
        for launch in decoder_launches(work.jpegs):
            self._launch(launch, arguments)
        for images in (decoded.backgrounds, decoded.foregrounds):
            images["data"] += np.uint64(windows_at)
        return decoded, data_at

    def _upload_together(self, purpose: str, *parts: NDArray[Any]) -> list[int]:
        """Uploads all parts in one copy. Returns each part's address on the device."""
        sizes = [part.nbytes for part in parts]
        staged, address = self.staging(sum(sizes)), self._memory(purpose, sum(sizes))
        np.concatenate([part.view(np.uint8).ravel() for part in parts], out=staged)
        self._upload(staged, address)
        return [address + sum(sizes[:place]) for place in range(len(parts))]

    @abstractmethod
    def staging(self, size: int) -> NDArray[np.uint8]:
        """Pinned host memory, which the device can copy from asynchronously. Any thread may call this."""

    @abstractmethod
    def _memory(self, purpose: str, size: int) -> int:
        """The address of a device buffer, which the next call with the same `purpose` may reuse."""

    @abstractmethod
    def _upload(self, staged: NDArray[np.uint8], address: int) -> None: ...

    @abstractmethod
    def _launch(self, launch: Launch, arguments: tuple[np.generic, ...]) -> None: ...
