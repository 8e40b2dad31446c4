# @package _global_
# For diffusion_mnist. As an option of its own, it leaves no key behind when `noise=` is swapped.
noise:
  name: flow
  shift: 1.5
diffusion:
  times: logit_normal
