# Our defaults for the launcher of this name, in place of its plugin's.
timeout_min: 43200  # 30 days: nobody is waiting for this machine
