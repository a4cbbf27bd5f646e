"""Put a trained network into the package, in float16: python scripts/ship_weights.py FILE NAME

For `fast` it also traces the graph that ONNX Runtime runs. After a change to that network's code,
`python scripts/ship_weights.py` alone traces it again.
"""

import sys
from pathlib import Path

from dehaze_nb.inference.runtime import shipped_graph
from dehaze_nb.inference.tracing import trace_without_weights
from dehaze_nb.networks.base import MapNetwork
from dehaze_nb.weights import load_weights, save_weights, shipped_weights


def ship(source: Path, name: str) -> None:
    weights, target = load_weights(source), shipped_weights(name)
    save_weights(target, weights.network, weights.architecture, weights.training, half=True)
    print(f"wrote {target}")


def ship_graph() -> None:
    network = load_weights(shipped_weights("fast")).network
    assert isinstance(network, MapNetwork)
    shipped_graph().write_bytes(trace_without_weights(network))
    print(f"wrote {shipped_graph()}")


if __name__ == "__main__":
    source, name = sys.argv[1:] or ("", "fast")
    if source:
        ship(Path(source), name)
    if name == "fast":
        ship_graph()
