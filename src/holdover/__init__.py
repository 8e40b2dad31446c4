"""Holdover."""
