"""Calls of single operators, as lines of Python. Each module has FAMILIES of lines, and the
OPERANDS that they may name."""
