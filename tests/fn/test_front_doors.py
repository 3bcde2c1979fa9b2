"""DALI's other ways to run a graph, each as the manual shows it."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from torchvision.datasets import ImageFolder

from dali_foraug import fn as foraug
from dali_foraug.demo import FORNET
from dali_foraug.errors import UsageError
from tests.fn.manual import DOCS, run_blocks


def test_the_proxy_augments_a_torch_data_set():
    photos = FORNET.parent / "originals/train"
    names = run_blocks("dali.md", "The proxy", run_blocks("dali.md", "DALI operators", {"photos": photos}))
    images, labels = names["images"], names["labels"]
    assert (images.shape, images.dtype) == ((3, 224, 224, 3), torch.uint8)
    assert labels.tolist() == ImageFolder(photos).targets[3:] and images.float().std() > 10


IN_JAX = """
import sys
import numpy as np
from tests.fn.graphs import run
from tests.fn.manual import run_blocks

names = run_blocks("dali.md", "JAX", run_blocks("dali.md", "DALI operators", {"pack": sys.argv[1]}))
assert "torch" not in sys.modules
first = names["batches"]
served = [np.asarray(batch["labels"]) for _ in range(2) for batch in first]
wanted = run(lambda: names["foraug"].reader(sys.argv[1], epochs=300)[1], 24)[0]
assert np.array_equal(np.concatenate(served), wanted)

next(first)
again = names["jax_batches"](batch_size=8, device_id=None, enable_checkpointing=True, checkpoints=first.checkpoints())
assert np.array_equal(next(again)["images"], next(first)["images"])
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
def test_the_jax_plugin_serves_epochs_and_resumes(pack):
    # In a process of its own, since JAX's threads make a later fork unsafe.
    subprocess.run([sys.executable, "-c", IN_JAX, pack], cwd=DOCS.parent, check=True)


@pytest.mark.parametrize("operator", ["reader", "pairs", "augment", "recombine"])
def test_dynamic_mode_is_refused_by_name(pack, operator):
    dynamic = pytest.importorskip("nvidia.dali.experimental.dynamic")
    images = dynamic.as_batch([torch.zeros(8, 8, 3, dtype=torch.uint8).numpy()])
    arguments = {"augment": [images], "recombine": [images, images]}.get(operator, [pack])
    with pytest.raises(UsageError, match=f"fn.{operator} .*dynamic mode"):
        getattr(foraug, operator)(*arguments)
