"""Other authors' networks, at a small size: their pre-processing, and that they can be trained."""

import csv
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from dehaze_nb import load
from dehaze_nb.networks import ridcp
from dehaze_nb.networks.base import Architecture
from dehaze_nb.samples import clear_sample_paths, sample_paths
from dehaze_nb.training.baselines import (
    AOD_PROFILES,
    ENID_PROFILES,
    SSID_PROFILES,
    train_enid,
    train_ssid,
)
from dehaze_nb.training.teachers import train_supervised
from dehaze_nb.weights import load_weights

SMALL = {
    "aod": {},
    "ssid": {"width": 4, "blocks": 1},
    "ffanet": {"width": 8, "blocks": 1},
    "psd_ffanet": {"width": 8, "blocks": 1},
    "msbdn": {"width": 2, "blocks": 1},
    "d4": {"width": 4, "blocks": 2},
    "d4_indoor": {"width": 4, "blocks": 1},
    "ridcp": {"width": 4, "groups": 1, "blocks": 2, "codes": 16},
}
CLEAR, HAZY = clear_sample_paths()[:1], sample_paths()[:1]


def losses(weights):
    with weights.with_name("losses.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", SMALL)
def test_it_trains_and_then_takes_any_picture(tmp_path, name):
    settings = replace(AOD_PROFILES["smoke"], architecture=Architecture(name, SMALL[name]))
    dehazer = load(train_supervised(settings, CLEAR, tmp_path), device="cpu")
    torch.manual_seed(settings.schedule.seed)
    start = next(settings.architecture.build().parameters())
    assert 0 < (next(dehazer.network.parameters()) - start).abs().max() < 0.01

    for size in [(1, 1), (2, 35), (33, 17)]:
        images = torch.cat([torch.rand(1, 3, *size), torch.zeros(1, 3, *size)])
        together = dehazer(images)
        assert together.shape == images.shape and together.isfinite().all()
        alone = torch.cat([dehazer(image[None]) for image in images])
        torch.testing.assert_close(together, alone, atol=1e-3, rtol=0)


def test_ridcp_halves_large_pictures_with_aligned_corners(monkeypatch):
    torch.manual_seed(0)
    network, images = ridcp.RIDCP(**SMALL["ridcp"]).eval(), torch.rand(1, 3, 41, 50)
    half = functional.interpolate(images, (20, 25), mode="bilinear", align_corners=True)
    expected = functional.interpolate(network(half), (41, 50), mode="bilinear", align_corners=True)
    assert not torch.allclose(network(images), expected, atol=1e-2)
    monkeypatch.setattr(ridcp, "HALVED_FROM", 41 * 50)
    torch.testing.assert_close(network(images), expected)


def test_ssid_recipe(tmp_path):
    path = train_ssid(SSID_PROFILES["smoke"], CLEAR, tmp_path, HAZY)
    assert load(path).label == "SSID (narrow, retrained)"
    terms = {"pixel", "perceptual", "adversarial", "dark", "variation", "critic", "slope"}
    assert all(float(losses(path)[-1][term]) != 0 for term in terms)
    assert train_ssid(SSID_PROFILES["smoke"], CLEAR, tmp_path, sample_paths()[1:2]) != path


def test_enid_recipe_adapts_the_msbdn_of_its_first_stage(tmp_path):
    settings = ENID_PROFILES["smoke"]
    settings = replace(settings, schedule=replace(settings.schedule, seed=1))
    path = train_enid(settings, CLEAR, tmp_path, HAZY)
    assert load("enid", weights=path).label == "ENID (narrow, reconstruction)"
    terms = {"synthetic", "intermediate", "consistency", "dark", "variation"}
    assert all(float(losses(path)[-1][term]) > 0 for term in terms)
    start = load_weights(train_supervised(settings.start, CLEAR, tmp_path)).network
    adapted = load_weights(path).network
    assert 0 < (adapted.encoder.stem.weight - start.encoder.stem.weight).abs().max() < 1e-3
