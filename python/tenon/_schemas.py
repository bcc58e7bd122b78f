"""What PyTorch's schemas say of the operators in a file. This does not import PyTorch."""

import sys
from typing import Any


def only_reads(name: str, position: int, keyword: str | None) -> bool:
    """Whether every overload of the operator is known to neither write this operand nor return a
    view of it. Nobody can have registered the operator before PyTorch is imported."""
    torch = sys.modules.get("torch")
    schemas = torch._C._jit_get_schemas_for_operator(name) if torch else []
    arguments = [
        argument
        for schema in schemas
        for index, argument in enumerate(schema.arguments)
        if (argument.name == keyword if keyword else index == position and not argument.kwarg_only)
    ]
    is_plain = bool(arguments) and not any(argument.alias_info for argument in arguments)
    return is_plain and all(map(declares_writes, schemas))


def declares_writes(schema: Any) -> bool:
    """A schema that was inferred from a C++ function says nothing of what that writes."""
    name = f"{schema.name}.{schema.overload_name}".rstrip(".")
    return "kind: CONSERVATIVE" not in sys.modules["torch"]._C._dispatch_dump(name)
