import json
import shutil
import threading

import pytest
import torch

from dali_foraug import ForAugLoader, Recipe, fn
from dali_foraug.errors import PackError, UsageError
from dali_foraug.pack import Pack, verify_pack, write_pack
from dali_foraug.pack.manifest import encode_manifest
from tests.fn.graphs import run, same
from tests.trainers.script_flags import args_of


def loader_of(pack, **options):
    return ForAugLoader(pack, batch_size=4, recipe=Recipe(image_size=16), epochs=2, decoder="builtin", **options)


def assert_same_epoch(ours, theirs):
    with ours, theirs:
        assert len(ours)
        torch.testing.assert_close(list(ours), list(theirs), rtol=0, atol=0)
        assert json.dumps(ours.state_dict()) == json.dumps(theirs.state_dict())


@pytest.fixture
def where(remote, cache):
    return {"cache_dir": cache, "storage_options": remote[1]}


def test_the_same_batches_and_state_as_from_the_local_pack(remote, where, served, cache):
    assert_same_epoch(loader_of(remote[0], **where), loader_of(served))
    assert list(cache.glob("*/train-*")) and not list(cache.glob("*/val-*"))
    assert verify_pack(remote[0], **where) == []


def test_urls_among_several_packs(url, served, demo_pack, cache):
    assert_same_epoch(loader_of([demo_pack, url], cache_dir=cache), loader_of([demo_pack, served]))
    assert_same_epoch(
        loader_of(demo_pack, backgrounds=url, cache_dir=cache / "b"), loader_of(demo_pack, backgrounds=served)
    )
    with pytest.raises(UsageError, match="cache_dir is for a URL"):
        loader_of([demo_pack, served], cache_dir=cache)


def test_backgrounds_that_cannot_serve_are_refused_before_the_download(web, url, served, demo_pack, tmp_path):
    photos = shutil.copytree(demo_pack, tmp_path / "photos.pack")
    manifest = Pack(photos).manifest
    manifest.splits["test"] = manifest.splits.pop("train")
    (photos / "manifest.json").write_bytes(encode_manifest(manifest))
    with pytest.raises(PackError, match="has no split 'train'"):
        loader_of(url, backgrounds=photos)
    assert not web.counts()


def test_a_slow_download_is_not_taken_for_a_disk_that_hangs(url, caplog):
    loader_of(url).close()
    (warning,) = [record for record in caplog.records if "dali-foraug stage" in record.getMessage()]
    assert warning.thread == threading.get_ident()  # and not a reading thread, whose waits are logged as stalls


def test_fn(remote, where, served):
    options = {"recipe": Recipe(image_size=16), "epochs": 2}
    ours = run(lambda: fn.reader(remote[0], **where, **options))
    assert all(map(same, ours, run(lambda: fn.reader(served, **options))))
    ours = run(lambda: fn.pairs(remote[0], **where, epochs=2))
    assert all(map(same, ours, run(lambda: fn.pairs(served, epochs=2))))
    assert fn.steps_per_epoch(remote[0], batch_size=4, **where) == 3


@pytest.mark.slow
def test_the_adapters(s3, served, demo_pack, cache):
    from dali_foraug.integrations import deit, timm, torchvision

    url, where = "s3://bucket/a.pack", {"cache_dir": cache, "storage_options": s3.options}
    for script, adapter in {"DeiT": deit, "torchvision": torchvision}.items():
        ours, theirs = (
            adapter.create_loaders(args_of(script, demo_pack, batch_size=2, repeated_aug=False), **options)[0]
            for options in ({"backgrounds": url, **where}, {"backgrounds": served})
        )
        assert_same_epoch(ours, theirs)
    write_pack(demo_pack, served, overwrite=True, workers=1)  # its validation images all have originals
    pairs = (
        torchvision.create_loaders(args_of("torchvision", pack, batch_size=2), **options)
        for pack, options in ((url, where), (served, {}))
    )
    for ours, theirs in zip(*pairs, strict=True):
        assert_same_epoch(ours, theirs)
    datasets = timm.create_dataset("", url, split="val", **where), timm.create_dataset("", served, split="val")
    assert_same_epoch(*(timm.create_loader(each, (3, 32, 32), 2, device=torch.device("cpu")) for each in datasets))


def test_a_url_that_is_refused_shows_no_secret(url, tmp_path):
    with pytest.raises(UsageError, match="not valid") as raised:
        loader_of({url.replace("//", "//me:hunter2@")})
    assert "hunter2" not in str(raised.value)
    with pytest.raises(UsageError, match=f"^{url} is a URL"):
        write_pack(f"{url}?token=hunter2", tmp_path / "pack")
