"""What loading a large model costs, with its file copied and with it mapped.

    python -m bench.loading [--threads N] [MODEL.pt2 ...]

With no file, it downloads distilgpt2 and MiniLM from Hugging Face, and exports them. Each figure is
the median of several new processes, which find the file in the page cache.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2")
TOKENS = 32
PROCESSES = 9
HEADING = "| Model | File | Threads | Loading | CPU time | To the first result | Private memory |"

_SCRIPT = r"""
import json, re, sys, time, numpy, tenon
path, way, tokens = sys.argv[1:]
start, cpu_start = time.perf_counter(), time.process_time()
model = tenon.load(path, mmap=way == "mapped")
loaded, cpu = time.perf_counter(), time.process_time() - cpu_start
model(numpy.ones((1, int(tokens)), numpy.int64))
end = time.perf_counter()
private = int(re.search(r"RssAnon:\s*(\d+)", open("/proc/self/status").read())[1]) / 1024
print(json.dumps([1e3 * (loaded - start), 1e3 * cpu, 1e3 * (end - start), private]))
"""


def export(name: str, path: Path) -> Path:
    import torch
    import transformers

    from .workloads import FirstOutput

    inner = transformers.AutoModel.from_pretrained(name)
    inner.config.use_cache = False
    with torch.no_grad():
        example = (torch.ones(1, TOKENS, dtype=torch.int64),)
        module = FirstOutput(inner).eval()  # type: ignore[no-untyped-call]
        torch.export.save(torch.export.export(module, example), path)
    return path


def measure(path: Path, ways: list[str], variables: dict[str, str]) -> dict[str, list[float]]:
    """The ways take turns. Their first turn fills the disk cache, and does not count."""
    samples: dict[str, list[list[float]]] = {way: [] for way in ways}
    for _ in range(1 + PROCESSES):
        for way in ways:
            command = [sys.executable, "-c", _SCRIPT, str(path), way, str(TOKENS)]
            output = subprocess.check_output(command, env=os.environ | variables)
            samples[way].append(json.loads(output))
    return {
        way: [statistics.median(column) for column in zip(*rows[1:], strict=True)]
        for way, rows in samples.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loading", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help=f"models of 1 x {TOKENS} token ids")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = arguments.files or [
            export(name, Path(folder, f"{Path(name).name}.pt2")) for name in MODELS
        ]
        print(HEADING)
        print("|---|---|--:|--:|--:|--:|--:|")
        for path in paths:
            name = f"{path.stem}, {path.stat().st_size / 2**20:.0f} MiB"
            for threads in arguments.threads:
                variables = {
                    "OPENBLAS_NUM_THREADS": "1",
                    "TENON_NUM_THREADS": str(threads),
                    "TENON_CACHE_DIR": f"{folder}/cache",
                }
                for way, row in measure(path, ["copied", "mapped"], variables).items():
                    figures = "{:.0f} ms | {:.0f} ms | {:.0f} ms | {:.0f} MiB".format(*row)
                    print(f"| {name} | {way} | {threads} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
