"""Put a trained network into the package, in float16: python scripts/ship_weights.py FILE NAME"""

import sys
from pathlib import Path

from dehaze_nb.weights import load_weights, save_weights, shipped_weights

if __name__ == "__main__":
    source, name = sys.argv[1:]
    weights = load_weights(Path(source))
    target = shipped_weights(name)
    save_weights(target, weights.network, weights.architecture, weights.training, half=True)
    print(f"wrote {target}")
