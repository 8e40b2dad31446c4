# Later entries win: the experiment has the last word, before the command line.
defaults:
  - _self_
  - task: null
  - agent: null
  - model: null
  - data: null
  - noise: null
  - schedule: fixed
  - optimizer: adam
  - experiment: fetch_reach

seed: 0                    # all randomness follows from it, except the data's split
epochs: 10                 # how long to train; each epoch logs one row
batch_size: 256            # examples or transitions in an update
run_dir: null              # the run's folder; null: a new one below runs/
device: auto               # auto, cpu or gpu
threads: null              # XLA's CPU threads, for the whole process; null: one a core
precision: fp32            # fp32, bf16, or auto: whichever is faster; what is stored stays float32
matmul_precision: default  # a recent GPU rounds float32 factors to TF32; highest does not
deterministic: true        # false lets a GPU go faster, and no longer repeat its bits; a CPU always does
distributed: false         # true: processes that were started together, as by srun, share each batch; not for agents
profile: false             # true writes a trace of three warm iterations into the run's profile/

init_from: null        # another run, whose weights and buffers this one starts from
init_checkpoint: last  # which of that run's checkpoints: last, best or an epoch

best_by: null     # the metric that chooses the best checkpoint; null: the task's own
early_stop: null  # end after this many epochs in which that metric has not improved
metrics: {}       # NAME: {_target_: module.function, higher_is_better: true}
callbacks: []     # [{_target_: module.function}], each called after every epoch

checkpoint:
  every: 1  # epochs between checkpoints
  keep: 2   # how many of the latest stay beside the best, or all

eval:
  every: 1  # epochs between evaluations; the last epoch always gets one

hydra:  # only for sweeps
  sweep:
    dir: ""  # as run_dir, which may name it instead
  job:
    config:
      override_dirname:
        exclude_keys: [run_dir]
