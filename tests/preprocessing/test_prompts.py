import re
import zipfile
from pathlib import Path

import pytest

from dali_foraug.errors import SetupError, UsageError
from dali_foraug.preprocessing.prompts import WordNetPrompter
from dali_foraug.wordnet import imagenet_ids, imagenet_positions, open_wordnet


def describe(*names, table=None, folder=None, require_wordnet=True):
    return WordNetPrompter(table, folder, require_wordnet).describe(names)


def texts(concept):
    return [str(prompt) for prompt in concept.prompts]


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "prompts.csv").write_bytes(text.encode())
        return tmp_path / "prompts.csv"

    return write


def test_the_papers_example(wordnet):
    (sorrel,) = describe("n02389026")
    assert texts(sorrel) == [
        "a sorrel, a type of horse.",
        "a horse, a type of equine.",
        "an equine, a type of odd-toed ungulate.",
    ]
    assert sorrel.imagenet_outputs == (339,)


def test_every_imagenet_class_has_three_valid_prompts_that_start_from_its_own_name(wordnet):
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    concepts = describe(*imagenet_ids())
    assert len(concepts) == 1000
    for position, concept in enumerate(concepts):
        assert concept.prompts[0].name == info.index_to_description(position).split(",")[0]
        assert position in concept.imagenet_outputs
        assert len(set(concept.prompts)) == 3
        assert [prompt.category for prompt in concept.prompts[:2]] == [prompt.name for prompt in concept.prompts[1:]]
        for text in texts(concept):
            assert re.fullmatch(r"(an (?=[aeiouAEIOU])|a (?![aeiouAEIOU]))[^_,]+, a type of [^_,]+\.", text)


def test_a_hypernym_stands_for_its_descendants(wordnet):
    assert imagenet_positions(wordnet, "n02084071") == list(range(151, 269))  # ImageNet's 118 dogs
    assert imagenet_positions(wordnet, "n00023271") == []


@pytest.mark.parametrize(
    ("folder", "prompt"),
    [
        ("dog", "a dog, a type of canine."),
        ("sorrel", "a sorrel, a type of horse."),
        ("Golden_Retriever", "a Golden Retriever, a type of retriever."),
        ("fire-engine", "a fire-engine, a type of truck."),
        ("mouse", "a mouse, a type of rodent."),
        ("crane", "a crane, a type of lifting device."),
        ("owls", "an owl, a type of bird of prey."),
    ],
)
def test_plain_words(wordnet, folder, prompt):
    assert texts(describe(folder)[0])[0] == prompt


def test_the_chosen_sense_is_told_only_where_there_are_several(wordnet, caplog):
    describe("crane", "jaguar")
    (message,) = caplog.messages
    assert message.startswith("crane: of 5 senses") and "lifts and moves heavy objects" in message


def test_a_category_in_the_table_settles_the_sense(wordnet, table):
    crane, gizmo, dog = describe(
        "crane", "x17", "dog", table=table("class,name,category\ncrane,crane,bird\nx17,flux valve,\nx17,valve,part\n")
    )
    assert (texts(crane), crane.imagenet_outputs) == (["a crane, a type of bird."], (134,))
    assert (texts(gizmo), gizmo.imagenet_outputs) == (["a flux valve.", "a valve, a type of part."], ())
    assert len(dog.prompts) == 3


@pytest.mark.parametrize(
    "text",
    [
        "class,name,category\n007,spy,person\nhot_dog,crêpe,food\n",
        "\ufeffClass;Name;Category\r\n7;spy;person\r\n;;\r\nHot dog;crêpe;food\r\n",
        'My prompts\n\nNAME\tnote\tCLASS\tcategory\n"spy"\t\t007\tperson\ncrêpe \tsweet\thot_dog\tfood',
    ],
)
def test_the_table_as_spreadsheets_save_it(no_wordnet, table, text):
    assert list(map(texts, describe("007", "hot_dog", table=table(text)))) == [
        ["a spy, a type of person."],
        ["a crêpe, a type of food."],
    ]


def test_rows_that_match_no_folder_or_two(no_wordnet, table, caplog):
    describe("cat", table=table("class,name\ncat,cat\ndgo,dog\n"))
    assert "no folder: dgo" in caplog.text
    with pytest.raises(UsageError, match="names none of the class folders"):
        describe("cat", table=table("class,name\ndgo,dog\n"))
    with pytest.raises(UsageError, match="line 2: 7 may be 07 or 007"):
        describe("07", "007", table=table("class,name\n7,spy\n"))


def test_classes_that_wordnet_lacks(wordnet, caplog):
    with pytest.raises(UsageError, match=r"no noun for zzyzx, n99999999\. .*--prompts"):
        describe("cat", "zzyzx", "n99999999")
    assert texts(describe("zzyzx", require_wordnet=False)[0]) == ["a zzyzx."]
    assert "no noun for zzyzx" in caplog.text


def test_without_the_corpus(no_wordnet, caplog):
    command = "python -m nltk.downloader wordnet"
    with pytest.raises(SetupError, match=command):
        describe("cat")
    with pytest.raises(SetupError, match=command):
        describe("n02389026", require_wordnet=False)
    assert texts(describe("ice_cream", require_wordnet=False)[0]) == ["an ice cream."]
    assert command in caplog.text


def test_a_local_copy_and_nltks_zip(wordnet, tmp_path, monkeypatch):
    (tmp_path / "corpora").mkdir()
    with zipfile.ZipFile(tmp_path / "corpora/wordnet.zip", "w") as archive:
        for name in (name for name in wordnet.fileids() if name not in ("lexnames", "index.sense")):
            with wordnet.abspath(name).open() as file:
                archive.writestr(f"wordnet/{name}", file.read())
        archive.extractall(tmp_path / "mine")
    assert texts(describe("n02389026", folder=tmp_path / "mine/wordnet")[0])[0] == "a sorrel, a type of horse."
    monkeypatch.setattr("nltk.data.path", [str(tmp_path)])
    assert Path(str(open_wordnet().root)).parent.name == "wordnet.zip"
    with pytest.raises(UsageError, match=r"not a WordNet folder.*data\.noun"):
        open_wordnet(tmp_path)
