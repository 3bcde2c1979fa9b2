import json

import pytest

from dali_foraug.benchmarks import joining


@pytest.mark.slow
def test_the_script_reports_both_openings_and_both_rates(capsys, monkeypatch):
    monkeypatch.setattr(joining, "_STEPS_PER_TURN", 1)
    joining.main(["--packs", "3", "--images", "2000", "--turns", "1", "--json"])
    figures = json.loads(capsys.readouterr().out)
    assert len(figures) == 4 and all(value > 0 for row in figures.values() for value in row.values())
