"""tenon.jit follows the Python state that its capture read."""

import argparse
import collections
import contextvars
import copy
import cProfile
import dataclasses
import enum
import functools
import gc
import io
import math
import operator
import os
import pdb
import pstats
import subprocess
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tenon
from jit_support import Counted, captures, module_from

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def follows(callee, *changes, freeze=False):
    """Each change must alter eager's result, show in the next call, and cost at most one capture."""
    compiled, x, results = tenon.jit(callee, freeze=freeze), torch.randn(2, 3), []
    for count, change in enumerate((lambda: None, *changes), 1):
        change()
        results.append(callee(x))
        for _ in range(3):
            assert_close(compiled(x), results[-1])
        assert captures(compiled) <= count
    assert not any(map(torch.equal, results, results[1:]))


NAMES = {
    name: value
    for name, value in globals().items()
    if isinstance(value, types.ModuleType) or name in ("nn", "F")
}
BOX = "class Box: pass\nbox = Box()\nbox.scale = 2\n"

# Source that defines `f`, and then the changes.
PROGRAMS = {
    "global": ("S = 2\nf = lambda x: x * S", "S = 3", "S = 4.5", "S = torch.ones(3)", "S = S * 7"),
    "global of a helper": ("S = 2\ng = lambda: S\nf = lambda x: x * g()", "S = 3", "g = lambda: 9"),
    "shadowed builtin": ("f = lambda x: x * abs(-2)", "abs = lambda n: 5", "del abs"),
    "negative zero": ("S = 0.0\nf = lambda x: x / S", "S = -0.0"),
    "bool for int": ("S = 1\nf = lambda x: x * len(str(S))", "S = True"),
    "comprehension": ("S = 2\nf = lambda x: sum([x * S for _ in 'ab'])", "S = 3"),
    "generator": ("S = 2\nf = lambda x: sum(x * S for _ in 'ab')", "S = 3"),
    "eval": ("S = 2\nf = lambda x: eval('x * S')", "S = 3"),
    "eval in a new dict": (BOX + "f = lambda x: eval('x * b.scale', {'x': x}, {'b': box})", "box.scale = 3"),
    "globals()": ("S1 = 2\nf = lambda x, n=1: x * globals()[f'S{n}']", "S1 = 3"),
    "cell": (
        "def make():\n s = 2\n def set_(v):\n  nonlocal s; s = v\n return (lambda x: x * s), set_\n"
        "f, set_ = make()",
        "set_(3)",
        "set_(torch.ones(3))",
        "set_(torch.zeros(3))",
    ),
    "cell of a decorator": (
        "def times(n):\n return lambda g: lambda x: g(x) * n\nf = times(2)(times(3)(torch.neg))",
        "f.__closure__[0].cell_contents.__closure__[1].cell_contents = 5",
    ),
    "default": ("def f(x, s=2, *, t=1): return x * s + t", "f.__defaults__ = (3,)", "f.__kwdefaults__['t'] = 4"),
    "mutable default": ("def f(x, d={'s': 2}): return x * d['s']", "f.__defaults__[0]['s'] = 3"),
    "code": ("g = lambda x: x * 2\nf = lambda x: g(x)", "g.__code__ = (lambda x: x * 3).__code__"),
    "function's attribute": ("f = lambda x: x * f.s\nf.s = 2", "f.s = 3"),
    "nested settings": (
        "c = types.SimpleNamespace(a={'b': [argparse.Namespace(s=2)]})\n"
        "f = lambda x: x * c.a['b'][-1].s",
        "c.a['b'][0].s = 3",
        "c.a['b'].append(argparse.Namespace(s=4))",
        "c.a['b'] = [argparse.Namespace(s=5)]",
    ),
    "missing key": ("d = {}\nf = lambda x: x * d.get('s', 2)", "d['s'] = 3", "d.clear()"),
    "order of a dict": ("d = {2: 0, 3: 0}\nf = lambda x: x * list(d)[0]", "d[2] = d.pop(2)"),
    "order of an OrderedDict": (
        "d = collections.OrderedDict(a=2, b=3)\nf = lambda x: x * next(iter(d.values()))",
        "d.move_to_end('a')",
    ),
    "keywords": ("d = {'min': 0.0}\nf = lambda x: x.clamp(**d)", "d['max'] = 0.1"),
    "set": ("s = {1}\nf = lambda x: x * (2 in s)", "s.add(2)"),
    "deque": ("q = collections.deque([1])\nf = lambda x: x * sum(q)", "q.appendleft(2)"),
    "array": ("a = np.ones(3)\nf = lambda x: x * a[1] + len(a)", "a[1] = 2", "a.resize(4, refcheck=False)"),
    "strided array": ("a = np.ones(6, 'f')[::2]\nf = lambda x: x * torch.from_numpy(a)", "a[1] = 2"),
    "UserDict": ("d = collections.UserDict(s=2)\nf = lambda x: x * d['s']", "d['s'] = 3"),
    "ChainMap": ("a = {}\nd = collections.ChainMap(a, {'s': 2})\nf = lambda x: x * d['s']", "a['s'] = 3"),
    "mapping proxy": ("a = {'s': 2}\nd = types.MappingProxyType(a)\nf = lambda x: x * d['s']", "a['s'] = 3"),
    "bound method of a dict": ("a = {'s': 2}\nget = a.get\nf = lambda x: x * get('s')", "a['s'] = 3"),
    "class attribute": (
        "class A: s = 2\nclass B(A): pass\nb = B()\nf = lambda x: x * b.s",
        "A.s = 3",
        "B.s = 4",
        "b.s = 5",
        "del b.s",
    ),
    "class of a new object": ("class A: s = 2\nf = lambda x: x * A().s", "A.s = 3"),
    "type(self)": ("class A: s = 2\na = A()\nf = lambda x: x * type(a).s", "A.s = 3"),
    "another class": ("class A: s = 2\nclass B: s = 3\na = A()\nf = lambda x: x * a.s", "a.__class__ = B"),
    "another dict": (BOX + "f = lambda x: x * box.scale", "box.__dict__ = {'scale': 3}"),
    "super": (
        "class A:\n def g(self): return 2\nclass B(A):\n def g(self): return super().g() + 1\n"
        "b = B()\nf = lambda x: x * b.g()",
        "A.g = lambda self: 5",
    ),
    "special method": (
        "class A:\n def __getitem__(self, i): return 2\na = A()\nf = lambda x: x * a[0]",
        "A.__getitem__ = lambda self, i: 3",
    ),
    "property": (
        "class A:\n t = 2\n s = property(lambda self: self.t)\na = A()\nf = lambda x: x * a.s",
        "a.t = 3",
        "A.s = property(lambda self: 7)",
    ),
    "__getattr__": (
        "class A:\n def __getattr__(self, name): return 2\na = A()\nf = lambda x: x * a.s",
        "a.s = 3",
    ),
    "slots": ("class A: __slots__ = 's',\na = A()\na.s = 2\nf = lambda x: x * a.s", "a.s = 3"),
    "enum": ("E = enum.Enum('E', 'A B')\ne = E.A\nf = lambda x: x * e.value", "e = E.B"),
    "hasattr": (BOX + "f = lambda x: x * hasattr(box, 't')", "box.t = 0"),
    "AttributeError": (
        BOX + "def f(x):\n try: return x * box.t\n except AttributeError: return x",
        "box.t = 3",
    ),
    "computed name": (BOX + "f = lambda x, s='sca': x * getattr(box, s + 'le')", "box.scale = 3"),
    "name in a variable": (BOX + "n = 'scale'\nf = lambda x: x * getattr(box, n)", "box.scale = 3"),
    "vars": (BOX + "f = lambda x: x * sum(vars(box).values())", "box.scale = 3", "box.t = 1"),
    "attrgetter": (BOX + "f = lambda x: x * operator.attrgetter('scale')(box)", "box.scale = 3"),
    "match": (BOX + "def f(x):\n match box:\n  case Box(scale=s): return x * s", "box.scale = 3"),
    "copy": (BOX + "f = lambda x: x * copy.copy(box).scale", "box.scale = 3"),
    "deepcopy": (BOX + "f = lambda x: x * copy.deepcopy(box).scale", "box.scale = 3"),
    "dataclass": (
        "D = dataclasses.make_dataclass('D', ['s'])\nd = D(2)\n"
        "f = lambda x: x * dataclasses.asdict(dataclasses.replace(d))['s']",
        "d.s = 3",
    ),
    "returned by a function": (BOX + "g = lambda: box\nf = lambda x: x * g().scale", "box.scale = 3"),
    "returned by a cache": (
        BOX + "g = functools.cache(lambda: copy.copy(box))\nf = lambda x: x * g().scale",
        "g().scale = 3",
        "g.cache_clear()",
    ),
    "kept by a constructor": (
        BOX + "class H:\n def __init__(self): self.b = box\nf = lambda x: x * H().b.scale",
        "box.scale = 3",
    ),
    "left in a list": (
        BOX + "g = lambda out: out.append(box)\ndef f(x):\n out = []; g(out); return x * out[0].scale",
        "box.scale = 3",
    ),
    "passed through state": (
        BOX + "other = copy.copy(box)\ng = lambda x: x * now.scale\nnow = other\n"
        "def f(x):\n global now\n for now in (box, other): x = g(x)\n return x",
        "box.scale = 3",
        "other.scale = 5",
    ),
    "made by a cache": (BOX + "g = functools.lru_cache(lambda: copy.copy(box))\nf = lambda x: x * g().scale", "g().scale = 3"),
    "keys as attributes": ("class A(dict): __getattr__ = dict.__getitem__\na = A(s=2)\nf = lambda x: x * a.s", "a['s'] = 3"),
    "attribute of a key": (BOX + "d = {box: 0}\nf = lambda x: x * sum(key.scale for key in d)", "box.scale = 3"),
    "tensor as a key": ("t = torch.ones(3)\nd = {t: 2}\nf = lambda x: x * t * d[t]", "d[t] = 3"),
    "tensors that become one": ("a, b = torch.ones(3), torch.ones(3)\nf = lambda x: x * (a is b)", "b = a", "b = a * 1"),
    "template": (BOX + "f = lambda x: x * len('{b.scale}'.format(b=box))", "box.scale = 33"),
    "equal namespaces": ("a, b = types.SimpleNamespace(s=1), types.SimpleNamespace(s=1)\nf = lambda x: x * (a == b)", "a.s = 2"),
    "event": ("e = threading.Event()\nf = lambda x: x * e.is_set()", "e.set()"),
    "weak reference": (BOX + "r = weakref.ref(box)\nf = lambda x: x * r().scale", "box.scale = 3"),
    "partial": (
        BOX + "f = functools.partial(lambda b, x, t: x * b.scale + t, box, t=1)",
        "box.scale = 3",
        "f.keywords['t'] = 2",
    ),
    "thread-local": ("l = threading.local()\nf = lambda x: x * getattr(l, 's', 2)", "l.s = 3"),
    "context variable": ("v = contextvars.ContextVar('v')\nf = lambda x: x * v.get(2)", "v.set(3)"),
    "default of a context variable": (
        "v = contextvars.ContextVar('v', default=2)\nf = lambda x: x * (v.get() or 5)",
        "v.set(None)",
    ),
    "tensor in a tuple": ("t = (torch.ones(3),)\nf = lambda x: x * t[0]", "t = (t[0] * 2,)", "t = (t[0] * 2,)"),
    "tensor in a list": ("t = [torch.ones(3)]\nf = lambda x: x * t[0]", "t[0] = t[0] * 2"),
    "only a tensor's shape": ("t = torch.ones(3)\nf = lambda x: x * len(t)", "t.resize_(4)", "t = t[:1]"),
    "tensor's attribute": (
        "t = torch.ones(3)\nf = lambda x: x * t * getattr(t, 's', 1)",
        "t.s = 2",
        "t.s = torch.full((3,), 3.0)",
        "t.s = t.s * 2",
    ),
    "requires_grad": ("t = torch.ones(3)\nf = lambda x: x * t.requires_grad", "t.requires_grad_()"),
    "module's attribute": ("f = nn.Sequential(nn.LeakyReLU(0.1), nn.Softmax(0))", "f[0].negative_slope = 0.9", "f[1].dim = 1"),
    "forward": (
        "class M(nn.Module):\n def forward(self, x): return x * 2\nf = nn.Sequential(M())",
        "M.forward = lambda self, x: x * 3",
        "f[0].forward = torch.neg",
        "del f[0].forward",
    ),
    "children's attributes": (
        "m = nn.ModuleList([nn.Identity(), nn.Identity()])\nm[0].s = m[1].s = 1\n"
        "f = lambda x: sum(x * layer.s for _, layer in enumerate(m))",
        "m[1].s = 2",
    ),
    "parametrisation": (
        "f = nn.Linear(3, 3)",
        "nn.utils.parametrize.register_parametrization(f, 'weight', nn.Tanh())",
    ),
    "scripted child": (
        "f = nn.Sequential(torch.jit.script(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).eval()))",
        "getattr(f[0], '0').weight = nn.Parameter(torch.randn(3, 3))",
        "getattr(f[0], '1').running_mean = torch.randn(3)",
    ),
    "inner jit": ("S = 2\ng = tenon.jit(lambda x: x * S)\nf = lambda x: g(x) + 1", "S = 3"),
    "inner jit of a module": ("m = tenon.jit(nn.Softmax(0))\nf = lambda x: m(x) + 1", "m.dim = 1"),
}  # fmt: skip


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_change_shows_in_the_next_call(name):
    source, *changes = PROGRAMS[name]
    names = vars(module_from(source, NAMES))
    follows(names["f"], *(functools.partial(exec, change, names) for change in changes))


