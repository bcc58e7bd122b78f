"""What a capture cannot follow is refused at the user's line, unless it reaches no result."""

import collections
import concurrent.futures
import contextlib
import datetime
import logging
import math
import os
import queue
import random
import secrets
import subprocess
import sysconfig
import threading
import time
import uuid

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tenon
from jit_support import captures, module_from

NAMES = {
    module.__name__: module
    for module in (collections, contextlib, datetime, logging, math, os, queue, random, secrets)
} | {"threading": threading, "time": time, "uuid": uuid, "np": np, "torch": torch, "F": F}
PRELUDE = """\
from random import random as imported
from time import perf_counter
own, numpys, hidden, kept = random.Random(1), np.random.default_rng(1), (random.Random(1),), []
generator, buffer = torch.Generator(), torch.zeros(3)
def draw(): return int(random.random() * 9)
def f(x):
"""
FIRST_LINE = PRELUDE.count("\n") + 1


@pytest.fixture(scope="module")
def pool():
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        yield executor


def program(body, **names):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return module_from(PRELUDE + lines, NAMES | names)


def is_refused(body, reason, **names):
    """The line at fault is the last, or the one that is marked."""
    lines = body.split("\n")
    at_fault = next((i for i, line in enumerate(lines) if line.endswith("#")), len(lines) - 1)
    x = torch.tensor([1.0, 2, 3])
    with pytest.raises(
        tenon.CaptureError, match=rf"^program\.py:{FIRST_LINE + at_fault}: .*{reason}"
    ):
        tenon.jit(program(body, **names).f)(x)
    assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "body",
    [
        "return x * random.random()",
        "return random.uniform(0, 1) + x",
        "return x * imported()",
        "return x * own.gauss(0, 1)",
        "return x * hidden[0].random()",
        "return x * random.Random().random()",
        "return x * random.SystemRandom().random()",
        "import random as local\nreturn x * local.random()",
        "return x if random.random() < 0.001 else -x",
        "p = random.random()\nif p > 2: #\n    return x\nreturn -x",
        "return x[random.randrange(3)]",
        "return x[: random.randint(1, 3)]",
        "return x.roll(random.randint(0, 2))",
        "return F.dropout(x, random.random())",
        "return x * [1, 2][random.randint(0, 1)]",
        "return x * math.exp(random.random())",
        "return x * draw()",
        "n = int(random.random() * 9)\nreturn x * n",
        "return x * float(f'{random.random():.1f}')",
        "return random.choice([x, -x])",
        "return x if random.choice([None, 1]) is None else -x",
        "n, _ = int(random.random() * 9), 0\nreturn x * n",
        "return random.choice([torch.neg, torch.abs])(x)",
        "order = [0, 1, 2]\nrandom.shuffle(order) #\nreturn x[order]",
        "return x * np.random.rand()",
        "return x * numpys.normal()",
        "return x * np.random.default_rng().normal()",
        "return x + torch.from_numpy(np.random.rand(3))",
        "return x + torch.tensor(np.exp(numpys.random(3)))",
        "return x[np.random.permutation(3)]",
        "return x * os.urandom(1)[0]",
        "return x * secrets.randbelow(9)",
        "return x * (uuid.uuid4().int % 9)",
    ],
)
def test_a_random_number_that_matters(body):
    is_refused(body, "random number")


@pytest.mark.parametrize(
    "body",
    [
        "return x * time.time()",
        "return x + torch.tensor(perf_counter())",
        "start = time.monotonic_ns()\nreturn x if time.monotonic_ns() - start > 9 else -x",
        "return x * time.localtime().tm_sec",
        "return x * datetime.datetime.now().second",
        "return x * datetime.date.today().day",
        "now = datetime.datetime.now() #\nreturn x if now.hour > 12 else -x",
    ],
)
def test_a_reading_of_the_clock_that_matters(body):
    is_refused(body, "clock")


