"""Handing a trained model to those who have no JAX. Nothing here knows a task."""
