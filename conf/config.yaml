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

seed: 0
epochs: 10
batch_size: 256
run_dir: null         # null: a new folder below runs/
device: auto          # auto, cpu or gpu
threads: null         # of XLA on the CPU, for the whole process; null: one a core
precision: fp32       # or bf16; parameters and buffers stay float32
matmul_precision: default  # a recent GPU rounds float32 factors to TF32; highest does not
deterministic: false  # true makes a GPU repeat its bits; a CPU always does
profile: false        # true writes a trace of three warm iterations into the run's profile/

init_from: null       # another run, whose weights and buffers this one starts from
init_checkpoint: last # of that run: last, best or an epoch

best_by: null         # the metric that chooses the best checkpoint; null: the task's own
early_stop: null      # end after this many epochs in which that metric has not improved
metrics: {}           # NAME: {_target_: module.function, higher_is_better: true}
callbacks: []         # [{_target_: module.function}], each called after every epoch

checkpoint:
  every: 1  # epochs
  keep: 2   # how many of the latest stay beside the best, or all

eval:
  every: 1  # epochs; the last is always evaluated

hydra:  # only for sweeps
  sweep:
    dir: ""  # as run_dir, which may name it instead
  job:
    config:
      override_dirname:
        exclude_keys: [run_dir]
