"""How each JAX primitive acts on NumPy arrays of handles."""

from jrbd._compiler.rules import arithmetic, control, decompositions, indexing, layout

RULES = arithmetic.RULES | layout.RULES | indexing.RULES | decompositions.RULES | control.RULES
"""A rule takes a `Call`, the operands and the parameters. A parameter that its signature lacks is refused."""
