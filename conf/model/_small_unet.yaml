# For diffusion_digits. As an option of its own, it leaves no key behind when `model=` is swapped.
defaults:
  - unet
  - _self_

widths: [32, 32]