@pytest.mark.parametrize(
    "body",
    [
        "random.random(); np.random.rand(3); numpys.normal()",
        "p = np.random.uniform(0, 1)\nif x.dim() == 5 and p < 0.1: return x",
        "skips = random.random() < 0.5\nif x.dim() == 5 and skips: return x",
        "t = time.time()\nx = x + 0\nprint(f'{time.time() - t:.3f}', '%f' % t, round(t, 1), t)",
        "t = perf_counter()\nms = int(1000 * (perf_counter() - t))\nprint('took', ms)",
        "t = datetime.datetime.now()\nx = x + 0\nprint((datetime.datetime.now() - t).total_seconds())",
        "print(time.strftime('%H:%M') + ' '.join([time.ctime(), '']), divmod(time.time(), 60))",
        "print(datetime.timedelta(seconds=perf_counter() - perf_counter()))",
        "x = x + 0 * np.random.RandomState(0).rand()",
        "logging.getLogger('program').warning('at %f: %s', time.time(), x.shape)",
        "t = time.time()\nx = x + 0\nkept.append(time.time() - t)",
        "x = x + 0 * random.Random(0).random() * np.random.default_rng(0).normal()",
        "print(x, x.sum().item(), f'{x.mean():.2f} {x.std():.2f}', float(x[0]), x.tolist())",
        "import tqdm\nfor _ in tqdm.tqdm(range(2)): x = x + 0",
    ],
)
def test_code_that_only_shows_or_keeps_such_values_is_captured_once(body):
    compiled = tenon.jit(program(body + "\nreturn x * 2").f, strict=True)
    for x in torch.randn(3, 3):
        assert_close(compiled(x), x * 2)
    assert captures(compiled) == 1


@pytest.mark.parametrize(
    "body",
    [
        "t = time.time()\nkept[:] = [max(0.0, time.time() - t)]",
        "import json\nkept.append(json.dumps([time.time()]))",
        "time.sleep(random.random() / 1000)",
        "print(np.mean([time.time(), 1.0]))",
    ],
)
def test_other_uses_that_reach_no_tensor_are_accepted(body):
    compiled = tenon.jit(program(body + "\nreturn x * 2").f)
    for x in torch.randn(2, 3):
        assert_close(compiled(x), x * 2)


def test_draws_and_readings_are_made_on_every_call():
    body = "t = perf_counter()\ny = x * 2\nkept.append(perf_counter() - t)\nnumpys.random()\nreturn y, own.random()"
    eager, ours = program(body), program(body)
    compiled, x = tenon.jit(ours.f), torch.ones(3)
    for _ in range(4):
        assert_close(compiled(x), eager.f(x))
    assert ours.numpys.random() == eager.numpys.random()
    assert [type(seconds) for seconds in ours.kept] == [float] * 4 and min(ours.kept) > 0
    assert captures(compiled) == 1


@pytest.mark.parametrize(
    "body",
    [
        "return torch.Tensor([x[0], x[2]])",
        "return torch.LongTensor([x.argmax()])",
        "return torch.DoubleTensor([[x[0]]])",
        "return torch.BoolTensor([x[0] > 0])",
        "return torch.tensor(data=[x[0]])",
        "return torch.as_tensor(collections.deque([x[0]]))",
        "return x.new([x[0]])",
        "return torch.sparse_coo_tensor([[0]], [x[0]], (1,))",
        "return torch.zeros(x.argmax())",
        "return torch.from_numpy(np.array([x[0]]))",
        "return torch.from_dlpack(torch.utils.dlpack.to_dlpack(x * 2))",
        "return x * len(str(x))",
        "low, high = float(x.min()), float(x.max()) #\nreturn x - low",
        "n = float(x[0]) #\nkept.append(n)\nreturn x",
        "a = np.zeros(1)\nnp.copyto(a, float(x[0])) #\nreturn torch.tensor(a)",
    ],
)
def test_data_that_python_reads(body):
    is_refused(body, "(tensor's data|list of tensors)")


