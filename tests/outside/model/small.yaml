_target_: my_parts.SmallNet
widths: [16]
