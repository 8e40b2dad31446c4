# Our defaults for the launcher of this name, in place of its plugin's.
# A job that runs out of time saves, queues again and carries on, so short slices cost little.
timeout_min: 240
max_num_timeout: 20
cpus_per_task: 4
mem_gb: 16
