"""Programs written after the manual of version 0.1.0 keep working. Never edit these examples."""

import inspect
import shlex
from pathlib import Path
from pkgutil import resolve_name

import pytest
from clips import write_still_clip

import dehaze_nb
from dehaze_nb.cli import build_parser, main
from dehaze_nb.data.miniature import write_miniature
from dehaze_nb.data.sets import open_set
from dehaze_nb.inference.registry import METHODS
from dehaze_nb.pictures import read_rgb, write_rgb
from dehaze_nb.samples import sample

NAMES = {
    "": "dehaze load register dehaze_files dehaze_frames dehaze_video compare slider DehazeError",
    ".metrics": "fade psnr ssim unpaired_scores grain blotch tint colour lost brightness",
    ".fog_density": "fade_map",
    ".enhancement": "cpahe",
    ".samples": "sample sample_paths",
    ".pictures": "find_pictures",
    ".weights": "load_weights",
    ".files": "atomic_write",
    ".plots": "show_rows",
    ".side_by_side": "preview",
    ".priors.dcp": "dcp",
    ".data.sets": "open_set",
    ".data.miniature": "write_miniature",
    ".data.overlap": "drop_overlap find_overlap drop_test_scenes",
    ".evaluation.evaluate": "evaluate",
    ".training.distillation": "distil",
    ".training.profiles": "PROFILES ABLATIONS",
    ".training.dad": "train_dad",
}
RUN = """\
run photo.jpg -o clear.jpg
run photo.jpg -o gentle.png --method student --strength 0.7
run photos -o dehazed
run photos -o dehazed --resume
run photos clip.mp4 -o converted --format webp
run clip.mp4 -o gentle.mkv --strength 0.7
evaluate photos -m fast -m dcp -m dehazed/"""
TOO_LONG_TO_RUN = """\
run photo.jpg -o clear.jpg --method ridcp --weights downloads/pretrained_RIDCP.pth
train --recipe dad --hazy HAZY --clear CLEAR -o RUN --variant SYN
train --hazy my_camera/fog --clear my_camera/sun -o runs/mine --student fast
train --profile paper --hazy URHI --clear clear --test RTTS -o runs/paper
data paper
data --download cpu
evaluate sots_outdoor -m fast --clear test_clear -o sots
evaluate rtts -m fast -m msbdn --weights msbdn=model.pkl --detector yolov3u.pt -o rtts
reproduce --profile paper --dry-run
reproduce --profile cpu -o out_cpu --only dual_teacher/table1
export --method fast -o fast.onnx
benchmark --methods fast student dcp --sizes 1920x1080 4000x3000 --csv photos.csv
benchmark --methods fast --sizes 1920x1080 --video 120 --csv video.csv"""
PHOTO = sample("aerial_town", 64)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photo.jpg", "photos/a.jpg", "photos/trip/b.png"):
        write_rgb(name, PHOTO)
    write_still_clip("clip.mp4", PHOTO, frames=3)
    yield
    METHODS.pop("stretch", None)


def test_import_names():
    for module, names in NAMES.items():
        assert all(resolve_name(f"dehaze_nb{module}:{name}") for name in names.split())


def test_commands(folder):
    for line in RUN.splitlines():
        assert main(shlex.split(line)) == 0, line
    for words in map(shlex.split, TOO_LONG_TO_RUN.splitlines()):
        assert build_parser(words[0]).parse_args(words).run_command


def test_dehazing(folder):
    assert dehaze_nb.dehaze("photo.jpg").size == (64, 48)
    dehazer = dehaze_nb.load("student", device="cpu")
    dehazer("photo.jpg", strength=0.7).save("gentle.png")
    assert len(dehaze_nb.dehaze_files("photos", "results", dehazer, format="png")) == 2
    dehaze_nb.compare("photo.jpg", ["fast", "student", "dcp"]).savefig("comparison.png")
    assert dehaze_nb.slider("photo.jpg").strength.value == 1
    assert dehaze_nb.dehaze_video("clip.mp4", "from_python.mp4", "fast", strength=1.0) == 3
    camera = (PHOTO[:, left : left + 40] for left in range(3))
    frames = dehaze_nb.dehaze_frames(camera, "fast", strength=1.0)
    assert [frame.shape for frame in frames] == [(48, 40, 3)] * 3


def test_a_method_of_ones_own(folder):
    def stretch(image):
        return (image - image.min()) / max(float(image.max() - image.min()), 1e-6)

    dehaze_nb.register("stretch", stretch, label="Contrast stretch")
    dehaze_nb.dehaze("photo.jpg", "stretch").save("clear.png")
    assert read_rgb("clear.png").min() == 0 < PHOTO.min()


def test_scoring(folder):
    from dehaze_nb.evaluation.evaluate import evaluate
    from dehaze_nb.metrics import fade, unpaired_scores
    from dehaze_nb.priors.dcp import dcp

    assert unpaired_scores(PHOTO, dcp(PHOTO))["fade"] < fade(PHOTO)
    result = evaluate(open_set("photos"), {"Fast": "fast", "DCP": "dcp"}, cache=Path("cache"))
    assert result.compare("Fast", "DCP", "fade").value > 0
    result.table().write(Path("table"))
    assert Path("table.csv").exists()

    write_miniature(Path("data"), ["sots_indoor"], count=1)
    hazy, clear = open_set("sots_indoor", root=Path("data")).examples[0].read_pair()
    assert hazy.shape == clear.shape


def test_the_call_that_distils():
    from dehaze_nb.training.distillation import distil
    from dehaze_nb.training.profiles import ABLATIONS, PROFILES

    profile = ABLATIONS["without_gan"](PROFILES["cpu"])
    teachers = dehaze_nb.load("restorer"), dehaze_nb.load("scatter")
    call = inspect.signature(distil).bind([], [], teachers, profile, Path("stages"))
    assert list(call.arguments) == ["hazy", "clear", "teachers", "profile", "cache"]
