"""Times the kernels of workloads.py through tenon.jit, beside eager PyTorch and Inductor."""

import argparse
import sys
from collections.abc import Iterable

import torch

from . import report, workloads
from .measure import Case, Row, kernel_case, measure
from .peers import PEERS
from .timing import settle_allocator


def positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above zero")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)

    def select(flag: str, names: Iterable[str]) -> None:
        choices = list(names)
        hint = f"any of {', '.join(choices)} (default: all)"
        parser.add_argument(
            flag, nargs="+", choices=choices, default=choices, metavar="NAME", help=hint
        )

    select("--kernels", workloads.KERNELS)
    select("--sizes", workloads.SIZES)
    select("--peers", PEERS)
    parser.add_argument(
        "--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2"
    )
    parser.add_argument("--rounds", type=positive, default=9, metavar="N", help="default: 9")
    return parser.parse_args()


def select_cases(options: argparse.Namespace) -> dict[str, list[Case]]:
    """The cases of each table, by its title."""
    tables = {}
    for size in options.sizes:
        rows, columns = workloads.SIZES[size]
        title = f"{size} ({rows} x {columns})"
        tables[title] = [kernel_case(name, size) for name in options.kernels]
    return tables


def measure_tables(options: argparse.Namespace) -> dict[str, list[Row]]:
    """Prints each table as soon as it is complete."""
    groups = select_cases(options)
    progress = report.Progress(len(options.threads) * sum(map(len, groups.values())))
    tables = {}
    for threads in options.threads:
        # Tenon runs its kernels on PyTorch's pool, so this governs every contender.
        torch.set_num_threads(threads)
        for group, cases in groups.items():
            title = f"{group}, {threads} thread{'' if threads == 1 else 's'}"
            rows = []
            for case in cases:
                progress.start(f"{title}: {case.name}")
                rows.append(measure(case, options.peers, options.rounds))
            progress.clear()
            print(report.table(title, rows, options.peers), flush=True)
            tables[title] = rows
    return tables


def main() -> int:
    options = parse_arguments()
    for peer in options.peers:
        if handicap := PEERS[peer].handicap():
            sys.exit(f"bench: refusing to run. {handicap}")
    settle_allocator()
    print(report.describe_run(options.rounds), flush=True)
    tables = measure_tables(options)
    if len(tables) > 1:
        print(report.summary(tables))
    return 1 if any(row.failure for rows in tables.values() for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
