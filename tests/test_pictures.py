"""Picture files as people have them. Other libraries write the inputs and read the results."""

import io
import itertools
import struct
import warnings
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from dehaze_nb.errors import DehazeError
from dehaze_nb.pictures import find_pictures, read_picture, read_rgb, write_picture, write_rgb
from dehaze_nb.pictures.picture import FORMATS, Picture, from_pil, to_pil
from dehaze_nb.samples import sample

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PHOTO = sample("pagoda", 96)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><d tiff:Orientation="6" title="Fog"/></x:xmpmeta>'
SUFFIXES = [".jpg", ".png", ".tif", ".webp", ".bmp", ".heic", ".avif", ".ppm"]


def noise(channels, dtype, shape=(9, 14)):
    return np.random.default_rng(0).integers(
        np.iinfo(dtype).max + 1, size=(*shape, channels), dtype=dtype
    )


def copy(source, target):
    """Everything that happens to a file, except the dehazing."""
    write_picture(target, read_picture(source).map_rgb(lambda rgb: rgb))
    return target


def camera_exif(orientation=6):
    exif = Image.Exif()
    exif.update({Base.Orientation: orientation, Base.Make: "Camera"})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:01:02 03:04:05"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    return exif.tobytes()


def assert_metadata_carried(path):
    with (
        pillow_heif.open_heif(path).to_pillow()
        if path.suffix == ".heic"
        else Image.open(path) as image
    ):
        exif = image.getexif()
        assert exif[Base.Make] == "Camera" and exif.get(Base.Orientation, 1) == 1
        assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2020:01:02 03:04:05"
        assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef] == "N"
        assert image.info["icc_profile"] == SRGB
        assert b'title="Fog"' in image.info["xmp"] and b'Orientation="6"' not in image.info["xmp"]
        return image.size


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_depth_and_channels_survive_png_and_tiff(tmp_path, channels, dtype):
    pixels = noise(channels, dtype)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    tiff = copy(tmp_path / "a.png", tmp_path / "b.tif")
    assert np.array_equal(tifffile.imread(tiff), pixels.squeeze())
    png = copy(tiff, tmp_path / "c.png")
    assert np.array_equal(imagecodecs.png_decode(png.read_bytes()), pixels.squeeze())


def test_opencv_reads_our_16_bit_files(tmp_path):
    pixels = noise(3, np.uint16)
    for name in ("a.png", "a.tif"):
        write_rgb(tmp_path / name, pixels)
        assert np.array_equal(cv2.imread(tmp_path / name, cv2.IMREAD_UNCHANGED)[..., ::-1], pixels)


@pytest.mark.parametrize(
    "options",
    [{"compression": "lzw"}, {"byteorder": ">"}, {"tile": (16, 16)}, {"bigtiff": True}],
    ids=str,
)
def test_tiff_layouts(tmp_path, options):
    pixels = noise(3, np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", **options)
    assert np.array_equal(tifffile.imread(copy(tmp_path / "a.tif", tmp_path / "b.tif")), pixels)


def test_tiff_levels_mean_what_the_file_says(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.array([[0, 4095]], np.uint16), bitspersample=12)
    assert read_picture(path).pixels.ravel().tolist() == [0, 65535]
    tifffile.imwrite(path, np.array([[0, 200]], np.uint8), photometric="miniswhite")
    assert read_picture(path).pixels.ravel().tolist() == [255, 55]
    tifffile.imwrite(path, np.full((2, 2, 4), 51, np.uint8), photometric="rgb", extrasamples=[1])
    assert read_picture(path).pixels[0, 0].tolist() == [255, 255, 255, 51]
    floats = PHOTO / np.float32(255)
    tifffile.imwrite(path, floats, photometric="rgb")
    assert np.array_equal(tifffile.imread(copy(path, tmp_path / "b.tif")), floats)


def test_map_coordinates_survive(tmp_path):
    tags = [(33550, "d", 3, (0.5, 0.5, 0.0)), (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633))]
    tifffile.imwrite(tmp_path / "a.tif", PHOTO, extratags=tags)
    with tifffile.TiffFile(copy(tmp_path / "a.tif", tmp_path / "b.tif")) as tiff:
        assert tiff.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32633
        assert tiff.geotiff_metadata["ModelPixelScale"] == [0.5, 0.5, 0]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".bmp"])
