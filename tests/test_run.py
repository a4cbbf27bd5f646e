"""`dehaze run`: names, folders, failures, and that nothing is ever lost."""

import itertools
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import av
import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from clips import write_still_clip
from PIL import Image

import dehaze_nb
from dehaze_nb.cli import COMMANDS, main
from dehaze_nb.inference import pipeline
from dehaze_nb.inference.dehazer import Dehazer
from dehaze_nb.inference.jobs import plan_jobs
from dehaze_nb.inference.registry import METHODS
from dehaze_nb.pictures import read_picture, read_rgb, write_rgb
from dehaze_nb.pictures.io import count_pixels
from dehaze_nb.samples import sample

PHOTO = sample("aerial_town", 64)


@pytest.fixture(autouse=True)
def in_a_folder_with_a_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rgb("photo.jpg", PHOTO)


@pytest.fixture
def dehaze(capfd):
    """Runs the command; gives its status and the lines on standard error."""

    def run(*words, method="clahe"):
        try:
            status = main(["run", "--method", method, *words])
        except SystemExit as stop:
            status = stop.code
        return status, capfd.readouterr().err.splitlines()

    return run


@pytest.fixture
def mine():
    """Registers a function as the method "mine"."""
    yield lambda function: dehaze_nb.register("mine", function)
    METHODS.pop("mine", None)


def files(folder="."):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def album(count, folder="in"):
    for number in range(count):
        write_rgb(f"{folder}/{number}.png", np.roll(PHOTO, number, axis=1))


@pytest.mark.parametrize("method", ["fast", "student", "clahe"])
def test_a_lone_photo_gives_what_python_gives(dehaze, method):
    assert dehaze("photo.jpg", "-o", "new/clear.png", method=method) == (0, [])
    assert np.array_equal(read_rgb("new/clear.png"), dehaze_nb.dehaze("photo.jpg", method))
    assert read_rgb("new/clear.png").std() > PHOTO.std()


def test_strength_0_is_the_input(dehaze):
    assert dehaze("photo.jpg", "-o", "same.png", "--strength", "0") == (0, [])
    assert np.array_equal(read_rgb("same.png"), read_rgb("photo.jpg"))


@pytest.mark.parametrize("method", ["fast", "student"])
def test_any_size_and_any_level(dehaze, method):
    shapes = {"dot": (1, 1), "strip": (5, 3000), "column": (300, 1), "odd": (37, 53)}
    pictures = {name: np.resize(PHOTO, (*shape, 3)) for name, shape in shapes.items()}
    pictures.update(black=0 * PHOTO, white=0 * PHOTO + 255)
    os.mkdir("in")
    for name, pixels in pictures.items():
        tifffile.imwrite(f"in/{name}.tif", pixels / np.float32(255), photometric="rgb")
    assert dehaze("in", "-o", "out", method=method) == (0, [])
    for name, pixels in pictures.items():
        result = tifffile.imread(f"out/{name}.tif")
        assert result.shape == pixels.shape and np.isfinite(result).all()


@pytest.mark.parametrize("method", ["fast", "student"])
def test_16_bits_with_alpha_never_pass_through_8(dehaze, method):
    deep = np.dstack([PHOTO, PHOTO[..., 0]]).astype(np.uint16) * 256
    deep += np.random.default_rng(0).integers(256, size=deep.shape, dtype=np.uint16)
    Path("deep.png").write_bytes(imagecodecs.png_encode(deep))
    assert dehaze("deep.png", "-o", "out.tif", method=method) == (0, [])
    result = tifffile.imread("out.tif")
    assert np.array_equal(result[..., 3], deep[..., 3]) and len(np.unique(result[..., 1])) > 1000
    status, lines = dehaze("deep.png", "-o", "out.jpg", method=method)
    assert status == 0 and len(lines) == 2 and "16 bits" in lines[0] and "alpha" in lines[1]


