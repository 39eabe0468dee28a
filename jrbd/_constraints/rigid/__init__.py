"""Contacts and loops that hold exactly."""
