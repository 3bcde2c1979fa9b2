"""The ways to fill the hole that an object leaves."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dali_foraug._support.files import sha256_of
from dali_foraug.errors import SetupError, require

from ..settings import HAS_PATCHMATCH, NO_INFILL, PathLike
from ..stages import Infiller
from .loading import finite, loading, to_tensor

LAMA_URL = "https://github.com/Sanster/models/releases/download/add_big_lama/big-lama.pt"
LAMA_SHA256 = "344c77bbcb158f17dd143070d1e789f38a66c04202311ae3a258ef66667a9ea9"
SDXL = "stabilityai/stable-diffusion-xl-base-1.0"
ERASER_PIPELINE = "pipeline_stable_diffusion_xl_attentive_eraser"


def load_infiller(kind: str, model: PathLike | None, device: torch.device) -> Infiller:
    if kind == "lama":
        return Lama(model or download_lama(), device)
    if kind == "eraser":
        return AttentiveEraser(model or SDXL, device)
    if kind == "patchmatch":
        return PatchMatch()
    return NoInfill() if kind == NO_INFILL else Telea()


class NoInfill:
    """Leaves the object's pixels black. Such a background is never saved, only shown to the classifiers."""

    def infill(self, photos: Sequence[Image.Image], holes: Sequence[np.ndarray]) -> list[Image.Image]:
        return list(photos)


class Telea:
    """OpenCV's fast marching. It needs no weights, and leaves a smear."""

    def __init__(self) -> None:
        self._cv2 = require("cv2", "segment")

    def infill(self, photos: Sequence[Image.Image], holes: Sequence[np.ndarray]) -> list[Image.Image]:
        return [
            Image.fromarray(self._cv2.inpaint(np.asarray(photo), hole.astype(np.uint8), 5, self._cv2.INPAINT_TELEA))
            for photo, hole in zip(photos, holes, strict=True)
        ]


class PatchMatch:
    """Copies patches from the rest of the photo (Barnes et al., 2009). It needs no weights, and is repeatable."""

    _PATCH_RADIUS = 3
    _MOST_AT_FULL_SIZE = 256  # a larger photo is filled at half its size: a third of the time, and nearly as sharp

    def __init__(self) -> None:
        if not HAS_PATCHMATCH:
            raise SetupError("--infill patchmatch needs Python 3.11 or later. Use that, or --infill opencv.")
        self._library, self._ndimage = require("patchmatch", "segment"), require("scipy.ndimage", "segment")
        if not self._library.patchmatch_available:
            raise SetupError(
                "PyPatchMatch was installed without its library. Install its wheel, or use --infill opencv."
            )

    def infill(self, photos: Sequence[Image.Image], holes: Sequence[np.ndarray]) -> list[Image.Image]:
        return [self._fill(photo, hole) for photo, hole in zip(photos, holes, strict=True)]

    def _fill(self, photo: Image.Image, hole: np.ndarray) -> Image.Image:
        # A halved pixel that overlaps the hole counts as hole, or the blacked-out object would darken the fill.
        halved = np.asarray(Image.fromarray(hole).convert("L").reduce(2)) > 0
        source = photo
        if max(photo.size) > self._MOST_AT_FULL_SIZE and not halved.all():
            source, hole = photo.reduce(2), halved
        pixels = self._library.inpaint(source, hole, patch_size=self._PATCH_RADIUS)
        # Where the background is thinner than a patch, the library leaves parts of the hole black.
        unfilled = hole & self._ndimage.maximum_filter(hole & ~pixels.any(axis=2), 2 * self._PATCH_RADIUS + 1)
        nearest = self._ndimage.distance_transform_edt(unfilled, return_distances=False, return_indices=True)
        return Image.fromarray(pixels[tuple(nearest)]).resize(photo.size, Image.Resampling.BICUBIC)


def download_lama(url: str = LAMA_URL, sha256: str = LAMA_SHA256) -> Path:
    path = Path(torch.hub.get_dir(), "checkpoints", "big-lama.pt")
    with loading("LaMa weights", url, "Fetch the file and give it to --infill-model, or use --infill opencv."):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), hash_prefix=sha256)
    if sha256_of(path) != sha256:
        raise SetupError(f"{path} does not have LaMa's checksum. Delete it, and it will be fetched again.")
    return path


