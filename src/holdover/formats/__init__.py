"""Users' text files, tables and numbers, whichever program saved them. Nothing here needs JAX."""
