"""Tables keep users' text as text, and measured, quoted and absent numbers apart."""

import csv
import io
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from dehaze_nb.evaluation.tables import Column, Measured, Row, Table, join_tables

NAMES = ["a|b", "<b>x</b>", "*a*_b_ `c`", "[x](y) ![x](y)", "50% & $5 #1 &amp;", "a\\", '霾 "a", b']


class Cells(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.texts, self.tags = [], set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts += [text] * bool(text.strip())


@pytest.mark.parametrize("name", NAMES)
def test_a_name_survives_every_format(name):
    table = Table(name, [Column("x", name)], [Row(name, {"x": 1.0})], notes=[name])
    for page in (table.html(), MarkdownIt().enable("table").render(table.markdown())):
        cells = Cells(page)
        assert cells.texts == [name, "Method", name, name, "1.00", name]
        assert not cells.tags & {"a", "img", "em", "code"}
    assert list(csv.reader(io.StringIO(table.csv())))[1] == [name, "1", ""]
    (line,) = (line for line in table.latex().splitlines() if "1.00" in line)
    unescaped = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]", "", line.removesuffix(r" & 1.00 \\"))
    assert not re.search(r"^[\[*]|[\\&%$#_<>|]", unescaped)


def test_formulas_and_line_breaks_stay_inside_their_cell():
    table = Table("", [Column("x", "X")], [Row("=1+1\n\udcff@", {"x": -1.0})])
    assert table.csv().splitlines()[1:] == ["'=1+1  @,-1,"]
    assert table.markdown().encode().count(b"\n") == 3


def test_need_20_quoted_numbers_are_marked_and_never_win(tmp_path):
    rows = [Row("Input", {"x": Measured(10)}), Row("A", {"x": Measured(12, 2, 1, 3)})]
    table = Table("T", [Column("x", "PSNR", "higher")], rows, warning="No result.")
    table = table.with_quoted("PSNR", {"A": 30.0, "Theirs": 31.0})
    table.write(tmp_path / "table1.5")
    files = {path.suffix: path.read_text(encoding="utf-8") for path in tmp_path.glob("table1.5.*")}
    assert "| A | **12.00**<br><sub>+2.00 \\[+1.00, +3.00]</sub> | 30.00 |" in files[".md"]
    assert "| Theirs |  | 31.00 |" in files[".md"]
    assert all("PSNR (quoted)" in files[suffix] for suffix in (".csv", ".md", ".tex"))
    assert len(files) == 4 and all("No result." in text for text in files.values())


def test_joined_tables_match_rows_by_label_and_keep_warnings():
    first = Table("", [Column("x", "X")], [Row("A", {"x": 1}), Row("B", {"x": 2})])
    second = Table("", first.columns, [Row("B", {"x": 3}), Row("A", not_run="why")], warning="W.")
    assert join_tables("", {"One": first, "Two": second}).csv().splitlines() == [
        "Method,One X,Two X,Note",
        "A,1,,W. not run: why",
        "B,2,3,W.",
    ]


def test_latex_is_plain_with_two_places_marked_and_the_protocol_in_a_comment():
    values = {"A": 1.0, "B": 3.0, "C": 2.0}
    rows = [Row(name, {"x": Measured(value, 7, 6, 8)}) for name, value in values.items()]
    table = Table("T", [Column("x", "X", "lower")], rows, notes=["One\n\\protocol"])
    lines = table.latex().splitlines()
    assert {r"A & \textbf{1.00} \\", r"B & 3.00 \\", r"C & \underline{2.00} \\"} <= set(lines)
    assert [line for line in lines if "protocol" in line] == [r"% One \protocol"]
    assert "+7.00" not in table.latex() and "+7.00" in table.latex(intervals=True)
