"""DAD's three stages at smoke size: what they train and share, and where depth comes from."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from dehaze_nb.data.layouts import Example
from dehaze_nb.data.synthesis import synthetic_scene
from dehaze_nb.errors import DehazeError
from dehaze_nb.files import to_json
from dehaze_nb.networks.dad import Dad
from dehaze_nb.pictures import write_rgb
from dehaze_nb.pictures.arrays import to_array, to_tensor
from dehaze_nb.samples import sample
from dehaze_nb.training.dad import train_dad
from dehaze_nb.training.dad_settings import DAD_PROFILES, DOMAIN_MIXES, Domains, Sampling
from dehaze_nb.training.examples import Crop
from dehaze_nb.weights import load_weights, shipped_weights

SMOKE = DAD_PROFILES["smoke"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A clear and a hazy photo, and a depth that grows downwards."""
    folder, scene = (
        tmp_path_factory.mktemp("dad"),
        synthetic_scene(np.random.default_rng(0), 64, 64),
    )
    ramp = np.linspace(0, 255, 64).astype(np.uint8)[:, None, None] + 0 * scene
    pictures = {"clear": scene, "hazy": scene // 2 + 110, "depth": ramp}
    for name, picture in pictures.items():
        write_rgb(folder / f"{name}.png", picture)
    return [folder / f"{name}.png" for name in pictures]


@pytest.fixture(scope="module")
def full(photos, tmp_path_factory):
    return train_dad(SMOKE, photos[:1], photos[1:2], tmp_path_factory.mktemp("cache"))


def test_stage_three_moves_every_network_that_it_inherits(full):
    stages = full.stages
    joint, translation = stages.joint_networks(), stages.translation()
    before = [
        load_weights(stages.dehazer(DOMAIN_MIXES[name])).network for name in ("S2R+U", "R2S+U")
    ]
    after = [load_weights(path).network for path in stages.joint()]
    assert full.weights == stages.joint()[0]
    for networks, recipe in (before, translation), (after, joint.translation):
        networks += [recipe.to_real, recipe.to_synthetic, *recipe.discriminators]
    for old, new in zip(before, after, strict=True):
        pairs = zip(old.parameters(), new.parameters(), strict=True)
        assert 0 < max((first - second).abs().max() for first, second in pairs) < 1e-3
    assert torch.equal(after[0].body.head.weight, joint.real.body.head.weight)
    assert all(discriminator.score.bias != 0 for discriminator in joint.discriminators), (
        "they start at zero"
    )


def test_stage_two_leaves_the_translators_alone(full):
    folder = full.stages.dehazer(DOMAIN_MIXES["S2R+U"]).parent
    saved = torch.load(folder / "checkpoint.pt")["recipe"]
    for key, tensor in full.stages.translation().state_dict().items():
        assert torch.equal(saved[f"translation.{key}"], tensor), key


def test_variants_share_stages(full, photos):
    cache = full.stages.cache

    def new_runs(**changes):
        known = set(cache.iterdir())
        train_dad(replace(SMOKE, **changes), photos[:1], photos[1:2], cache)
        return [folder.name.split("-")[0] for folder in set(cache.iterdir()) - known]

    assert new_runs() == new_runs(variant="R2S+U") == []
    assert new_runs(variant="S2R") == ["dad_narrow"]
    assert new_runs(joining=replace(SMOKE.joining, consistency=1)) == ["dad_joint"]


def test_depth_is_the_file_where_there_is_one_and_never_zeros(photos):
    clear, hazy, depth = photos
    ramp = torch.linspace(0, 1, 64)[:, None].expand(1, 64, 64)

    def draw(clear, pairs, depths):
        return Domains(Sampling(Crop(64)), clear, pairs, [hazy], depths)(np.random.default_rng(0))

    given, paired = draw([clear], [], {clear: depth, hazy: depth}), Example("a", hazy, clear)
    from_set = draw([], [replace(paired, depth=depth)], {})
    for found in given["depth"], given["real_depth"], from_set["depth"]:
        torch.testing.assert_close(found, ramp, atol=0.005, rtol=0)
    torch.testing.assert_close(
        from_set["synthetic"], from_set["clear"] / 2 + 110 / 255, atol=0.005, rtol=0
    )
    for example in draw([clear], [], {}), draw([], [paired], {}):
        for found in example["depth"], example["real_depth"]:
            assert found.min() > 0 and found.std() > 0.02


def test_mistakes_are_refused_before_training(photos, tmp_path):
    clear, hazy = photos[:1], photos[1:2]
    with pytest.raises(DehazeError, match="choose from SYN"):
        train_dad(replace(SMOKE, variant="syn"), clear, hazy, tmp_path)
    with pytest.raises(DehazeError, match="needs real hazy photos"):
        train_dad(SMOKE, clear, [], tmp_path)
    with pytest.raises(DehazeError, match="no clear reference"):
        train_dad(SMOKE, [], hazy, tmp_path, [Example("a", hazy[0])])
    assert not list(tmp_path.iterdir())


def test_the_official_dehazer_sees_the_photo_as_pillow_shrinks_it():
    photo, network, seen = sample("pagoda", 170), Dad(width=2).eval(), []
    network.body.register_forward_pre_hook(lambda _, inputs: seen.append((inputs[0] + 1) / 2))
    assert network(to_tensor(photo)).shape[2:] == photo.shape[:2]
    size = [side // 16 * 16 for side in photo.shape[1::-1]]
    expected = np.asarray(Image.fromarray(photo).resize(size, Image.Resampling.BICUBIC))
    assert np.abs(to_array(seen[0]) - expected.astype(int)).mean() < 0.3


def test_the_packaged_weights_are_those_of_the_shipped_profile():
    path = shipped_weights("dad_narrow")
    training = load_weights(path).training
    assert to_json(training["settings"]) == to_json(DAD_PROFILES["shipped"])
    assert training["domain"] == "synthetic" and path.stat().st_size < 2e6
