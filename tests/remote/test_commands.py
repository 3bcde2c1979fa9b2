import json
from pathlib import Path

import pytest

from dali_foraug.cli import main
from tests.remote.servers import files_of


@pytest.fixture
def words(remote, cache):
    url, options = remote
    return [url, "--cache-dir", str(cache), *(["--storage-options", json.dumps(options)] if options else [])]


def test_stage_prints_the_folder(words, served, capsys):
    assert main(["stage", *words, "--split", "val"]) == 0
    folder = Path(capsys.readouterr().out.strip())
    assert [path.name for path in folder.glob("*.tar")] == ["val-000000.tar"]
    assert main(["stage", *words]) == 0 and files_of(folder) == files_of(served)


def test_stage_refuses_a_folder(served, capsys):
    assert main(["stage", str(served)]) == 1 and "file://" in capsys.readouterr().err


def test_info_needs_no_shard(words, served, capsys):
    assert main(["info", str(served), "--json"]) == 0
    local = json.loads(capsys.readouterr().out)
    for shard in served.glob("*.tar"):
        shard.unlink()
    assert main(["info", *words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == local | {"path": words[0]}


def test_verify_and_its_remedy(words, cache, capsys):
    assert main(["verify", *words]) == 0
    (shard,) = cache.glob("*/val-000000.tar")
    shard.write_bytes(bytes(shard.stat().st_size))
    assert main(["verify", *words]) == 1
    message = capsys.readouterr().err
    assert str(shard) in message and "Delete its damaged files" in message
    shard.unlink()
    assert main(["verify", *words]) == 0


def test_preview_draws_what_the_local_pack_gives(words, served, tmp_path):
    for name, pack in {"remote.png": words, "local.png": [str(served)]}.items():
        assert main(["preview", *pack, "--count", "4", "--decoder", "builtin", "-o", str(tmp_path / name)]) == 0
    assert (tmp_path / "remote.png").read_bytes() == (tmp_path / "local.png").read_bytes()


@pytest.mark.slow
def test_bias_measures_what_the_local_pack_gives(url, served, cache, tmp_path, capsys):
    import timm
    import torch

    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), tmp_path / "a.pt")
    flags = ["--model", "test_resnet", "--checkpoint", str(tmp_path / "a.pt"), "--plot", str(tmp_path / "bias.png")]
    flags += ["--measures", "background", "--head", "pack", "--decoder", "builtin", "--json"]
    flags += ["--image-size", "32", "--mean", *["0.5"] * 3, "--std", *["0.5"] * 3]
    assert main(["bias", url, "--cache-dir", str(cache), *flags]) == 0
    from_url = capsys.readouterr().out
    assert main(["bias", str(served), *flags]) == 0 and capsys.readouterr().out == from_url
    assert not list(cache.glob("*/train-*"))


def test_a_mistyped_command_repeats_no_secret(url, capsys):
    for mistake in ["--storage-options", "{secret: hunter2}"], [f"{url}?token=hunter2"]:
        with pytest.raises(SystemExit, match="2"):
            main(["stage", url, *mistake])
        assert "hunter2" not in capsys.readouterr().err
