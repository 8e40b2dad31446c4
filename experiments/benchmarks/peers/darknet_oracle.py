"""Debian's libdarknet, driven by ctypes. It has a process of its own, since it can crash.

    python darknet_oracle.py CFG WEIGHTS INPUTS.npy OUTPUTS.npy

Each row of INPUTS is one call, and a recurrent network carries its state from one to the next.
It prints the seconds that each call took.
"""

import ctypes
import json
import os
import sys
import time

import numpy as np

LIBRARY = "/usr/lib/darknet/libdarknet.so"


def main() -> None:
    cfg, weights, inputs, outputs = sys.argv[1:]
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the library chatters on standard output
    darknet, floats = ctypes.CDLL(LIBRARY), ctypes.POINTER(ctypes.c_float)
    darknet.load_network.restype = ctypes.c_void_p
    darknet.network_predict.restype = floats
    network = ctypes.c_void_p(darknet.load_network(cfg.encode(), weights.encode(), 0))
    darknet.set_batch_network(network, 1)
    results, seconds = [], []
    for row in np.ascontiguousarray(np.load(inputs), np.float32):
        start = time.perf_counter()
        result = darknet.network_predict(network, row.ctypes.data_as(floats))
        seconds.append(time.perf_counter() - start)
        results.append(np.ctypeslib.as_array(result, (darknet.network_outputs(network),)).copy())
    np.save(outputs, results)
    print(json.dumps(seconds), file=out, flush=True)


if __name__ == "__main__":
    main()
