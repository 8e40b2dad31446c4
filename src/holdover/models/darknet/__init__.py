"""Darknet's models: cfg text -> sections -> layers of known shape -> a Flax model and weights."""
