steps: null               # the number of timesteps, T; null: 1000
zero_terminal_snr: false  # rescale the schedule so that its last step is pure noise
betas: null               # a text or .npy file of your own betas, in place of the curve
