import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from dali_foraug.analysis import class_effects
from dali_foraug.analysis.effects.report import write_policy
from dali_foraug.cli import main
from dali_foraug.cli.arguments import read_value
from dali_foraug.errors import UsageError

WITHOUT = {"gown": [0.80, 0.82, 0.81], "pickup": [0.40, 0.42, 0.44], "owl": [0.70, 0.76, 0.73]}
WITH = {"gown": [0.60, 0.62, 0.58], "pickup": [0.74, 0.76, 0.72], "owl": [0.77, 0.69, 0.72]}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, accuracies):
    with open(name, "w", newline="", encoding="utf-8") as file:
        rows = [(run, label, value) for label, values in accuracies.items() for run, value in enumerate(values)]
        csv.writer(file).writerows([("run", "class", "accuracy"), *rows])
    return name


def compare(without, augmented):
    (comparison,) = class_effects(save("without.csv", without), save("with.csv", augmented))
    return comparison, {effect.name: effect for effect in comparison.classes}


@pytest.mark.parametrize("runs", [(5, 5), (3, 8), (6, 2)])
def test_the_p_values_are_welchs_and_the_verdicts_more_cautious(runs):
    generator = np.random.default_rng(0)
    without = generator.binomial(50, 0.6, (40, runs[0])) / 50
    augmented = generator.binomial(50, np.linspace(0.02, 0.98, 40)[:, None], (40, runs[1])) / 50
    _, by_name = compare(dict(enumerate(without)), dict(enumerate(augmented)))
    effects = [by_name[str(i)] for i in range(40)]

    toss = np.array([min(np.diff(np.unique(row))) ** 2 / 4 for row in np.hstack([without, augmented])])

    def scipys(extra, **options):
        sides = [(side.mean(1), np.sqrt(side.var(1, ddof=1) + extra), side.shape[1]) for side in (augmented, without)]
        return stats.ttest_ind_from_stats(*sides[0], *sides[1], equal_var=False, **options)

    for side, alternative, sign, verdict in ("harm", "less", 1, "harmed"), ("help", "greater", -1, "helped"):
        assert [getattr(e, f"p_{side}") for e in effects] == pytest.approx(scipys(0, alternative=alternative).pvalue)
        values = stats.t.cdf(sign * scipys(toss).statistic, min(runs) - 1)
        adjusted = [min(40 * q / (values <= q).sum() for q in values if q >= own) for own in values]
        assert [getattr(e, f"adjusted_{side}") for e in effects] == pytest.approx(adjusted)
        assert [e.verdict == verdict for e in effects] == [each <= 0.025 for each in adjusted]


def test_one_run_gives_differences_without_a_test():
    comparison, effects = compare({"gown": [0.8]}, {"gown": [0.6, 0.7]})
    assert (effects["gown"].difference, effects["gown"].p_harm, effects["gown"].verdict) == (-0.15, None, "untested")
    assert "two or more runs" in comparison.notes[0]


@pytest.mark.filterwarnings("error")
def test_runs_that_never_vary():
    _, effects = compare(
        {"same": ["57%"] * 10, "float32": [0.7] * 10, "lower": [1] * 10, "one side": [1] * 10},
        {"same": [0.57] * 10, "float32": [0.699999988] * 10, "lower": [0.9] * 10, "one side": [0.5, 0.52] * 5},
    )
    assert (effects["same"].difference, effects["same"].p_harm, effects["same"].p_help) == (0, None, None)
    assert effects["lower"].p_harm is None and effects["one side"].p_harm < 1e-9
    assert [effects[name].verdict for name in ("same", "float32")] == ["unclear"] * 2
    assert [effects[name].verdict for name in ("lower", "one side")] == ["harmed"] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"owl": [0.7, 0.8]}, "with.csv: run '2' lacks 'owl'"),
        ({"owl": []}, "with.csv: run '0' lacks 'owl'"),
        ({"eel": [0.1, 0.2, 0.3]}, "without.csv: run '0' lacks 'eel'"),
    ],
)
def test_every_run_needs_every_class(change, message):
    with pytest.raises(UsageError, match=message):
        compare(WITHOUT, WITH | change)


def test_alpha_is_shared_by_directions_and_files_and_named_as_typed(capsys):
    files = save("a.csv", WITHOUT), save("b.csv", WITH), save("c.csv", WITH)
    assert [each.alpha for each in class_effects(*files, alpha=0.1)] == [0.025, 0.025]
    with pytest.raises(UsageError, match=r"^alpha is 5"):
        class_effects(*files, alpha=5)
    assert main(["class-effects", *files, "--alpha", "5"]) == 1
    assert "--alpha is 5" in capsys.readouterr().err


def test_letter_case_counts_where_a_run_has_both():
    letters = {"a": [0.5, 0.6], "A": [0.8, 0.9]}
    assert set(compare(letters, letters)[1]) == {"a", "A"}


