"""Checks the layout of the Python package, as check_includes.py does for the C source.

1. A folder imports only itself and the folders before it in ROOMS, and the first two not PyTorch.
2. No modules import each other in a circle. An import inside a function counts like any other.
3. Only `_bridge/private.py` names anything private to PyTorch, and it has all that others ask for.
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "python" / "tenon"
PRIVATE = "tenon._bridge.private"

# The files directly in the package come after all of these. They are the public API.
ROOMS = ["_core", "_text", "_bridge", "_script", "_follow", "_record", "_dynamo"]

# Any other name that starts with an underscore, and that no class of ours has, is taken to be
# PyTorch's. These are not: Python's own, one of transformers, and the names of ATen operators and
# of TorchScript's fields, which saved files have too.
NOT_PRIVATE = re.compile(
    r"_(make|replace|getframe|is_owned|at_fork_reinit|SimpleCData|compile|thread|queue|py_warnings)"
    r"|_frozen_importlib\w*|_ns|_can_compile_fullgraph"
    r"|_(unsafe\w*|upsample\w*|fused_sdp_choice|forward|backward|enabled)"
)


def module_name(path: Path) -> str:
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def rank(module: str) -> int:
    room = module.split(".")[1]
    return ROOMS.index(room) if room in ROOMS else len(ROOMS)


def imports(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """The line and the dotted name of everything that is imported."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.lineno, f"{node.module}.{alias.name}") for alias in node.names)


def source_of(name: str, modules: dict[str, ast.Module]) -> str | None:
    """The module of ours that an import of the name runs. The extension imports nothing."""
    if not name.startswith("tenon") or name.startswith("tenon._native"):
        return None
    owner = name.rpartition(".")[0]
    return next((x for x in (name, owner) if x in modules), "tenon.__init__")


def is_attribute_of(node: ast.AST, variable: str) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) == variable


def own_attributes(tree: ast.Module) -> Iterator[str]:
    """The methods of its classes, and the attributes that they assign."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for item in node.body:
                if isinstance(item, ast.FunctionDef):
                    yield item.name
                elif isinstance(item, ast.AnnAssign):
                    yield ast.unparse(item.target)
        elif isinstance(node, ast.keyword) and node.arg:  # as in `vars(self).update(_name=...)`
            yield node.arg
        elif is_attribute_of(node, "self") and isinstance(node.ctx, ast.Store):
            yield node.attr


def private_names(tree: ast.Module, own: set[str]) -> Iterator[tuple[int, str]]:
    """Those in imports, in attributes, and in strings that `getattr` or a table might use."""
    yield from ((line, name) for line, name in imports(tree) if re.match(r"torch.*\._", name))
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not ast.unparse(node.value).endswith("aten"):
            name = node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            name = node.value
        else:
            continue
        is_private = re.fullmatch(r"(torch[\w.]*\.)?_[a-z][\w.]*", name)
        if is_private and name not in own and not NOT_PRIVATE.fullmatch(name):
            yield node.lineno, name


def offered_names(private: ast.Module) -> Iterator[str]:
    """mypy lets any name through, because the module has a `__getattr__` for its LATE_NAMES."""
    for node in private.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target)
        elif isinstance(node, ast.Assign):
            yield (name := ast.unparse(node.targets[0]))
            if name == "LATE_NAMES":
                yield from (x for names in ast.literal_eval(node.value).values() for x in names)


def complaints(modules: dict[str, ast.Module]) -> Iterator[str]:
    others = {module: tree for module, tree in modules.items() if module != PRIVATE}
    own = {name for tree in others.values() for name in own_attributes(tree)}
    offered = set(offered_names(modules[PRIVATE]))
    graph: dict[str, set[str]] = {module: set() for module in modules}
    for module, tree in modules.items():
        path = f"python/{module.replace('.', '/')}.py"
        for line, name in imports(tree):
            source = source_of(name, modules)
            graph[module].update([source] if source else [])
            is_too_late = source and rank(source) > rank(module)
            if is_too_late or (rank(module) <= 1 and name.partition(".")[0] == "torch"):
                yield f"{path}:{line}: its folder may not import {name}"
        if module == PRIVATE:
            continue
        for line, name in private_names(tree, own):
            yield f"{path}:{line}: {name} is private to PyTorch; name it in _bridge/private.py"
        for node in ast.walk(tree):
            if is_attribute_of(node, "private") and node.attr not in offered:
                yield f"{path}:{node.lineno}: _bridge/private.py has no {node.attr}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"a circle of imports: {' -> '.join(reversed(error.args[1]))}"


def main() -> int:
    paths = sorted(PACKAGE.rglob("*.py"))
    modules = {module_name(path): ast.parse(path.read_text(encoding="utf-8")) for path in paths}
    found = list(complaints(modules))
    print("\n".join(found) or f"{len(modules)} modules follow the layout")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
