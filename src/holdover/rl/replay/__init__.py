"""The replay buffer: a ring of transitions on the device, and priorities for drawing them."""
