"""Robots that need no files."""

from jrbd.robots._cartpole import cartpole
from jrbd.robots._go2 import go2
from jrbd.robots._panda import panda

__all__ = ["cartpole", "go2", "panda"]
