"""Distances and contact points of a robot's shapes."""
