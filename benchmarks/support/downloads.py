"""Writes imitations of ImageNet's and ForNet's download formats, to benchmark and test `pack` on."""

import gzip
import io
import json
import pickle
import random
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

_SHARDS = 3


class Sample(NamedTuple):
    split: str
    class_name: str
    stem: str
    photo: bytes
    patch: bytes = b""  # gzipped
    ratio: float = 0.0


def read_samples(image_folder: Path, fornet: Path | None = None) -> list[Sample]:
    """Reads SPLIT/CLASS/STEM.JPEG files. With `fornet`, also makes the patches that reproduce its images."""
    samples = []
    for path in sorted(image_folder.glob("*/*/*.JPEG")):
        sample = Sample(path.parts[-3], path.parts[-2], path.stem, path.read_bytes())
        if fornet:
            background = fornet / sample.split / "backgrounds" / sample.class_name / path.name
            foreground = fornet / sample.split / "foregrounds" / sample.class_name / f"{path.stem}.WEBP"
            patch = make_patch(*map(Image.open, (path, background, foreground)))
            ratio = float(np.sum(patch["fg_mask"]) * 3 / np.size(patch["bg_diff"]))
            sample = sample._replace(patch=gzip.compress(pickle.dumps(patch, 4), 3, mtime=0), ratio=ratio)
        samples.append(sample)
    return samples


def make_patch(original: Image.Image, background: Image.Image, foreground: Image.Image) -> dict:
    photo = np.asarray(original.convert("RGB").resize(background.size), np.int64)
    cut = np.asarray(foreground.convert("RGBA"), np.int64)
    mask = (cut[..., 3:] > 0).astype(np.int64)

    def correlate(large: np.ndarray, small: np.ndarray) -> np.ndarray:
        return np.fft.irfft2(np.fft.rfft2(large) * np.fft.rfft2(small, large.shape).conj(), large.shape)

    # The object's place is where its green differs least from the photo's.
    errors = correlate(photo[..., 1] ** 2, mask[..., 0]) - 2 * correlate(photo[..., 1], cut[..., 1] * mask[..., 0])
    errors = errors[: photo.shape[0] - mask.shape[0] + 1, : photo.shape[1] - mask.shape[1] + 1]
    y, x = divmod(int(errors.argmin()), errors.shape[1])
    return {"bg_diff": np.asarray(background.convert("RGB")) - photo, "fg_off": (x, y), "fg_mask": mask}


