defaults:
  - sac_auto
  - _self_

name: xqc
policy_delay: 3
tau: 0.015
atoms: 101  # for how many returns each critic gives a probability
