# For lenet_mnist. As an option of its own, it leaves no key behind when `schedule=` is swapped.
defaults:
  - piecewise
  - _self_

stepvalues: [200, 600, 800, 1000]
rates: [0.05, 0.028, 0.006, 0.001]
