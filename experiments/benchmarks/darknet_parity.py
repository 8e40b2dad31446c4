"""Debian's sample cfg files on random weights, beside Debian's darknet (apt-get install darknet).

    .venv/bin/python experiments/benchmarks/darknet_parity.py [CFG...]

The error is the largest difference over the largest value. The oracle gives only its last layer,
so it also runs on each cfg cut after every [yolo] and before a [softmax], which would hide a fault.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from harness.commands import PEERS
from harness.recording import record

from holdover.models.darknet.cfg import read_sections
from holdover.models.darknet.network import Darknet, flat
from holdover.models.darknet.shapes import Layer, infer_layers
from holdover.models.darknet.weights import read_weights

SAMPLES = Path("/usr/share/darknet/cfg")
NAMES = ("yolov1-tiny", "yolov3-tiny", "yolov3", "darknet19", "resnet18", "gru")


def write_random_weights(path: Path, layers: Sequence[Layer], rng: np.random.Generator) -> None:
    """At a scale that keeps every layer's output near 1."""
    with path.open("wb") as file:
        file.write(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
        for stored in (stored for layer in layers for stored in layer.stored):
            n, fan_in = stored.outputs, math.prod(stored.kernel)
            kernel = [rng.standard_normal(n * fan_in, "f4") / fan_in**0.5] if stored.kernel else []
            norm = [rng.uniform(0.8, 1.2, n), rng.normal(0, 0.1, n), rng.uniform(0.5, 1.5, n)]
            norm = norm if stored.has_norm else []
            rest = kernel + norm if len(stored.kernel) == 1 else norm + kernel
            for values in [rng.normal(0, 0.1, n * stored.has_bias), *rest]:
                file.write(values.astype("<f4").tobytes())


def ask_oracle(cfg: str, weights: Path, inputs: np.ndarray) -> np.ndarray:
    paths = [weights.with_name(name) for name in ("cut.cfg", weights.name, "in.npy", "out.npy")]
    paths[0].write_text(cfg)
    np.save(paths[2], inputs)
    command = [sys.executable, PEERS / "darknet_oracle.py", *paths]
    subprocess.run(command, check=True, capture_output=True)
    return np.load(paths[3])


def errors(cfg: str, folder: Path) -> dict[str, float]:
    """By the name of each layer that was compared."""
    rng, layers = np.random.default_rng(0), infer_layers(read_sections(cfg, "cfg"), "pjreddie")
    write_random_weights(weights := folder / "random.weights", layers, rng)
    variables, model = read_weights(weights, layers), Darknet(layers, "pjreddie")
    steps = 5 if any(layer.kind == "gru" for layer in layers) else 1
    inputs = rng.random((steps, *layers[0].shape), "f4")
    outputs = jax.jit(lambda v, x, states: model.apply(v, x[None], states, method="outputs"))
    ours, states = [], None
    for x in inputs:
        each, states = outputs(variables, x, states)
        ours.append(each)
    found, lines = {}, cfg.splitlines()
    for index, (layer, after) in enumerate(zip(layers[1:], [*layers[2:], None], strict=True)):
        if after is None or layer.kind == "yolo" or after.kind == "softmax":
            cut = "\n".join(lines[: after.line - 1] if after else lines) + "\n"
            theirs = ask_oracle(cut, weights, flat(inputs))
            mine = np.concatenate([flat(np.asarray(step[index])) for step in ours])
            found[layer.name] = float(f"{abs(mine - theirs).max() / abs(theirs).max():.2g}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfgs", nargs="*", type=Path)
    given, results = parser.parse_args().cfgs, {}
    for path in given or [SAMPLES / f"{name}.cfg" for name in NAMES]:
        with tempfile.TemporaryDirectory() as folder:
            results[path.stem] = errors(path.read_text(), Path(folder))
        print(path.stem, results[path.stem], flush=True)
    if not given:
        record("darknet_parity", {"relative_error": results})
    if not all(error < 1e-4 for each in results.values() for error in each.values()):
        raise SystemExit("a layer differs from the oracle by 1e-4 or more")


if __name__ == "__main__":
    main()
