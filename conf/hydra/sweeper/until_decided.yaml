# Adds seeds to the swept choices in rounds, until one choice has beaten all the others.
name: until_decided
min_seeds: 5        # of each choice, before the first look at the scores
seeds_per_round: 3  # for each choice that has not lost
max_seeds: 20       # the budget of each choice
params: {}          # swept keys, as on the command line
