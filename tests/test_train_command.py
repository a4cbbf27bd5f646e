import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from generated import generate_weights

from dehaze_nb import load
from dehaze_nb.cli import main
from dehaze_nb.data.synthesis import synthetic_scene
from dehaze_nb.inference.methods import load_for_tables
from dehaze_nb.pictures import write_rgb
from dehaze_nb.samples import sample
from dehaze_nb.training import distillation
from dehaze_nb.training.profiles import PROFILES
from dehaze_nb.weights import load_weights


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(3):
        write_rgb(f"hazy/{index}.jpg", sample(index, 96))
        write_rgb(f"clear/{index}.png", synthetic_scene(np.random.default_rng(index), 80, 96))
    return lambda *options: main(
        ["train", "--hazy", "hazy", "--clear", "clear", "-o", "run", "--profile", "smoke", *options]
    )


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ([], "student"),
        (["--student", "fast", "--teachers", "clahe", "dcp"], "fast"),
        (["--recipe", "teacher", "--network", "restorer"], "restorer"),
        (["--recipe", "teacher", "--network", "semantic"], "semantic"),
        (["--recipe", "teacher", "--network", "ffanet", "--depth", "clear"], "ffanet"),
        (["--recipe", "dad", "--variant", "SYN"], "dad_narrow"),
        (["--recipe", "aod"], "aod"),
    ],
)
def test_each_recipe_gives_weights_that_dehaze(train, tmp_path, capsys, options, name):
    assert train(*options) == 0
    printed = capsys.readouterr().out
    assert re.search(r"Held out, 1 hazy photos:\n +FADE.*\n  input +\d", printed)
    assert len(re.findall(r"\n  trained +\d", printed)) == 3
    photo = sample(0, 50)
    result = load(weights=tmp_path / "run" / f"{name}.safetensors")(photo)
    assert result.shape == photo.shape and not np.array_equal(result, photo)


def test_a_rerun_redoes_nothing_and_a_new_photo_keeps_the_old_run(train, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("run/stages/*/[!.]*")}

    assert train() == 0
    record = load_weights(tmp_path / "run/student.safetensors").training
    assert [name for name, _ in record["teachers"]] == ["restorer", "scatter"]
    assert record["fusion"]["features"] == "untrained" and record["hazy"]["count"] == 2
    first = files()
    assert train() == 0 and files() == first
    write_rgb("hazy/3.jpg", sample(3, 96))
    assert train() == 0 and first.items() < files().items()
    assert load_weights(tmp_path / "run/student.safetensors").training["hazy"]["count"] == 3


@pytest.mark.parametrize(("teacher", "twice"), [("scatter", True), ("dcp", False)])
def test_only_a_teacher_that_reads_thumbnails_gets_a_second_pass(train, tmp_path, teacher, twice):
    assert train("--student", "fast", "--teachers", "clahe", teacher) == 0
    record = load_weights(tmp_path / "run/fast.safetensors").training
    assert record["settings"].get("second_pass", False) == twice
    made = list(tmp_path.glob("run/stages/pictures/**/*.png"))
    assert len(made) == record["hazy"]["count"] * (4 + twice), "X, Y1, Y2, Y3, and perhaps the pass"


@pytest.mark.parametrize(("teacher", "share"), [("scatter", 0.8), ("dcp", 0)])
def test_a_second_pass_is_relit_by_the_third_teacher(train, tmp_path, monkeypatch, teacher, share):
    def targets():
        assert train("--student", "fast", "--teachers", "clahe", teacher) == 0
        record = load_weights(tmp_path / "run/fast.safetensors").training
        assert record["settings"].get("semantic", 0) == share
        return record["targets"]

    smoke = PROFILES["smoke"]
    monkeypatch.setitem(PROFILES, "smoke", replace(smoke, fast=replace(smoke.fast, semantic=0.8)))
    monkeypatch.setattr(distillation, "shipped_weights", lambda name: third)
    third = generate_weights(tmp_path, "semantic")
    first = targets()
    generate_weights(tmp_path, "semantic", seed=1)
    assert (targets() != first) == bool(share)


def test_a_folder_of_results_can_teach(train, tmp_path):
    assert main(["run", "hazy", "-o", "results", "--method", "dcp", "--format", "png"]) == 0
    assert train("--teachers", "clahe", "results") == 0
    record = load_weights(tmp_path / "run/student.safetensors").training
    assert record["teachers"][1][1] == load_for_tables("results").fingerprint


def test_dad_trains_on_pairs_alone_with_depth_for_real_photos(train, tmp_path, capsys):
    scene = synthetic_scene(np.random.default_rng(0), 80, 96)
    write_rgb("pairs/clear/street.png", scene)
    write_rgb("pairs/hazy/street.png", scene // 2 + 100)
    for index in range(3):
        write_rgb(f"depth/{index}.png", scene)
    command = ["train", "--recipe", "dad", "--hazy", "hazy", "-o", "run", "--profile", "smoke"]
    assert main(command) == 1 and "--clear DIR, or --pairs" in capsys.readouterr().err
    records = []
    for options in [], ["--depth", "depth"]:
        assert main([*command, "--variant", "SYN", "--pairs", "pairs", *options]) == 0
        records.append(load_weights(tmp_path / "run/dad_narrow.safetensors").training)
    assert records[0]["synthetic"] == records[1]["synthetic"] and records[0]["references"]
    assert records[0]["real"] != records[1]["real"]


def test_an_unreadable_photo_is_named_and_left_out(train, tmp_path, capsys):
    (tmp_path / "clear/cut.png").write_bytes((tmp_path / "clear/0.png").read_bytes()[:200])
    assert train("--recipe", "aod", "--steps", "9", "--precision", "fp32") == 0
    assert re.fullmatch(r"dehaze: left out: .*cut\.png.*\n", capsys.readouterr().err)
    record = load_weights(tmp_path / "run/aod.safetensors").training
    assert record["clear"]["count"] == 2 and record["precision"] == "fp32"


def test_test_pictures_are_dropped(train, tmp_path, capsys):
    (tmp_path / "test").mkdir()
    shutil.copy("hazy/0.jpg", "test/other name.jpg")
    assert train("--test", "test", "--dry-run") == 0
    assert "1 hazy and 2 clear" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--variant", "SYN"], "--variant goes with --recipe dad"),
        (["--hazy", "nowhere"], "nowhere is not a folder"),
        (["-o", "hazy/run"], "lies inside"),
        (["--teachers", "ridcp", "scatter"], "RIDCP"),
        (["--recipe", "teacher", "--network", "nonsense"], "unknown network"),
        (["--crop", "32"], "--crop goes with --recipe paired"),
        (["--device", "cuda:99"], "cannot use the device"),
    ],
)
def test_mistakes_get_one_line(train, capsys, options, cause):
    assert train(*options) == 1
    message = capsys.readouterr().err
    assert cause in message and message.count("\n") == 1