def write_patches(samples: list[Sample], folder: Path) -> Path:
    folder.mkdir(parents=True)
    for split, own in _by_split(samples):
        names = [f"train_{number}.zip" for number in range(20)] if split == "train" else ["val.zip"]
        for number, name in enumerate(names):
            with zipfile.ZipFile(folder / name, "w") as archive:
                for sample in own[number * len(own) // len(names) : (number + 1) * len(own) // len(names)]:
                    archive.writestr(f"diffs/{split}/{sample.class_name}/{sample.stem}.pkl.gz", sample.patch)
        ratios = {f"{split}/backgrounds/{each.class_name}/{each.stem}.JPEG": each.ratio for each in own}
        (folder / f"fg_bg_ratios_{split}.json").write_text(json.dumps(ratios))
    return folder


def write_image_folder(samples: list[Sample], folder: Path) -> Path:
    return _write_files(folder, ((f"{s.split}/{s.class_name}/{s.stem}.JPEG", s.photo) for s in samples))


def write_flat(samples: list[Sample], folder: Path) -> Path:
    """Writes all photos into one folder, with a labels.csv."""
    rows = "".join(f"{s.stem}.JPEG,{s.class_name},{s.split}\n" for s in _shuffled(samples))
    _write_files(folder, [("labels.csv", f"file,class,split\n{rows}".encode())])
    return _write_files(folder, ((f"{s.stem}.JPEG", s.photo) for s in samples))


def write_tars(samples: list[Sample], folder: Path) -> Path:
    """Writes ImageNet's tar files, which have no labels for the validation split."""
    folder.mkdir(parents=True)
    for split, own in _by_split(samples):
        members: Iterable[tuple[str, bytes]] = ((f"{s.stem}.JPEG", s.photo) for s in _shuffled(own))
        if split == "train":
            members = (
                (f"{name}.tar", tar_bytes((f"{s.stem}.JPEG", s.photo) for s in _shuffled(list(group))))
                for name, group in groupby(own, lambda sample: sample.class_name)
            )
        (folder / f"ILSVRC2012_img_{split}.tar").write_bytes(tar_bytes(members))
    return folder


def write_kaggle(samples: list[Sample], folder: Path) -> Path:
    return _write_files(folder, _kaggle_files(samples))


def write_kaggle_zip(samples: list[Sample], folder: Path) -> Path:
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / "imagenet-object-localization-challenge.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in _kaggle_files(samples):
            archive.writestr(name, data)
    return folder


def kaggle_labels(samples: list[Sample]) -> bytes:
    rows = "".join(f"{s.stem},{s.class_name} 1 2 30 40 \n" for s in samples if s.split == "val")
    return f"ImageId,PredictionString\n{rows}".encode()


def write_webdataset(samples: list[Sample], folder: Path) -> Path:
    labels = _labels(samples)

    def members(shard: list[Sample]) -> Iterator[tuple[str, bytes]]:
        for sample in shard:
            label = labels[sample.class_name]
            yield f"{sample.stem}.cls", b"%d" % label
            yield f"{sample.stem}.jpg", sample.photo
            yield f"{sample.stem}.json", json.dumps({"label": label, "filename": f"{sample.stem}.JPEG"}).encode()

    shards = _shards(samples)
    return _write_files(
        folder, ((f"imagenet1k-{name}-{n:04d}.tar", tar_bytes(members(own))) for name, n, own in shards)
    )


def write_parquet(samples: list[Sample], folder: Path) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    labels = _labels(samples)
    names = [f"what {name} means, in other words" for name in labels]
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    (folder / "data").mkdir(parents=True)
    for name, number, own in _shards(samples):
        images = [{"bytes": s.photo, "path": f"{s.stem}_{s.class_name}.JPEG"} for s in own]
        columns = {"image": images, "label": [labels[s.class_name] for s in own]}
        table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
        pq.write_table(table, folder / f"data/{name}-{number:05d}-of-{_SHARDS:05d}.parquet", row_group_size=25)
    return folder


WRITERS: dict[str, Callable[[list[Sample], Path], Path]] = {
    "image-folder": write_image_folder,
    "flat": write_flat,
    "tars": write_tars,
    "kaggle": write_kaggle,
    "kaggle-zip": write_kaggle_zip,
    "webdataset": write_webdataset,
    "parquet": write_parquet,
}


def tar_bytes(members: Iterable[tuple[str, bytes]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def _kaggle_files(samples: list[Sample]) -> Iterator[tuple[str, bytes]]:
    yield "ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_00000001.xml", b"<annotation/>"
    yield "ILSVRC/Data/CLS-LOC/test/ILSVRC2012_test_00000001.JPEG", samples[0].photo
    for sample in samples:
        folder = f"train/{sample.class_name}" if sample.split == "train" else sample.split
        yield f"ILSVRC/Data/CLS-LOC/{folder}/{sample.stem}.JPEG", sample.photo
    yield "LOC_val_solution.csv", kaggle_labels(samples)


def _write_files(folder: Path, files: Iterable[tuple[str, bytes]]) -> Path:
    for name, data in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def _by_split(samples: list[Sample]) -> Iterator[tuple[str, list[Sample]]]:
    return ((split, list(own)) for split, own in groupby(sorted(samples), lambda sample: sample.split))


def _shards(samples: list[Sample]) -> Iterator[tuple[str, int, list[Sample]]]:
    for split, own in _by_split(samples):
        mixed = _shuffled(own)
        for number in range(_SHARDS):
            yield "validation" if split == "val" else split, number, mixed[number::_SHARDS]


def _labels(samples: list[Sample]) -> dict[str, int]:
    return {name: label for label, name in enumerate(sorted({sample.class_name for sample in samples}))}


def _shuffled(samples: list[Sample]) -> list[Sample]:
    return random.Random(0).sample(samples, len(samples))