@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_is_copied_exactly(tmp_path, suffix, channels):
    pixels = noise(channels, np.uint8)
    write_picture(tmp_path / f"a{suffix}", Picture(pixels).map_rgb(lambda rgb: 255 - rgb))
    with Image.open(tmp_path / f"a{suffix}") as image:
        assert np.array_equal(image.getchannel("A"), pixels[..., -1])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp", ".heic"])
def test_grey_stays_grey_under_a_method_that_tints(tmp_path, suffix):
    write_rgb(tmp_path / f"a{suffix}", PHOTO[..., 1])
    tinted = read_picture(tmp_path / f"a{suffix}").map_rgb(lambda rgb: rgb // np.uint8([1, 2, 4]))
    write_picture(tmp_path / f"b{suffix}", tinted)
    assert read_picture(tmp_path / f"b{suffix}").is_grey


@pytest.mark.parametrize(("mode", "key"), [("P", 3), ("L", 255), ("RGB", (255, 255, 255))])
def test_a_transparent_colour_becomes_alpha(tmp_path, mode, key):
    pixels = PHOTO.copy()
    pixels[:5] = 255
    image = (
        Image.fromarray(pixels).quantize(8)
        if mode == "P"
        else Image.fromarray(pixels).convert(mode)
    )
    image.save(tmp_path / "a.png", transparency=key)
    expected = np.asarray(Image.open(tmp_path / "a.png").convert("RGBA"))
    result = Image.open(copy(tmp_path / "a.png", tmp_path / "b.png")).convert("RGBA")
    assert np.array_equal(result, expected) and set(expected[..., 3].flat) == {0, 255}


def test_a_transparent_colour_at_16_bits(tmp_path):
    pixels = noise(3, np.uint16)
    data = imagecodecs.png_encode(pixels)
    key = png_chunk(b"tRNS", pixels[0, 0].astype(">u2").tobytes())
    (tmp_path / "a.png").write_bytes(data[:33] + key + data[33:])
    result = read_picture(tmp_path / "a.png").pixels
    assert np.array_equal(result[..., :3], pixels) and result[0, :2, 3].tolist() == [0, 65535]


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_transparent_grey_under_8_bits(tmp_path, bits):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 16 // bits, 1, bits, 0, 0, 0, 0))
    key = png_chunk(b"tRNS", struct.pack(">H", 2**bits - 1))
    rows = png_chunk(b"IDAT", zlib.compress(b"\0\xff\0")) + png_chunk(b"IEND", b"")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + key + rows)
    result = Image.open(copy(tmp_path / "a.png", tmp_path / "b.png"))
    assert result.tobytes() == b"\xff\0" * (8 // bits) + b"\0\xff" * (8 // bits)


def press_profile():
    """A CMYK profile in which only black ink darkens, so that its use can be seen."""
    grid = [[0 if corner % 2 else 255, 128, 128] for corner in range(16)]
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    ramp = bytes(range(256))
    table = (
        b"mft1"
        + bytes(4)
        + bytes([4, 3, 2, 0])
        + identity
        + 4 * ramp
        + np.uint8(grid).tobytes()
        + 3 * ramp
    )
    header = struct.pack(
        ">I4xI4s4s4s12x4s", 144 + len(table), 0x2100000, b"prtr", b"CMYK", b"Lab ", b"acsp"
    )
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_cmyk_goes_through_its_profile_which_is_then_replaced(tmp_path, suffix):
    cyan, source = Image.new("CMYK", (8, 8), (255, 0, 0, 0)), tmp_path / f"a{suffix}"
    cyan.save(source)
    assert np.abs(read_rgb(source) - np.array([0, 255, 255])).max() <= 2
    cyan.save(source, icc_profile=press_profile())
    with Image.open(copy(source, tmp_path / f"b{suffix}")) as result:
        assert result.mode == "RGB" and np.min(result) > 250
        assert "sRGB" in ImageCms.getProfileName(io.BytesIO(result.info["icc_profile"]))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("suffix", "mode"), [(".jpg", "RGB"), (".png", "L"), (".tif", "RGB"), (".tif", "P")]
)
def test_orientation_is_applied_once(tmp_path, suffix, mode, orientation):
    source = tmp_path / f"a{suffix}"
    Image.fromarray(PHOTO).convert(mode).save(source, exif=camera_exif(orientation))
    with source.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    assert np.array_equal(read_rgb(source), expected)
    with Image.open(copy(source, tmp_path / "b.png")) as result:
        assert np.array_equal(ImageOps.exif_transpose(result).convert("RGB"), expected)


