# Searches the swept ranges with Optuna, and then runs the best trial on fresh seeds.
name: search
n_trials: 20    # how many settings are tried
n_jobs: 4       # trials in a round, which a launcher can run side by side
prune: true     # stops a trial that is behind half of the complete ones
fresh_seeds: 5  # on which the best trial runs again
seed: 0         # of the sampler
params: {}      # swept keys, as on the command line
