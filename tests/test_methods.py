"""The contract that every method keeps, and how methods are named and loaded."""

from dataclasses import replace
from functools import partial

import numpy as np
import PIL.Image
import pytest
import torch
from generated import generate_weights

import dehaze_nb
from dehaze_nb.cli import main
from dehaze_nb.errors import DehazeError
from dehaze_nb.inference import methods
from dehaze_nb.inference.methods import METHODS, MissingWeights, dehaze, load, register
from dehaze_nb.inference.registry import default_weights
from dehaze_nb.networks.base import NETWORKS, Architecture
from dehaze_nb.networks.published import PUBLISHED
from dehaze_nb.pictures import write_rgb
from dehaze_nb.pictures.arrays import from_float, to_array, to_float, to_tensor
from dehaze_nb.samples import sample
from dehaze_nb.weights import load_weights, save_weights

BUILT_IN = list(METHODS)
PHOTO = np.ascontiguousarray(sample("aerial_town", 80)[:37, :50])


@pytest.fixture(autouse=True)
def clean_registry(tmp_path, monkeypatch):
    monkeypatch.setenv("DEHAZE_WEIGHTS", str(tmp_path / "weights"))
    yield
    for name in METHODS.keys() - BUILT_IN:
        del METHODS[name]


def distance(first, second):
    """The largest difference, in 8-bit levels."""
    return 255 * np.abs(to_float(first) - to_float(second)).max()


def open_method(name, folder):
    """The method and its weight file: the shipped one, or a generated one where there is none."""
    if METHODS[name].weights == "none":
        dehazer = load(name, device="cpu")
        if name == "yoly":
            dehazer = replace(dehazer, model=partial(dehazer.model, steps=2))
        return dehazer, None
    if default_weights(name).is_file():
        return load(name, device="cpu"), default_weights(name)
    path = generate_weights(folder, name if name in NETWORKS else name.removesuffix("_narrow"))
    return load(name, path, "cpu"), path


