import json
import os
import subprocess
import sys

from dali_foraug.cli import main


def run(capsys, *words):
    status = main(list(map(str, words)))
    return status, *capsys.readouterr()


def test_pack_then_info_then_verify(drawn, tmp_path, capsys):
    fornet, originals = drawn
    pack = tmp_path / "pack"
    (originals / "train/disc/train0.JPEG").write_bytes(b"")
    status, _, errors = run(capsys, "pack", fornet, pack, "--originals", originals, "--max-side", 24)
    assert status == 1 and "train0.JPEG" in errors.splitlines()[-1]
    status, table, _ = run(capsys, "pack", fornet, pack, "--originals", originals, "--max-side", 24, "--skip-bad")
    assert status == 0 and "skipped the original of 'disc/train0' in train: the file is empty" in table
    assert run(capsys, "info", pack) == (0, table, "")
    train = json.loads(run(capsys, "info", pack, "--json")[1])["splits"]["train"]
    assert [train[field] for field in ("images", "pairs", "originals", "resized", "reencoded")] == [6, 6, 5, 11, 11]
    assert run(capsys, "verify", pack)[0] == 0
    assert json.loads(run(capsys, "verify", pack, "--json")[1]) == {"ok": True, "problems": []}


def test_verify_names_the_images_that_a_short_shard_lost(pack_copy, capsys):
    shard = pack_copy / "val-000000.tar"
    os.truncate(shard, shard.stat().st_size - 2048)
    status, _, errors = run(capsys, "verify", pack_copy)
    assert status == 1 and "too short" in errors and "wedge/val0" in errors
    status, output, _ = run(capsys, "verify", pack_copy, "--json")
    assert status == 1 and [problem["image"] for problem in json.loads(output)["problems"]] == [None, "wedge/val0"]


def test_reading_a_pack_needs_neither_torch_nor_dali_nor_the_writer():
    code = "import sys, dali_foraug.pack; print({'torch', 'nvidia', 'cupy', 'dali_foraug._packing'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_unbuilt_kernels_are_not_blamed_on_the_photos(drawn, tmp_path):
    code = "import sys, dali_foraug.cli; sys.modules['dali_foraug._libforaug'] = None; dali_foraug.cli.main()"
    ended = subprocess.run(
        [sys.executable, "-c", code, "pack", drawn[0], tmp_path / "pack"], capture_output=True, text=True
    )
    (line,) = ended.stderr.splitlines()
    assert "the kernels are not built" in line


def test_a_worker_imports_neither_torch_nor_the_writer():
    code = "import sys, dali_foraug._packing.conversion.task; print({'torch', 'pyarrow', 'tqdm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
