"""Install the last commit as a wheel and from git, and use each install as a newcomer would."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = Path(sysconfig.get_path("purelib"))
TORCH = re.compile(r"torch|torchvision|triton|(nvidia|cuda)[-_].*")

NO_NETWORK = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"the network was used: {event}")

sys.addaudithook(refuse)
"""

FROM_PYTHON = """
import sys
from importlib.util import find_spec

import numpy as np
import dehaze_nb
from dehaze_nb.metrics import fade
from dehaze_nb.pictures import read_rgb

assert dehaze_nb.__file__.startswith(sys.prefix), dehaze_nb.__file__
assert not any(map(find_spec, ["nbdev", "fastcore", "ultralytics", "matplotlib"]))
hazy = read_rgb("photo.jpg")
assert np.array_equal(read_rgb("clear.png"), dehaze_nb.dehaze(hazy))
for method in ("fast", "student"):
    assert fade(dehaze_nb.dehaze(hazy, method)) < fade(hazy), method
"""


def run(*command, **options):
    print("+", *(str(part).strip().splitlines()[0] for part in command), flush=True)
    return subprocess.run(command, **{"check": True, **options})


def empty_environment(folder):
    """A new environment. Torch's gigabytes are linked from this one; pip installs all the rest."""
    venv.create(folder, symlinks=True)
    packages = folder / PACKAGES.relative_to(sys.prefix)
    linked = [found for found in distributions(path=[str(PACKAGES)]) if TORCH.fullmatch(found.name)]
    for name in {file.parts[0] for found in linked for file in found.files} - {"..", "__pycache__"}:
        (packages / name).symlink_to(PACKAGES / name)
    return packages


def try_install(requirement, folder):
    """Install with no compiler, then dehaze offline. Returns the folder of installed packages."""
    packages, programs = empty_environment(folder / "environment"), folder / "environment" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "--quiet", "--no-compile", "--only-binary", ":all:", requirement)
    shutil.copy(ROOT / "dehaze_nb/assets/samples/hazy/aerial_town.jpg", folder / "photo.jpg")
    (folder / "offline").mkdir()
    (folder / "offline" / "sitecustomize.py").write_text(NO_NETWORK)
    variables = {"PATH": str(programs), "HOME": str(folder), "PYTHONPATH": str(folder / "offline")}
    newcomer = {"cwd": folder, "env": variables}

    run("dehaze", "run", "photo.jpg", "-o", "clear.png", **newcomer)
    run("python", "-c", FROM_PYTHON, **newcomer)
    for extra, command in {
        "heic": "run photo.jpg -o clear.heic",
        "train": "train --hazy . --clear . -o run",
        "export": "export -o fast.onnx",
        "reproduce": "reproduce --profile smoke -o figures",
    }.items():
        answer = run("dehaze", *command.split(), check=False, capture_output=True, **newcomer)
        message = answer.stderr.decode()
        if answer.returncode != 1 or f"[{extra}]" not in message or message.count("\n") != 1:
            sys.exit(f"expected one line that names the extra '{extra}', but got:\n{message}")
    return packages


def try_reproduce(packages, folder):
    """Lend an install this environment's extras, and make one figure from its own notebooks."""
    (packages / "extras.pth").write_text(str(PACKAGES))
    variables = {**os.environ, "PATH": str(folder / "environment" / "bin")}
    command = "dehaze reproduce --profile smoke --only dual_teacher/figure3 -o figures"
    run(*command.split(), cwd=folder, env=variables)
    if not list((folder / "figures").rglob("figure3.png")):
        sys.exit("dehaze reproduce wrote no figure")


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("git", "clone", "--quiet", ROOT, scratch / "clone")
        build = [sys.executable, "-m", "build", "--outdir", scratch / "dist", scratch / "clone"]
        run(*build, stdout=subprocess.DEVNULL)
        (wheel,) = (scratch / "dist").glob("*.whl")
        megabytes = wheel.stat().st_size / 1e6
        print(f"{wheel.name}: {megabytes:.1f} MB")
        if megabytes >= 30:
            sys.exit("the wheel must stay under 30 MB")
        shutil.rmtree(scratch / "clone")
        try_reproduce(try_install(wheel, scratch / "wheel"), scratch / "wheel")
        try_install(f"git+{ROOT.as_uri()}", scratch / "git")


if __name__ == "__main__":
    main()
