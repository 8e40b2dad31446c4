"""OpenCV 4's DNN module on a Darknet model. Prints the seconds that each row of INPUTS took.

python opencv_darknet.py CFG WEIGHTS INPUTS.npy [OUTPUTS.npy]

OUTPUTS gets the last image's candidates, as rows of x, y, w, h, objectness and the scores.
"""

import json
import sys
import time

import cv2
import numpy as np

cfg, weights, inputs, *outputs = sys.argv[1:]
network, seconds = cv2.dnn.readNetFromDarknet(cfg, weights), []
for row in np.load(inputs):
    start = time.perf_counter()
    network.setInput(row[None])
    found = network.forward(network.getUnconnectedOutLayersNames())
    seconds.append(time.perf_counter() - start)
for path in outputs:
    np.save(path, np.concatenate(found))
print(json.dumps(seconds))
