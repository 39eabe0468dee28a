"""The browser viewer, on viser."""
