"""What `compare` says and offers, given finished runs whose answers a test has chosen."""

import json
import os

import pytest

from dali_foraug import ForAugError, Recipe
from dali_foraug.analysis import compare
from dali_foraug.pack import Pack
from tests.comparing.running import rows_of
from tests.comparing.worlds import shifted, write_world

TINY = {"model": "test_resnet", "from_scratch": True, "image_size": 32, "device": "cpu", "batch_size": 16}
CLASSES = [os.fsdecode(b"caf\xe9"), "tea"]
EACH = 40  # photos of each class, in val and in test


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    """Packs with and without a test split, and the settings of a run on each."""
    splits = {split: dict(zip(CLASSES, own.values(), strict=True)) for split, own in shifted(2 * EACH).items()}
    made = {}
    for has_test in True, False:
        folder = tmp_path_factory.mktemp("verdicts")
        pack = write_world(folder, splits if has_test else {"train": splits["train"], "val": splits["val"]}, ["train"])
        compare(pack, folder / "first", epochs=1, seeds=1, **TINY)
        made[has_test] = pack, json.loads((folder / "first/finished-runs/with-seed0.json").read_text())["settings"]
    return made


def run(val, test=None, shortcut=None):
    """`val` and `test` are how many photos of each class are right. `shortcut` is the loss on other backgrounds."""
    counts = {"val": val} | ({"test": test} if test else {})
    answers = {
        split: [label if place < right else 1 - label for label, right in enumerate(own) for place in range(EACH)]
        for split, own in counts.items()
    }
    if shortcut is None:
        return {"answers": answers, "biases": {}, "shortcuts": {}}
    values = {"shortcut": shortcut, "other classes": 0.9 - shortcut}
    biases = {name: [value, value - 0.1, value + 0.1] for name, value in values.items()}
    return {"answers": answers, "biases": biases, "shortcuts": dict.fromkeys(CLASSES, biases["shortcut"])}


@pytest.fixture
def judge(packs, out):
    def judged(arms, seeds=4, settings=None, **options):
        pack, own = packs["test" in next(iter(arms.values())).get("answers", ())]
        (out / "finished-runs").mkdir(parents=True)
        for arm, figures in arms.items():
            for seed in range(seeds):
                record = {
                    "version": 2,
                    "settings": own | {"--epochs": 100} | (settings or {}),
                    "arm": arm,
                    "seed": seed,
                }
                (out / f"finished-runs/{arm}-seed{seed}.json").write_text(json.dumps(record | figures))
        return compare(pack, out, seeds=seeds, **TINY, **options)

    return judged


def test_a_trade_is_stated_and_a_lost_shortcut_gets_no_policy(judge, out):
    verdict = judge({"without": run((40, 40), (8, 8), 0.7), "with": run((40, 22), (32, 32), 0.1)}).verdict
    assert verdict.startswith(
        "ForAug is a trade: it helps on test and hurts on val. On test, accuracy rises from 20.0% to 80.0%, by 60.0"
    )
    assert "On val, accuracy falls from 100.0% to 77.5%" in verdict and "cannot show" not in verdict
    assert "On val it harms 'tea'" in verdict and "No policy is offered for 'tea'" in verdict
    assert not (out / "policy.json").exists()


@pytest.mark.parametrize("test", [None, (40, 39)])
def test_with_no_shifted_split_it_says_that_val_cannot_show_the_gain(judge, test):
    verdict = judge({"without": run((40, 40), test, 0.7), "with": run((40, 22), test, 0.1)}).verdict
    assert verdict.startswith("These photos cannot show whether ForAug helps.") and "ForAug hurts" not in verdict
    assert "leans on the background: it loses 70.0 points (60.0 to 80.0)" in verdict
    assert "val cannot show the gain" in verdict


@pytest.mark.parametrize(("test", "shortcut"), [((10, 10), 0.7), ((40, 40), 0.11)])
def test_a_loss_on_test_or_beyond_the_shortcut_is_an_answer(judge, test, shortcut):
    arms = {"without": run((40, 40), (40, 40), shortcut), "with": run((40, 0), test, 0.1)}
    assert judge(arms).verdict.startswith("ForAug hurts on val")


@pytest.mark.parametrize(("right", "is_spared"), [(26, False), (20, True)])
def test_twins_get_their_backgrounds_back_only_if_the_models_guess_between_them(judge, out, right, is_spared):
    verdict = judge({"without": run((40, 40), None, 0.9), "with": run((right, right), None, 0.05)}).verdict
    assert (out / "policy.json").exists() == is_spared == ("go by their backgrounds again" in verdict)


