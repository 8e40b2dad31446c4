"""OpenCV 4's DNN module on a Darknet model. Prints the seconds that each row of INPUTS took.

python opencv_darknet.py CFG WEIGHTS INPUTS.npy
"""

import json
import sys
import time

import cv2
import numpy as np

cfg, weights, inputs = sys.argv[1:]
network, seconds = cv2.dnn.readNetFromDarknet(cfg, weights), []
for row in np.load(inputs):
    start = time.perf_counter()
    network.setInput(row[None])
    network.forward(network.getUnconnectedOutLayersNames())
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