@pytest.mark.parametrize("name", ["global", "cell", "tensor in a list", "scripted child"])
def test_frozen_tensors_may_be_rebound(name):
    source, *changes = PROGRAMS[name]
    names = vars(module_from(source, NAMES))
    follows(names["f"], *(functools.partial(exec, x, names) for x in changes), freeze=True)


def test_the_globals_of_another_module(monkeypatch):
    settings = module_from("SCALE = 2\ndef scaled(x): return x * SCALE")
    monkeypatch.setitem(sys.modules, "jit_settings", settings)

    def imports(x):
        from jit_settings import SCALE

        return x * SCALE

    for function in (lambda x: settings.scaled(x), lambda x: x * settings.SCALE, imports):
        follows(function, lambda: setattr(settings, "SCALE", settings.SCALE + 1))


def test_the_environment_and_pytorchs_settings(monkeypatch):
    follows(
        lambda x: x * int(os.getenv("JIT_SCALE", "2")) + torch.backends.mkldnn.enabled,
        lambda: monkeypatch.setenv("JIT_SCALE", "3"),
        lambda: monkeypatch.setattr(torch.backends.mkldnn, "enabled", False),
    )


def test_a_patched_function_of_pytorch(monkeypatch):
    follows(nn.Sequential(nn.ReLU()), lambda: monkeypatch.setattr(F, "relu", lambda x, inplace: -x))


