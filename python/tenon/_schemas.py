"""What PyTorch's schemas say of the operators in a file. This does not import PyTorch."""

import sys

from tenon._core import locks


def only_reads(name: str, position: int, keyword: str | None) -> bool:
    """Whether every overload of the operator is known to neither write this operand nor return a
    view of it. Nobody can have registered the operator before PyTorch is imported."""
    if sys.modules.get("torch") is None:
        return False
    with locks.importing:
        from tenon._bridge import private
    schemas = private.schemas_named(name)
    arguments = [
        argument
        for schema in schemas
        for index, argument in enumerate(schema.arguments)
        if (argument.name == keyword if keyword else index == position and not argument.kwarg_only)
    ]
    is_plain = bool(arguments) and not any(argument.alias_info for argument in arguments)
    return is_plain and all(map(private.declares_writes, schemas))