def test_a_folder_as_people_have_it(dehaze):
    names = ["IMG_1.JPG", "día 2/霧 🌫.png", "a/b/c.tiff", "-x.webp", "$(y) %s.bmp", "phone.HEIC"]
    names += ["line\nbreak.jpg", "n" * 251 + ".jpg"]
    names += [os.fsdecode(b"caf\xe9.jpg")] if sys.platform == "linux" else []
    for name in names:
        write_rgb(Path("in", name), PHOTO)
    shutil.copy("in/día 2/霧 🌫.png", "in/really_png.jpg")
    shutil.copy("photo.jpg", "in/no_suffix")
    for stray in ("Thumbs.db", ".DS_Store", "._IMG_1.JPG", "notes.txt"):
        Path("in", stray).write_text("stray")
    os.mkfifo("in/pipe")
    status, (others, hidden) = dehaze("in", "-o", "out")
    assert status == 0 and others.endswith("in/Thumbs.db, in/notes.txt") and "(hidden)" in hidden
    assert set(files("out")) == {*names, "really_png.jpg", "no_suffix"}
    for name in files("out"):
        assert read_picture(Path("out", name)).format is read_picture(Path("in", name)).format


def test_every_file_of_a_folder_is_done_or_named(capfd):
    os.mkdir("in")
    image, done = Image.fromarray(PHOTO), {f"a.{s}" for s in "avif ppm gif tga pcx qoi".split()}
    for name in done:
        image.save(f"in/{name}")
    image.save("in/moving.gif", save_all=True, append_images=[image.rotate(9)])
    for name in ("a.NEF", "b.dng"):
        image.save(f"in/{name}", "TIFF")
    Path("in/map.hdr").write_text("ENVI")
    planes = np.moveaxis(PHOTO, 2, 0).tobytes()
    header = struct.pack(">4sH6xHIIHH14x", b"8BPS", 1, 3, *PHOTO.shape[:2], 8, 3)
    Path("in/layers.psd").write_bytes(header + planes)
    assert main(["run", "in", "-o", "out", "--method", "clahe"]) == 0
    summary, lines = capfd.readouterr()
    assert summary == "7 dehazed, 4 left out\n" and set(files("out")) == {*done, "layers.psd.png"}
    raw, text, gif = lines.splitlines()
    assert "2 left out (camera raw" in raw and raw.endswith("in/a.NEF, in/b.dng")
    assert "map.hdr" in text and "animated" in gif and "moving.gif" in gif
    assert all(Image.open(f"out/{name}").format == Image.open(f"in/{name}").format for name in done)


@pytest.mark.parametrize("method", ["fast", "clahe"])
def test_masked_pixels_stay_and_play_no_part(dehaze, method):
    mask = np.zeros(PHOTO.shape[:2], bool)
    mask[-12:, 20:] = True
    write_rgb("in/mask.png", np.uint8(255 * mask))
    for level in (0, 255):
        write_rgb(f"in/{level}.png", np.where(mask[..., None], np.uint8(level), PHOTO))
    write_rgb("in/other.png", PHOTO[:9])
    status, (unused, wrong) = dehaze("in", "-o", "out", "--mask", "in/mask.png", method=method)
    assert status == 1 and "the mask" in unused and "other.png: the mask is 64 x" in wrong
    dark, light = read_rgb("out/0.png"), read_rgb("out/255.png")
    assert (dark[mask] == 0).all() and (light[mask] == 255).all()
    assert np.array_equal(dark[~mask], light[~mask]) and (dark != PHOTO)[~mask].mean() > 0.5


def test_a_sequence_goes_by_its_numbers(dehaze, mine):
    for number in (10, 2, 1):
        write_rgb(f"in/frame{number}.png", PHOTO // 2 + number)
    seen = []
    mine(lambda image: seen.append(image.min() - PHOTO.min() // 2) or image)
    assert dehaze("in", "-o", "out", "--sequence", method="mine") == (0, [])
    assert seen == [1, 2, 10] and len(files("out")) == 3


def test_a_private_file_stays_private(dehaze):
    album(3)
    write_still_clip("in/clip.mp4", PHOTO, frames=2)
    write_rgb("out/2.png", PHOTO)
    modes = {"in/0.png": 0o600, "in/1.png": 0o444, "in/clip.mp4": 0o600, "out/2.png": 0o600}
    for name, mode in modes.items():
        os.chmod(name, mode)
    previous = os.umask(0o022)
    answer = dehaze("in", "-o", "out", "--overwrite")
    os.umask(previous)
    found = {name: Path("out", name).stat().st_mode & 0o777 for name in files("out")}
    assert answer == (0, []) and found == dict.fromkeys(files("in"), 0o600) | {"1.png": 0o644}


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**58),
        lambda: torch.empty(2**58),
        lambda: cv2.resize(PHOTO, (2**28, 2**28)),
    ],
)
@pytest.mark.parametrize("stage", ["read_picture", "write_picture", "model"])
def test_running_out_of_memory_costs_one_file(dehaze, mine, monkeypatch, allocate, stage):
    album(3)
    calls = itertools.count()

    def greedy(function):
        return lambda *arguments: allocate() if next(calls) == 1 else function(*arguments)

    mine(greedy(np.copy) if stage == "model" else np.copy)
    if stage != "model":
        monkeypatch.setattr(pipeline, stage, greedy(getattr(pipeline, stage)))
    status, (line,) = dehaze("in", "-o", "out", method="mine")
    assert status == 1 and "not enough memory" in line and len(files("out")) == 2


