"""Objects among the arguments are known by what they hold."""

import builtins
import collections
import copy
import dataclasses
import datetime
import enum
import functools
import gc
import pickle
import threading
import types
import weakref

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tenon
from jit_support import Counted, Pair, captures


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    scale: float = 2.0
    mode: str = "add"


@dataclasses.dataclass(slots=True)
class Slotted:
    x: torch.Tensor


class Layer:
    def __init__(self):
        self.rows, self.count = torch.zeros(0, 2), 0


class Cache:
    def __init__(self):
        self.layers, self.log = [Layer(), Layer()], []

    def update(self, x):
        for layer in self.layers:
            layer.rows = torch.cat([layer.rows, x])
            layer.count += 1
        self.log.append(x.sum())
        return self.layers[-1].rows.sum(0) / self.layers[0].count


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (Batch, lambda b: b.x * b.scale),
        (Slotted, lambda b: b.x + 1),
        (lambda x: types.SimpleNamespace(pair=Pair(x, [x + 1])), lambda b: b.pair.second[0] * 2),
        (lambda x: collections.UserDict(x=x, tags={"a"}), lambda b: b["x"] * len(b["tags"])),
        (lambda x: Batch(collections.deque([x], 3)), lambda b: b.x[0] * b.x.maxlen),
        (lambda x: Batch(x, np.arange(3.0)), lambda b: b.x * b.scale.sum()),
    ],
)
def test_a_new_object_of_the_same_structure_reuses_the_capture(make, read):
    function = Counted(read)
    for _ in range(3):
        function.check(make(torch.randn(3)))
    assert function.runs == 1


def test_what_it_holds_is_still_guarded():
    class Other(Batch):
        pass

    function = Counted(lambda b: (b.x + b.scale if b.mode == "add" else -b.x) + (type(b) is Other))
    x = torch.randn(3)
    for batch in [Batch(x), Batch(x, mode="neg"), Batch(x.double()), Other(x), Batch(x, 3)]:
        function.check(batch)
    array = Counted(lambda a: torch.from_numpy(a) + 1)
    for values in np.zeros(2), np.ones(2), np.ones((1, 2)), np.ones(2, np.int64):
        array.check(values)


def test_a_number_in_it_costs_one_more_capture():
    function = Counted(lambda b: b.x * b.scale)
    for scale in 1.5, 2.5, 3.5, 4.5:
        function.check(Batch(torch.randn(3), scale))
    assert function.runs == 2


def test_changes_go_to_each_calls_own_object():
    step = tenon.jit(lambda cache, x: (cache.update(x), cache))
    for _ in range(3):
        ours, theirs = Cache(), Cache()
        for x in torch.randn(8, 1, 2):
            result, returned = step(ours, x)
            assert returned is ours
            assert_close(result, theirs.update(x))
        assert_close([vars(x) for x in ours.layers], [vars(x) for x in theirs.layers])
        assert_close(ours.log, theirs.log)
    assert captures(step) == 3


def test_no_capture_keeps_an_argument_alive():
    step, cache = tenon.jit(lambda cache, x: (cache.update(x), cache)), Cache()
    references = [weakref.ref(x) for x in (cache, cache.layers[0], cache.layers[0].rows)]
    step(cache, torch.ones(1, 2))
    del cache
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("shared_first", [False, True])
def test_one_object_in_two_places_differs_from_two(shared_first):
    def function(a, b):
        a.x = a.x + 1
        return b.x * 2

    compiled = tenon.jit(function)
    for is_shared in [shared_first, not shared_first] * 2:
        a = Batch(torch.zeros(2))
        result = compiled(a, a if is_shared else Batch(torch.zeros(2)))
        assert result.tolist() == [2 * is_shared] * 2


@pytest.mark.parametrize("shared_first", [False, True])
def test_an_argument_may_also_be_in_the_state(shared_first):
    own = Batch(torch.zeros(2))

    def function(batch):
        batch.x = batch.x + 1
        return own.x + (batch is own)

    compiled = tenon.jit(function)
    for is_shared in [shared_first, not shared_first] * 2:
        own.x = torch.zeros(2)
        assert compiled(own if is_shared else Batch(torch.zeros(2))).tolist() == [2 * is_shared] * 2


def test_an_object_may_be_told_by_its_address():
    first, second, third = Layer(), Layer(), Layer()
    table, by_id, stored = {first: 1, second: 2}, {id(first): 1, id(second): 2}, {}
    order = iter(range(100))
    cached = functools.lru_cache(8)(lambda key: next(order))
    cached(first), cached(second), cached(third)

    for function in (
        lambda key: torch.ones(1) * table.get(key, 0),
        lambda key: torch.ones(1) * by_id.get(id(key), 0),
        lambda key: torch.ones(1) * cached(key),
    ):
        counted = Counted(function)
        for key in third, first, second, third:
            counted.check(key)

    store = tenon.jit(lambda key, x: stored.__setitem__(key, x))
    refer = tenon.jit(lambda key: (weakref.ref(key), frozenset([key]), Pair(key, 1)))
    for key in first, second:
        store(key, torch.ones(1))
        reference, frozen, pair = refer(key)
        assert reference() is next(iter(frozen)) is pair.first is key
    assert list(stored) == [first, second]


