"""Times Tenon beside its peers, and beside what the machine allows."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from . import chart, printing, serving_workloads, workloads
from .measure import Row, kernel_case, model_case
from .narrow import encoders
from .peers import PEERS
from .sections import (
    command,
    decoding,
    encoder,
    first_result,
    floors,
    lengths,
    narrow,
    onnx_files,
    operators,
    product,
    requests,
    resident,
    streaming,
    training,
    voice,
    widening,
)
from .settings import DEFAULT_WIDENING, HUGE_PAGES, NEVER_WIDEN, NO_DISK_CACHE
from .tables import Table, measure_tables
from .timing import settle_allocator

# The sections whose rows --rows names.
ROWS: dict[str, Sequence[Any]] = {
    "serving": list(map(model_case, serving_workloads.MODELS)),
    "operators": operators.FAMILIES,
    "narrow": encoders.CASES,
    "decoding": decoding.CASES,
    "resident": resident.CASES,
    "requests": requests.CASES,
    "streaming": streaming.CASES,
    "onnx": onnx_files.CASES,
}


def positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above zero")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)

    def select(flag: str, names: Iterable[str], default: str = "all") -> None:
        hint = f"any of {', '.join(names)} (default: {default})"
        parser.add_argument(flag, nargs="+", choices=list(names), metavar="NAME", help=hint)

    select("--sections", SECTIONS, "those that the next four flags narrow, or else all")
    select("--kernels", workloads.KERNELS)
    select("--sizes", workloads.SIZES)
    select("--models", workloads.MODELS)
    select("--rows", [case.name for cases in ROWS.values() for case in cases])
    select("--peers", PEERS)
    parser.add_argument(
        "--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2"
    )
    parser.add_argument("--rounds", type=positive, default=9, metavar="N", help="default: 9")
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the first thread count's ratios, as SVG"
    )
    options = parser.parse_args()
    narrowed = {"kernels": options.kernels or options.sizes, "models": options.models}
    for section, cases in ROWS.items():
        narrowed[section] = options.rows and chosen_rows(options, cases)
    options.sections = options.sections or list(filter(narrowed.get, SECTIONS)) or list(SECTIONS)
    options.peers = options.peers or list(PEERS)
    return options


def kernel_tables(options: argparse.Namespace) -> Iterator[Table]:
    peers = [peer for peer in options.peers if PEERS[peer].runs_kernels]
    for size in options.sizes or workloads.SIZES:
        rows, columns = workloads.SIZES[size]
        cases = [kernel_case(name, size) for name in options.kernels or workloads.KERNELS]
        title, label = f"{size} ({rows} x {columns})", f"kernels, {rows} x {columns}"
        yield Table(title, cases, peers, printing.speedup_table, label=label)
        if size == "memory":
            title, label = f"{title}, with huge pages for all", "the same, huge pages for all"
            yield Table(
                title, cases, peers, printing.speedup_table, variables=HUGE_PAGES, label=label
            )


def model_tables(options: argparse.Namespace) -> Iterator[Table]:
    names = options.models or workloads.MODELS
    peers = [peer for peer in options.peers if PEERS[peer].runs_models]
    for title, small in ("small models", True), ("large models", False):
        cases = [model_case(name) for name in names if (name in workloads.SMALL_MODELS) == small]
        if cases:
            yield Table(title, cases, peers, printing.model_table, label=title)


def product_tables(options: argparse.Namespace) -> Iterator[Table]:
    peers = [peer for peer in options.peers if peer == "eager"]
    yield Table("matrix product", [product.product_case()], peers, product.table)


def voice_tables(options: argparse.Namespace) -> Iterator[Table]:
    peers = [peer for peer in options.peers if peer in voice.PEERS]
    yield Table("silero_vad.jit, per chunk", voice.CASES, peers, voice.table, voice.measure)


def training_tables(options: argparse.Namespace) -> Iterator[Table]:
    peers = [peer for peer in options.peers if peer in training.PEERS]
    yield Table("a step of training", training.CASES, peers, training.table, training.measure)


def chosen_workloads(options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The kernels and the models of a section that has both. Naming one kind drops the other."""
    if options.kernels or options.models:
        return options.kernels or [], options.models or []
    return list(workloads.KERNELS), list(workloads.MODELS)


def floor_tables(options: argparse.Namespace) -> Iterator[Table]:
    kernels, models = chosen_workloads(options)
    if kernels:
        title = "a warm call of a graph with one element"
        yield Table(
            title, floors.CALL_CASES, [], floors.call_table, floors.measure_call, most_threads=1
        )
        for size in options.sizes or workloads.SIZES:
            cases = [kernel_case(name, size) for name in kernels]
            title = f"{size} kernels from C, into the caller's buffers"
            yield Table(title, cases, [], floors.table, floors.measure_kernel, most_threads=1)
    if cases := list(map(model_case, models)):
        title = "models beside their floors"
        yield Table(title, cases, [], floors.table, floors.measure_model, most_threads=1)


def shape_tables(options: argparse.Namespace) -> Iterator[Table]:
    kernels, models = chosen_workloads(options)
    if encoder.NAME in models:
        title = f"{encoder.NAME}.pt2 at new lengths"
        yield Table(title, [lengths.CASE], [], lengths.table, lengths.measure)
        cases = list(map(widening.length_case, widening.LENGTHS))
        title = f"{encoder.NAME}.pt2, widened"
        yield Table(title, cases, [], widening.table, widening.measure)
    if kernels:
        cases = list(map(widening.kernel_case, kernels))
        title = f"kernels at {widening.SIZE} size, widened"
        yield Table(title, cases, [], widening.table, widening.measure)


