"""Python's functions of numbers, by their names in a graph (src/ops/language/python_numbers.c)."""

import math
import operator
from collections.abc import Callable
from typing import Any

NUMBER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    f"python::{function.__name__.rstrip('_')}": function
    for function in (
        *(operator.neg, operator.abs, operator.add, operator.sub, operator.mul, operator.pow),
        *(operator.floordiv, operator.mod, operator.truediv, operator.lshift, operator.rshift),
        *(operator.and_, operator.or_, operator.xor),
        *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
        *(math.sqrt, math.trunc, math.floor, math.ceil, float),
    )
}
NUMBER_OPERATORS: dict[Any, str] = {function: name for name, function in NUMBER_FUNCTIONS.items()}
