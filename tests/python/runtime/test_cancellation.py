"""Calls that end early: at Ctrl-C, at a deadline, or from another thread. Each would never end."""

import contextlib
import signal
import threading
import time

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

import tenon
from serving import in_new_process

LOOP = """graph(%x : Tensor, %turns : int):
  %yes : bool = prim::Constant[value=1]()
  %one : int = prim::Constant[value=1]()
  %y : Tensor = prim::Loop(%turns, %yes, %x)
    block0(%i : int, %sum : Tensor):
      %next : Tensor = aten::add(%sum, %one)
      -> (%yes, %next)
  return (%y)
"""
ENDLESS = 2**62


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x: torch.Tensor, turns: int):
        self.calls += 1
        for _ in range(turns):
            x = x + 1
        return x, self.calls.clone()


def soon(action):
    timer = threading.Timer(0.05, action)
    timer.start()
    return timer


def assert_usable(model):
    assert np.array_equal(model(np.zeros(2), 40), [40, 40])


def test_ctrl_c_stops_a_call():
    found = in_new_process(
        f"""
import signal, threading
model = tenon.parse({LOOP!r})
results = []
for x in np.zeros(2), np.zeros(1 << 16):  # the first is small enough to keep the GIL
    model(x, 40)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        model(x, {ENDLESS})
    except KeyboardInterrupt:
        results.append(float(model(x, 40)[0]))
report(results=results)
"""
    )
    assert found["results"] == [40, 40]


def test_a_handler_may_call_the_model_and_let_the_call_go_on():
    model, seen = tenon.parse(LOOP), []

    def handle(*_):
        seen.append(model(np.zeros(1), 3)[0])
        if len(seen) == 3:
            raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, handle)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.05)
    try:
        with pytest.raises(TimeoutError):
            model(np.zeros(2), ENDLESS)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert seen == [3, 3, 3]


def test_a_deadline_holds_only_within_its_block():
    model = tenon.parse(LOOP)
    with tenon.Cancellation(0.02) as cancellation, tenon.Cancellation():
        with pytest.raises(tenon.CancelledError):
            model(np.zeros(2), ENDLESS)
        with pytest.raises(tenon.CancelledError):
            model(np.zeros(2), 1)
    assert cancellation.cancelled
    assert_usable(model)


def test_one_cancellation_ends_the_threads_within_it_and_no_other():
    model, cancellation, errors = tenon.parse(LOOP), tenon.Cancellation(), []

    def call():
        with cancellation, pytest.raises(tenon.CancelledError) as error:
            model(np.zeros(2), ENDLESS)
        errors.append(error)

    threads = [threading.Thread(target=call) for _ in range(2)]
    for thread in threads:
        thread.start()
    soon(cancellation.cancel).join()
    assert_usable(model)
    for thread in threads:
        thread.join()
    assert len(errors) == 2


def test_a_model_with_state_stays_usable(tmp_path):
    torch.jit.script(Counter().eval()).save(tmp_path / "counter.pt")
    model = tenon.load(tmp_path / "counter.pt")
    model(torch.zeros(2), 40)
    with tenon.Cancellation(0.05), pytest.raises(tenon.CancelledError):
        model(torch.zeros(2), ENDLESS)
    result, calls = model(torch.zeros(2), 40)
    assert result.tolist() == [40, 40] and calls in (2, 3)


@pytest.mark.parametrize("wrap", [tenon.jit, lambda f: torch.compile(f, backend="tenon")])
def test_compiled_functions_obey_it_too(wrap):
    function, x = wrap(lambda x: x.sin() + 1), torch.ones(3)
    cancellation = tenon.Cancellation()
    cancellation.cancel()
    for _ in range(2):  # in the first call, and in a warm one
        with cancellation, pytest.raises(tenon.CancelledError):
            function(x)
        torch.testing.assert_close(function(x), x.sin() + 1)


def test_a_cancelled_call_does_not_run_the_code_again(capsys):
    class Tally(torch.nn.Module):
        calls = 0

        def forward(self, x):
            print("ran")
            self.calls += 1
            return x + 1

    model, x = tenon.jit(Tally()), torch.ones(3)
    for _ in range(4):
        model(x)
    capsys.readouterr()
    with tenon.Cancellation(0), pytest.raises(tenon.CancelledError):
        model(x)
    assert capsys.readouterr().out == "" and model.calls == 4


def test_waiting_for_a_models_state_can_be_cancelled(tmp_path):
    torch.jit.script(Counter().eval()).save(tmp_path / "counter.pt")
    model, first = tenon.load(tmp_path / "counter.pt"), tenon.Cancellation()

    def hold():
        with first, contextlib.suppress(tenon.CancelledError):
            model(torch.zeros(2), ENDLESS)

    launches, thread = tenon.stats()["kernel_launches"], threading.Thread(target=hold)
    thread.start()
    while tenon.stats()["kernel_launches"] == launches:
        time.sleep(0.001)
    with tenon.Cancellation(0.02), pytest.raises(tenon.CancelledError, match="waited"):
        model(torch.zeros(2), 1)
    first.cancel()
    thread.join()


@pytest.mark.parametrize("step", ["_call_code", "_take_changes", "_undo"])
def test_ctrl_c_leaves_nothing_of_a_capture_behind(step, monkeypatch):
    from tenon._record.capture import _Capture

    class Tally(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            if step == "_call_code":
                signal.raise_signal(signal.SIGINT)
            return x * self.calls

    def interrupted(*args, **kwargs):
        signal.raise_signal(signal.SIGINT)
        return original(*args, **kwargs)

    module, original = Tally(), getattr(_Capture, step)
    if step != "_call_code":
        monkeypatch.setattr(_Capture, step, interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        tenon.jit(module)(torch.ones(2))
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert type(module.calls) is int and float(torch.ones(())) == 1


def test_terminate_of_onnx_run_options():
    value = helper.make_tensor_value_info
    turn, going = value("turn", TensorProto.INT64, []), value("going", TensorProto.BOOL, [])
    x, y = (value(name, TensorProto.FLOAT, [2]) for name in "xy")
    a, b = (value(name, TensorProto.FLOAT, [2]) for name in "ab")
    body = helper.make_graph([helper.make_node("Neg", "a", "b")], "", [turn, going, a], [going, b])
    loop = helper.make_node("Loop", ["turns", "", "x"], "y", body=body)
    graph = helper.make_graph([loop], "", [x, value("turns", TensorProto.INT64, [])], [y])
    session = tenon.onnx.InferenceSession(helper.make_model(graph).SerializeToString())
    options = tenon.onnx.RunOptions()
    soon(lambda: setattr(options, "terminate", True))
    with pytest.raises(tenon.CancelledError):
        session.run(None, {"x": [1, 2], "turns": ENDLESS}, options)
    options.terminate = False
    assert session.run(None, {"x": [1, 2], "turns": 3}, options)[0].tolist() == [-1, -2]
