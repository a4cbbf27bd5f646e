"""Maps keep their tags, masks, bands and compression, and their holes play no part."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import dehaze_nb
from dehaze_nb.inference.dehazer import Dehazer
from dehaze_nb.samples import sample

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PHOTO = sample("aerial_town", 96).clip(1, 254)
GEO = [
    (33550, "d", 3, (0.5, 0.5, 0.0)),
    (33922, "d", 6, (0, 0, 0, 500_000.25, 4_000_000, 0)),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
    (34736, "d", 1, 298.257223563),
    (34737, "s", 0, "Réseau géodésique|".encode()),
    (42112, "s", 0, '<GDALMetadata><Item name="SITE">Nord</Item></GDALMetadata>'),
    (50844, "d", 92, tuple(range(92))),
]
HOLE = np.tri(*PHOTO.shape[:2], -20, dtype=bool)  # the corner that a turned flight strip leaves
DARKEN = Dehazer("darken", "Darken", lambda image: image // np.uint8([2, 3, 4]))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(pixels, *tags, **options):
    options.setdefault("photometric", "rgb")
    tifffile.imwrite("a.tif", pixels, extratags=[*GEO, *tags], metadata=None, **options)


def run(method=DARKEN):
    """The output's pages and pixels, once its map tags are known to be the input's."""
    dehaze_nb.dehaze_files("a.tif", "b.tif", method, overwrite=True)
    with tifffile.TiffFile("a.tif") as before, tifffile.TiffFile("b.tif") as after:
        for code, *_ in GEO:
            assert after.pages[0].tags[code].astuple() == before.pages[0].tags[code].astuple()
        return list(after.pages), [page.asarray() for page in after.pages]


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    "options",
    [
        {"bigtiff": True},
        {"compression": "lzw", "predictor": True},
        {"compression": "zlib", "tile": (16, 32)},
        {"compression": "zstd", "photometric": "minisblack", "planarconfig": "contig"},
        {"compression": "packbits"},
        {"compression": "lerc"},
        {"compression": "webp"},
    ],
    ids=str,
)
def test_tags_and_layout_are_kept(byteorder, options):
    write(PHOTO, byteorder=byteorder, **options)
    (page,), (result,) = run()
    with tifffile.TiffFile("a.tif") as tiff:
        for name in ("compression", "predictor", "tile", "photometric", "extrasamples"):
            assert getattr(page, name) == getattr(tiff.pages[0], name)
    assert np.array_equal(result, PHOTO // [2, 3, 4])


def test_a_jpeg_compressed_map_stays_a_map():
    write(PHOTO, compression="jpeg", tile=(32, 32))
    (page,), (result,) = run()
    assert page.compression == 7
    assert np.abs(result - tifffile.imread("a.tif") // [2, 3, 4]).mean() < 2


def test_a_map_is_not_turned():
    write(PHOTO, (274, "H", 1, 6, True))
    assert np.array_equal(run()[1][0], PHOTO // [2, 3, 4])


@pytest.mark.parametrize("planes", [False, True])
def test_further_bands_are_copied_and_named_colours_found(planes):
    bands = np.dstack([PHOTO[..., ::-1], HOLE, PHOTO[..., 0]])
    names = "".join(
        f'<Item name="COLORINTERP" sample="{number}" role="colorinterp">{name}</Item>'
        for number, name in enumerate(["Blue", "Green", "Red"])
    )
    tifffile.imwrite(
        "a.tif",
        np.moveaxis(bands, 2, 0) if planes else bands,
        photometric="minisblack",
        planarconfig="separate" if planes else "contig",
        extratags=[(42112, "s", 0, f"<GDALMetadata>{names}</GDALMetadata>")],
    )
    result = tifffile.imread(dehaze_nb.dehaze_files("a.tif", "b.tif", DARKEN)[0])
    bands[..., :3] //= np.uint8([4, 3, 2])
    assert np.array_equal(np.moveaxis(result, 0, 2) if planes else result, bands)


@pytest.mark.parametrize(
    ("dtype", "white", "no_data"),
    [
        (np.uint8, 255, "0"),
        (np.uint8, 255, "255"),
        (np.uint16, 4095, "65535"),
        (np.int16, 4095, "-9999"),
        (np.float32, 1, "nan"),
        (np.float32, 1, "-3.4028234663852886e+38"),
        (np.float32, 1, "-3.40282e+38"),
        (np.float64, 1, "-1.7976931348623157e+308"),
    ],
)
def test_no_data_stays_and_plays_no_part(dtype, white, no_data):
    pixels = (PHOTO * (white / 255) + 0.5 * (white > 1)).astype(dtype)
    pixels[HOLE] = np.finfo(dtype).min if "e+" in no_data else float(no_data)
    write(pixels, (42113, "s", 0, no_data))
    (page,), (result,) = run("fast")
    assert page.tags[42113].value == no_data and result.dtype == dtype
    np.testing.assert_array_equal(result[HOLE], pixels[HOLE])
    wanted = dehaze_nb.load("fast").apply(PHOTO, ignore=HOLE)
    assert np.abs(result[~HOLE] * (255 / white) - wanted[~HOLE]).mean() < 1


def test_a_map_in_packed_bits_keeps_its_numbers():
    pixels = np.where(HOLE[..., None], 4095, np.uint16(PHOTO) * 16)
    write(pixels, (42113, "s", 0, "4095"), bitspersample=12)
    _, (result,) = run()
    assert (result[HOLE] == 4095).all() and np.abs(result - pixels / [2, 3, 4])[~HOLE].max() < 1


def test_a_shadow_does_not_become_a_hole():
    write(PHOTO * ~HOLE[..., None], (42113, "s", 0, "0"))
    _, (result,) = run(Dehazer("black", "Black", np.zeros_like))
    assert (result[~HOLE] == 1).all() and not result[HOLE].any()


def test_a_mask_is_kept_and_overviews_of_the_haze_are_not():
    write(PHOTO, tile=(16, 16), compression="zlib")
    tifffile.imwrite("a.tif", ~HOLE, append=True, subfiletype=4, photometric=4)
    tifffile.imwrite("a.tif", PHOTO[::2, ::2], append=True, subfiletype=1)
    tifffile.imwrite("a.tif", ~HOLE[::2, ::2], append=True, subfiletype=5, photometric=4)
    (_, page), (result, mask) = run()
    assert page.is_mask and np.array_equal(mask, ~HOLE)
    assert np.array_equal(result, np.where(HOLE[..., None], PHOTO, PHOTO // [2, 3, 4]))


def test_a_palette_map_keeps_its_holes_as_a_mask():
    colours = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
    write(PHOTO[..., 0] * ~HOLE, (42113, "s", 0, "0"), photometric="palette", colormap=colours)
    assert np.array_equal(run()[1][1], ~HOLE)


def test_another_format_says_that_the_coordinates_are_lost():
    write(PHOTO)
    with pytest.warns(UserWarning, match="cannot hold map coordinates"):
        dehaze_nb.dehaze_files("a.tif", "b.png", DARKEN)


def test_what_lies_under_alpha_0_plays_no_part():
    results = []
    for under in (0, 255):
        pixels = np.uint8(np.dstack([np.where(HOLE[..., None], under, PHOTO), 255 * ~HOLE]))
        imagecodecs.imwrite(f"{under}.png", pixels)
        results.append(np.array(Image.open(dehaze_nb.dehaze_files(f"{under}.png", "out/")[0])))
        assert np.array_equal(results[-1][HOLE], pixels[HOLE])
        assert np.array_equal(dehaze_nb.dehaze(pixels), results[-1])
    assert np.array_equal(results[0][~HOLE], results[1][~HOLE])
    assert np.abs(results[0][~HOLE][:, :3] - PHOTO[~HOLE].astype(int)).mean() > 5
