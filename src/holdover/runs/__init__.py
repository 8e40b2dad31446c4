"""The run folder and its format. Internal; imports no JAX."""
