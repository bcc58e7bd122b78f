"""Checks that the header of a C `for` loop only counts or walks.

A condition joined on with && or || is easy to miss there. One that does not change belongs in an
`if` around the loop, and one that stops it early in an `if` in its body. Macros such as EACH
are exempt, since they are how a loop avoids writing the details of a walk.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ["cli", "python/native", "src", "tools", "tests"]

COMMENT = r"//.*|/\*[\s\S]*?\*/"
LITERAL = r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'"""
MACRO = r"#define(\\\n|.)*"
IGNORED = re.compile(f"{COMMENT}|{LITERAL}|{MACRO}")
# What lies between the two semicolons of a header.
LOOP_CONDITION = re.compile(r"\bfor \([^;]*;([^;]*);")


def complaints(source: Path) -> Iterator[str]:
    text = source.read_text(encoding="utf-8")
    code = IGNORED.sub(lambda match: "\n" * match[0].count("\n"), text)
    for loop in LOOP_CONDITION.finditer(code):
        if "&&" in loop[1] or "||" in loop[1]:
            line = code.count("\n", 0, loop.start()) + 1
            yield f"{source.relative_to(ROOT)}:{line}: move the && or || out of the loop's header"


def main() -> int:
    sources = sorted(source for folder in FOLDERS for source in (ROOT / folder).rglob("*.[ch]"))
    found = [complaint for source in sources for complaint in complaints(source)]
    print("\n".join(found) or f"{len(sources)} files have plain loop headers")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
