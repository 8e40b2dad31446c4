task: darknet
dialect: pjreddie
fit: letterbox
cfg: net.cfg
weights: net.weights
