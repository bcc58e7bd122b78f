"""Writes the fuzzers' first inputs:  seeds.py DIRECTORY COMMAND READER...

Each reader gets a folder of files, and a dictionary of the words in them. Models are those that the
tests of the readers load, so a feature that has a test has a seed. ONNX's are from its own tests.
COMMAND is the `tenon` that writes bundles; it must be of the fuzzers' own build.
"""

import collections
import contextlib
import functools
import hashlib
import io
import itertools
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch

import tenon

TESTS = {
    "graph": ["test_parse"],
    "pt2": [
        "exported/test_exported",
        "exported/test_exported_errors",
        "exported/test_exported_loops",
        "exported/test_exported_older",
        "../quantised/test_exported_quantised",
    ],
    "torchscript": [
        "test_files_as_saved",
        "test_torchscript",
        "test_torchscript_language",
        "test_torchscript_quantised",
        "test_torchscript_state",
        "test_torchscript_versions",
    ],
}
# A longer input takes more time than it is worth.
LONGEST_SEED = 32 << 10
# Of those that one test loads: some load thousands that differ in one field.
SEEDS_FROM_A_TEST = 6


def loaded_by(tests):
    """What the tests give to `tenon.load` and `tenon.parse`."""
    by_test = collections.defaultdict(list)

    def recording(read):
        def record(source, **options):
            if isinstance(source, bytes) or (read is parse and isinstance(source, str)):
                by_test[os.environ["PYTEST_CURRENT_TEST"]].append(os.fsencode(source))
            return read(source, **options)

        return record

    load, parse = tenon.load, tenon.parse
    with mock.patch.multiple(tenon, load=recording(load), parse=recording(parse)):
        if pytest.main(["--quiet", *(f"tests/python/files/{name}.py" for name in tests)]):
            sys.exit("The tests that supply the seeds failed.")
    return [source for sources in by_test.values() for source in sources[:SEEDS_FROM_A_TEST]]


def entries_of(file):
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def without_remarks(fields):
    remarks = ("from_node", "nn_module_stack", "source_fn_stack", "torch_fn", "custom")
    return {name: value for name, value in fields.items() if name not in remarks}


def slimmed(file):
    """The archive without what Tenon never reads, and with nothing deflated."""
    slim = io.BytesIO()
    with zipfile.ZipFile(slim, "w") as archive:
        for name, content in entries_of(file).items():
            if name.endswith(".json"):
                with contextlib.suppress(ValueError, RecursionError):
                    document = json.loads(content, object_hook=without_remarks)
                    content = json.dumps(document, separators=(",", ":"))
            if not re.search(r"debug_pkl|sample_inputs|serialization_id", name):
                archive.writestr(zipfile.ZipInfo(name), content)
    return slim.getvalue()


def archives(tests):
    files = [file for file in loaded_by(tests) if len(file) < 1 << 20]
    return [slimmed(file) for file in files if zipfile.is_zipfile(io.BytesIO(file))]


@functools.cache
def scripts():
    """A trace also holds its example inputs, in a pickle of their own."""
    file, x = io.BytesIO(), torch.ones(1, 1)
    torch.jit.save(torch.jit.trace(torch.nn.LSTMCell(1, 1), (x, (x, x))), file)
    return [slimmed(file.getvalue()), *archives(TESTS["torchscript"])]


def graphs():
    paths = [*Path("examples").rglob("*.ir"), *Path("tests").rglob("*.ir")]
    return [path.read_bytes() for path in paths] + loaded_by(TESTS["graph"])


def onnx_models():
    """Two of ONNX's node tests for each set of operators, and a model with external data."""
    from onnx import TensorProto, helper
    from onnx.backend.test.loader import load_model_tests

    by_operators = collections.defaultdict(list)
    for test in load_model_tests(kind="node"):
        operators = frozenset(node.op_type for node in test.model.graph.node)
        by_operators[operators].append(test.model.SerializeToString())
    yield from (model for models in by_operators.values() for model in models[:2])
    weight = TensorProto(name="w", dims=[2], data_type=1, data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="weights")
    weight.external_data.add(key="offset", value="8")
    nodes = [helper.make_node("Twice", ["x"], ["y"], domain="own", by=2.0)]
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    function = helper.make_function("own", "Twice", ["a"], ["b"], body, [], ["by"])
    x, y = ([helper.make_tensor_value_info(name, 1, ["rows", 2])] for name in "xy")
    for weights in [], [weight], [helper.make_tensor("w", TensorProto.INT4, [3], [1, 2, 3])]:
        model = helper.make_model(
            helper.make_graph(nodes, "g", x, y, weights), functions=[function]
        )
        helper.set_model_props(model, {"key": "value"})
        yield model.SerializeToString()


def arrays():
    codes = ["?", "u1", "i1", "<i2", ">i4", "<i8", ">f2", "<f4", ">f8", "c8", "U2", "i1,i1"]
    shapes = [(), (0,), (3,), (2, 3), (1,) * 12]
    for code, shape, order, major in itertools.product(codes, shapes, "CF", (1, 2, 3)):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones(shape, code, order), version=(major, 0))
        yield file.getvalue()


def array_archives():
    contents = [{}, {"x": np.arange(3)}, {"a/b": np.ones((2, 3), "f2").T, "a/c": True, "d": "text"}]
    for save, named in itertools.product([np.savez, np.savez_compressed], contents):
        for by_position in [], [0.5, np.ones(0, ">i4")]:
            save(file := io.BytesIO(), *by_position, **named)
            yield file.getvalue()


def safetensors_files():
    dtypes = [torch.bool, torch.int64, torch.bfloat16, torch.complex64, torch.uint16]
    for dtype, shape in itertools.product(dtypes, [(), (0, 2), (2, 3)]):
        tensors = {"x": torch.ones(shape, dtype=dtype), "y": torch.ones(2)}
        yield safetensors.torch.save(tensors, {"format": "pt"})


def bundles(command, path):
    for rows, cpus in itertools.product(["4", "2..9"], [[], ["--cpu", "v2,aarch64"]]):
        inputs = ["--input", f"f32:{rows}x32"] * 2
        subprocess.run(
            [command, "compile", "tests/fuzz/bundle.ir", "-o", path, *inputs, *cpus], check=True
        )
        yield path.read_bytes()
    yield Path("tests/bundles/format-1.tenon").read_bytes()


def dictionary(seeds):
    words = set()
    for seed in seeds:
        text = b" ".join(entries_of(seed).values()) if seed.startswith(b"PK") else seed
        words.update(re.findall(rb"[A-Za-z_][\w.:]{2,40}", text))
    return b"".join(b'"%s"\n' % word for word in sorted(words))


def main(directory, command, readers):
    directory.mkdir(parents=True, exist_ok=True)
    makers = {
        "graph": graphs,
        "pt2": lambda: archives(TESTS["pt2"]),
        "torchscript": scripts,
        "pickle": scripts,
        "onnx": onnx_models,
        "npy": arrays,
        "npz": array_archives,
        "safetensors": safetensors_files,
        "bundle": lambda: bundles(command, directory / "bundle.tenon"),
    }
    for reader in readers:
        seeds = {seed for seed in makers[reader]() if len(seed) <= LONGEST_SEED}
        (directory / reader).mkdir(exist_ok=True)
        for seed in seeds:
            (directory / reader / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        (directory / f"{reader}.dict").write_bytes(dictionary(seeds))
        print(f"{reader}: {len(seeds)} seeds")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
