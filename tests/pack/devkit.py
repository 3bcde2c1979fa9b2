"""A stand-in for ImageNet's devkit."""

import gzip
import io

import numpy as np
from scipy.io import savemat

from dali_foraug.benchmarks.support.downloads import tar_bytes

FIELDS = ["ILSVRC2012_ID", "WNID", "words", "gloss", "num_children", "children", "wordnet_height", "num_train_images"]


def write_devkit(samples, folder):
    """As in the real one, the classes' numbers are not in sorted order."""
    ids = sorted({each.class_name for each in samples}, reverse=True)
    rows = [(number, name, "a word", "like n99999999", 0, np.zeros(0), 0, 1300) for number, name in enumerate(ids, 1)]
    table = np.array(rows, [(field, object) for field in FIELDS])[:, None]
    savemat(meta := io.BytesIO(), {"synsets": table}, do_compression=True)
    truth = {int(each.stem[-8:]): ids.index(each.class_name) + 1 for each in samples if each.split == "val"}
    lines = "".join(f"{truth.get(line, 1)}\n" for line in range(1, max(truth) + 1))
    files = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": lines.encode()}
    path = folder / "ILSVRC2012_devkit_t12.tar.gz"
    path.write_bytes(gzip.compress(tar_bytes((f"ILSVRC2012_devkit_t12/data/{n}", data) for n, data in files.items())))
    return path
