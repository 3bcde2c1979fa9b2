"""Builds and runs small DALI graphs."""

import numpy as np
import pytest
from nvidia.dali import __version__, fn, pipeline_def, types

from dali_foraug.demo import FORNET

needs_webp_alpha = pytest.mark.skipif(
    tuple(map(int, __version__.split(".")[:2])) < (2, 2), reason="before 2.2, DALI's decoder refuses WebP with alpha"
)


def pipeline_of(graph, **options):
    return pipeline_def(graph, **{"batch_size": 8, "num_threads": 2, "device_id": None, "seed": 1, **options})()


def samples(pipeline, steps=1):
    """For each output, the samples of all steps in one list."""
    batches = [[[np.array(each) for each in output.as_cpu()] for output in pipeline.run()] for _ in range(steps)]
    return [[sample for batch in output for sample in batch] for output in zip(*batches, strict=True)]


def run(graph, steps=1, **options):
    return samples(pipeline_of(graph, **options), steps)


def fed(image, layout=None):
    """The same array for every sample. DALI learns its type and shape only as the graph runs."""
    return fn.external_source(lambda: np.asarray(image), batch=False, layout=layout)


def pair_files(fornet=FORNET):
    return [sorted(map(str, fornet.glob(f"train/{kind}/*/*"))) for kind in ("foregrounds", "backgrounds")]


def decoded(foreground_files, background_files, device="cpu"):
    return (
        fn.decoders.image(fn.readers.file(files=foreground_files)[0], device=device, output_type=types.ANY_DATA),
        fn.decoders.image(fn.readers.file(files=background_files)[0], device=device),
    )


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def placed(device):
    """The pipeline's options for that device."""
    return {"device_id": 0 if device == "gpu" else None}
