_target_: my_parts.three_critics
gamma: 0.9