@pytest.mark.parametrize("name", BUILT_IN)
def test_contract(name, tmp_path):
    dehazer, path = open_method(name, tmp_path)
    untouched, result = PHOTO.copy(), dehazer(PHOTO)
    assert result.shape == PHOTO.shape and result.dtype == np.uint8
    assert np.array_equal(PHOTO, untouched) and not np.array_equal(result, PHOTO)

    extremes = [np.zeros((8, 8, 3), np.float32), np.ones((8, 8, 3), np.float32)]
    for image in [to_float(PHOTO[:1, :1]), to_float(PHOTO[:3]), to_float(PHOTO[:, :2]), *extremes]:
        small = dehazer(image)
        assert small.shape == image.shape and small.dtype == np.float32
        assert small.min() >= 0 and small.max() <= 1

    batch = torch.cat([to_tensor(PHOTO), to_tensor(PHOTO[::-1] // 2)])
    for image, together in zip(batch, dehazer(batch), strict=True):
        alone = dehazer(to_array(image, np.float32))
        assert distance(to_array(together, np.float32), alone) < 0.1

    assert np.array_equal(dehazer(PHOTO, 0), PHOTO)
    halfway = (to_float(PHOTO) + to_float(result)) / 2
    assert distance(dehazer(PHOTO, 0.5), halfway) <= 1

    if path is not None:
        record, again = load_weights(path), tmp_path / "again.safetensors"
        save_weights(again, dehazer.network, record.architecture, record.training)
        assert np.array_equal(load(again, device="cpu")(PHOTO), result)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if METHODS[name].weights == "shipped"])
def test_shipped_weights_are_in_the_package(name):
    dehazer = load(name)
    assert (dehazer.name, dehazer.label) == (name, METHODS[name].label) and dehazer.parameters > 0


@pytest.fixture(scope="module", params=["fast", "student"])
def dehazer(request, tmp_path_factory):
    return load(generate_weights(tmp_path_factory.mktemp("weights"), request.param), device="cpu")


def test_each_kind_of_picture_comes_back_as_that_kind(dehazer, tmp_path):
    expected, path = dehazer(PHOTO), tmp_path / "photo.png"
    write_rgb(path, PHOTO)
    for image in (path, str(path), PIL.Image.fromarray(PHOTO)):
        result = dehazer(image)
        assert isinstance(result, PIL.Image.Image) and np.array_equal(result, expected)
    for dtype in (np.uint16, np.float16, np.float32, np.float64):
        result = dehazer(from_float(to_float(PHOTO), dtype))
        assert result.dtype == dtype and distance(result, expected) < 1
    floats = to_tensor(PHOTO)
    for image in (floats, floats[0], floats.double(), torch.from_numpy(PHOTO).permute(2, 0, 1)):
        result = dehazer(image)
        assert (result.shape, result.dtype) == (image.shape, image.dtype)
        assert distance(result.reshape(3, 37, 50).permute(1, 2, 0).numpy(), expected) < 1


def test_views_and_read_only_arrays_are_taken(dehazer):
    view = PHOTO[::-1, ::2, ::-1]
    view.flags.writeable = False
    assert np.array_equal(dehazer(view), dehazer(view.copy()))


def test_grey_stays_grey_and_alpha_is_copied(dehazer):
    grey, alpha = PHOTO[..., 1], PHOTO[::-1, :, 0]
    assert dehazer(grey).shape == grey.shape and not np.array_equal(dehazer(grey), grey)
    for colours in (grey, PHOTO):
        expected = np.dstack([dehazer(colours), alpha])
        assert np.array_equal(dehazer(np.dstack([colours, alpha])), expected)


def test_deep_pictures_never_pass_through_8_bits(dehazer):
    ramp = np.linspace(30000, 30250, 250).astype(np.uint16)[None, :, None].repeat(3, 2).repeat(9, 0)
    for image in (ramp, to_float(ramp)):
        assert len(np.unique(dehazer(image)[4, 40:-40, 1])) > 100


def test_strength_is_a_straight_line_from_the_input(dehazer):
    image = to_float(PHOTO).astype(np.float64) + 1e-12
    assert np.array_equal(dehazer(image, 0), image)
    for strength in (0.3, 2.5):
        expected = np.clip(image + strength * (dehazer(image) - image), 0, 1)
        assert distance(dehazer(image, strength), expected) < 0.01
        assert distance(to_array(dehazer(to_tensor(image), strength), float), expected) < 0.05


@pytest.mark.parametrize(
    "image",
    [None, [[1, 2]], PHOTO[:0], PHOTO[None], PHOTO.astype(float), PHOTO * np.nan, PHOTO > 0],
    ids=["none", "list", "empty", "batch", "floats to 255", "nan", "bool"],
)
def test_what_is_not_a_picture_is_refused_in_one_line(image):
    with pytest.raises(DehazeError, match=r"\A[^\n]+\Z"):
        dehaze(image, "clahe")


@pytest.mark.parametrize("name", ["fast", "student"])
def test_damaged_weights_never_give_a_picture(name, tmp_path):
    dehazer = load(generate_weights(tmp_path, name))
    for parameter in dehazer.network.parameters():
        parameter.fill_(torch.nan)
    with pytest.raises(DehazeError, match="not finite"):
        dehazer(PHOTO)


@pytest.mark.parametrize("name", [*PUBLISHED, "enid", "ssid"])
def test_missing_weights_say_where_to_get_them(name, tmp_path):
    with pytest.raises(MissingWeights) as missing:
        load(name)
    row = PUBLISHED.get(name)
    for fact in (row.url, row.licence, row.file) if row else (f"--recipe {name}",):
        assert fact in str(missing.value)
    assert str(tmp_path / "weights") in str(missing.value)


def test_weights_are_found_where_the_message_says(tmp_path):
    generate_weights(tmp_path / "weights", "enid")
    assert load("enid").label == "ENID (narrow, reconstruction)"


def test_a_file_is_labelled_by_what_it_holds(tmp_path):
    ffanet, student = (generate_weights(tmp_path, name) for name in ("ffanet", "student"))
    assert load("ffanet", ffanet).label == "FFA-Net (narrow, retrained)"
    assert load(weights=student).label == "Student (narrow, retrained)"
    with pytest.raises(DehazeError, match="not for ridcp: it holds Student"):
        load("ridcp", student)


def test_wrong_requests_are_named(tmp_path):
    (junk := tmp_path / "junk.pth").write_text("<html>")
    for arguments, message in [
        (["fastest"], "the methods are fast, student"),
        (["dcp", junk], "takes no weights"),
        (["student", tmp_path / "typo"], "typo is not a file"),
        (["ffanet", junk], "junk.pth"),
        (["ssid_narrow", junk], "junk.pth"),
        ([junk], "names no architecture"),
        ([tmp_path], "holds no pictures"),
        (["dcp", None, "tpu"], "cannot use the device"),
    ]:
        with pytest.raises(DehazeError, match=message):
            load(*arguments)


def test_dehaze_reads_weights_once_and_again_when_they_change(tmp_path, monkeypatch):
    path, reads = generate_weights(tmp_path, "student"), []
    monkeypatch.setattr(methods, "load_weights", lambda p: reads.append(p) or load_weights(p))
    first, second = (dehaze_nb.dehaze(PHOTO, weights=path) for _ in range(2))
    assert len(reads) == 1 and np.array_equal(first, second)
    before = load(path).fingerprint
    assert load(path).fingerprint == before
    generate_weights(tmp_path, "student", seed=1)
    assert not np.array_equal(dehaze(PHOTO, weights=path), first)
    assert load(path).fingerprint != before


def test_a_folder_of_results_is_a_method(tmp_path):
    write_rgb(source := tmp_path / "hazy" / "street.bmp", PHOTO)
    write_rgb(tmp_path / "epdn" / "street.png", PHOTO // 2)
    dehazer = load(tmp_path / "epdn")
    assert dehazer.label == "epdn" and np.array_equal(dehazer(source), PHOTO // 2)
    with pytest.raises(DehazeError, match="pass the picture's path"):
        dehazer(PHOTO)


def test_a_registered_module_is_padded_for_and_left_alone():
    module = torch.nn.Sequential(
        torch.nn.PixelUnshuffle(4), torch.nn.Dropout(), torch.nn.PixelShuffle(4)
    )
    module.multiple = 4
    register("mine", module)
    assert np.array_equal(dehaze(PHOTO, "mine"), PHOTO) and module.training


def test_a_registered_function_cannot_spoil_the_input_or_a_cache():
    def blacken(image):
        image[:] = 0
        return image

    image, keys = PHOTO.copy(), []
    for version in (None, None, "1", "1"):
        register("mine", blacken, version=version)
        keys.append(load("mine").fingerprint)
    assert not dehaze(image, "mine").any() and np.array_equal(image, PHOTO)
    assert len(set(keys)) == 3 and keys[2] == keys[3]


def test_the_command_lists_every_method(capsys):
    assert main(["methods"]) == 0
    listing = capsys.readouterr().out
    assert all(f"\n{name} " in listing for name in BUILT_IN)
    assert all(row.url in listing for row in PUBLISHED.values())


def test_a_named_method_never_runs_on_the_weights_of_another(tmp_path, capsys):
    write_rgb(photo := tmp_path / "photo.png", PHOTO)
    command = ["run", str(photo), "-o", str(tmp_path / "out.png")]
    command += ["--weights", str(default_weights("fast"))]
    assert main([*command, "--method", "student"]) != 0
    assert "not for student: it holds Fast" in capsys.readouterr().err
    assert not (tmp_path / "out.png").exists() and main(command) == 0
    for asked, held in [("fast", "student"), ("scatter", "fast"), ("aod", "dad_narrow")]:
        with pytest.raises(DehazeError, match=f"not for {asked}"):
            load(asked, default_weights(held))


@pytest.mark.parametrize("name", ["fast", "scatter", "restorer", "student"])
def test_weights_alone_name_their_method(name, tmp_path):
    path = generate_weights(tmp_path, name).rename(tmp_path / "mine.safetensors")
    assert load(weights=path).name == load(name, path).name == f"{name}_narrow"


def test_methods_that_share_a_network_are_told_apart_by_their_record(tmp_path, monkeypatch):
    monkeypatch.setitem(NETWORKS, "fast2", NETWORKS["scatter"])
    architecture, path = Architecture("fast2", {"width": 8}), tmp_path / "mine.safetensors"
    save_weights(path, architecture.build(), architecture, {"method": "restorer"})
    assert load(weights=path).label == "Restorer (narrow, retrained)"
    with pytest.raises(DehazeError, match="not for fast"):
        load("fast", path)


def test_methods_describe_themselves():
    kinds = {name: load(name).description.kind for name in ("fast", "student", "dcp")}
    assert kinds == {"fast": "maps", "student": "network", "dcp": "function"}
    trial = methods.load_for_tables("yoly", fitting_steps=2)
    assert (trial.label, trial.model.keywords["steps"]) == ("YOLY (2 steps)", 2)
    assert methods.load_for_tables("dcp", fitting_steps=2).label == "DCP"
