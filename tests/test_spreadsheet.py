import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dali_foraug._support.spreadsheet import append_table, read_table, write_table
from dali_foraug.errors import UsageError

COLUMNS = ("class", "name")


def save(folder, text):
    path = folder / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def cells(path):
    return [tuple(row.cells[name] for name in COLUMNS) for row in read_table(path, COLUMNS)]


@pytest.mark.parametrize(
    "text",
    [
        'class,name\na,"cat, wild"\nb,bär\n',
        "\ufeffclass;name\r\na;cat, wild\r\nb;bär",
        "class\tname\ra\tcat, wild\rb\tbär\r",
        "sep=;\nMy classes, by name;;\n;;\n;CLASS ; Name\n;a;cat, wild\n;;\n\n; b\u00a0;bär\n",
        'name, notes, class\n"cat, wild", "two\nlines", a\nbär,,b\n',
        "class|name\na|cat, wild\nClass|Name\nb|bär||\n",
    ],
)
def test_reads_what_spreadsheets_save(tmp_path, text):
    assert cells(save(tmp_path, text)) == [("a", "cat, wild"), ("b", "bär")]


def test_optional_columns_and_line_numbers(tmp_path):
    path = save(tmp_path, 'class\n\nclass;name\na;"two\nlines"\n\nb\n')
    rows = read_table(path, ["class"], optional=["name", "category"])
    assert [(row.line, row["name"], row["category"]) for row in rows] == [(4, "two\nlines", ""), (7, "", "")]
    assert rows[1].where == f"{path}, line 7"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column named class or name"),
        ("class,title\na,b\n", "no column named name"),
        ("class,name,Name\na,b,c\n", "line 1: two columns are named name"),
        ("class,name\na,cat, wild\n", "line 2: more cells"),
        ("class,name\na,b\nc,\n", "line 3: no name"),
        ("class,name\na,bär\n".encode("cp1252"), "not UTF-8"),
        pytest.param('class,name\na,"b\n' + "c,d\n" * 50_000, "line 2: .*never closed", id="open quote"),
    ],
)
def test_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=rf"table\.csv.*{message}"):
        read_table(save(tmp_path, text), COLUMNS)


@pytest.mark.parametrize("name", ["=1+1", "+cmd", "-2", "@SUM(A1)", "007", "1e5", "3-4", "SEPT2", "TRUE", "'tis"])
def test_text_that_a_spreadsheet_would_change_is_marked(tmp_path, name):
    path = tmp_path / "out.csv"
    write_table(path, ["class", "value"], [(name, -0.5), ("marmot", None)])
    with path.open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1:] == [[f"'{name}", "-0.5"], ["marmot", ""]]


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1).map(str.strip).filter(bool))
def test_any_name_comes_back(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_table(path, COLUMNS, [(name, "x")])
    assert cells(path) == [(name, "x")]


def test_appends_in_the_layout_of_a_resaved_file(tmp_path):
    path = save(tmp_path, "Results\nName;Notes;Class\ncat;good;a")
    append_table(path, COLUMNS, [("b", "dog; tame")])
    assert cells(path) == [("a", "cat"), ("b", "dog; tame")]
