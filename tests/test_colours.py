"""The look does not depend on how colours are stored. Little CMS and FFmpeg store and read them."""

import struct
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD

import dehaze_nb
from dehaze_nb.inference.dehazer import Dehazer
from dehaze_nb.pictures import read_picture, read_rgb
from dehaze_nb.samples import sample

PHOTO = sample("aerial_town", 96)
D65, D50 = [0.3127, 0.329, 1], [0.3457, 0.3585, 1]
SRGB = imagecodecs.cms_profile("srgb")


def profile(white, primaries, **curve):
    xyy = [value for x, y in np.reshape(primaries, (3, 2)) for value in (x, y, 1)]
    return imagecodecs.cms_profile("rgb", whitepoint=white, primaries=xyy, **curve)


def to_light(levels):
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


SRGB_CURVE = np.float32(to_light(np.linspace(0, 1, 1024)))
PROFILES = {
    "linear": profile(D65, [0.64, 0.33, 0.3, 0.6, 0.15, 0.06], gamma=1.0),
    "prophoto": profile(D50, [0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001], gamma=1.8),
    "p3": profile(D65, [0.68, 0.32, 0.265, 0.69, 0.15, 0.06], transferfunction=SRGB_CURVE),
    "adobe": imagecodecs.cms_profile("adobergb"),
    "linear2020": profile(D65, [0.708, 0.292, 0.17, 0.797, 0.131, 0.046], gamma=1.0),
}


def convert(levels, source, target):
    options = {"colorspace": "rgb", "outcolorspace": "rgb", "intent": 1}
    return imagecodecs.cms_transform(np.float32(levels), source, target, **options).clip(0, 1)


def stored(space, white=1):
    levels = convert(PHOTO / 255, SRGB, PROFILES[space]) * white
    return levels if white == 1 else levels.round().astype(np.min_scalar_type(white))


def veil(image):
    """Takes away a coloured veil: a method whose result changes with any error in its input."""
    levels = image / (1 if image.dtype.kind == "f" else np.iinfo(image.dtype).max)
    return ((levels - [0.2, 0.22, 0.26]) / 0.8).clip(0, 1)


VEIL, WANTED = Dehazer("veil", "Veil", veil), 255 * veil(PHOTO)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(name, output=None, method=VEIL):
    return dehaze_nb.dehaze_files(name, output or f"clear_{name}", method)[0]


def gap(result, wanted=WANTED):
    return np.abs(np.float32(result) - wanted).mean()


@pytest.mark.parametrize("white", [255, 65535, 1])
@pytest.mark.parametrize("space", PROFILES)
def test_one_look_in_every_profile(space, white):
    tifffile.imwrite("a.tif", stored(space, white), photometric="rgb", iccprofile=PROFILES[space])
    with tifffile.TiffFile(run("a.tif")) as tiff:
        assert tiff.pages.first.iccprofile == PROFILES[space]
        result = 255 * convert(tiff.asarray() / white, PROFILES[space], SRGB)
    assert gap(result) < (2 if white == 255 else 0.2)


@pytest.mark.parametrize("space", ["linear", "prophoto"])
def test_the_default_method_has_one_look_too(space):
    tifffile.imwrite("a.tif", stored(space, 65535), iccprofile=PROFILES[space])
    result = tifffile.imread(run("a.tif", method="fast")) / 65535
    assert gap(255 * convert(result, PROFILES[space], SRGB), dehaze_nb.dehaze(PHOTO)) < 1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_what_a_method_leaves_alone_stays_exact_even_beyond_srgb(dtype):
    pixels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(40, 50, 3), dtype=dtype)
    tifffile.imwrite("a.tif", pixels, iccprofile=PROFILES["prophoto"])
    result = tifffile.imread(run("a.tif", method=Dehazer("same", "Same", lambda image: image)))
    assert np.array_equal(result, pixels)


def test_linear_grey():
    grey, gamma = PHOTO[..., 1], imagecodecs.cms_profile("gray", whitepoint=D50, gamma=1.0)
    tifffile.imwrite("a.tif", np.uint16(65535 * to_light(grey / 255) + 0.5), iccprofile=gamma)
    tifffile.imwrite("b.tif", grey)
    result = tifffile.imread(run("a.tif")) / 65535
    assert gap(255 * result, 255 * to_light(tifffile.imread(run("b.tif")) / 255)) < 0.5


@pytest.mark.parametrize(
    ("space", "chunk", "data"),
    [("linear", b"gAMA", struct.pack(">I", 100_000)), ("p3", b"cICP", bytes([12, 13, 0, 1]))],
)
def test_png_colour_chunks(space, chunk, data):
    notes = PngImagePlugin.PngInfo()
    notes.add(chunk, data)
    Image.fromarray(stored(space, 255)).save("a.png", pnginfo=notes)
    assert chunk + data in run("a.png").read_bytes()
    assert gap(255 * convert(np.divide(Image.open("clear_a.png"), 255), PROFILES[space], SRGB)) < 1
    with pytest.warns(UserWarning, match="converted to sRGB"):
        assert gap(tifffile.imread(run("a.png", "b.tif"))) < 1
    assert gap(VEIL("a.png")) < 1


