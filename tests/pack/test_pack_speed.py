"""The benchmark runs and reports. No test judges a speed."""

import json

from dali_foraug.benchmarks import pack_speed
from tests.pack.pictures import draw_fornet


def test_each_measure_runs(tmp_path, capsys):
    speed = ["speed", *map(str, draw_fornet(tmp_path, train=7)), "--copies", "1", "--rounds", "1"]
    for words in speed, ["growth", "--images", "24", "--layouts", "flat"], ["growth", "--images", "24", "--list-only"]:
        pack_speed.main(["--json", *words])
        (run,) = json.loads(capsys.readouterr().out)
        assert run["images"] == 24 and run["cpu_seconds"] > 0 and run["peak_mb"] > 0
