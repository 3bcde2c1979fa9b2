"""Stock DALI's multi-crop: each photo is decoded once, and every view is cut from it."""

from typing import Any

from nvidia.dali import fn, math, pipeline_def, types

from dali_foraug._engine.plan.sequence import jitter_strengths
from dali_foraug.recipe import Recipe

from .dali import blurred, decoding_options, normalised, pipeline_options, read_files, stream_of, tuned_decoder
from .workload import Stream, Workload


def open_dali(work: Workload) -> Stream:
    define = pipeline_def(enable_conditionals=True)(_graph)
    return stream_of(define(work, tuned_decoder(work), **pipeline_options(work)), work)


def _graph(work: Workload, decoder_settings: dict[str, Any]) -> tuple[Any, ...]:
    jpegs, labels = read_files(work)
    photos = fn.decoders.image(jpegs, **decoding_options(work, decoder_settings))
    return *[_view(photos, recipe) for recipe in work.views], labels


def _view(photos: Any, recipe: Recipe) -> Any:
    images = fn.random_resized_crop(
        photos,
        size=recipe.output_size,
        random_area=recipe.crop_scale,
        random_aspect_ratio=recipe.crop_ratio,
        num_attempts=10,
        interp_type=types.INTERP_CUBIC,
        antialias=True,
    )
    images = _jittered_and_greyed(images, recipe)
    if _happens(recipe.gaussian_blur_prob):
        images = blurred(images)
    if _happens(recipe.solarize_prob):
        images = math.min(images, 255 - images)
    return normalised(images, mirror=fn.random.coin_flip(probability=recipe.flip))


def _jittered_and_greyed(images: Any, recipe: Recipe) -> Any:
    """Applies colour jitter and greyscale (a saturation of 0) in one fused pass.

    This does less than DINO specifies: the order is fixed, contrast pivots on 128, and the hue rotates in YIQ.
    """
    jitters, greys = _happens(recipe.color_jitter_prob), _happens(recipe.grayscale_prob)
    brightness, contrast, saturation, hue = (
        jitters * fn.random.uniform(range=(-strength, strength)) for strength in jitter_strengths(recipe)
    )
    if jitters | greys:
        images = fn.color_twist(
            images,
            brightness=1 + brightness,
            contrast=1 + contrast,
            saturation=(1 + saturation) * (1 - greys),
            hue=360 * hue,
            dtype=types.FLOAT,  # rounding to bytes here and after the blur costs more than the clamp
        )
        images = math.clamp(images, 0.0, 255.0)
    else:
        images = fn.cast(images, dtype=types.FLOAT)
    return images


def _happens(chance: float) -> Any:
    """Returns a coin flip, or a plain bool for a probability of 0 or 1, which adds no branch to the graph."""
    return bool(chance) if chance in (0, 1) else fn.random.coin_flip(probability=chance, dtype=types.BOOL)