def test_nohup_is_honoured(dehaze, mine):
    mine(lambda image: signal.raise_signal(signal.SIGHUP) or image)
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    answer = dehaze("photo.jpg", "-o", "out.jpg", method="mine")
    signal.signal(signal.SIGHUP, previous)
    assert answer == (0, [])


def test_format_renames_and_converts(dehaze):
    write_rgb("in/a.b.jpeg", PHOTO)
    assert dehaze("in", "photo.jpg", "photo.jpg", "-o", "out", "--format", "PNG") == (0, [])
    assert {Image.open(Path("out", name)).format for name in files("out")} == {"PNG"}
    assert set(files("out")) == {"a.b.png", "photo.png"}


def test_broken_files_are_named_and_the_rest_finished(dehaze):
    album(3)
    write_rgb("whole.tif", PHOTO)
    Path("in/1.png").write_bytes(files()["in/1.png"][:900])
    Path("in/cut.tif").write_bytes(files()["whole.tif"][:60])
    Path("in/empty\n.jpg").touch()
    Path("in/film.mp4").write_text("no video")
    Path("in/link.jpg").symlink_to("nowhere")
    status, lines = dehaze("in", "missing.jpg", "-o", "out")
    assert status == 1 and set(files("out")) == {"0.png", "2.png"}
    names = ["1.png", "cut.tif", "empty\\n.jpg", "link.jpg", "missing.jpg", "film.mp4"]
    assert all(name in line for name, line in zip(names, lines, strict=True))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("photo.jpg", "-o"),
        ("photo.jpg -o a.xyz", ".png"),
        ("photo.jpg -o a.mp4", "a picture"),
        ("photo.jpg -o a.jpg --format png", "--format"),
        ("photo.jpg -o out --format doc", "choose from"),
        ("photo.jpg -o a.png --method fats", "fast"),
        ("photo.jpg -o a.png --method ridcp", "--weights"),
        ("photo.jpg -o a.png --method fast --weights photo.jpg", "photo.jpg"),
        ("photo.jpg -o a.png --device gpu", "cpu"),
        ("photo.jpg -o a.png --strength nan", "strength"),
        ("photo.jpg -o a.png --strength much", "--strength"),
        ("photo.jpg -o out --overwrite --resume", "not allowed"),
        ("photo.jpg -o photo.jpg/a.png", "cannot be written"),
        ("photo.jpg in -o a.png", "give a folder"),
        ("in -o plain", "folder is needed"),
        ("nothing -o out", "no pictures"),
        ("missing.jpg -o a.png", "No such file"),
        ("photo.jpg -o photo.jpg --overwrite", "is an input"),
        ("in/photo.png --mask photo.jpg -o photo.jpg --overwrite", "is an input"),
        ("in -o out --mask missing.png", "missing.png"),
        ("photo.jpg -o . --overwrite", "is an input"),
        ("photo.jpg -o soft.jpg --overwrite", "is an input"),
        ("photo.jpg -o hard.jpg --overwrite", "is an input"),
        ("in -o in --overwrite", "is an input"),
        ("in photo.jpg -o out --overwrite", "both become"),
        ("in -o out --format tif", "both become"),
        ("photo.jpg -o in/photo.png", "--overwrite"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(dehaze, monkeypatch, words, advice):
    monkeypatch.setenv("DEHAZE_WEIGHTS", "nothing")
    write_rgb("in/photo.jpg", PHOTO)
    write_rgb("in/photo.png", PHOTO)
    os.mkdir("nothing")
    Path("plain").touch()
    os.symlink("photo.jpg", "soft.jpg")
    os.link("photo.jpg", "hard.jpg")
    before = files()
    status, (line,) = dehaze(*words.split())
    assert status != 0 and advice in line and files() == before


def test_a_missing_extra_is_named(dehaze, monkeypatch):
    write_rgb("phone.heic", PHOTO)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    status, (line,) = dehaze("phone.heic", "photo.jpg", "-o", "out")
    assert status == 1 and "[heic]" in line and set(files("out")) == {"photo.jpg"}


def test_results_inside_the_input_folder_are_not_dehazed_again(dehaze):
    assert dehaze(".", "-o", "clear") == dehaze(".", "-o", "clear", "--overwrite") == (0, [])
    assert set(files()) == {"photo.jpg", "clear/photo.jpg"}


def test_an_output_that_appears_meanwhile_is_kept(dehaze, mine):
    mine(lambda image: Path("out.png").write_text("theirs") and image)
    status, (line,) = dehaze("photo.jpg", "-o", "out.png", method="mine")
    assert status == 1 and "exists" in line and files()["out.png"] == b"theirs"


@pytest.mark.parametrize("suffix", ".jpg .png .tif .webp .bmp .avif .gif .heic .ppm".split())
def test_a_write_that_runs_out_of_room_leaves_the_old_file(monkeypatch, suffix):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the limit would cut that short too
    Path(f"old{suffix}").write_text("old")
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(dehaze_nb.DehazeError, match="cannot be written"):
        dehazer = dehaze_nb.load("clahe")
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
        try:
            dehaze_nb.dehaze_files("photo.jpg", f"old{suffix}", dehazer, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_batch_leaves_whole_files_and_is_continued(dehaze, mine, monkeypatch, stop):
    monkeypatch.setattr(pipeline, "MOST_UNDER_WAY", 2)
    album(8)
    calls = []

    def halve(image):
        calls.append(image)
        if len(calls) == 5:
            signal.raise_signal(stop)
        return image // 2

    mine(halve)
    previous = signal.signal(stop, signal.default_int_handler)  # ignored under nohup
    assert dehaze("in", "-o", "out", method="mine") == (130, ["dehaze: stopped"])
    signal.signal(stop, previous)
    finished = len(files("out"))
    assert 3 <= finished <= 4
    assert dehaze("in", "-o", "out", "--resume", method="mine") == (0, [])
    assert len(calls) == 5 + 8 - finished and set(files("out")) == set(files("in"))
    assert all(
        np.array_equal(read_rgb(f"out/{name}"), read_rgb(f"in/{name}") // 2) for name in files("in")
    )


def test_reading_and_writing_go_on_during_dehazing(monkeypatch):
    album(3)
    all_three, seen = threading.Barrier(3, timeout=30), []

    def meet(function, name):
        def wrapped(path, *arguments):
            if path.name == name:
                all_three.wait()
            return function(path, *arguments)

        return wrapped

    def model(image):
        seen.append(image)
        if len(seen) == 2:
            all_three.wait()
        return image

    monkeypatch.setattr(pipeline, "read_picture", meet(pipeline.read_picture, "2.png"))
    monkeypatch.setattr(pipeline, "write_picture", meet(pipeline.write_picture, "0.png"))
    assert len(dehaze_nb.dehaze_files("in", "out", Dehazer("same", "Same", model))) == 3


def test_pictures_held_at_once_stay_within_the_budget(monkeypatch):
    album(12)
    alive, counts = weakref.WeakSet(), []

    def read(path):
        alive.add(picture := read_picture(path))
        counts.append(len(alive))
        return picture

    monkeypatch.setattr(pipeline, "read_picture", read)
    monkeypatch.setattr(pipeline, "PIXEL_BUDGET", 3 * PHOTO[..., 0].size)
    dehaze_nb.dehaze_files("in", "out", "clahe")
    assert len(counts) == 12 and max(counts) <= 3


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_batches_give_what_single_pictures_give(dtype):
    for number in range(3):
        write_rgb(
            f"in/{number}.png",
            np.roll(PHOTO, 9 * number, 1).astype(dtype) * (np.iinfo(dtype).max // 255),
        )
    dehazer = dehaze_nb.load("fast")
    list(pipeline.run_jobs(plan_jobs(["in"], "together"), dehazer, 0.8, batch_pixels=1e6))
    for alone in dehaze_nb.dehaze_files("in", "alone", dehazer, strength=0.8):
        together = read_picture(f"together/{alone.name}").pixels
        difference = np.abs(together.astype(int) - read_picture(alone).pixels).max()
        assert together.dtype == dtype and difference <= np.iinfo(dtype).max / 255


def test_a_batch_too_large_for_the_device_is_done_singly():
    def refuse_batches(module, inputs):
        if len(inputs[0]) > 1:
            raise torch.OutOfMemoryError

    album(3)
    layer = torch.nn.Identity()
    layer.register_forward_pre_hook(refuse_batches)
    outcomes = pipeline.run_jobs(
        plan_jobs(["in"], "out"), Dehazer("a", "A", layer), batch_pixels=1e6
    )
    assert [failure for _, failure in outcomes] == [None] * 3 and files("out") == files("in")


def test_videos_among_the_pictures(dehaze):
    album(1)
    write_still_clip("in/clip.MP4", PHOTO, frames=4)
    assert dehaze("in", "-o", "out", "--format", "jpg") == (0, [])
    assert set(files("out")) == {"0.jpg", "clip.MP4"}
    with av.open("out/clip.MP4") as clip:
        assert len(list(clip.decode(video=0))) == 4


def test_launched_processes_share_the_files_and_outlast_a_failure():
    album(5)
    Path("in/0.png").write_text("broken")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"launch --multi_gpu --num_processes 2 --main_process_port {port}"
    command = f"-m accelerate.commands.{launch} -m dehaze_nb run in -o out --method clahe"
    answer = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True)
    assert answer.returncode != 0 and set(files("out")) == {f"{n}.png" for n in (1, 2, 3, 4)}
    assert answer.stdout.count("2 dehazed") == 2 and answer.stderr.count("in/0.png") == 1


def modules_loaded_by(*commands):
    script = f"""
import contextlib, sys
from dehaze_nb.cli import main
for words in {commands!r}:
    with contextlib.redirect_stdout(sys.stderr):
        try:
            assert main(words.split()) == 0
        except SystemExit as stop:
            assert stop.code == 0
print(*sys.modules)"""
    answer = subprocess.run(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, check=True, text=True
    )
    return set(answer.stdout.split())


def test_help_loads_nothing_heavy():
    loaded = modules_loaded_by("--help", *(f"{name} --help" for name in COMMANDS))
    assert "dehaze_nb.inference.run_command" in loaded and not loaded & {"torch", "numpy", "cv2"}


def test_one_photo_loads_only_what_it_needs():
    heavy = {"torch", "scipy", "matplotlib", "av", "tifffile", "tqdm", "xml.dom"}
    loaded = modules_loaded_by("run photo.jpg -o clear.jpg")
    assert "onnxruntime" in loaded and not loaded & heavy


def test_100_megapixels_take_under_3_gigabytes():
    write_rgb("large.jpg", cv2.resize(PHOTO, (12_500, 8_000)))
    # A child's peak starts at its parent's size, so a small process in between does the measuring.
    script = """
import resource, subprocess, sys
subprocess.run([sys.executable, *"-m dehaze_nb run large.jpg -o clear.jpg".split()], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    peak = int(subprocess.check_output([sys.executable, "-c", script]))
    assert peak * (1 if sys.platform == "darwin" else 1024) < 3e9
    assert count_pixels(Path("clear.jpg")) == 100_000_000


def test_a_photoshop_file_under_another_name_gets_that_names_format(tmp_path):
    header = b"8BPS\0\1" + bytes(6) + struct.pack(">HIIHH", 3, 4, 5, 8, 3) + bytes(14)
    (tmp_path / "a.png").write_bytes(header + bytes(range(60)))
    assert main(["run", str(tmp_path / "a.png"), "-o", str(tmp_path / "clear")]) == 0
    assert (tmp_path / "clear" / "a.png").read_bytes().startswith(b"\x89PNG")
