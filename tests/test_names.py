"""The one name matcher, alone and behind a folder of results."""

from pathlib import Path

import pytest

from dehaze_nb.data.names import Partners
from dehaze_nb.errors import DehazeError
from dehaze_nb.inference.results import ResultsFolder


def files(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return [folder / name for name in names.split()]


@pytest.mark.parametrize(
    ("pictures", "present", "expected"),
    [
        ("cam1/7.png cam2/7.png", "cam1/7.png", "cam1/7.png -"),
        ("cam1/7.png cam2/7.png", "run/cam2/7.png run/cam1/7.png", "run/cam1/7.png run/cam2/7.png"),
        ("cam1/7.png cam2/8.png", "cam1/8.png", "- -"),
        ("7.png cam1/7.png", "7.png", "7.png -"),
        ("7.png cam1/7.png", "cam1/7.png", "- cam1/7.png"),
        ("7.png", "7.png hazy/7.png old/7.png", "7.png"),
        ("street.png street_2.png", "street_2.png", "- street_2.png"),
        ("street.png street_2.png", "street.png", "street.png -"),
        ("street.png street_b.png", "street_b.png", "- street_b.png"),
        ("a.png a_2.png", "a_2_Net_x4.png a_Net_x4.png grid.png", "a_Net_x4.png a_2_Net_x4.png"),
        ("a.png a_2.png", "a_2_Net.png", "- a_2_Net.png"),
        ("a.png", "a_One.png a_Two.png", "-"),
        ("a.jpg a.png", "a.png a.jpg", "a.jpg a.png"),
        ("a.jpg a.png", "a.png.png a.jpg.png", "a.jpg.png a.png.png"),
        ("caf\u00e9.jpg", "cafe\u0301.png", "cafe\u0301.png"),
    ],
)
def test_each_picture_gets_its_own_partner_or_none(tmp_path, pictures, present, expected):
    inputs, folder = files(tmp_path / "hazy", pictures), tmp_path / "results"
    files(folder, present)
    found = Partners(folder).match(inputs, tmp_path / "hazy")
    names = [found.get(path, folder / "-").relative_to(folder).as_posix() for path in inputs]
    assert names == expected.split()


@pytest.mark.parametrize(
    ("pictures", "present"),
    [("cam1/7.png cam2/7.png", "7.png"), ("7.png", "7.png 7.jpg"), ("7.png", "a/7.png b/7.png")],
)
def test_an_ambiguous_match_names_the_files(tmp_path, pictures, present):
    inputs, results = files(tmp_path / "hazy", pictures), files(tmp_path / "results", present)
    with pytest.raises(DehazeError) as error:
        Partners(tmp_path / "results").match(inputs, tmp_path / "hazy")
    assert all(str(path) in str(error.value) for path in inputs + results)


def test_a_folder_asked_picture_by_picture_lends_nothing(tmp_path):
    first, second = files(tmp_path / "hazy", "cam1/7.png cam2/7.png")
    files(tmp_path, "nested/cam1/7_MyNet.png flat/7.png")
    with pytest.raises(DehazeError, match="no result for"):
        ResultsFolder(tmp_path / "nested").find(second)
    assert ResultsFolder(tmp_path / "nested").find(first).name == "7_MyNet.png"
    flat = ResultsFolder(tmp_path / "flat")
    assert flat.find(first) == Path(tmp_path, "flat/7.png")
    with pytest.raises(DehazeError, match="fits both"):
        flat.find(second)