def test_adobe_rgb_that_only_exif_names():
    exif = Image.Exif()
    exif[IFD.Exif] = {0xA001: 65535, IFD.Interop: {1: "R03"}}
    Image.fromarray(stored("adobe", 255)).save("a.png", exif=exif)
    result = Image.open(run("a.png"))
    assert gap(255 * convert(np.divide(result, 255), result.info["icc_profile"], SRGB)) < 1


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_hdr_photos_stay_hdr(suffix):
    light = (stored("linear2020") * 203 / 10_000) ** 0.1593017578125
    pq = np.uint16(1023 * ((0.8359375 + 18.8515625 * light) / (1 + 18.6875 * light)) ** 78.84375)
    path = Path(f"a{suffix}")
    if suffix == ".avif":
        options = {"bitspersample": 10, "primaries": 9, "transfer": 16, "speed": 10}
        path.write_bytes(imagecodecs.avif_encode(pq, 98, **options))
    else:
        options = {"color_primaries": 9, "transfer_characteristics": 16, "quality": 98}
        pillow_heif.encode("RGB;16", pq.shape[1::-1], (pq << 6).tobytes(), path, **options)
    assert gap(read_rgb(path), PHOTO) < 2.5
    assert b"nclx\0\x09\0\x10" in run(path).read_bytes() and gap(read_rgb(f"clear_{path}")) < 5


@pytest.mark.parametrize("suffix", [".jpg", ".bmp", ".ppm"])
def test_linear_light_keeps_its_look_in_a_lesser_format(suffix):
    tifffile.imwrite("a.tif", stored("linear", 65535), iccprofile=PROFILES["linear"])
    with pytest.warns(UserWarning, match="cannot hold"):
        result = Image.open(run("a.tif", f"b{suffix}"))
    assert "icc_profile" not in result.info and gap(result) < 3


@pytest.mark.parametrize("bits", [8, 10, 11, 12, 14])
def test_fewer_bits_inside_16(bits):
    white = 2**bits - 1
    pixels = np.uint16(PHOTO * (white / 255) + 0.5)
    tifffile.imwrite("a.tif", pixels, metadata=None, software=False)
    Path("a.png").write_bytes(imagecodecs.png_encode(pixels))
    for result in (tifffile.imread(run("a.tif")), read_picture(run("a.png")).pixels, VEIL(pixels)):
        assert result.max() <= white and gap(result * (255 / white)) < 0.5
    with pytest.warns(UserWarning, match="cannot hold"):
        assert gap(Image.open(run("a.tif", "b.bmp"))) < 0.5


def test_a_dark_picture_is_not_taken_for_fewer_bits():
    tifffile.imwrite("a.tif", np.uint16(PHOTO // 8) * 257)
    assert np.array_equal(read_rgb("a.tif"), PHOTO // 8)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_highlights_above_1_survive_and_leave_the_look_alone(dtype):
    light = stored("linear").astype(dtype)
    light[5:15, 5:25] = 6
    tifffile.imwrite("a.tif", light, photometric="rgb", iccprofile=PROFILES["linear"])
    result = tifffile.imread(run("a.tif"))
    assert result.dtype == dtype and result[5:15, 5:25].min() > 5.5
    assert gap(255 * convert(result, PROFILES["linear"], SRGB)[15:], WANTED[15:]) < 0.2


@pytest.mark.parametrize("white", [4, 255, 10_000])
def test_floats_on_another_scale(white):
    photo = PHOTO.copy()
    photo[40, 40] = 255
    tifffile.imwrite("a.tif", np.float32(photo * (white / 255)), photometric="rgb")
    assert gap(tifffile.imread(run("a.tif")) * (255 / white)) < 0.2


@pytest.mark.filterwarnings("ignore:.*read without metadata")
@pytest.mark.parametrize(
    ("suffix", "options"), [("exr", {"format": "half"}), ("exr", {}), ("hdr", {}), ("pfm", {})]
)
def test_formats_of_linear_light(suffix, options):
    light = stored("linear")
    light[5:15, 5:25] = 6
    with av.open(f"a.{suffix}", "w", "image2pipe") as file:
        stream = file.add_stream(suffix, options=options)
        context = stream.codec_context
        (context.height, context.width, _), context.pix_fmt = light.shape, "gbrpf32le"
        file.mux(stream.encode(av.VideoFrame.from_ndarray(light, "gbrpf32le")) + stream.encode())
    with av.open(run(f"a.{suffix}")) as file:
        result = next(file.decode()).to_ndarray()
    assert result[5:15, 5:25].min() > 5.5
    assert gap(255 * convert(result, PROFILES["linear"], SRGB)[15:], WANTED[15:]) < 1.5


@pytest.mark.filterwarnings("ignore:.*(read without metadata|EXIF data)")
@pytest.mark.parametrize("suffix", ["exr", "hdr", "pfm"])
def test_highlights_survive_a_change_of_linear_format(suffix):
    light = stored("linear2020")
    light[5:15, 5:25] = 6
    tifffile.imwrite("a.tif", light, photometric="rgb", iccprofile=PROFILES["linear2020"])
    result = read_picture(run("a.tif", f"a.{suffix}")).pixels
    assert result[5:15, 5:25].min() > 5.5
    assert gap(255 * convert(result, PROFILES["linear"], SRGB)[15:], WANTED[15:]) < 1.5


def test_32_bit_white_does_not_wrap_round_to_black():
    tifffile.imwrite("a.tif", PHOTO * np.uint32(0x01010101), photometric="rgb")
    white = Dehazer("white", "White", lambda image: np.ones(image.shape))
    assert tifffile.imread(run("a.tif", method=white)).min() > 0.999 * 2**32
