_target_: shortcut.Network
