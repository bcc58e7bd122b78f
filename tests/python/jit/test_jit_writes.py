"""tenon.jit repeats what the code does to Python's state, on every call."""

import collections
import functools
import json
import threading
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tenon
from jit_support import captures, module_from

NAMES = {"torch": torch, "nn": nn, "np": np, "collections": collections, "json": json}
CALLS = 7


def module_with(start, forward):
    lines = [
        "class M(nn.Module):",
        " def __init__(self):",
        "  super().__init__()",
        "  self.register_buffer('rows', torch.zeros(16, 2)); self.n = 0",
        f"  {start}",
        " def advance(self): self.n += 1",
        " def forward(self, x):",
        *(f"  {line}" for line in forward.split("\n")),
        "f = M()",
    ]
    return "\n".join(lines)


def state_of(value):
    if isinstance(value, nn.Module):
        public = {key: item for key, item in vars(value).items() if not key.startswith("_")}
        return state_of({**public, **value._buffers})
    if isinstance(value, dict):
        return [(key, state_of(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), [state_of(item) for item in value]
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    return type(value), value


def run_beside_eager(source, freeze=False):
    """Returns the number of captures."""
    eager, ours = module_from(source, NAMES), module_from(source, NAMES)
    compiled = tenon.jit(ours.f, freeze=freeze)
    with torch.no_grad():
        for x in torch.randint(9, (CALLS, 2)).float():
            assert_close(compiled(x), eager.f(x))
            for name in ("f", "state"):
                if not callable(found := getattr(eager, name, None)) or isinstance(
                    found, nn.Module
                ):
                    assert state_of(getattr(ours, name, None)) == state_of(found)
    return captures(compiled)


# What `__init__` adds, the body of `forward`, and the most captures that it may take.
MODULES = {
    "counts": ("", "self.n += 1; return x + 1", 1),
    "indexes": ("", "self.rows[self.n] = x; self.n += 1; return self.rows.sum(0)", 1),
    "counts in a method": ("", "self.rows[self.n] = x; self.advance(); return self.rows * 1", 1),
    "counts through a variable": ("", "i = self.n; self.n = i + 1; self.rows[i, 0] = 1; return x", 1),
    "ring": ("", "self.rows[self.n % 3] += x; self.n = (self.n + 1) % 5; return self.rows * 1", 1),
    "backwards": ("", "self.n -= 1; self.rows[self.n, ...] = x; return self.rows[..., self.n, :] * 2", 1),
    "window": ("", "self.rows[self.n : self.n + 2] = x; self.n += 2; return self.rows * 1", 1),
    "prefix": ("", "self.rows[self.n] = x; self.n += 1; return self.rows[: self.n].softmax(0).mean(0)", 1),
    "length of a prefix": ("", "self.n += 1; return x * len(self.rows[: self.n])", CALLS),
    "window past the end": ("", "self.n += 3; return x * len(self.rows[self.n : self.n + 4])", 4),
    "beside other indices": ("", "self.n += 1; self.rows[self.n, [1, 0]] = x; return self.rows[None, self.n]", 1),
    "select and narrow": (
        "", "self.n += 1; self.rows.select(0, self.n).add_(x); return self.rows.narrow(0, self.n, 2) * 1", 1,
    ),
    "arange": ("", "self.n += 2; return x * torch.arange(self.n, self.n + 2)", 1),
    "made a tensor": ("", "self.n += 1; return self.rows.index_copy_(0, torch.tensor([self.n]), x[None]) * 1", 1),
    "assigned to a tensor": ("", "self.n += 1; self.rows[2] = self.n; return self.rows * 1", 1),
    "operand": ("", "self.n += 1; return x * self.n / (1 - 0.9**self.n)", 1),
    "returned": ("", "self.n += 1; return x + 1, self.n", 1),
    "branch": ("", "self.n += 1; return x if self.n % 3 == 0 else -x", 2),
    "printed": ("", "self.n += 1; print(f'{self.n}', '%d' % self.n, self.n); return x + 1", 1),
    "range": ("", "self.n += 1; return x * len(range(self.n))", CALLS),
    "as text": ("", "self.n += 3; return x * len(str(self.n))", CALLS),
    "as JSON": ("", "self.n += 3; return x * len(json.dumps(self.n))", CALLS),
    "past 64 bits": ("self.n = 3", "self.n *= 10**9; return x * (self.n % 7)", CALLS),
    "power that becomes a float": ("", "self.n += 1; return x * 2 ** (3 - self.n)", 2),
    "contiguous prefix": ("", "self.n += 1; return self.rows[: self.n].t().contiguous().add_(1).sum() + self.rows", 1),
    "as a key": ("self.d = {}", "self.d[self.n] = x * 2; self.n += 1; return x", CALLS),
    "beside a test of types": ("", "self.n += 1; return x + 1 if type(x) is tuple else x * 2", 1),
    "in a closure": ("self.f = None", "self.n += 1; n, y = self.n, x * 2; self._get = lambda: y * n; return self._get()", CALLS),
    "logs in a dict": ("self.d = collections.defaultdict(list)", "self.d['a'].append(x * 2); return x", 2),
    "extended log": ("self.log = []", "self.log.extend([x * 2, 1]); return x", 1),
    "log of limited length": ("self.log = collections.deque(maxlen=3)", "self.log.append(x * 2); return x", 1),
    "new but equal": ("self.dims = [0]", "self.dims = [0]; return x.sum(self.dims)", 1),
    "float": ("self.t = 1.0", "self.t *= 0.9; return x * self.t", 1),
    "int that becomes a float": ("", "self.n += 0.5; return x * self.n", 2),
    "flag": ("self.first = True", "if self.first: self.first = False; self.rows[0] = x\nreturn x + self.rows", 2),
    "toggle": ("self.on = False", "self.on = not self.on; return x * self.on", 2),
    "new attribute": ("", "if not hasattr(self, 'base'): self.base = x * 1\nreturn x - self.base", 2),
    "deleted attribute": ("self.once = 2", "y = x * vars(self).pop('once', 1); return y", 2),
    "new buffer": ("", "if not hasattr(self, 'b'): self.register_buffer('b', x * 2)\nreturn x + self.b", 2),
    "only assigned": ("", "self.sizes, self.last = tuple(x.shape), x * 2; return x", 1),
    "item": ("self.peaks = []", "self.peaks.append(x.max().item()); return x", 1),
    "log": ("self.log = []", "self.log.append((len(x), x * 2)); return x", 1),
    "growing list": ("self.log = []", "self.log.append(x); return torch.stack(self.log).sum(0)", CALLS),
    "rolling list": (
        "self.last = [torch.zeros(2), torch.ones(2)]",
        "self.last.pop(0); self.last.append(x * 2); return self.last[0] - x", 1,
    ),
    "deque": (
        "self.last = collections.deque(maxlen=2)", "self.last.append(x * 2); return self.last[0] + x", 3,
    ),
    "hidden state": (
        "self.h = (torch.zeros(2), [torch.ones(2)])",
        "a, (b,) = self.h; self.h = (a + x, [b - a]); return a * b", 1,
    ),
    "previous state": (
        "self.h = self.old = (torch.zeros(2),)", "self.old, self.h = self.h, (self.old[0] + x,); return x", 3,
    ),
    "swap": ("self.a, self.b = torch.zeros(2), torch.ones(2)", "self.a, self.b = self.b, self.a; return x * self.a", 1),
    "memo": ("self.memo = {}", "if 2 not in self.memo: self.memo[2] = x * 2\nreturn x + self.memo[2]", 2),
    "counts in a dict": ("self.d = {'n': 0}", "self.d['n'] += 1; return x * self.d['n']", 1),
    "counts under any key": ("self.d = collections.Counter()", "self.d[len(x)] += 1; return x * self.d[2]", 3),
    "reorders": (
        "self.d = collections.OrderedDict(a=1, b=2)",
        "self.d.move_to_end(next(iter(self.d))); return x * next(iter(self.d.values()))", 2,
    ),
    "set": ("self.seen = set()", "y = x * len(self.seen); self.seen.add(len(x)); return y", 2),
    "array": ("self.a = np.zeros(2, 'f')", "self.a[0] += 1; return x * torch.tensor(self.a)", CALLS),
    "array as a tensor": ("self.a = np.zeros(2, 'f')", "return torch.from_numpy(self.a).add_(x) * 1", CALLS),
}  # fmt: skip


@pytest.mark.parametrize("name", MODULES)
def test_a_module_that_changes_itself(name):
    start, forward, most = MODULES[name]
    assert run_beside_eager(module_with(start, forward)) <= most


@pytest.mark.parametrize(
    "name", ["indexes", "flag", "swap", "hidden state", "rolling list", "memo"]
)
def test_the_same_when_frozen(name):
    start, forward, most = MODULES[name]
    assert run_beside_eager(module_with(start, forward), freeze=True) <= most


@pytest.mark.parametrize(
    "source",
    [
        "state = 0\ndef f(x):\n global state; state += 1; return x * state",
        "state = torch.zeros(2)\ndef f(x):\n global state; state = state + x; return state * 2",
        "state = [0]\ndef f(x):\n state[0] += 1; return x * state[0]",
        "def make(n):\n def f(x):\n  nonlocal n; n += 1; return x * n\n return f\nf = make(0)",
        "class A: n = 0\ndef f(x):\n A.n += 1; return x * A().n",
        "class A: __slots__ = 'n',\na = A(); a.n = 0\ndef f(x):\n a.n += 1; return x * a.n",
        "def f(x):\n f.n += 1; return x * f.n\nf.n = 0",
        "state = {}\nf = nn.Sequential(nn.Tanh())\n"
        "f[0].register_forward_hook(lambda m, x, y: state.update(y=y.sign()))\nstate['y'] = torch.ones(2)",
    ],
)
def test_state_outside_a_module_costs_one_capture(source):
    assert run_beside_eager(source) == 1


def test_a_counter_that_indexes_has_one_plan():
    for name in ("indexes", "window", "select and narrow"):
        compiled = tenon.jit(module_from(module_with(*MODULES[name][:2]), NAMES).f, strict=True)
        compiled(torch.ones(2))
        before = tenon.stats()["traces"]
        for _ in range(4):
            compiled(torch.ones(2))
        assert tenon.stats()["traces"] == before, name


def test_a_table_that_grows():
    class Positions(nn.Module):
        length, table = 0, torch.zeros(0)

        def forward(self, x):
            if x.shape[1] > self.length:
                self.length, self.table = x.shape[1], torch.arange(x.shape[1]).cos()
            return x * self.table[: x.shape[1]]

    eager, compiled = Positions(), tenon.jit(Positions())
    for shape in ((2, 1), (2, 8), (2, 1), (3, 8), (2, 9), (2, 8)):
        x = torch.randn(shape)
        assert_close(compiled(x), eager(x))
        assert compiled.length == eager.length


def test_a_state_that_the_caller_resets():
    module = module_from(module_with("self.busy = False", "self.busy = True; self.n += 1"), NAMES).f
    compiled = tenon.jit(module)
    for module.busy, module.n in ((True, 0), (False, 5), (True, 9), (False, 0)):
        count = module.n
        compiled(torch.ones(2))
        assert (module.busy, module.n) == (True, count + 1)


def test_explain_and_profile_leave_a_modules_counter_with_its_buffer():
    module = module_from(
        module_with("self.log = []", "self.log.append(x); " + MODULES["indexes"][1]), NAMES
    ).f
    before = state_of(module)
    tenon.explain(module, torch.ones(2))
    tenon.profile(tenon.jit(module), torch.ones(2), repeats=20)
    assert state_of(module) == before


def test_an_operator_that_only_has_an_effect_runs_once_in_the_first_call():
    sums = []

    @torch.library.custom_op("jit_writes::note", mutates_args=())
    def note(x: torch.Tensor) -> None:
        sums.append(x.sum().item())

    compiled = tenon.jit(lambda x: note(x * 2) or x)
    compiled(torch.ones(1)), compiled(torch.zeros(1))
    assert sums == [2, 0]


def test_a_log_that_the_caller_replaces():
    module = module_from(module_with(*MODULES["log"][:2]), NAMES).f
    compiled = tenon.jit(module)
    for x in torch.randn(3, 2):
        module.log = []
        compiled(x)
        assert_close(module.log, [(2, x * 2)])
    assert captures(compiled) == 1


def test_an_object_that_a_cache_makes_keeps_no_stand_in():
    source = "class C: n = 0\nget = cache(lambda: C())\ndef f(x):\n get().n += 1; return x * 2"
    module = module_from(source, {"cache": functools.cache})
    compiled = tenon.jit(module.f)
    for count in range(1, 5):
        compiled(torch.ones(1))
        assert (type(module.get().n), module.get().n) == (int, count)


def test_results_may_have_cycles_closures_and_iterators():
    def function(x):
        node = types.SimpleNamespace(value=x * 2)
        node.child = types.SimpleNamespace(parent=node)
        return node, lambda: node.value, iter([1, 2])

    compiled = tenon.jit(function)
    for x in torch.randn(3, 2):
        node, get, items = compiled(x)
        assert node.child.parent is node and get() is node.value and list(items) == [1, 2]
        assert_close(node.value, x * 2)
    assert captures(compiled) == 1


def test_threads_that_share_a_counter_lose_no_count():
    module = module_from(module_with(*MODULES["counts"][:2]), NAMES).f
    compiled, x = tenon.jit(module), torch.ones(1 << 15)  # large enough to let other threads run
    threads = [
        threading.Thread(target=lambda: [compiled(x) is x for _ in range(100)]) for _ in "abc"
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert module.n == 300


def test_new_objects_are_new_on_every_call():
    def function(x):
        holder["list"] = made = [set(), np.zeros(1)]
        y = x + 1
        y.label = "sum"
        return made, y

    holder = {}
    compiled = tenon.jit(function)
    for _ in range(3):
        made, y = compiled(torch.ones(1))
        assert made is holder["list"] and made == [set(), 0] and y.label == "sum"
        made[0].add(1), made[1].fill(1)


def test_threads_that_share_a_log_lose_no_entry():
    log = []
    compiled = tenon.jit(lambda x: log.append(len(x)) or x + 1)
    threads = [
        threading.Thread(target=lambda n=n: [compiled(torch.ones(n + i // 20)) for i in range(60)])
        for n in (1, 10, 20)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(log) == [n + i // 20 for n in (1, 10, 20) for i in range(60)]


# ---- Errors ----


@pytest.mark.parametrize("is_first", [True, False])
def test_what_comes_before_an_error_happens(is_first):
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.before = self.after = 0
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x, index):
            self.before += 1
            self.last = x.add_(1) * 2
            found = self.total.add_(1)[index]
            self.after += 1
            return found

    module, x = Lookup(), torch.zeros(3)
    compiled = tenon.jit(module)
    if not is_first:
        compiled(torch.zeros(3), torch.tensor([0]))
    versions = x._version, module.total._version
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([9]))
    calls = 1 if is_first else 2
    assert (module.before, module.after) == (calls, calls - 1) and type(module.before) is int
    assert (x.tolist(), module.total.tolist()) == ([1] * 3, [calls] * 3)
    assert x._version > versions[0] and module.total._version > versions[1]
    assert module.last.tolist() == [2] * 3


def test_a_later_call_that_raises_runs_its_handlers():
    def function(x, index):
        x.add_(1)
        try:
            return x[index]
        except IndexError as error:
            raise KeyError("no such item") from error
        finally:
            x.sub_(1)

    compiled, x = tenon.jit(function), torch.zeros(2)
    compiled(x, torch.tensor([0]))
    with pytest.raises(KeyError):
        compiled(x, torch.tensor([5]))
    assert x.tolist() == [0, 0]


def test_a_full_cache_raises_and_does_not_count():
    module = module_from(module_with("self.n = 14", MODULES["indexes"][1]), NAMES).f
    compiled = tenon.jit(module)
    compiled(torch.ones(2)), compiled(torch.ones(2))
    with pytest.raises(IndexError):
        compiled(torch.ones(2))
    assert module.n == 16


def test_a_refused_capture_leaves_the_state_alone():
    forward = "self.n += 1; self.log.append(x); self.new = x; return x if x[0] > 0 else -x"
    module = module_from(module_with("self.log = []", forward), NAMES).f
    before = state_of(module)
    with pytest.raises(tenon.CaptureError):
        tenon.jit(module)(torch.ones(2))
    assert state_of(module) == before