class Lama:
    """LaMa always runs in float32, because CUDA's half-precision FFT takes only sizes that are powers of two."""

    def __init__(self, path: PathLike, device: torch.device) -> None:
        self._device = device
        remedy = "Give --infill-model the TorchScript file big-lama.pt."
        with loading("LaMa model", Path(path), remedy), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # torch deprecates TorchScript, which the user cannot mend
            self._model = torch.jit.load(os.fspath(path), map_location=device).eval()

    @torch.inference_mode()
    def infill(self, photos: Sequence[Image.Image], holes: Sequence[np.ndarray]) -> list[Image.Image]:
        filled: dict[int, Image.Image] = {}
        # Only equal sizes share a batch. LaMa sees the whole input at once, so more padding would change its result.
        for width, height in {photo.size for photo in photos}:
            rows = [row for row, photo in enumerate(photos) if photo.size == (width, height)]
            stacked = np.stack([np.dstack([np.asarray(photos[row]), holes[row] * np.uint8(255)]) for row in rows])
            padded = np.pad(stacked, ((0, 0), (0, -height % 8), (0, -width % 8), (0, 0)), mode="symmetric")
            inputs = torch.from_numpy(padded).to(self._device).permute(0, 3, 1, 2) / 255
            # TorchScript would profile and recompile for every new size.
            with torch.jit.optimized_execution(False):
                output = finite(self._model(inputs[:, :3].contiguous(), inputs[:, 3:].contiguous()), "LaMa")
            pixels = (output[..., :height, :width] * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
            filled |= dict(zip(rows, map(Image.fromarray, pixels.cpu().numpy()), strict=True))
        return [filled[row] for row in range(len(photos))]


class AttentiveEraser:
    """diffusers' community pipeline, which takes one 1024×1024 image at a time."""

    _SIDE = 1024
    # The authors' values. The model also repaints a margin round the hole, so the fill is feathered into the photo.
    _MARGIN_KERNEL, _MARGIN_LEVEL = 77, 0.1
    feather = 10

    def __init__(self, model: PathLike, device: torch.device) -> None:
        diffusers = require("diffusers", "eraser")
        self._device = device
        self._dtype = torch.float16 if device.type == "cuda" else torch.float32
        local_pipeline = Path(model, f"{ERASER_PIPELINE}.py")
        remedy = f"Check the network, or give --infill-model a folder with SDXL and {local_pipeline.name}."
        with loading("Attentive Eraser model", model, remedy):
            self._pipeline: Any = diffusers.DiffusionPipeline.from_pretrained(
                os.fspath(model),
                custom_pipeline=str(local_pipeline) if local_pipeline.is_file() else ERASER_PIPELINE,
                trust_remote_code=local_pipeline.is_file(),
                scheduler=diffusers.DDIMScheduler(
                    beta_start=0.00085,
                    beta_end=0.012,
                    beta_schedule="scaled_linear",
                    clip_sample=False,
                    set_alpha_to_one=False,
                ),
                variant="fp16" if model == SDXL else None,
                dtype=self._dtype,
            ).to(device)
        self._pipeline.set_progress_bar_config(disable=True)

    def infill(self, photos: Sequence[Image.Image], holes: Sequence[np.ndarray]) -> list[Image.Image]:
        return [self._erase(photo, hole) for photo, hole in zip(photos, holes, strict=True)]

    def _erase(self, photo: Image.Image, hole: np.ndarray) -> Image.Image:
        square = (self._SIDE, self._SIDE)
        scaled = np.asarray(Image.fromarray(hole).resize(square), np.float32)
        blurred = require("cv2", "segment").GaussianBlur(scaled, (self._MARGIN_KERNEL,) * 2, 0)
        mask = torch.from_numpy(blurred >= self._MARGIN_LEVEL).to(self._device)[None, None]
        pixels = self._pipeline(
            prompt="",
            # The pipeline masks the image before moving either to the device, and rescales 0 to 1 for the VAE itself.
            image=to_tensor(photo.resize(square, Image.Resampling.BICUBIC), self._device)[None],
            mask_image=mask.to(self._dtype),  # the pipeline pools the mask, so it must be a tensor
            height=self._SIDE,
            width=self._SIDE,
            num_inference_steps=50,
            strength=0.8,
            guidance_scale=1,
            AAS=True,
            AAS_start_step=0,
            AAS_start_layer=34,
            AAS_end_layer=70,
            ss_steps=9,
            ss_scale=0.3,
            rm_guidance_scale=9,
            generator=torch.Generator().manual_seed(0),  # on the CPU, so that the noise is the same on every card
            output_type="pt",
        ).images[0]
        pixels = (finite(pixels.float(), "Attentive Eraser") * 255).round().byte().permute(1, 2, 0)
        return Image.fromarray(pixels.cpu().numpy()).resize(photo.size, Image.Resampling.BICUBIC)
