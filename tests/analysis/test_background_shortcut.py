import runpy

from dali_foraug.analysis.runs import read_runs


def test_a_very_short_run_writes_every_result(tmp_path, monkeypatch, request):
    examples = request.config.rootpath / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path), "--epochs=2", "--seeds=1", "--per-class=12"])
    runpy.run_path(str(examples / "background_shortcut.py"), run_name="__main__")
    for runs in read_runs(*(tmp_path / f"{name}.csv" for name in ("without", "foraug", "always", "per-class"))):
        assert len(runs.accuracies) == 6
    assert {path.stem for path in tmp_path.glob("*.png")} == {"bias", "always-effects", "per-class-effects"}