@pytest.mark.parametrize(
    "prepare", [lambda module: module, lambda module: torch.jit.script(module)]
)
def test_global_hooks(prepare):
    hooks, register = [], torch.nn.modules.module
    try:
        follows(
            prepare(nn.Sequential(nn.Tanh())),
            lambda: hooks.append(register.register_module_forward_hook(lambda m, x, y: y + 1)),
            lambda: hooks.append(register.register_module_forward_pre_hook(lambda m, x: x[0] * 2)),
            lambda: hooks[0].remove(),
        )
    finally:
        for hook in hooks:
            hook.remove()


def test_an_argument_that_is_also_in_the_state():
    module = module_from("f = lambda x: x * 2 if x is last else x + last")
    module.last, function = torch.randn(3), Counted(module.f)
    for x in (torch.randn(3), module.last) * 2:
        function.check(x)


def test_a_number_that_is_unpacked_or_divided_by():
    def function(x, t):
        cosine, _ = math.cos(t), math.sin(t)
        try:
            return x * cosine + 1 / t
        except ZeroDivisionError:
            return x

    for values in ((0.0, 0.5, 0.7), (0.5, 0.0)):
        counted = Counted(function)
        for t in values:
            counted.check(torch.randn(3), t)


def test_an_arguments_attributes_and_requires_grad():
    function, x = Counted(lambda x: x * getattr(x, "scale", 1) + x.requires_grad), torch.ones(2)
    for change in (lambda: None, lambda: setattr(x, "scale", 3), x.requires_grad_):
        change()
        function.check(x)


