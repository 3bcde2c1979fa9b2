import re
import zipfile
from pathlib import Path

import pytest

from dali_foraug._wordnet.database import imagenet_ids, imagenet_positions, open_wordnet
from dali_foraug.errors import SetupError, UsageError
from dali_foraug.preprocessing.prompts import WordNetPrompter


def describe(*names, table=None, folder=None, require_wordnet=True, **options):
    return WordNetPrompter(table, folder, require_wordnet, **options).describe(names)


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
        ("Persian", "a Persian, a type of domestic cat."),
        ("boxer", "a boxer, a type of working dog."),
        ("chicken", "a chicken, a type of domestic fowl."),
        ("001.Black_footed_Albatross", "a Black footed Albatross, a type of albatross."),
        ("n02085620-Chihuahua", "a Chihuahua, a type of toy dog."),
        ("crane_n02012849", "a crane, a type of wading bird."),
        ("american_bulldog", "an american bulldog, a type of bulldog."),
        ("tv", "a tv, a type of receiver."),
        ("toilet", "a toilet, a type of plumbing fixture."),
        ("owls", "an owl, a type of bird of prey."),
    ],
)
def test_plain_words(wordnet, folder, prompt):
    assert texts(describe(folder)[0])[0] == prompt


def test_the_chosen_sense_is_told_only_where_there_are_several(wordnet, caplog):
    caplog.set_level("INFO", "dali_foraug")
    describe("crane", "bulldozer")
    (message,) = caplog.messages
    assert message.startswith("crane: of 5 senses") and "lifts and moves heavy objects" in message


@pytest.mark.parametrize(
    ("names", "category"),
    [
        ("crane eagle owl", "wading bird"),
        ("crane bulldozer excavator", "lifting device"),
        ("chicken beef pork", "poultry"),
        ("boxer wrestler swimmer", "combatant"),
        ("mouse keyboard monitor", "electronic device"),
        ("bass guitar drum", "musical instrument"),
        ("cat cup person rocket", "feline"),
        ("cat bicycle car truck bus train bench umbrella bottle fork chair laptop clock dog", "feline"),
        ("Bengal Abyssinian american_bulldog", "domestic animal"),
        ("Maine_Coon Persian beagle pug boxer", "domestic animal"),
    ],
)
def test_the_first_class_gets_the_sense_that_fits_the_others(wordnet, names, category):
    assert describe(*names.split())[0].prompts[0].category == category


def test_a_class_that_wordnet_lacks_is_not_scored_as_a_namesake(wordnet, caplog):
    _, bengal, bulldog = describe("Abyssinian", "Bengal", "american_bulldog", require_wordnet=False)
    assert bulldog.imagenet_outputs == ()
    assert {*range(151, 269), *range(281, 286)} == set(bengal.imagenet_outputs)  # any dog or domestic cat
    assert describe("american_bulldog", category="dog")[0].imagenet_outputs == ()
    assert describe("Sayornis_x", category="flower")[0].imagenet_outputs == ()
    assert not caplog.messages


def test_one_category_for_all_classes(wordnet, table):
    crane, unknown, own = describe(
        "017.crane", "Sayornis_x", "nest", category="bird", table=table("class,name\nnest,nest")
    )
    assert (texts(crane), crane.imagenet_outputs) == (["a crane, a type of bird.", "a bird."], (134,))
    assert (texts(unknown)[0], len(unknown.imagenet_outputs)) == ("a Sayornis x, a type of bird.", 59)
    assert texts(own) == ["a nest."]


def test_a_category_needs_no_wordnet(no_wordnet):
    assert texts(describe("n02085620-Chihuahua", category="dog")[0]) == ["a Chihuahua, a type of dog.", "a dog."]


def test_a_class_with_cut_outs_keeps_its_prompts(wordnet, caplog):
    caplog.set_level("INFO", "dali_foraug")
    used = {"Bengal": ["a Bengal, a type of geographical area."], "boxer": ["a boxer, a type of combatant."]}
    assert list(map(texts, describe(*used, used=used))) == list(used.values())
    assert "boxer: keeping the prompts" in caplog.text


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


def test_rows_that_match_no_folder_or_two(no_wordnet, table):
    describe("cat", table=table("class,name\ncat,cat\ndgo,dog\n"))
    with pytest.raises(UsageError, match="rows for dgo, which have no folder, and none for dog"):
        describe("cat", "dog", table=table("class,name\ncat,cat\ndgo,dog\n"))
    with pytest.raises(UsageError, match="names none of the class folders"):
        describe("cat", table=table("class,name\ndgo,dog\n"))
    with pytest.raises(UsageError, match="line 2: 7 may be 07 or 007"):
        describe("07", "007", table=table("class,name\n7,spy\n"))


def test_classes_that_wordnet_lacks(wordnet, caplog):
    caplog.set_level("INFO", "dali_foraug")
    with pytest.raises(UsageError, match=r"no object named zzyzx, n99999999, Bengal\. .*--category.*--prompts"):
        describe("cat", "zzyzx", "n99999999", "Bengal")
    assert texts(describe("zzyzx", require_wordnet=False)[0]) == ["a zzyzx."]
    assert "no object named zzyzx" in caplog.text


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
