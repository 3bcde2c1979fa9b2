import sys

import pytest
import torch
from timm.utils import natural_key

from dali_foraug._wordnet import database as wordnet
from dali_foraug.analysis.bias.head import class_outputs
from dali_foraug.errors import SetupError, UsageError

TENCH, TOILET_TISSUE, DOG, BIRD, UNICORN = "n01440764", "n15075141", "n02084071", "n01503061", "n09492877"


@pytest.fixture
def corpus():
    try:
        wordnet.open_wordnet()
    except SetupError as error:
        pytest.skip(str(error))


def test_imagenet_and_its_subsets():
    assert torch.equal(class_outputs(sorted(wordnet.imagenet_ids()), 1000, None), torch.eye(1000).bool())
    assert class_outputs([TENCH, TOILET_TISSUE], 1000, "imagenet").nonzero().tolist() == [[0, 0], [1, 999]]


def test_hypernyms(corpus):
    birds, dogs = class_outputs([BIRD, DOG], 1000, "imagenet")
    assert dogs.nonzero()[:, 0].tolist() == list(range(151, 269))
    assert birds.sum() == 59
    with pytest.raises(UsageError, match=f"no class that is {UNICORN}"):
        class_outputs([DOG, UNICORN], 1000, "imagenet")


def test_plain_names_are_read_as_segment_reads_them(corpus):
    names = ["Persian", "boxer", "002.Golden_Retriever", "n02085620-Chihuahua"]
    assert class_outputs(names, 1000, "imagenet").nonzero()[:, 1].tolist() == [283, 242, 207, 151]
    with pytest.raises(UsageError, match="no class that is american_bulldog"):
        class_outputs(["american_bulldog", "pug"], 1000, "imagenet")
    assert torch.equal(class_outputs(["bird", "dog"], 1000, "imagenet"), class_outputs([BIRD, DOG], 1000, "imagenet"))
    with pytest.raises(UsageError, match="no class that is Bengal, zzyzx"):
        class_outputs(["Bengal", "Persian", "boxer", "zzyzx"], 1000, "imagenet")


def test_a_category_settles_the_sense(corpus):
    with pytest.raises(UsageError, match=r"ImageNet has 'crane' as .* and as .*category='animal'"):
        class_outputs(["crane"], 1000, "imagenet")
    assert class_outputs(["cat", "dog"], 1000, "imagenet", "animal")[0].nonzero()[0] == 281
    assert class_outputs(["ants", "bees"], 1000, "imagenet").nonzero().tolist() == [[0, 310], [1, 309]]
    assert class_outputs(["crane"], 1000, "imagenet", "bird").nonzero().tolist() == [[0, 134]]


def test_timms_order_is_timms():
    classes = ["10", "2", "Bengal", "beagle", "x10y", "x9y"]
    theirs = sorted(classes, key=natural_key)
    assert class_outputs(classes, 6, "timm").nonzero()[:, 1].tolist() == [theirs.index(name) for name in classes]
    with pytest.raises(UsageError, match=r"head='pack' if .* head='timm' if"):
        class_outputs(classes, 6, None)


def test_a_head_trained_on_the_pack():
    assert class_outputs([TENCH, TOILET_TISSUE], 2, None).nonzero().tolist() == [[0, 0], [1, 1]]
    assert class_outputs([TENCH, TOILET_TISSUE], 1000, "pack").nonzero().tolist() == [[0, 0], [1, 1]]
    parts = [f"part {n}" for n in range(1000)]
    assert torch.equal(class_outputs(parts, 1000, "pack"), torch.eye(1000).bool())
    with pytest.raises(UsageError, match="may be ImageNet's classes"):
        class_outputs(parts, 1000, None)


@pytest.mark.parametrize(
    ("outputs", "head", "message"),
    [
        (10, None, "10 outputs, but the pack has 2 classes.*head='pack'"),
        (1000, None, "head='imagenet'. Otherwise give head='pack'"),
        (2, "imagenet", "2 outputs, not ImageNet's"),
        (1, "pack", "1 outputs, but the pack has 2"),
    ],
)
def test_a_mismatch_is_an_error(outputs, head, message):
    with pytest.raises(UsageError, match=message):
        class_outputs(["cat", DOG], outputs, head)


@pytest.mark.parametrize("module", ["timm", "nltk"])
def test_a_missing_package_names_the_analysis_extra(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SetupError, match=f"import {module}.*the analysis extra"):
        class_outputs([DOG], 1000, "imagenet")
