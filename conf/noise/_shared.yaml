steps: null  # T; null: 1000
zero_terminal_snr: false
betas: null  # a text or .npy file of your own betas, in place of the curve
