"""What every task shares: state, the loop, the clock, checkpoints and devices. Internal."""
