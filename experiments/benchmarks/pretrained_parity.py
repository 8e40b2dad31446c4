"""Compares the logits of imported ResNets with PyTorch's, on photographs and on noise.

python experiments/benchmarks/pretrained_parity.py PYTHON_WITH_TORCH [HUB_ID_OR_FILE...]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from harness.recording import record
from PIL import Image
from sklearn.datasets import load_sample_images

from holdover.models import load_pretrained
from holdover.models.weights_file import read_weights

PEER = Path(__file__).parent / "peers" / "torch_resnet_logits.py"
TRANSFORMERS = PEER.with_name("transformers_resnet_logits.py")
SIDE, TOLERANCE = 224, 1e-4


def pixels() -> np.ndarray:
    """scikit-learn's two photographs, and two images of noise."""
    photos = [Image.fromarray(photo).resize((SIDE, SIDE)) for photo in load_sample_images().images]
    noise = np.random.default_rng(0).random((2, SIDE, SIDE, 3))
    return np.concatenate([np.array(photos) / 255, noise])


def torch_logits(python: str, source: str, images: np.ndarray) -> np.ndarray:
    tensors, config = read_weights(source)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("weights.npz", "images.npy", "logits.npy")]
        np.save(files[1], images.transpose(0, 3, 1, 2).copy())
        if config.get("model_type") == "resnet":
            subprocess.run([python, TRANSFORMERS, source, *files[1:]], check=True)
        else:
            np.savez(files[0], allow_pickle=False, **tensors)
            subprocess.run([python, PEER, *files], check=True)
        return np.load(files[2])


def compare(python: str, source: str) -> dict[str, Any]:
    found = load_pretrained(source)
    images = ((pixels() - found.mean) / found.std).astype(np.float32)
    ours = np.asarray(jax.jit(found.model.apply)(found.variables, images))
    theirs = torch_logits(python, source, images)
    return {
        "largest_difference": float(abs(ours - theirs).max()),
        "largest_logit": float(abs(theirs).max()),
        "classes": ours.argmax(axis=-1).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has PyTorch and transformers")
    defaults = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50"]
    parser.add_argument("sources", nargs="*", default=defaults)
    arguments = parser.parse_args()
    jax.config.update("jax_default_matmul_precision", "highest")  # a GPU's default is coarser
    results = {source: compare(arguments.python, source) for source in arguments.sources}
    for source, result in results.items():
        print(source, result)
    record("pretrained_parity", results)
    if not all(result["largest_difference"] <= TOLERANCE for result in results.values()):
        raise SystemExit(f"the logits differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
