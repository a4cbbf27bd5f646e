"""Loaders, on small trees in the layouts that the benchmarks and labelling tools really have."""

import numpy as np
import pytest
from scipy.io import savemat

from dehaze_nb.cli import main
from dehaze_nb.data.layouts import Box, read_annotation
from dehaze_nb.data.manifest import MissingData, read_manifest
from dehaze_nb.data.miniature import PAPER_SETS, write_miniature
from dehaze_nb.data.sets import missing, open_set
from dehaze_nb.errors import DehazeError
from dehaze_nb.pictures import write_rgb


def tree(root, *names):
    """Loaders pair by name and read no pixels, so placeholders do."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("placeholder")
    return root


PAIRS = {
    "its": ("its", "ITS_v2/hazy/1_1_0.90179.png", "ITS_v2/clear/1.png"),
    "its v0": ("its", "ITS/train/ITS_haze/0001_01_0.9.png", "ITS/train/ITS_clear/0001.png"),
    "ots": ("ots", "OTS_BETA/haze/part3/0025_0.8_0.04.jpg", "OTS_BETA/clear/0025.jpg"),
    "ots v0": ("ots", "OTS_ALPHA/haze/OTS/0025_1_0.2.jpg", "OTS_ALPHA/clear_images/0025.jpg"),
    "rar": ("sots_indoor", "SOTS/nyuhaze500/hazy/1400_10.png", "SOTS/nyuhaze500/gt/1400.png"),
    "nested": (
        "sots_outdoor",
        "SOTS/outdoor/x/hazy/0001_0.8_0.2.jpg",
        "SOTS/outdoor/x/GT/0001.png",
    ),
    "hazerd": ("hazerd", "HazeRD/data/simu/IMG_7411_50.jpg", "HazeRD/data/img/IMG_7411_RGB.jpg"),
    "o-haze": (None, "# O-HAZY/hazy/01_outdoor_hazy.jpg", "# O-HAZY/GT/01_outdoor_GT.JPG"),
    "nh-haze": (None, "NH-HAZE/01_hazy.png", "NH-HAZE/01_GT.png"),
    "hsts": (None, "synthetic/synthetic/0586.jpg", "synthetic/original/0586.jpg"),
    "repack": (None, "test/hazy/1400_1.png", "test/GT/1400_1.png"),
}


@pytest.mark.parametrize(("name", "hazy", "clear"), PAIRS.values(), ids=PAIRS)
def test_pairs_are_found_as_archives_unpack(tmp_path, name, hazy, clear):
    decoys = [
        clear.replace("/" + clear.split("/")[-1], f"/{stem}.png") for stem in ("01", "25", "IMG")
    ]
    litter = [f"__MACOSX/{hazy}", f"__MACOSX/{clear}", hazy.rpartition("/")[0] + "/Thumbs.db"]
    tree(tmp_path, hazy, clear, *decoys, *litter)
    (example,) = open_set(name or tmp_path, tmp_path).examples
    assert (example.path, example.clear) == (tmp_path / hazy, tmp_path / clear)


def test_a_scene_with_two_hazy_pictures_does_not_shift_the_pairs(tmp_path):
    hazy = ["hazy/0051_0.8_0.2.jpg", "hazy/0051_0.95_0.12.jpg", "hazy/0052_1_0.2.jpg"]
    data = open_set(tree(tmp_path, *hazy, "gt/0051.png", "gt/0052.png"))
    assert [example.clear.stem for example in data.examples] == ["0051", "0051", "0052"]
    assert len(data.clear_paths) == 2


def test_partners_never_come_from_another_subfolder(tmp_path):
    tree(tmp_path, "a/hazy/day/1.png", "a/hazy/night/1.png", "a/clear/day/1.png")
    with pytest.raises(DehazeError, match=r"night.1\.png has no reference"):
        open_set(tmp_path / "a")
    tree(tmp_path, "b/day/1.png", "b/day/1.xml", "b/night/1.png")
    assert [bool(example.annotation) for example in open_set(tmp_path / "b").examples] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["hazy/025_1.png", "clear/25.png"], "has no reference"),
        (["hazy/1.png", "clear/1.png", "clear/1.jpg"], "same name"),
        (["in/hazy/1.png", "in/gt/1.png", "out/hazy/1.png", "out/gt/1.png"], "several paired"),
        (["hazy/1.png", "sharp/1.png"], "call their folder 'clear'"),
        (["lq/1.png", "sharp/1.png"], "call their folder"),
        (["x/photos/1_2.png", "x/gt/1.png"], "call their folder"),
        (["hazy/1.png", "gt/1.png", "clear/1.png"], "both be the references"),
        (["1.jpg", "2.jpg", "mine/1.png", "mine/2.png"], "repeats the names"),
        (["notes.txt"], "no pictures"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, names, message):
    with pytest.raises(DehazeError, match=message):
        open_set(tree(tmp_path, *names))


def test_ots_without_its_ground_truth_is_not_present(tmp_path):
    with pytest.raises(MissingData, match="no examples in the paired layout"):
        open_set("ots", tree(tmp_path, "OTS_BETA/haze/part1/0025_0.8_0.04.jpg"))


@pytest.mark.parametrize("frame", [0, 10])
def test_need_24_sots_indoor_references_are_cropped_not_resized(tmp_path, frame):
    scene = np.random.default_rng(0).integers(0, 255, (460, 620, 3), dtype=np.uint8)
    write_rgb(tmp_path / "hazy/1400_1.png", scene)
    framed = np.pad(scene, [(frame, frame), (frame, frame), (0, 0)], constant_values=255)
    write_rgb(tmp_path / "gt/1400.png", framed)
    assert np.array_equal(open_set(tmp_path).examples[0].read_pair()[1], scene)


def test_need_24_any_other_size_mismatch_names_the_pair(tmp_path):
    write_rgb(tmp_path / "hazy/7_1.png", np.zeros((20, 30, 3), np.uint8))
    write_rgb(tmp_path / "gt/7.png", np.zeros((40, 50, 3), np.uint8))
    with pytest.raises(DehazeError, match=r"7_1\.png is 30 x 20 .*7\.png is 50 x 40"):
        open_set(tmp_path).examples[0].read_pair()


def test_rtts_follows_its_list_of_test_pictures(tmp_path):
    stems = ["AM_Bing_211", "hv48_", "unlisted"]
    tree(tmp_path / "RTTS/RTTS", "ImageSets/Main/test.txt", *(f"JPEGImages/{s}.png" for s in stems))
    tree(tmp_path / "RTTS/RTTS", *(f"Annotations/{stem}.xml" for stem in stems))
    listing = tmp_path / "RTTS/RTTS/ImageSets/Main/test.txt"
    listing.write_bytes(b"\xef\xbb\xbfAM_Bing_211\r\nhv48_\r\n\r\n")
    data = open_set("rtts", tmp_path)
    assert [example.annotation.stem for example in data.examples] == stems[:2]
    assert data.notes == ("This copy of RTTS has 2 pictures, not 4322.",)
    listing.write_text("gone")
    with pytest.raises(DehazeError, match="such as gone"):
        open_set("rtts", tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["a.b.jpg", "a.b.xml"],
        ["a.JPG", "a.JPG.XML"],
        ["images/a.jpg", "Annotations/a.xml"],
        [
            "JPEGImages/s/a.jpg",
            "Annotations/s/a.xml",
            "Annotations/a.xml",
            "SegmentationClass/a.png",
        ],
    ],
)
def test_voc_sets_as_labelling_tools_lay_them_out(tmp_path, names):
    (example,) = open_set(tree(tmp_path, *names)).examples
    assert (example.path, example.annotation) == (tmp_path / names[0], tmp_path / names[1])


VOC = """<annotation><object><name>car</name><difficult>0</difficult>
<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>
</object></annotation>"""
PART = "<part><name>wheel</name><bndbox><xmin>1</xmin><ymin>1</ymin></bndbox></part>"
SPELLINGS = {
    "bom": b"\xef\xbb\xbf" + VOC.replace("\n", "\r\n").encode(),
    "utf-16": VOC.encode("utf-16"),
    "fractions": VOC.replace(">11<", ">11.00<").encode(),
    "padding and case": VOC.replace(">car<", ">\n  Car\n<").encode(),
    "no difficult": VOC.replace("<difficult>0</difficult>", "").encode(),
    "word": VOC.replace(">0<", ">Unspecified<").encode(),
    "dragged backwards": VOC.replace("xmin", "_")
    .replace("xmax", "xmin")
    .replace("_", "xmax")
    .encode(),
    "parts": VOC.replace("<object>", "<object>" + PART).encode(),
    "namespace": VOC.replace(
        "<annotation>", '<annotation xmlns="urn:voc" verified="yes">'
    ).encode(),
    "no size": VOC.replace("<object>", "<size><width>0</width><height/></size><object>").encode(),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_voc_files_as_labelling_tools_write_them(tmp_path, content):
    (path := tmp_path / "a.xml").write_bytes(content)
    annotation = read_annotation(path)
    assert annotation.boxes == (Box("car", (10, 20, 30, 40)),) and annotation.size is None


@pytest.mark.parametrize(
    ("old", "new"),
    [(">11<", ">nan<"), (">11<", ">1,5<"), (">0<", ">2<"), ("annotation", "x"), ("</object>", "")],
)
def test_a_broken_voc_file_is_named(tmp_path, old, new):
    (path := tmp_path / "broken.xml").write_text(VOC.replace(old, new))
    with pytest.raises(DehazeError, match=r"broken\.xml"):
        read_annotation(path)


def test_hazerd_without_hazy_pictures_is_rendered_and_says_so(tmp_path):
    write_rgb(tmp_path / "HazeRD/data/img/IMG_1_RGB.jpg", np.zeros((8, 8, 3), np.uint8))
    (tmp_path / "HazeRD/data/depth").mkdir()
    savemat(tmp_path / "HazeRD/data/depth/IMG_1_depth.mat", {"imDepth": np.full((8, 8), 50.0)})
    with pytest.raises(MissingData, match="--render-hazerd"):
        open_set("hazerd", tmp_path)
    assert main(["data", "--render-hazerd", "--data-root", str(tmp_path)]) == 0
    data = open_set("hazerd", tmp_path)
    levels = {example.name: example.read_pair()[0].max() for example in data.examples}
    linear = 0.76 * (1 - np.exp(-3.912 * 50 / 200))
    assert len(levels) == 5
    assert levels["IMG_1_200.png"] == round(255 * (1.055 * linear ** (1 / 2.4) - 0.055))
    assert "rendered" in data.notes[-1] and data.examples[0].depth.name == "IMG_1_depth.mat"


def test_miniatures_load_but_never_carry_a_benchmark_name(tmp_path):
    write_miniature(tmp_path, count=2, size=(32, 48))
    assert missing(PAPER_SETS, tmp_path) == []
    for name in PAPER_SETS:
        data = open_set(name, tmp_path)
        assert len(data) == 2 and data.generated and data.name.startswith("generated miniature")
    assert open_set(tmp_path / "RTTS").generated


def test_miniatures_never_touch_real_data(tmp_path):
    with pytest.raises(DehazeError, match="holds other data"):
        write_miniature(tree(tmp_path, "RTTS/JPEGImages/AM_Bing_1.png"), ["rtts"])
    assert (tmp_path / "RTTS/JPEGImages/AM_Bing_1.png").read_text() == "placeholder"


def test_the_stand_in_sets_are_whole(shared):
    names = [name for name, entry in read_manifest().items() if entry.profile == "cpu"]
    assert len(names) == 16 and missing(names, shared / "data") == []


@pytest.mark.parametrize(
    ("hazy", "clear"),
    [("lq", "gt"), ("LQ", "HQ"), ("test_hazy", "test_GT"), ("foggy images", "Ground-Truth")],
)
def test_the_ground_truth_is_never_read_as_input(tmp_path, hazy, clear):
    (example,) = open_set(tree(tmp_path, f"{hazy}/1.png", f"{clear}/1.png")).examples
    assert (example.path.parent.name, example.clear.parent.name) == (hazy, clear)


@pytest.mark.parametrize(
    "names",
    [
        ["hazy/street.png", "hazy/street_2.png", "gt/street.png"],
        ["hazy/park.png", "hazy/street_2.png", "gt/park.png", "gt/street.png"],
    ],
)
def test_a_numbered_name_is_another_scene_where_the_set_pairs_by_full_names(tmp_path, names):
    with pytest.raises(DehazeError, match=r"street_2\.png has no reference.*street\.png"):
        open_set(tree(tmp_path, *names))


@pytest.mark.parametrize("inputs", ["", "hazy/"])
@pytest.mark.parametrize(
    "results", ["results/a/1.png", "out/1_MyNet.png", "mine/1.png", "1_dehazed.png"]
)
def test_results_inside_a_set_are_no_inputs(tmp_path, inputs, results):
    tree(tmp_path, inputs + "1.jpg", inputs + "outdoor/2.jpg", inputs + results)
    tree(tmp_path, *["gt/1.png", "gt/2.png"] * bool(inputs))
    data = open_set(tmp_path, results=[tmp_path / inputs / "mine"])
    assert [example.name for example in data.examples] == ["1.jpg", "outdoor/2.jpg"]
