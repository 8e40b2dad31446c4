# @package _global_
# Any Gymnasium environment with Box actions, by env.id. Assumes nothing about its rewards.
defaults:
  - override /task: reinforce
  - override /agent: sac_auto

epochs: 20
