defaults:
  - sac_auto
  - _self_

name: xqc
policy_delay: 3
tau: 0.05
atoms: 64  # for how many returns each critic gives a probability
optimistic: false  # the actor climbs the critics' mean value, and not their lowest
