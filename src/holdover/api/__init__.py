"""Turns a config into objects, and runs them. Use it through `holdover`'s top-level names."""
