"""Run the book's chapters and store their outputs: python scripts/store_chapters.py [NOTEBOOK...]

The chapters are the notebooks in the contents of docs/book.md. Their pictures are stored as small
JPEGs, so that they read on a git host. Widgets, progress bars and timings are left out.
"""

import base64
import io
import re
import sys
import tempfile
from pathlib import Path

import nbformat
import PIL.Image
from nbclient import NotebookClient
from nbdev.clean import nbdev_clean
from nbformat import NotebookNode

ROOT = Path(__file__).resolve().parents[1]
WIDEST = 960  # pixels


def chapters() -> list[Path]:
    contents = (ROOT / "docs/book.md").read_text(encoding="utf-8").split("\n## ")[1]
    return [ROOT / name for name in re.findall(r"\]\(\.\./(nbs/[\w/]+\.ipynb)\)", contents)]


def small_picture(png: str) -> dict[str, str]:
    picture = PIL.Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    picture.thumbnail((WIDEST, 800), PIL.Image.Resampling.LANCZOS)
    picture.save(stored := io.BytesIO(), "jpeg", quality=75, optimize=True)
    return {"image/jpeg": base64.b64encode(stored.getvalue()).decode(), "text/plain": "<picture>"}


def worth_keeping(output: NotebookNode) -> bool:
    is_widget = "application/vnd.jupyter.widget-view+json" in output.get("data", {})
    return output.get("name") != "stderr" and not is_widget


def store(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    metadata = notebook.metadata.copy()
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, record_timing=False, store_widget_state=False).execute(cwd=folder)
    notebook.metadata = metadata
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(filter(worth_keeping, cell.outputs))
            for output in cell.outputs:
                if png := output.get("data", {}).get("image/png"):
                    output.update(data=small_picture(png), metadata={})
    nbformat.write(notebook, path)
    nbdev_clean.__wrapped__(str(path))
    print(f"{path.relative_to(ROOT)}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    for path in [Path(name).resolve() for name in sys.argv[1:]] or chapters():
        store(path)
