"""Test pictures must be found in training sets, whatever was done to the file."""

import cv2
import numpy as np
import PIL.Image
import pytest

from dehaze_nb.data.overlap import drop_overlap, drop_test_scenes, find_overlap
from dehaze_nb.data.sets import open_set
from dehaze_nb.errors import DehazeError
from dehaze_nb.pictures import find_pictures, read_rgb, write_rgb
from dehaze_nb.samples import sample


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.ascontiguousarray(image).astype(np.uint8)).save(path, **options)
    return path


CHANGES = {
    "re-encoded": lambda image: image,
    "squeezed": lambda image: cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA),
    "enlarged": lambda image: cv2.resize(image, None, fx=2.5, fy=2.5),
    "mirrored": lambda image: image[:, ::-1],
    "hazier": lambda image: 0.5 * image + 110,
    "trimmed": lambda image: image[2:-2, 3:-3],
}


@pytest.fixture(scope="module")
def photos():
    return [sample(index, 320) for index in range(4)]


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_need_23_a_changed_copy_is_dropped_and_others_are_kept(tmp_path, photos, change):
    tests = [save(tmp_path / f"test{i}.png", photos[i]) for i in (1, 2)]
    training = [save(tmp_path / f"{i}.jpeg", change(p), quality=60) for i, p in enumerate(photos)]
    assert find_overlap(training, tests) == {training[1]: tests[0], training[2]: tests[1]}
    assert drop_overlap(training, tests) == [training[0], training[3]]


def test_a_copy_turned_by_its_exif_tag_is_found(tmp_path, photos):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    turned = save(tmp_path / "turned.jpg", np.rot90(photos[0]), exif=exif)
    assert drop_overlap([turned], [save(tmp_path / "test.png", photos[0])]) == []


def test_flat_fog_with_one_horizon_and_watermark_is_not_one_picture(tmp_path, photos):
    sky = np.linspace(220, 150, 240)[:, None, None] - 30 * (np.arange(240) > 150)[:, None, None]
    paths = []
    for index, photo in enumerate(photos):
        fog = (sky + 0.08 * cv2.resize(photo, (320, 240))).astype(np.uint8)
        cv2.putText(fog, "STOCK", (220, 225), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (0, 0, 0), 2)
        paths.append(save(tmp_path / f"{index}.jpg", fog, quality=90))
    assert find_overlap(paths, paths[:2]) == {path: path for path in paths[:2]}


def test_blank_pictures_match_only_their_own_file(tmp_path):
    grey, same, dark = (
        save(tmp_path / f"{index}.png", np.full((40, 40, 3), level))
        for index, level in enumerate([200, 200, 90])
    )
    assert drop_overlap([same, dark], [grey]) == [dark]
    assert drop_overlap([], [grey]) == [] and drop_overlap([grey], []) == [grey]


def test_need_23_ots_loses_test_scenes_by_id_and_by_content(tmp_path, photos):
    for scene, photo in {"0001": 0, "0002": 1, "0003": 2}.items():
        write_rgb(tmp_path / f"OTS_BETA/clear/{scene}.jpg", photos[photo])
        for haze in ("0.8_0.1", "1_0.2"):
            write_rgb(tmp_path / f"OTS_BETA/haze/{scene}_{haze}.jpg", photos[photo][:8, :8])
    for scene, photo in {"0001": 3, "0900": 1}.items():
        write_rgb(tmp_path / f"SOTS/outdoor/gt/{scene}.png", photos[photo])
        write_rgb(tmp_path / f"SOTS/outdoor/hazy/{scene}_1_0.2.jpg", photos[photo])
    ots, sots = (open_set(name, tmp_path) for name in ("ots", "sots_outdoor"))
    kept = drop_test_scenes(ots, [sots])
    assert [path.stem for path in kept.paths] == ["0003_0.8_0.1", "0003_1_0.2"]
    with pytest.raises(DehazeError, match="every picture"):
        drop_test_scenes(sots, [sots])


def test_real_fog_matches_its_small_copies_and_nothing_else(shared, tmp_path):
    fog = find_pictures(shared / "data/test_fog")
    copies = {
        save(tmp_path / path.name, cv2.resize(read_rgb(path), (256, 256)), quality=60): path
        for path in fog[::10]
    }
    assert find_overlap([*copies, *find_pictures(shared / "data/train_hazy")], fog) == copies
