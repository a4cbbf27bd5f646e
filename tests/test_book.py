"""The tree follows its rule, only chapters store outputs, and every link leads somewhere."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BOOK = (ROOT / "docs/book.md").read_text(encoding="utf-8")
CHAPTERS = {ROOT / name for name in re.findall(r"\.\./(nbs/[^)]+)", BOOK.split("\n## ")[1])}
CELLS = {
    path: json.loads(path.read_bytes())["cells"]
    for path in (ROOT / "nbs").rglob("*.ipynb")
    if ".ipynb_checkpoints" not in path.parts
}


def text(path, kind):
    return "\n".join("".join(cell["source"]) for cell in CELLS[path] if cell["cell_type"] == kind)


def outputs(path):
    return [output for cell in CELLS[path] for output in cell.get("outputs", ())]


def module(path):
    parts = path.relative_to(ROOT / "nbs").with_suffix("").parts
    return ".".join(re.sub(r"^\d\d_", "", part) for part in parts)


def test_a_notebook_exports_the_module_that_its_path_names():
    exported = {path: re.findall(r"#\| default_exp (\S+)", text(path, "code")) for path in CELLS}
    wrong = [p for p, names in exported.items() if names and names[0].strip("_") != module(p)]
    assert wrong == []
    assert len([path for path in CELLS if exported[path] and path.parent.name == "nbs"]) <= 15


def test_chapters_store_small_pictures_and_no_path_of_the_machine():
    assert [path for path in CHAPTERS if "image/jpeg" not in str(outputs(path))] == []
    assert [path for path in CHAPTERS if path.stat().st_size > 500_000] == []
    absolute = r"['( ]/(?!9j/)\w+/"  # a JPEG in base64 begins with /9j/
    assert [path for path in CHAPTERS if re.search(absolute, str(outputs(path)))] == []


def test_plumbing_stores_no_output():
    assert [path for path in CELLS.keys() - CHAPTERS if outputs(path)] == []


def test_the_books_tables_name_real_code():
    rows = re.findall(r"\[`([\w.]+\.\w+)`\]\(\.\./(nbs/[^)]+)\)", BOOK)
    assert len(rows) > 50
    for name, notebook in rows:
        path = ROOT / notebook
        for part in name.removeprefix(f"{module(path)}.").split("."):
            assert re.search(rf"(def|class) {part}\b|^{part}\b.* =", text(path, "code"), re.M), name


def test_links_lead_somewhere():
    pages = {path: text(path, "markdown") for path in CELLS}
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        pages[path] = path.read_text(encoding="utf-8")
    broken = [
        (path.name, link)
        for path, page in pages.items()
        for link in re.findall(r"\]\(([\w./-]+)(?:#[^)]*)?\)", page)
        if not (path.parent / link).exists()
    ]
    assert broken == []
