"""Gymnasium environments: making them, describing their spaces, and playing episodes."""