def test_members_of_an_enumeration_and_dtypes_stay_apart():
    Sign = enum.Enum("Sign", "PLUS MINUS")
    function = Counted(lambda x, sign, dtype: (x if sign is Sign.PLUS else -x).to(dtype))
    for _ in range(2):
        for sign in Sign:
            for dtype in torch.float16, torch.float64:
                function.check(torch.randn(2), sign, dtype)
    assert function.runs == 4


def test_a_list_or_dict_argument_may_be_changed():
    def function(features, items):
        features["y"] = features.pop("x") * 2
        features["nested"].append(items.pop(0))
        return features

    compiled = tenon.jit(function)
    for kind in dict, dict, collections.OrderedDict:
        ours = kind(x=torch.randn(2), nested=[]), [torch.randn(2), 3]
        theirs, first = copy.deepcopy(ours), ours[1][0]
        assert compiled(ours[0], items=ours[1]) is ours[0]
        function(*theirs)
        assert_close(ours, theirs)
        assert list(ours[0]) == list(theirs[0])
        assert ours[0]["nested"][0] is first
    assert captures(compiled) == 2


def test_a_changed_list_that_is_passed_twice_is_refused():
    compiled, items = tenon.jit(lambda a, b: (a.append(1), len(b))), []
    assert compiled([], []) == (None, 0)
    with pytest.raises(tenon.CaptureError, match="also has in another way"):
        compiled(items, items)


def test_a_list_argument_that_is_changed_in_another_way_is_refused():
    def function(batch, items):
        batch.x[0] = batch.x[0] + 1
        return items[0] * 2

    compiled, items = tenon.jit(function), [torch.ones(1)]
    assert compiled(Batch([torch.ones(1)]), items) == 2
    with pytest.raises(tenon.CaptureError, match="also has in another way"):
        compiled(Batch(items), items)


TEMPLATE = "{0.mode}"


@pytest.mark.parametrize(
    "read",
    [
        TEMPLATE.format,
        lambda batch: TEMPLATE.format(batch),
        lambda batch: list(batch.__getstate__().values()),
        pickle.dumps,
        lambda batch: builtins.id(batch),
        lambda batch: next(iter({1: batch}.values())).mode,
    ],
)
def test_native_code_may_read_an_object(read):
    compiled = tenon.jit(lambda batch: read(batch))
    for batch in [Batch(None, mode=mode) for mode in "abc"]:
        assert compiled(batch) == read(batch)


def test_results_that_refer_to_an_argument():
    view, values = tenon.jit(lambda array: array[:1]), tenon.jit(lambda x: {1: x}.values())
    for _ in range(3):
        array, layer = np.ones(2), Layer()
        assert np.shares_memory(view(array), array)
        assert list(values(layer)) == [layer]


def test_what_is_particular_to_a_kind_of_dict():
    reorder = tenon.jit(lambda batch: batch.x.move_to_end("a"))
    default = tenon.jit(lambda table: torch.ones(1) * table["missing"])
    for make in int, int, lambda: 3:
        batch = Batch(collections.OrderedDict(a=1, b=2))
        reorder(batch)
        assert list(batch.x) == ["b", "a"]
        assert default(collections.defaultdict(make)) == make()


def test_a_native_object_inside_an_argument():
    unused = Counted(lambda batch: batch.x * (batch.scale is not None))
    used = Counted(lambda batch: batch.x * batch.scale.day)
    for day in range(1, 6):
        for function in unused, used:
            function.check(Batch(torch.randn(2), datetime.date(2000, 1, day)))
    assert unused.runs == 2
    assert used.compiled._history.allows_stand_ins


def test_changes_to_an_argument_before_an_error_stand():
    def function(features):
        features["seen"] = True
        return features["x"][features["index"]]

    compiled = tenon.jit(function)
    for index in 5, 0, 5:
        features = {"x": torch.ones(2), "index": torch.tensor([index])}
        try:
            compiled(features)
        except IndexError:
            assert index == 5
        assert features["seen"]


def test_threads_that_change_one_object_lose_no_update():
    def function(layer, x):
        layer.count += 1
        return x @ x

    compiled, shared, x = tenon.jit(function), Layer(), torch.randn(200, 200)
    compiled(Layer(), x)
    threads = [
        threading.Thread(target=lambda: [compiled(shared, x) for _ in range(50)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert shared.count == 200
