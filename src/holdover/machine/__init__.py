"""The machine: its devices, the settings of this process, `bench` and `doctor`. Internal."""