@pytest.mark.parametrize("spelling", ["{:.0f}%", "{:.1f} %", "{:.2f}", "{:.1E}"])
def test_a_file_from_a_german_spreadsheet(tmp_path, spelling):
    expected, _ = compare(WITHOUT, WITH)
    rows = [
        f"{name.title()};{spelling.format(100 * value).replace('.', ',')};{run}"
        for name, values in WITH.items()
        for run, value in enumerate(values)
    ]
    (tmp_path / "with.csv").write_text("\r\n".join(["\ufeffErgebnisse;;", ";;", "Class;ACCURACY;Run", *rows, ";;"]))
    (found,) = class_effects("without.csv", "with.csv")
    for effect, clean in zip(found.classes, expected.classes, strict=True):
        assert vars(effect) == pytest.approx(vars(clean))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no rows"),
        ("0,gown,nan", "line 2: 'nan' is not an accuracy"),
        ("0,gown,-0.1", "line 2: '-0.1' is not an accuracy"),
        ("0,gown,101", "line 2: '101' is not an accuracy"),
        ("0,gown,0,85", "line 2: more cells"),
        ("0,gown,0.5\n0,gown,0.6", "line 3: run '0' has class 'gown' on line 2 too"),
        ("0,gown,0.5\n1,gown,60", "line 3: 60 is above 1, but other"),
        ("0,gown,0.5\n0,owl,0.7\n0,pickup,60", "line 4: 60 is above 1, but other"),
    ],
)
def test_bad_files_are_refused(tmp_path, rows, message):
    (tmp_path / "bad.csv").write_text(f"run,class,accuracy\n{rows}")
    with pytest.raises(UsageError, match=rf"bad\.csv.*{message}"):
        class_effects(save("without.csv", WITHOUT), "bad.csv")


def test_command_reports_and_keeps_names_as_text(capsys):
    odd = {"=cmd|$\\oops$\x1b[2J": [0.5, 0.6, 0.7]}
    lower = {name: [0.4, 0.6, 0.7] for name in odd}
    assert main(["class-effects", save("a.csv", WITHOUT | odd), save("b.csv", WITH | lower)]) == 0
    text = capsys.readouterr().out
    assert "1 harmed, 1 helped, 2 unclear" in text and "\x1b" not in text
    assert text.split("most harmed")[1].splitlines()[1].split()[:4] == ["gown", "81.0%", "60.0%", "-21.0"]
    with open("class-effects.csv", encoding="utf-8-sig") as file:
        rows = [(row["class"][:6], row["verdict"]) for row in csv.DictReader(file)]
    assert rows == [("gown", "harmed"), ("'=cmd|", "unclear"), ("owl", "unclear"), ("pickup", "helped")]
    assert Image.open("class-effects.png").width > 500


def test_sweep_finds_where_harm_begins(capsys):
    files = [save("none.csv", WITHOUT), save("weak.csv", WITHOUT), save("strong.csv", WITH)]
    assert main(["class-effects", *files]) == 0
    first = capsys.readouterr().out.split("first harmed in\n")[1].splitlines()[0]
    assert first.split() == ["gown", "+0.0", "-21.0", "strong"]
    assert main(["class-effects", *files, "--json"]) == 0
    assert [each["classes"][0]["verdict"] for each in json.loads(capsys.readouterr().out)["comparisons"]] == [
        "unclear",
        "harmed",
    ]


@pytest.mark.parametrize(
    ("options", "overrides"),
    [
        ([], {"original_prob": 1.0, "crop_scale": [0.5, 1.0]}),
        (["--min-crop", "0.3"], {"crop_scale": [0.3, 1.0]}),
        (["--original-prob", "0"], {"original_prob": 0.0}),
    ],
)
def test_policy_is_a_recipes_per_class(tmp_path, options, overrides):
    from dali_foraug import Recipe

    assert main(["class-effects", save("a.csv", WITHOUT), save("b.csv", WITH), "--policy", "p.json", *options]) == 0
    policy = json.loads((tmp_path / "p.json").read_text())
    assert policy == {"gown": overrides}
    assert Recipe(per_class=policy) != Recipe()


@pytest.mark.parametrize(("mark", "locale"), [(b"", "C"), (b"\xef\xbb\xbf", "C.UTF-8")])
def test_a_policy_comes_back_through_a_shell(tmp_path, mark, locale):
    names = [os.fsdecode(b"caf\xe9"), "🐝", "猫", '\'tis "so"', "true", "null", "a=b/c\\", "$HOME", " Two\r\nlines "]
    policy, path = {name: {"original_prob": 1.0, "crop_scale": [0.5, 1.0]} for name in names}, tmp_path / "policy.json"
    write_policy(policy, path)
    path.write_bytes(mark + path.read_bytes())
    program = """
import argparse
from dali_foraug.cli.arguments import add_set_argument, read_changes
add_set_argument(parser := argparse.ArgumentParser())
print(ascii(read_changes(parser.parse_args())))
"""
    command = ["sh", "-c", '"$0" -c "$1" --set "per_class=$(cat policy.json)"', sys.executable, program]
    assert subprocess.check_output(command, env=os.environ | {"LC_ALL": locale}, text=True).strip() == ascii(
        {"per_class": policy}
    )


def test_a_value_is_json_or_python():
    assert read_value('[true, null, "a\\/B"]') == read_value("[True, None, 'a/B']") == [True, None, "a/B"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--csv", "a.csv"], "would be overwritten"),
        (["--policy", "p.json"], "two or more runs"),
        (["--min-crop", "0.3"], "Add --policy"),
        (["--plot", "plot.txt"], ".png"),
        (["--alpha", "5"], "false discovery rate"),
    ],
)
def test_command_refuses_before_writing(tmp_path, capsys, options, message):
    assert main(["class-effects", save("a.csv", WITHOUT), save("b.csv", {name: [0.5] for name in WITH}), *options]) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv"]


@pytest.mark.parametrize("option", ["--csv", "--policy"])
def test_outputs_replace_earlier_outputs_but_never_other_runs(tmp_path, capsys, option):
    command = ["class-effects", save("a.csv", WITHOUT), save("b.csv", WITH), option]
    before = (tmp_path / save("c.csv", WITH)).read_bytes()
    assert main([*command, "c.csv"]) == 1
    assert "c.csv would be overwritten" in capsys.readouterr().err
    assert (tmp_path / "c.csv").read_bytes() == before
    assert main([*command, "new"]) == main([*command, "new"]) == 0
