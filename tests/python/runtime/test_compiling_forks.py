"""A child that was forked while another thread compiled or captured can do both itself."""

import threading
import time

import pytest
import torch

import tenon
from serving import in_new_process
from test_threads import PATIENCE, with_os_fork

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def test_a_child_forked_while_another_thread_compiles_can_compile():
    code = f"""
import itertools, signal, threading, time
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
model = tenon.parse(LAYER, strict=True, exact_shapes=10_000)
stop = threading.Event()

def keep_compiling():
    for rows in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(17)):
        check_layer(model, rows)

def compile_in_child():
    signal.alarm({PATIENCE})
    before = tenon.stats()["kernels_compiled"]
    check_layer(model, 2001)
    check_layer(tenon.parse(LAYER, strict=True), 2002)
    return tenon.stats()["kernels_compiled"] > before and not WARNINGS

thread = threading.Thread(target=keep_compiling)
thread.start()
codes = []
# The first fork meets the imports of a first call.
for pause in (0, 0.005, 0.02, 0.05):
    time.sleep(pause)
    if not (pid := os.fork()):
        os._exit(0 if compile_in_child() else 1)
    codes.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
was_compiling = thread.is_alive()
stop.set()
thread.join()
report(codes=codes, was_compiling=was_compiling)
"""
    found = in_new_process(code)
    assert found["codes"] == [0] * 4 and found["was_compiling"] and not found["warnings"]


def test_the_first_compilation_may_begin_while_a_fork_is_under_way():
    """Another library's fork handler, as OpenBLAS has one, leaves time for that."""
    code = """
import contextlib, ctypes, signal, threading, time
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
model = tenon.parse("graph(%x, %note : str):\\n  %y = aten::add(%x, %x)\\n  return (%y)\\n")
x = np.ones(3)
with contextlib.suppress(UnicodeError):
    model(x, chr(0xDC80))  # does all that a first call does in Python, and runs nothing
assert not tenon.stats()["traces"]
is_forking = threading.Event()
thread = threading.Thread(target=lambda: is_forking.wait() and model(x, ""))
thread.start()
handler = ctypes.CFUNCTYPE(None)(lambda: is_forking.set() or time.sleep(0.005))
ctypes.CDLL(None)["__register_atfork"](handler, None, None, None)
if not (pid := os.fork()):
    signal.alarm(20)
    os._exit(int(model(x, "")[0]))
report(code=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""
    assert in_new_process(code)["code"] == 2


def test_a_child_forked_while_another_thread_captures_can_capture():
    is_capturing = threading.Event()

    def slow(x):
        is_capturing.set()
        time.sleep(0.2)
        return x + 1

    def child():
        assert not torch.compiler.is_compiling()
        assert tenon.jit(lambda x: x * 3)(torch.ones(1)) == 3

    thread = threading.Thread(target=tenon.jit(slow), args=(torch.ones(1),))
    thread.start()
    assert is_capturing.wait(PATIENCE)
    assert with_os_fork(child) == 0
    thread.join()
