"""PyTorch's side of pretrained_parity.py. It reads "SOURCE IMAGES.npy", and answers with outputs.

SOURCE is a hub id, or `small-convnext:FOLDER`, which saves a random ConvNeXt there.
"""

import json
import sys
from functools import lru_cache
from typing import Any

import numpy as np
import torch


@lru_cache(maxsize=1)
def network(source: str) -> Any:
    if source.startswith("timm/"):
        import timm

        any_size = {"dynamic_img_size": True} if "vit" in source else {}
        return timm.create_model(f"hf-hub:{source}", pretrained=True, **any_size).eval()
    import transformers

    if source.startswith("small-convnext:"):
        shape = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 2, 1, 1]}
        config = transformers.ConvNextConfig(**shape, num_labels=10)
        model = transformers.ConvNextForImageClassification(config).eval()
        torch.manual_seed(0)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        model.save_pretrained(source.partition(":")[2])
        return model
    (name,) = transformers.AutoConfig.from_pretrained(source).architectures
    return getattr(transformers, name).from_pretrained(source).eval()


def outputs(model: Any, images: torch.Tensor) -> torch.Tensor:
    """The logits, or the features of a network without a head."""
    any_size = {"interpolate_pos_encoding": True} if type(model).__name__.startswith("ViT") else {}
    with torch.no_grad():
        result = model(images, **any_size)
    return result if torch.is_tensor(result) else result.get("logits", result.get("pooler_output"))


def grad_cam(model: Any, images: torch.Tensor) -> torch.Tensor:
    """Selvaraju et al. 2017, for a ResNet's last stage and each image's most likely class."""
    maps = model.forward_features(images)
    (gradient,) = torch.autograd.grad(model.forward_head(maps).amax(1).sum(), maps)
    heat = (gradient.mean((2, 3), keepdim=True) * maps).sum(1).relu().detach()
    return heat / heat.amax((1, 2), keepdim=True)


if __name__ == "__main__":
    for line in sys.stdin:
        source, file = line.split()
        model, images = network(source), torch.from_numpy(np.load(file))
        reply = {"outputs": outputs(model, images).tolist()}
        if source.startswith("timm/resnet"):
            reply["grad_cam"] = grad_cam(model, images).tolist()
        print(json.dumps(reply), flush=True)