def test_what_the_code_does_not_read_costs_no_capture():
    module = module_from(BOX + "d = {'a': 1}\nf = lambda x: x * box.scale * d['a']")
    function = Counted(module.f)
    for step in range(4):
        module.step = module.box.name = module.d["b"] = str(step)
        module.box.scale = int("2")
        function.check(torch.randn(3))
    assert function.runs == 1


def test_a_number_that_keeps_changing_stops_costing_captures():
    module = nn.LeakyReLU(0.1)
    function = Counted(module)
    for step in range(6):
        module.negative_slope = 1 / (step + 2)
        function.check(torch.randn(9))
    assert function.runs == 2


def test_a_file_and_an_iterator_are_read_on_every_call(tmp_path):
    path, numbers = tmp_path / "scale", iter(range(9))
    reads = tenon.jit(lambda x: x * int(path.read_text()))
    advances = tenon.jit(lambda x: x * next(numbers))
    stream = io.StringIO("0\n1\n2\n")
    lines = tenon.jit(lambda x: x * int(stream.readline()))
    for scale in range(3):
        path.write_text(str(scale))
        assert reads(torch.ones(())) == advances(torch.ones(())) == lines(torch.ones(())) == scale


def test_the_type_of_a_number_may_be_tested():
    function = Counted(lambda x, p: x * p if type(p) is float else -x)
    for p in (2.0, 3.0):
        function.check(torch.randn(3), p)


