"""Narrow networks with generated weights, for tests of the code around a network."""

import torch

from dehaze_nb.networks.base import Architecture
from dehaze_nb.weights import save_weights

NARROW = {
    "fast": {"width": 8, "size": 32},
    "scatter": {"width": 8, "size": 32},
    "restorer": {"width": 8, "size": 32},
    "semantic": {"width": 8, "size": 32, "pretrained": False},
    "student": {"width": 2},
    "aod": {},
    "ssid": {"width": 8, "blocks": 1},
    "ffanet": {"width": 8, "blocks": 1},
    "psd_ffanet": {"width": 8, "blocks": 1},
    "msbdn": {"width": 2, "blocks": 1},
    "enid": {"width": 2, "blocks": 1},
    "ridcp": {"width": 8, "groups": 1, "blocks": 2, "codes": 32},
    "d4": {"width": 4, "blocks": 1},
    "d4_indoor": {"width": 4, "blocks": 1},
    "dad": {"width": 4},
    "dad_narrow": {"width": 4},
}


def generate_weights(folder, name, seed=0):
    """A weight file for the catalog's network `name`, with no layer left at zero."""
    architecture, path = Architecture(name, NARROW[name]), folder / f"{name}.safetensors"
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        network = architecture.build()
        for parameter in network.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.05)
    save_weights(path, network, architecture, {"recipe": "generated"})
    return path