@pytest.mark.parametrize("target", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"])
@pytest.mark.parametrize("source", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"])
def test_metadata_carries_over(tmp_path, source, target):
    path, image = tmp_path / f"a{source}", Image.fromarray(PHOTO)
    options = {"exif": camera_exif(), "icc_profile": SRGB, "xmp": XMP}
    if source == ".heic":
        pillow_heif.encode("RGB", image.size, image.tobytes(), path, **options)
    else:
        text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", XMP)
        tags = Image.Exif()
        tags.load(camera_exif())
        tags[Base.XMLPacket] = XMP
        image.save(path, pnginfo=text, tiffinfo=tags, **options)
    assert assert_metadata_carried(copy(path, tmp_path / f"b{target}")) == image.size[::-1]


def test_16_bits_with_metadata(tmp_path):
    pixels = noise(3, np.uint16)
    data = imagecodecs.png_encode(pixels)
    profile = png_chunk(b"iCCP", b"sRGB\0\0" + zlib.compress(SRGB))
    late = png_chunk(b"eXIf", camera_exif()[6:]) + png_chunk(
        b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP
    )
    (tmp_path / "a.png").write_bytes(data[:33] + profile + data[33:-12] + late + data[-12:])
    tiff = copy(tmp_path / "a.png", tmp_path / "b.tif")
    for path in (tiff, copy(tiff, tmp_path / "c.png")):
        assert_metadata_carried(path)
        assert np.array_equal(read_picture(path).pixels, np.rot90(pixels, -1))


def test_comments_captions_and_resolution_survive(tmp_path):
    image, text = Image.fromarray(PHOTO), PngImagePlugin.PngInfo()
    caption = b"Photoshop 3.0\08BIM\4\4\0\0\0\0\0\x08\x1c\2\x78\0\3Fog"
    segment = b"\xff\xed" + struct.pack(">H", len(caption) + 2) + caption
    image.save(tmp_path / "a.jpg", comment="dawn", dpi=(300, 300), extra=segment)
    with Image.open(copy(tmp_path / "a.jpg", tmp_path / "b.jpg")) as result:
        assert result.info["comment"] == b"dawn" and result.info["dpi"] == (300, 300)
        assert result.app["APP13"] == caption
        assert max(result.quantization[0]) <= 12  # quality 95
    text.add_text("Title", "霧")
    text.add(b"gAMA", struct.pack(">I", 100_000))
    image.save(tmp_path / "a.png", pnginfo=text)
    with Image.open(copy(tmp_path / "a.png", tmp_path / "b.png")) as result:
        assert result.text == {"Title": "霧"} and result.info["gamma"] == 1


@pytest.mark.parametrize("target", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("source", [".jpg", ".tif"])
@pytest.mark.parametrize("text", ["© José 霧".encode(), "© José".encode("latin-1")])
def test_exif_text_keeps_its_bytes(tmp_path, source, target, text):
    blank, exif, path = b"#" * len(text), Image.Exif(), tmp_path / f"a{source}"
    exif.update({Base.Copyright: blank.decode(), IFD.Exif: {Base.LensModel: blank.decode()}})
    Image.fromarray(PHOTO).save(path, exif=exif.tobytes())
    path.write_bytes(path.read_bytes().replace(blank, text))
    with Image.open(copy(path, tmp_path / f"b{target}")) as result:
        exif = result.getexif()
        assert exif[Base.Copyright].encode("latin-1") == text
        assert exif.get_ifd(IFD.Exif)[Base.LensModel].encode("latin-1") == text


@pytest.mark.parametrize("kind", ["B", "I"])  # Photoshop calls the bytes 32-bit numbers
def test_iptc_goes_from_tiff_to_tiff_and_jpeg(tmp_path, kind):
    caption = b"\x1c\2\x78\0\7Mountai"
    tifffile.imwrite(tmp_path / "0.tif", PHOTO, extratags=[(33723, kind, 0, caption)])
    for source, target in [("0.tif", "1.tif"), ("1.tif", "2.jpg"), ("2.jpg", "3.tif")]:
        with Image.open(copy(tmp_path / source, tmp_path / target)) as result:
            assert IptcImagePlugin.getiptcinfo(result) == {(2, 120): b"Mountai"}


def test_xmp_does_not_name_parts_that_were_left_out(tmp_path):
    xmp = """<?xpacket begin="" id="W5M0"?><x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF
      xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
      xmlns:Camera="http://ns.google.com/photos/1.0/camera/" xmlns:dc="http://purl.org/dc/"
      xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/"
      xmlns:Container="http://ns.google.com/photos/1.0/container/"
      xmlns:Item="http://ns.google.com/photos/1.0/container/item/"
      hdrgm:Version="1.0" Camera:MotionPhoto="1" Camera:BurstID="7">
      <Camera:MicroVideoOffset>9</Camera:MicroVideoOffset><dc:title>霧</dc:title>
      <Container:Directory><rdf:Seq><rdf:li Item:Semantic="GainMap"/></rdf:Seq>
      </Container:Directory></rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""
    Image.fromarray(PHOTO).save(tmp_path / "a.jpg", xmp=xmp.encode())
    with Image.open(copy(tmp_path / "a.jpg", tmp_path / "b.jpg")) as result:
        kept = result.getxmp()["xmpmeta"]["RDF"]["Description"]
        assert kept == {"BurstID": "7", "title": "霧"} and b"hdrgm" not in result.info["xmp"]


def test_the_primary_picture_of_a_heic_is_taken(tmp_path):
    heif = pillow_heif.from_pillow(Image.fromarray(255 - PHOTO))
    heif.add_from_pillow(Image.fromarray(PHOTO))
    heif.save(tmp_path / "a.heic", primary_index=1, quality=95)
    with pytest.warns(UserWarning, match="primary of its 2 pictures"):
        assert np.abs(read_rgb(tmp_path / "a.heic") - PHOTO.astype(int)).mean() < 4


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind.suffixes], ids=lambda k: k.name)
def test_every_format_takes_every_layout_and_stays_itself(tmp_path, kind):
    warnings.filterwarnings("ignore", ".*(cannot hold|read without)")
    smooth = cv2.GaussianBlur(PHOTO[:40, :56], (0, 0), 3)
    for channels, scale in itertools.product([1, 2, 3, 4], [np.uint8(1), np.uint16(257)]):
        colours = smooth[..., : 1 if channels < 3 else 3]
        pixels = np.dstack([colours, np.full_like(smooth[..., : 1 - channels % 2], 255)]) * scale
        write_picture(path := tmp_path / f"a{kind.suffixes[0]}", Picture(pixels))
        assert read_picture(copy(path, path)).format is kind
        assert np.abs(read_rgb(path) - colours.astype(int)).mean() < (
            5 if kind.name == "GIF" else 2.5
        )


def test_a_ppm_means_what_its_largest_level_says(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P3 2 1 1000\n1000 1000 1000 200 0 0\n")
    assert read_rgb(copy(tmp_path / "a.ppm", tmp_path / "b.ppm")).tolist() == [
        [[255, 255, 255], [51, 0, 0]]
    ]


def test_damaged_exif_costs_only_the_exif(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    with pytest.warns(UserWarning, match="EXIF data is damaged"):
        assert np.array_equal(read_rgb(tmp_path / "a.png"), PHOTO)


def test_lossless_webp_stays_lossless(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "a.webp", lossless=True)
    assert np.array_equal(Image.open(copy(tmp_path / "a.webp", tmp_path / "b.webp")), PHOTO)


def test_deep_heic_stays_deep(tmp_path):
    deep = PHOTO.astype(np.uint16) * 257
    pillow_heif.encode("RGB;16", deep.shape[1::-1], deep.tobytes(), tmp_path / "a.heic", quality=95)
    result = copy(tmp_path / "a.heic", tmp_path / "b.heic")
    assert pillow_heif.open_heif(result).info["bit_depth"] == 10
    assert np.abs(read_rgb(result) - PHOTO.astype(int)).mean() < 4


@pytest.mark.parametrize(
    ("pixels", "name", "loss"),
    [(noise(4, np.uint8), "a.jpg", "alpha"), (noise(3, np.uint16), "a.webp", "16 bits")],
)
def test_a_loss_is_named(tmp_path, pixels, name, loss):
    with pytest.warns(UserWarning, match=f"cannot hold {loss}"):
        write_picture(tmp_path / name, Picture(pixels))
    assert read_picture(tmp_path / name).pixels.shape == (9, 14, 3)


def test_a_side_too_long_for_the_format_is_refused(tmp_path):
    with pytest.raises(DehazeError, match="16383"):
        write_rgb(tmp_path / "a.webp", np.zeros((1, 20_000, 3), np.uint8))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_several_frames_are_refused(tmp_path, suffix):
    frames = [Image.fromarray(PHOTO), Image.fromarray(255 - PHOTO)]
    frames[0].save(tmp_path / f"a{suffix}", save_all=True, append_images=frames[1:])
    with pytest.raises(DehazeError, match="2 frames"):
        read_picture(tmp_path / f"a{suffix}")


def test_previews_inside_a_photo_are_not_frames(tmp_path):
    image = Image.fromarray(PHOTO)
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image.reduce(2)])
    tifffile.imwrite(tmp_path / "a.tif", PHOTO)
    tifffile.imwrite(tmp_path / "a.tif", PHOTO[::2, ::2], subfiletype=1, append=True)
    assert read_rgb(tmp_path / "a.jpg").shape == read_rgb(tmp_path / "a.tif").shape == PHOTO.shape
    tifffile.imwrite(tmp_path / "a.nef", PHOTO, subfiletype=1)
    with pytest.raises(DehazeError, match="camera raw"):
        read_picture(tmp_path / "a.nef")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_truncated_file_is_one_quiet_line(tmp_path, capfd, suffix, share):
    path = tmp_path / f"cut{suffix}"
    write_rgb(path, PHOTO)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(DehazeError, match=rf"cut\{suffix}: cannot be read: [^\n]+\Z"):
        read_picture(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp"])
def test_a_changed_byte_gives_a_picture_or_a_clear_error(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_rgb(path, PHOTO[:16, :16])
    whole = path.read_bytes()

    @given(st.integers(0, min(200, len(whole) - 1)), st.sampled_from([0, 1, 9]))
    def check(place, value):
        path.write_bytes(whole[:place] + bytes([value]) + whole[place + 1 :])
        with warnings.catch_warnings(action="ignore"):
            try:
                assert read_rgb(path).shape[2] == 3
            except DehazeError as error:
                assert str(error).startswith(str(path)) and "\n" not in str(error)

    check()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp"])
def test_the_pixel_limit_is_applied_to_the_header(tmp_path, suffix):
    path = tmp_path / f"huge{suffix}"
    write_rgb(path, np.zeros((259, 261, 3), np.uint8))
    data = path.read_bytes()
    if suffix == ".png":
        data = (
            data[:8]
            + png_chunk(b"IHDR", struct.pack(">II", 30_000, 30_000) + data[24:29])
            + data[33:]
        )
    else:
        order = ">H" if suffix == ".jpg" else "<H"
        for side in (259, 261):  # in a TIFF, 259 is also a tag, which comes later
            data = data.replace(struct.pack(order, side), struct.pack(order, 30_000), 1)
    path.write_bytes(data)
    with pytest.raises(DehazeError, match="30000 x 30000 is over the limit of 500 megapixels"):
        read_picture(path)


def test_pillows_lower_limit_does_not_apply(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 150_000)
    for suffix in (".jpg", ".png", ".tif", ".bmp"):
        write_rgb(tmp_path / f"a{suffix}", np.zeros((600, 600, 3), np.uint8))
        assert read_rgb(tmp_path / f"a{suffix}").shape == (600, 600, 3)
    assert Image.MAX_IMAGE_PIXELS == 150_000, "the caller's own limit stays"


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGBA", "CMYK", "YCbCr", "HSV", "I;16", "I;16B", "I"]
)
def test_every_pillow_mode(mode):
    image = Image.new(mode, (5, 3))
    result = to_pil(from_pil(image).map_rgb(lambda rgb: rgb))
    assert result.size == (5, 3) and result.has_transparency_data == image.has_transparency_data


def test_a_pillow_image_is_left_as_it_was(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "a.jpg", exif=camera_exif())
    with Image.open(tmp_path / "a.jpg") as image:
        result = to_pil(from_pil(image))
        assert image.getexif()[Base.Orientation] == 6 and result.getexif()[Base.Orientation] == 1
        assert result.size == image.size[::-1]


def test_finding_follows_links_but_not_in_circles(tmp_path):
    write_rgb(tmp_path / "elsewhere" / "b.png", PHOTO)
    write_rgb(tmp_path / "photos" / "a.PNG", PHOTO)
    (tmp_path / "photos" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos" / "loop").symlink_to(tmp_path / "photos")
    assert [path.name for path in find_pictures(tmp_path / "photos")] == ["a.PNG", "b.png"]