def test_a_module_that_holds_its_own_compiled_code_is_collected():
    module = nn.Linear(2, 2)
    module.compiled = tenon.jit(module.forward)
    module.compiled(torch.ones(2))
    reference = weakref.ref(module)
    del module
    gc.collect()
    assert reference() is None


# ---- Other tools ----


def scaled_by_a_global():
    return module_from("S = 2\ndef traced_here(x):\n y = x * S\n return y")


@pytest.mark.parametrize("kind", ["trace", "profile"])
def test_debuggers_and_profilers_see_the_capture(kind):
    module, events = scaled_by_a_global(), []
    compiled, (install, installed) = (
        tenon.jit(module.traced_here),
        (getattr(sys, f"set{kind}"), getattr(sys, f"get{kind}")),
    )

    def tool(frame, event, argument):
        if frame.f_code.co_name == "traced_here":
            events.append(event)
        return tool

    before = installed()
    install(tool)
    try:
        compiled(torch.ones(()))
        assert installed() is tool
    finally:
        install(before)
    assert events == (["call", "line", "line", "return"] if kind == "trace" else ["call", "return"])
    module.S = 3
    assert compiled(torch.ones(())) == 3


def test_cprofile_goes_on_through_a_capture():
    module = scaled_by_a_global()
    compiled = tenon.jit(module.traced_here)
    with cProfile.Profile() as profile:
        compiled(torch.ones(()))
        module.traced_here(torch.ones(()))
    calls = {place[2]: row[0] for place, row in pstats.Stats(profile).stats.items()}
    assert calls["traced_here"] == 2
    module.S = 3
    assert compiled(torch.ones(())) == 3


def test_a_capture_at_a_debuggers_prompt():
    module, before = scaled_by_a_global(), sys.gettrace()
    compiled = tenon.jit(module.traced_here)
    sys.settrace(lambda frame, event, argument: compiled(torch.ones(())) is None or None)
    try:
        (lambda: None)()
    finally:
        sys.settrace(before)
    module.S = 3
    assert captures(compiled) == 1 and compiled(torch.ones(())) == 3


def test_a_debugger_may_look_at_tensors_during_a_capture():
    module, before, seen = scaled_by_a_global(), sys.gettrace(), []

    def debugger(frame, event, argument):
        if frame.f_code.co_name == "traced_here" and event == "return":
            seen.append((frame.f_locals["y"] + 1).tolist())
        return debugger

    compiled = tenon.jit(module.traced_here)
    sys.settrace(debugger)
    try:
        assert compiled(torch.ones(())) == 2
    finally:
        sys.settrace(before)
    assert seen == [3] and compiled(torch.zeros(())) == 0


def test_a_breakpoint_in_the_captured_code():
    output = io.StringIO()
    debugger = pdb.Pdb(stdin=io.StringIO("p y\nnext\ncontinue\n"), stdout=output, nosigint=True)
    source = "def f(x):\n y = x * 2\n if stops: stops.pop().set_trace()\n y = y + 1\n return y"
    compiled, before = tenon.jit(module_from(source, {"stops": [debugger]}).f), sys.gettrace()
    try:
        assert [compiled(torch.full((), x)).item() for x in (1.0, 2.0, 3.0)] == [3, 5, 7]
    finally:
        sys.settrace(before)
    assert "tensor(2.)" in output.getvalue()


@pytest.mark.long
def test_a_script_that_a_profiler_runs(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch, tenon\nn = 0\ndef f(x):\n global n; n += 1; return x * n\nf = tenon.jit(f)\n"
        "print([f(torch.ones(())).item() for _ in range(3)], n, f._capture_count)"
    )
    command = [sys.executable, "-m", "cProfile", "-o", tmp_path / "profile", script]
    assert subprocess.check_output(command, text=True) == "[1.0, 2.0, 3.0] 3 1\n"


def test_code_that_starts_a_profiler_of_its_own():
    module = scaled_by_a_global()

    def profiled(x):
        with cProfile.Profile():
            return module.traced_here(x)

    compiled = tenon.jit(profiled)
    for module.S in (2, 3):
        assert compiled(torch.ones(())) == module.S


# The programs use these by name.
assert all((argparse, collections, contextvars, copy, dataclasses, enum, operator, threading, np))
