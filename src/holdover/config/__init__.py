"""Configs: composed by Hydra from conf/, which has the defaults, and checked by a schema."""
