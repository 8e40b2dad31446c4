"""The transformers library's side of pretrained_parity.py: HUB_ID IMAGES.npy LOGITS.npy."""

import sys

import numpy as np
import torch
from transformers import ResNetForImageClassification

if __name__ == "__main__":
    source, images, logits = sys.argv[1:]
    model = ResNetForImageClassification.from_pretrained(source).eval()
    with torch.no_grad():
        np.save(logits, model(torch.from_numpy(np.load(images))).logits.numpy())
