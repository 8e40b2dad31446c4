"""Readers that turn the logs of Holdover and of other tools into `RunLog`s."""