def test_a_rerun_reports_all_the_seeds_and_spares_a_groups_file(judge, packs, out):
    judge({"without": run((40, 40)), "with": run((40, 40))}, seeds=6)
    assert "over 6 seeds" in str(compare(packs[False][0], out, **TINY))
    with pytest.raises(ForAugError, match="another name"):
        compare(packs[False][0], out, groups=out / "group-accuracy.csv", **TINY)


def test_a_loss_that_no_shortcut_explains_gets_a_policy_whatever_test_says(judge, out):
    verdict = judge({"without": run((40, 40), (8, 8), 0.05), "with": run((22, 40), (40, 40), 0.0)}).verdict
    policy = json.loads((out / "policy.json").read_text())
    assert list(policy) == CLASSES[:1] and Recipe(per_class=policy).per_class[CLASSES[0]] == {"original_prob": 1}
    assert "leans" not in verdict


def test_without_cut_outs_in_val_it_does_not_guess_at_a_policy(judge, out):
    assert "Too few of their cut-outs" in judge({"without": run((40, 40)), "with": run((40, 22))}).verdict
    assert not (out / "policy.json").exists()


def test_the_policy_undoes_what_set_a_class_apart_and_leaves_out_one_that_nothing_did(judge, out):
    own = {"tea": {"original_prob": 0.5, "crop_scale": [0.3, 1]}}
    settings = {"--set original_prob": 1, "--set per_class": own}
    report = judge({"without": run((40, 40)), "with": run((0, 0))}, settings=settings, original_prob=1, per_class=own)
    assert json.loads((out / "policy.json").read_text()) == {"tea": {"original_prob": 1, "crop_scale": [0.3, 1]}}
    assert report.changes["val"]["with"].low == -1 and report.accuracy["val"]["without"].high == 1


def test_a_sweep_is_chosen_on_val_alone(judge):
    arms = {"flip=0": run((20, 20), (20, 20)), "flip=0.5": run((36, 36), (9, 9)), "flip=1": run((35, 35), (40, 40))}
    verdict = judge(arms, settings={"--sweep": "flip"}, sweep={"flip": [0, 0.5, 1]}).verdict
    assert "The best on val is flip=0.5, though not clearly.\nOn test, accuracy falls from 50.0% to 22.5%" in verdict
    assert verdict.count("On test") == 1


def test_a_few_photos_that_every_seed_agrees_on_are_no_certainty(judge):
    assert judge({"without": run((38, 38)), "with": run((40, 40))}).verdict.startswith("ForAug makes no clear")


def test_two_seeds_give_no_interval(judge, out):
    report = judge({"without": run((40, 40), (8, 8), 0.7), "with": run((40, 22), (32, 32), 0.1)}, seeds=2)
    assert "too few seeds" in report.verdict and "from 20.0% to 80.0% on test" in report.verdict
    assert "[" not in str(report) and "harmed" not in str(report)


def test_groups_give_each_classs_accuracy_and_the_worst(judge, packs, tmp_path, out):
    keys = Pack(packs[True][0]).split("test").keys
    rows = [
        f"{key.partition('/')[2]},{key.partition('/')[0]},test,{'near' if place % EACH < 30 else 'far'}\n"
        for place, key in enumerate(keys)
    ]
    (tmp_path / "groups.csv").write_text("file,class,split,group\n" + "".join(rows), errors="backslashreplace")
    arms = {"without": run((40, 40), (15, 31)), "with": run((40, 40), (36, 38))}
    report = judge(arms, groups=tmp_path / "groups.csv")
    assert "On test, the worst group's accuracy rises from 0.0% to 60.0%" in report.verdict
    found = {
        (r["group"], r["arm"]): float(r["accuracy"]) for r in rows_of(out / "group-accuracy.csv") if r["class"] == "tea"
    }
    assert found == {("far", "without"): 0.1, ("far", "with"): 0.8, ("near", "without"): 1, ("near", "with"): 1}


def test_runs_of_format_1_open_with_the_widest_pairing(judge, out):
    def counted(wrong):
        return {"version": 1, "mistakes": {"tea": {CLASSES[0]: wrong}}, "biases": {"focus": 1.5, "centre bias": None}}

    report = judge({"without": counted(8), "with": counted(8)})
    change = report.changes["val"]["with"]
    # As if eight photos were fixed and eight others broken.
    assert report.accuracy["val"]["with"].value == 0.9 and change.value == 0 and 0.1 < change.high < 0.14
    assert "focus, Grad-CAM" in str(report) and "release 0.4" in str(report) and not (out / "predictions.csv").exists()
