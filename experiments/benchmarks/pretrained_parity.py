"""Compares imported backbones with timm's and transformers', on a photograph and on noise.

    .venv/bin/python experiments/benchmarks/pretrained_parity.py PYTHON_WITH_TORCH [HUB_ID...]

Each runs at its own size and at another. Grad-CAM is compared too, for timm's ResNets.
"""

import argparse
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import jax
import numpy as np
from harness.commands import Peer
from harness.recording import record
from PIL import Image
from sklearn.datasets import load_sample_image

from holdover.models import load_pretrained
from holdover.models.explaining import grad_cam

SOURCES = (
    *("timm/resnet18.a1_in1k", "microsoft/resnet-50"),
    *("timm/convnext_atto.d2_in1k", "small-convnext"),
    *("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", "google/vit-base-patch16-224"),
    *("timm/vit_small_patch14_dinov2.lvd142m", "facebook/dinov2-small"),
)
OTHER_SIZE = (112, 336)  # Both sides are multiples of 14 and of 16.
TOLERANCES = {"outputs": 1e-4, "grad_cam": 1e-3}


def pixels(height: int, width: int) -> np.ndarray:
    photo = Image.fromarray(load_sample_image("flower.jpg")).resize((width, height))
    return np.stack([np.array(photo) / 255, np.random.default_rng(0).random((height, width, 3))])


def differences(torch: Peer, source: str, size: tuple[int, int], folder: Path) -> dict[str, float]:
    images = np.float32((pixels(*size) - 0.45) / 0.25)
    np.save(folder / "images.npy", images.transpose(0, 3, 1, 2).copy())
    is_made = source == "small-convnext"
    theirs = torch.ask(f"{source}:{folder}" if is_made else source, folder / "images.npy")
    found = load_pretrained(folder if is_made else source)
    model, method = found.model, None if found.model.num_classes else "features"
    ours = {"outputs": jax.jit(partial(model.apply, method=method))(found.variables, images)}
    if "grad_cam" in theirs:
        chosen = ours["outputs"].argmax(-1)
        heat = jax.jit(partial(grad_cam, model))(found.variables, images, chosen)
        ours["grad_cam"] = heat / heat.max((1, 2), keepdims=True)
    return {name: float(abs(ours[name] - np.array(theirs[name])).max()) for name in theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has timm and transformers")
    parser.add_argument("sources", nargs="*", default=SOURCES)
    python, sources = vars(parser.parse_args()).values()
    jax.config.update("jax_default_matmul_precision", "highest")  # A GPU's default is coarser.
    results = {}
    with closing(Peer(python, "torch_backbones.py")) as torch, tempfile.TemporaryDirectory() as tmp:
        for source in sources:
            for size in (518 if "dinov2" in source else 224,) * 2, OTHER_SIZE:
                name = "{} at {}x{}".format(source, *size)
                results[name] = differences(torch, source, size, Path(tmp))
                print(name, results[name], flush=True)
    record("pretrained_parity", results)
    if any(not gap <= TOLERANCES[kind] for own in results.values() for kind, gap in own.items()):
        raise SystemExit(f"a difference is past {TOLERANCES}")


if __name__ == "__main__":
    main()
