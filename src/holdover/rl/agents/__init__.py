"""One file for each built-in agent. Each imports public names only, so that it can be copied."""
