"""Hindsight experience replay, and the options that serve it alone."""
