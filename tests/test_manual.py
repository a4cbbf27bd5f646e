"""The examples in the README and the usage page run as they are written.

Every `python` block is run, and every line of a `bash` block that starts with `dehaze`. A block
that needs hours or other people's data has the comment `<!-- not run -->` on the line above it.
"""

import re
import shlex
from pathlib import Path

import pytest
from clips import write_still_clip

from dehaze_nb.cli import main
from dehaze_nb.pictures import write_rgb
from dehaze_nb.samples import sample

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```(bash|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo = sample("aerial_town", 128)
    for name in ("photo.jpg", "hazy.jpg", "photos/a.jpg", "photos/trip/b.png"):
        write_rgb(name, photo)
    write_still_clip("clip.mp4", photo, frames=3)
    ran, names = set(), {}
    for language, code in BLOCK.findall((ROOT / page).read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, page, "exec"), names)
            ran.add(language)
        for line in re.findall(
            r"^(?:\.venv/bin/)?dehaze (.*)", code.replace("\\\n", ""), re.MULTILINE
        ):
            assert main(shlex.split(line, comments=True)) == 0, line
            ran.add(language)
    assert ran == {"bash", "python"}
