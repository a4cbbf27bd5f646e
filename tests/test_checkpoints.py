"""Files shaped like the official checkpoints give the official networks' outputs.

The fingerprints were made with the authors' definitions, every tensor filled by a seeded rule.
"""

import csv
import zlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from dehaze_nb import load
from dehaze_nb.errors import DehazeError
from dehaze_nb.networks.d4 import guided_transmission, outdoor_airlight
from dehaze_nb.networks.dad import Norm
from dehaze_nb.networks.published import PUBLISHED


def load_network(name, path):
    return load(name, weights=path, device="cpu").network


def filled(key, shape, dtype, gain):
    if dtype == "int64" or key.endswith("attn_mask"):
        return torch.zeros(shape, dtype=getattr(torch, dtype))
    noise = np.random.default_rng(zlib.crc32(key.encode())).standard_normal(shape)
    if len(shape) > 1:
        values = gain * noise / np.sqrt(np.prod(shape[1:]))
    elif key.endswith("running_var"):
        values = 1 + 0.1 * np.abs(noise)
    else:
        values = key.endswith("weight") + 0.1 * noise
    return torch.from_numpy(values).float()


def fingerprint(shared, name):
    """The official state dict under the fill rule, and the official outputs."""
    folder = shared / "facts" / "checkpoints"
    fields = {
        key: torch.from_numpy(value) for key, value in np.load(folder / f"{name}.npz").items()
    }
    state = {}
    with (folder / f"{name}.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            shape = [int(size) for size in row["shape"].split("x") if size != "scalar"]
            state[row["key"]] = filled(row["key"], shape, row["dtype"], fields["gain"].item())
    return state, fields


def assert_matches(actual, expected):
    """Within 1e-4 of the largest stored value."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def record(*modules):
    """A list that gathers what the modules return."""
    outputs = []
    for module in modules:
        module.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    return outputs


def parallel(state):
    return {f"module.{key}": tensor for key, tensor in state.items()}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def path(tmp_path):
    """Where a test writes its checkpoint, which is too large to leave behind."""
    yield tmp_path / "checkpoint"
    (tmp_path / "checkpoint").unlink()


def test_ridcp(shared, path):
    state, fields = fingerprint(shared, "ridcp")
    torch.save({"params": state}, path)
    with pytest.warns(UserWarning, match="matching off.*Flickr.pth"):
        network = load_network("ridcp", path)
    encoded, priors = record(network.transformer), record(*network.prior_ups)
    decoded = record(*network.ups)
    assert_matches(network(fields["input"]), fields["output"])
    assert_matches(encoded[0][:, ::16], fields["encoder"])
    assert_matches(network.prior_head(priors[1])[..., :32, :72], fields["output_vq"])
    scales = zip(network.alignments, priors, decoded, strict=True)
    ratios = [own.mean() / align.warp(prior, own).mean() for align, prior, own in scales]
    assert_matches(torch.stack(ratios), fields["ratios"])
    points = network.to_code(encoded[0])
    assert torch.equal(network.codebook.nearest(points), fields["indices"][0])

    # Only the product of alpha and the weights counts, so this file also tests our alpha.
    companion = path.with_name(PUBLISHED["ridcp"].companion)
    matching = filled("quantize_group.0.weight", [1024], "float32", 1)
    torch.save(matching[None] * fields["alpha"].item() / -21.25, companion)
    dehazer = load("ridcp", weights=path, device="cpu")
    assert torch.equal(dehazer.network.codebook.nearest(points), fields["indices_chm"][0])
    assert_matches(dehazer(fields["input"].clamp(0, 1)), fields["output_chm"].clamp(0, 1))

    torch.save(matching[:1000], companion)
    with pytest.raises(DehazeError, match="one tensor of 1,024"):
        load_network("ridcp", path)


class Block(nn.Module):
    """Plays the classes of MSBDN's authors."""


def as_model(state):
    root = Block()
    for key, tensor in state.items():
        *parents, leaf = key.split(".")
        module = root
        for name in parents:
            if not hasattr(module, name):
                module.add_module(name, Block())
            module = getattr(module, name)
        module.register_parameter(leaf, nn.Parameter(tensor))
    return root


def test_msbdn_from_a_pickled_model(shared, path):
    state, fields = fingerprint(shared, "msbdn")
    torch.save(as_model(parallel(state)), path, _use_new_zipfile_serialization=False)
    ours, theirs = f"c{__name__}\nBlock\n".encode(), b"cnetworks.MSBDN-DFF-v1-1\nNet\n"
    path.write_bytes(path.read_bytes().replace(ours, theirs))
    network = load_network("msbdn", path)
    inner = record(network.encoder, network.decoder.bottleneck)
    assert_matches(network(fields["input"]), fields["output"])
    assert_matches(inner[0][-1], fields["encoder"])
    assert_matches(inner[1] + inner[0][-1], fields["bottleneck"])

    torch.save(state, path)
    assert_matches(load_network("enid", path)(fields["input"]), fields["output"])


def test_ffanet(shared, path):
    state, fields = fingerprint(shared, "ffanet")
    scores = {"step": 9, "max_psnr": np.float64(33), "ssims": [np.float32(0.9)], "losses": [0.1]}
    torch.save({**scores, "model": parallel(state)}, path, _use_new_zipfile_serialization=False)
    mean, deviation = torch.tensor([[0.64, 0.60, 0.58], [0.14, 0.15, 0.152]]).view(2, 3, 1, 1)
    assert_matches(
        load_network("ffanet", path)(fields["input"] * deviation + mean), fields["output"]
    )
    with pytest.raises(DehazeError, match=r"seems to be a checkpoint of FFA-Net; .* method ffanet"):
        load_network("psd_ffanet", path)


def test_psd(shared, path):
    state, fields = fingerprint(shared, "psd_ffanet")
    torch.save(parallel(state), path)
    network, images = load_network("psd_ffanet", path), (fields["input"] + 1) / 2
    assert_matches(network(images), fields["output"])
    airlights = record(network.airlight)
    parts = network.decompose(images, functional.interpolate(images, (512, 512)))
    assert_matches(parts.transmission, fields["transmission"])
    assert_matches(airlights[0][..., ::16, ::16], fields["anet_map"])
    assert_matches(parts.airlight, fields["airlight"])
    assert_matches(parts.rehazed(), fields["rehazed"])
    with pytest.raises(DehazeError, match="seems to be a checkpoint of PSD"):
        load_network("ffanet", path)


def test_d4(shared, path):
    state, fields = fingerprint(shared, "d4")
    torch.save({"net_h2c": state, "net_depth": {"scratch.other": torch.ones(1)}}, path)
    images = fields["input"]
    assert_matches(load("d4_indoor", weights=path, device="cpu")(images), fields["output"])

    network = load_network("d4", path)
    maps, guided = network.encoder(images), fields["transmission_guided"]
    assert_matches(network.transmission(maps), fields["transmission"])
    assert_matches(network.density(maps), fields["beta"])
    assert_matches(guided_transmission(images, fields["transmission"]), guided)
    airlight = outdoor_airlight(images)
    assert_matches(network(images), ((images - airlight) / guided + airlight).clamp(0, 1))


def test_dad(shared, path):
    state, fields = fingerprint(shared, "dad")
    torch.save(parallel(state), path)
    network = load_network("dad", path)
    photo, norms = (fields["input"] + 1) / 2, [m for m in network.modules() if isinstance(m, Norm)]
    as_loaded = network(photo)

    # The fingerprint is in evaluation mode; the authors' test script stays in training mode.
    for norm in norms:
        norm.per_picture = False
    scales = record(network.body)
    torch.testing.assert_close(2 * network(photo) - 1, fields["output"], rtol=0, atol=1e-4)
    for side, name in zip(scales[0].sides, ("eighth", "quarter", "half"), strict=True):
        torch.testing.assert_close(side, fields[f"side_{name}"], rtol=0, atol=1e-4)
    assert_matches(as_loaded, network.train()(photo))
