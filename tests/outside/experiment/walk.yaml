# @package _global_
task:
  _target_: my_tasks.WALK

epochs: 5