def start_tables(options: argparse.Namespace) -> Iterator[Table]:
    kernels, models = chosen_workloads(options)
    peers = [peer for peer in options.peers if peer == first_result.INDUCTOR]
    for kind, names in ("kernel", kernels), ("model", models):
        if cases := [first_result.Case(name, kind == "model") for name in names]:
            title = f"first result of a {kind}, with empty caches"
            yield Table(title, cases, peers, first_result.table, first_result.measure)
    if encoder.NAME in models:
        peers = [peer for peer in options.peers if peer == command.EAGER]
        title = f"a process that runs {encoder.NAME}.pt2"
        yield Table(title, [command.CASE], peers, command.table, command.measure)


def chosen_rows(options: argparse.Namespace, cases: Sequence[Any]) -> list[Any]:
    return [case for case in cases if not options.rows or case.name in options.rows]


def serving_tables(options: argparse.Namespace) -> Iterator[Table]:
    peers = [peer for peer in options.peers if peer in ("eager", "onnxruntime", "openvino")]
    if cases := chosen_rows(options, ROWS["serving"]):
        yield Table("serving", cases, peers, printing.model_table)
        title = "serving beside its floors"
        yield Table(title, cases, [], floors.table, floors.measure_model, most_threads=1)


def operator_tables(options: argparse.Namespace) -> Iterator[Table]:
    for family in chosen_rows(options, operators.FAMILIES):
        yield Table(family.name, family.cases(), ["eager"], operators.table)


def narrow_tables(options: argparse.Namespace) -> Iterator[Table]:
    """On a CPU with no instructions for bfloat16, those rows run only if they are named."""
    for precision, able in narrow.PEERS.items():
        cases = [x for x in chosen_rows(options, encoders.CASES) if x.precision == precision]
        peers = [peer for peer in options.peers if peer in able]
        if cases and (precision != encoders.BFLOAT16 or options.rows or narrow.has_bfloat16()):
            yield Table(f"models in {precision}", cases, peers, narrow.table, narrow.measure)


def decoding_tables(options: argparse.Namespace) -> Iterator[Table]:
    peers = [peer for peer in options.peers if peer == decoding.LLAMA]
    if cases := chosen_rows(options, decoding.CASES):
        yield Table("decoding SmolLM2-135M", cases, peers, decoding.table, decoding.measure)


def resident_tables(options: argparse.Namespace) -> Iterator[Table]:
    if cases := chosen_rows(options, resident.CASES):
        title = "SmolLM2-135M after its first calls"
        yield Table(title, cases, [], resident.table, resident.measure, most_threads=1)


def request_tables(options: argparse.Namespace) -> Iterator[Table]:
    if cases := chosen_rows(options, requests.CASES):
        title = "a model's own methods, on requests of new lengths"
        yield Table(title, cases, ["eager"], requests.table, requests.measure, DEFAULT_WIDENING)


def streaming_tables(options: argparse.Namespace) -> Iterator[Table]:
    peers = [peer for peer in options.peers if peer == decoding.LLAMA]
    if cases := chosen_rows(options, streaming.CASES):
        title = "SmolLM2-135M in int4, from a file"
        yield Table(title, cases, peers, streaming.table, streaming.measure)


def onnx_tables(options: argparse.Namespace) -> Iterator[Table]:
    peers = [peer for peer in options.peers if peer == onnx_files.PEER]
    cases, table = chosen_rows(options, onnx_files.CASES), printing.speedup_table
    if cases:
        yield Table("published ONNX files", cases, peers, table, onnx_files.measure)
    if encoders := [case for case in cases if case.name in onnx_files.ENCODERS]:
        title = "ONNX files, on sentences of new lengths"
        yield Table(title, encoders, peers, table, onnx_files.measure_stream, DEFAULT_WIDENING)
    if cases:
        title = "ONNX files, to the first result with a warm disk cache"
        yield Table(title, cases, peers, table, onnx_files.measure_start)


SECTIONS = {
    "kernels": kernel_tables,
    "models": model_tables,
    "serving": serving_tables,
    "operators": operator_tables,
    "product": product_tables,
    "floors": floor_tables,
    "voice": voice_tables,
    "training": training_tables,
    "shapes": shape_tables,
    "start": start_tables,
    "narrow": narrow_tables,
    "decoding": decoding_tables,
    "resident": resident_tables,
    "requests": request_tables,
    "streaming": streaming_tables,
    "onnx": onnx_tables,
}


def main() -> int:
    options = parse_arguments()
    tables = [table for section in options.sections for table in SECTIONS[section](options)]
    for peer in {peer for table in tables for peer in table.peers}:
        if handicap := PEERS[peer].handicap():
            sys.exit(f"bench: refusing to run. {handicap}")
    # The sections that measure widening, or the disk cache, ask for it themselves.
    os.environ.update(NEVER_WIDEN | NO_DISK_CACHE)
    settle_allocator()
    print(printing.describe_run(options.rounds), flush=True)
    runs = [list(measure_tables(tables, threads, options.rounds)) for threads in options.threads]
    results = {title: rows for run in runs for _, title, rows in run}
    compared = {title: rows for title, rows in results.items() if any(map(Row.speedup, rows))}
    if len(compared) > 1:
        print(printing.summary(compared))
    if options.chart:
        ratios = {table.label: [x.speedup() or 0 for x in rows] for table, _, rows in runs[0]}
        drawn = {label: values for label, values in ratios.items() if label and all(values)}
        machine = f"{printing.describe_cpu()}; threads: {options.threads[0]}"
        options.chart.write_text(chart.draw(drawn, machine))
    return 1 if any(row.failed for rows in results.values() for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