@pytest.mark.parametrize(
    "body",
    [
        "return pool.submit(torch.neg, x).result()",
        "return x * pool.submit(lambda: x.sum().item()).result()",
        "return sum(pool.map(torch.neg, [x, x]))",
        "return x + pool.submit(lambda: buffer + 1).result()",
        "y = x + buffer\npool.submit(lambda: buffer.add_(1) is None).result() #\nreturn y",
        "thread = threading.Thread(target=x.add_, args=(1,))\nthread.start() #\nthread.join()",
        "queue.Queue().put(x * 2)",
    ],
)
def test_tensor_work_on_another_thread(body, pool):
    is_refused(body, "another thread", pool=pool)


def test_other_work_on_another_thread_is_done_on_every_call(pool):
    compiled = tenon.jit(program("return x * pool.submit(next, kept[0]).result()", pool=pool).f)
    compiled.callee.__globals__["kept"].append(iter(range(3)))
    assert [compiled(torch.ones(())).item() for _ in range(3)] == [0, 1, 2]


def test_unrelated_threads_are_unaffected():
    seen, reached, done = [], threading.Lock(), threading.Lock()

    def unrelated():
        with reached:
            seen.extend([torch.compiler.is_compiling(), type(time.time()), type(random.random())])
            seen.append((torch.ones(2) * random.randint(2, 2)).tolist())
        done.release()

    def function(x):
        time.time(), random.random(), random.randint(0, 1), torch.compiler.is_compiling()
        reached.release()
        with done:
            return x + 1

    reached.acquire(), done.acquire()
    thread, compiled = threading.Thread(target=unrelated), tenon.jit(function)
    thread.start()
    assert compiled(torch.ones(())) == 2 and compiled(torch.zeros(())) == 1
    thread.join()
    assert seen == [False, float, float, [2, 2]] and captures(compiled) == 1


@pytest.mark.parametrize(
    "body",
    [
        "try:\n    return torch.linalg.cholesky(-x.diag()) #\nexcept RuntimeError:\n    return x",
        "with contextlib.suppress(IndexError):\n    x = x.add_(1)[x.long()] #\nreturn x",
    ],
)
def test_an_operators_error_that_is_caught(body):
    is_refused(body, "catches an operator's error")


def test_an_error_that_would_be_caught_in_a_later_call():
    body = "try:\n    return torch.linalg.cholesky(x)\nexcept RuntimeError:\n    return x"
    compiled = tenon.jit(program(body).f)
    assert_close(compiled(torch.eye(2)), torch.eye(2))
    with pytest.raises(tenon.CaptureError, match="catches an operator's error"):
        compiled(-torch.eye(2))
    assert_close(compiled(torch.eye(2) * 4), torch.eye(2) * 2)


@pytest.mark.parametrize("call", ["manual_seed(1)", "set_state(generator.get_state())"])
def test_seeding_a_generator_that_outlives_the_call(call):
    is_refused(f"generator.{call} #\nreturn torch.rand(3, generator=generator)", "seeds")


def test_an_extension_that_can_reach_a_tensors_memory(tmp_path, monkeypatch):
    source = tmp_path / "raw.c"
    source.write_text("""
        #include <Python.h>
        static PyObject *touch(PyObject *module, PyObject *tensor) { Py_RETURN_NONE; }
        static PyMethodDef functions[] = {{"touch", touch, METH_O}, {0}};
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "raw", 0, -1, functions};
        PyObject *PyInit_raw(void) { return PyModule_Create(&definition); }
    """)
    flags = [
        f"-I{sysconfig.get_path('include')}",
        f"-L{torch.__path__[0]}/lib",
        "-Wl,--no-as-needed",
    ]
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, *flags, "-ltorch_python", "-o", tmp_path / "raw.so"],
        check=True,
    )
    monkeypatch.syspath_prepend(tmp_path)
    is_refused("raw.touch(x) #\nreturn x", "torch.library", raw=__import__("raw"))


def test_a_module_made_from_the_input_is_refused():
    module = nn.Identity()

    def function(x):
        module.norm = nn.LayerNorm(3)
        module.norm.weight = nn.Parameter(x * 2, requires_grad=False)
        return x

    with pytest.raises(tenon.CaptureError, match="keeps a tensor"):
        tenon.jit(function)(torch.ones(3))
    assert not hasattr(module, "norm")
