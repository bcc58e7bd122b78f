"""Checks the layout of the source: what each file includes, and how large each folder is.

A folder may include itself, tenon.h, the folders that it points to, and whatever those may include.
Only src/os and cli/system.c may include the operating system's headers. Tests may include anything.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

ARROWS = {
    "include": [],
    "src/os": [],
    "src/base": ["include", "src/os"],
    "src/graph": ["src/base"],
    "src/prim": ["src/base"],
    "src/kernel": ["src/base"],
    "src/value": ["src/graph", "src/prim"],
    "src/ops": ["src/value"],
    "src/passes": ["src/ops"],
    "src/format": ["src/passes"],
    "src/trace": ["src/ops"],
    "src/fuse": ["src/prim", "src/kernel"],
    # Files directly in src/target are the interface. The rest of Tenon sees only those and the
    # interpreter, and the targets do not see each other.
    "src/target": ["src/prim", "src/kernel"],
    "src/target/interpreter": ["src/target"],
    "src/target/cpu": ["src/target"],
    "src/target/cuda": ["src/target"],
    "src/compile": ["src/trace", "src/fuse", "src/target"],
    "src/code": ["src/compile", "src/target/interpreter"],
    "src/run/link": ["src/code"],
    "src/run": ["src/run/link", "src/format"],
    "src/explain": ["src/run"],
    "src/api": ["src/run"],
    "cli": ["include"],
    "python": ["include"],
    "examples": ["include"],
}

# The library and the command may include these anywhere. Any other header from outside counts as
# the operating system's. elf.h only describes a file format.
PORTABLE_HEADER = re.compile(
    r"(assert|ctype|errno|fenv|float|inttypes|limits|math|setjmp|std[a-z]+|string|time)\.h"
    r"|(elf|getopt|jansson|libdeflate|minizip/\w+|pb_decode|sanitizer/\w+|xxhash|zlib)\.h"
)

SOURCE_FOLDERS = [
    "bench",
    "cli",
    "examples",
    "packaging",
    "python",
    "scripts",
    "src",
    "tests",
    "tools",
]
SOURCE_SUFFIXES = {".c", ".cpp", ".h", ".hpp", ".py", ".pyi", ".sh"}
MOST_FILES_IN_A_FOLDER = 24

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str | None:
    """The innermost folder of ARROWS that holds the file."""
    folders = (parent.as_posix() for parent in path.relative_to(ROOT).parents)
    return next((folder for folder in folders if folder in ARROWS), None)


def reachable(layer: str) -> set[str]:
    return {layer}.union(*(reachable(target) for target in ARROWS[layer]))


def resolve(name: str, source: Path) -> Path | None:
    """The file of ours that the compiler would find, or None for a system header."""
    for directory in (source.parent, ROOT / "include", ROOT / "src", ROOT / "cli"):
        header = (directory / name).resolve()
        if header.is_file() and header.is_relative_to(ROOT):
            return header
    return None


def must_be_portable(name: Path) -> bool:
    is_for_the_system = name.is_relative_to("src/os") or name == Path("cli/system.c")
    return name.parts[0] in ("src", "cli") and not is_for_the_system


def complaints(source: Path) -> Iterator[str]:
    name = source.relative_to(ROOT)
    layer = layer_of(source)
    if layer is None:
        yield f"{name}: its folder is in no layer; add it to ARROWS in scripts/check_includes.py"
        return
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
        match = INCLUDE.match(line)
        if not match:
            continue
        header = resolve(match[1], source)
        if header and layer_of(header) not in reachable(layer):
            yield f"{name}:{number}: {layer} may not include {header.relative_to(ROOT)}"
        if not header and must_be_portable(name) and not PORTABLE_HEADER.fullmatch(match[1]):
            yield f"{name}:{number}: only src/os and cli/system.c may include {match[1]}"


def oversized_folders() -> Iterator[str]:
    paths = (path for top in SOURCE_FOLDERS for path in (ROOT / top).rglob("*"))
    counts = Counter(path.parent for path in paths if path.suffix in SOURCE_SUFFIXES)
    for folder, count in sorted(counts.items()):
        if count > MOST_FILES_IN_A_FOLDER:
            name = folder.relative_to(ROOT)
            yield f"{name}: {count} source files, of {MOST_FILES_IN_A_FOLDER} allowed; divide it"


def main() -> int:
    tops = {layer.split("/")[0] for layer in ARROWS}
    sources = sorted(source for top in tops for source in (ROOT / top).rglob("*.[ch]"))
    found = [complaint for source in sources for complaint in complaints(source)]
    found += oversized_folders()
    print("\n".join(found) or f"{len(sources)} files follow the layout")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
