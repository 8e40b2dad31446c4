# @package _global_
task:
  _target_: toy.SPEC

epochs: 2
x: 0.0
jitter: 1.0
bonus: 0.0
act: nothing
size: [1]
