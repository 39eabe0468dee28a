"""Reads robots from files, through the `Builder`."""
