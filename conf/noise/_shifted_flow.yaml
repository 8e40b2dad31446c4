# For diffusion_mnist. As an option of its own, it leaves no key behind when `noise=` is swapped.
defaults:
  - flow
  - _self_

shift: 1.5
