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


def test_matches_the_textbook_formulas():
    generator = np.random.default_rng(0)
    without = generator.normal(0.6, 0.02, (40, 5))
    augmented = generator.normal(0.6, 0.04, (40, 5)) + np.linspace(-0.2, 0.2, 40)[:, None]
    _, effects = compare(dict(enumerate(without)), dict(enumerate(augmented)))

    a, b = augmented.var(1, ddof=1) / 5, without.var(1, ddof=1) / 5
    t = (augmented.mean(1) - without.mean(1)) / np.sqrt(a + b)
    p = stats.t.cdf(t, (a + b) ** 2 / (a**2 / 4 + b**2 / 4))
    for side, values in ("harm", p), ("help", 1 - p):
        adjusted = [min(40 * q / (values <= q).sum() for q in values if q >= own) for own in values]
        assert [getattr(effects[str(i)], f"p_{side}") for i in range(40)] == pytest.approx(values)
        assert [getattr(effects[str(i)], f"adjusted_{side}") for i in range(40)] == pytest.approx(adjusted)


def test_unequal_numbers_of_runs_are_judged_no_more_boldly_than_by_welch_or_student():
    without, augmented = [0.80, 0.84, 0.78, 0.83, 0.79, 0.82], [0.750, 0.751]
    effect = compare({"gown": without}, {"gown": augmented})[1]["gown"]
    for equal_var in False, True:
        assert stats.ttest_ind(augmented, without, equal_var=equal_var, alternative="less").pvalue < effect.p_harm < 0.5


def test_one_run_gives_differences_without_a_test():
    comparison, effects = compare({"gown": [0.8]}, {"gown": [0.6, 0.7]})
    assert (effects["gown"].difference, effects["gown"].p_harm, effects["gown"].verdict) == (-0.15, None, "untested")
    assert "two or more runs" in comparison.notes[0]


@pytest.mark.filterwarnings("error")
def test_runs_that_never_vary():
    comparison, effects = compare(
        {"same": ["57%"] * 3, "lower": [1] * 3, "one side": [1] * 3},
        {"same": [0.57] * 3, "lower": [0.98] * 3, "one side": [0.5, 0.52, 0.54]},
    )
    assert (effects["same"].difference, effects["same"].p_harm, effects["same"].p_help) == (0, 1, 1)
    exact = stats.permutation_test(([0.98] * 3, [1] * 3), lambda x, y: np.mean(x) - np.mean(y), alternative="less")
    assert effects["lower"].p_harm == pytest.approx(exact.pvalue)
    assert (effects["one side"].test, effects["one side"].verdict) == ("welch", "harmed")
    assert comparison.notes[0].endswith("in place of Welch's: 'lower', 'same'.")


def test_classes_that_differ_between_files():
    comparison, effects = compare(WITHOUT, {"GOWN": WITH["gown"], "owl": WITH["owl"][:2], "eel": [0.1, 0.2]})
    assert set(effects) == {"gown", "owl"}
    assert comparison.notes == [
        "Left out, being only in without.csv: 'pickup'.",
        "Left out, being only in with.csv: 'eel'.",
        "Missing from some runs of with.csv: 'owl'.",
    ]
    with pytest.raises(UsageError, match="share no class"):
        compare(WITHOUT, {"0": [0.5, 0.6]})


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
        ("0,gown,0.5\n0,owl,0.7\n0,eel,60", "line 4: 60 is above 1, but other"),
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
    assert main(["class-effects", save("a.csv", WITHOUT), save("b.csv", {"gown": [0.5]}), *options]) == 1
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
