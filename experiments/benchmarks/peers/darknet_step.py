"""Training steps of Debian's libdarknet, driven by ctypes. Prints the seconds that each took.

    python darknet_step.py CFG WEIGHTS BATCH.npz STEPS TRAINED_WEIGHTS

BATCH holds `images` as (batch, channels, height, width), and `boxes` as rows of (class, x, y, w, h)
that are padded with -1. The cfg's `batch` must be their number.
"""

import ctypes
import json
import os
import sys
import time

import numpy as np

LIBRARY = "/usr/lib/darknet/libdarknet.so"
BOXES_AN_IMAGE = 90  # A [yolo] layer reads so many, unless its `max` says otherwise.
Floats = ctypes.POINTER(ctypes.c_float)


class Matrix(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_int), ("cols", ctypes.c_int), ("vals", ctypes.POINTER(Floats)))


class Data(ctypes.Structure):
    _fields_ = (
        *(("w", ctypes.c_int), ("h", ctypes.c_int), ("X", Matrix), ("y", Matrix)),
        *(("shallow", ctypes.c_int), ("num_boxes", ctypes.c_void_p), ("boxes", ctypes.c_void_p)),
    )


def matrix(array: np.ndarray) -> Matrix:
    rows = (Floats * len(array))(*(row.ctypes.data_as(Floats) for row in array))
    return Matrix(len(array), array[0].size, rows)


def main() -> None:
    cfg, weights, batch, steps, trained = sys.argv[1:]
    out = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The library prints a line for every layer.
    darknet = ctypes.CDLL(LIBRARY)
    darknet.load_network.restype = ctypes.c_void_p
    network = ctypes.c_void_p(darknet.load_network(cfg.encode(), weights.encode(), 1))
    with np.load(batch) as arrays:
        images, boxes = np.ascontiguousarray(arrays["images"], np.float32), arrays["boxes"]
    truths = np.zeros((len(images), BOXES_AN_IMAGE, 5), np.float32)
    for truth, rows in zip(truths, boxes, strict=True):
        real = rows[rows[:, 0] >= 0]
        truth[: len(real)] = np.roll(real, -1, axis=1)  # Darknet has the class last.
    data, seconds = Data(X=matrix(images), y=matrix(truths)), []
    for _ in range(int(steps)):
        start = time.perf_counter()
        darknet.train_network(network, data)
        seconds.append(time.perf_counter() - start)
    darknet.save_weights(network, trained.encode())
    print(json.dumps(seconds), file=out, flush=True)


if __name__ == "__main__":
    main()
