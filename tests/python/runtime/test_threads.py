"""Whose threads run the kernels, what a forked child can do, and when the GIL is given up."""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import tenon
from oracle import threads
from saved_models import Tally, scripted

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

PATIENCE = 60  # seconds, after which a hang is a failure
LARGE = 1 << 20
DOUBLED = """graph(%x : Tensor):
  %sum : Tensor = aten::add(%x, %x)
  return (%sum)
"""

# ---- Whose threads ----

PRELUDE = f"""
import os, warnings, numpy as np, torch, tenon
doubled = tenon.parse({DOUBLED!r}, strict=True)
x = torch.from_numpy(np.ones({LARGE}, np.float32))
def thread_count():
    return len(os.listdir("/proc/self/task"))
def started_by_a_call():
    before = thread_count()
    assert (doubled(x).numpy() == 2).all()
    return thread_count() - before
"""


def run_in_new_process(code, **variables):
    inherited = {name: text for name, text in os.environ.items() if name != "TENON_NUM_THREADS"}
    command = [sys.executable, "-c", PRELUDE + code]
    subprocess.run(command, env=inherited | variables, check=True, timeout=2 * PATIENCE)


def test_kernels_run_on_pytorchs_threads_and_follow_their_number():
    run_in_new_process("""
torch.set_num_threads(1)
assert started_by_a_call() == 0
torch.set_num_threads(3)
assert started_by_a_call() == 2
before = thread_count()
x.exp()
assert thread_count() == before, "PyTorch did not find those threads to be its own"
torch.set_num_threads(5)
x.exp()
assert started_by_a_call() == 0
""")


def test_the_variable_selects_tenons_own_pool():
    code = "torch.set_num_threads(1); assert started_by_a_call() == 3"
    run_in_new_process(code, TENON_NUM_THREADS="4")


def test_a_malformed_variable_warns_once_and_leaves_pytorchs_threads():
    code = """
torch.set_num_threads(3)
x.exp()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert started_by_a_call() == started_by_a_call() == 0
(warning,) = caught
assert 'TENON_NUM_THREADS is "4x"' in str(warning.message)
"""
    run_in_new_process(code, TENON_NUM_THREADS="4x")


# ---- Forks ----


def thread_count():
    return len(os.listdir("/proc/self/task"))


def end_if_hung():
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(PATIENCE)


def finish_child(body):
    try:
        end_if_hung()
        body()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def with_os_fork(body):
    if not (child := os.fork()):
        finish_child(body)
    return exit_code(child)


def with_multiprocessing(body):
    child = multiprocessing.get_context("fork").Process(target=finish_child, args=(body,))
    child.start()
    child.join()
    return child.exitcode


def check_doubling(function, size=LARGE):
    """Through NumPy, because PyTorch's own large operators hang in a child."""
    x = np.arange(size, dtype=np.float32)
    assert np.array_equal(function(torch.from_numpy(x)).numpy(), 2 * x)


@pytest.fixture
def doubled():
    """A model that has run on three of PyTorch's threads."""
    if "TENON_NUM_THREADS" in os.environ:
        pytest.skip("TENON_NUM_THREADS keeps Tenon off PyTorch's threads")
    model = tenon.parse(DOUBLED, strict=True)
    with threads(3):
        check_doubling(model)
        yield model


@pytest.mark.parametrize("in_child", [with_os_fork, with_multiprocessing])
def test_a_child_runs_large_kernels_on_as_many_threads_as_pytorch_would(doubled, in_child):
    def child():
        check_doubling(doubled)
        check_doubling(doubled, LARGE + 1)
        assert thread_count() == 3
        assert with_os_fork(lambda: check_doubling(doubled)) == 0

    assert in_child(child) == 0
    check_doubling(doubled)


def test_a_child_may_be_the_first_to_give_tenon_a_tensor():
    run_in_new_process(f"""
import signal
torch.set_num_threads(3)
x.exp()
if not (child := os.fork()):
    signal.alarm({PATIENCE})
    os._exit(started_by_a_call())
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
""")


def test_a_data_loaders_workers_start_no_threads(doubled):
    def count_started_threads(_):
        end_if_hung()
        before = thread_count()
        check_doubling(doubled)
        return thread_count() - before

    loader = torch.utils.data.DataLoader(
        [0],
        collate_fn=count_started_threads,
        num_workers=1,
        multiprocessing_context="fork",
        timeout=PATIENCE,
    )
    assert list(loader) == [0]


DURING_A_CALL = []


@torch.library.custom_op("threads_test::call_back", mutates_args=())
def call_back(x: Tensor) -> Tensor:
    if DURING_A_CALL:
        DURING_A_CALL.pop()()
    return x.clone()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return torch.ops.threads_test.call_back(x) + self.calls

    @torch.jit.export
    def without_state(self, x: Tensor) -> Tensor:
        return torch.ops.threads_test.call_back(x) + 10


ZERO = torch.zeros(1)


@pytest.fixture
def counter_path(tmp_path):
    return scripted(Counter(), tmp_path / "counter.pt")


@contextlib.contextmanager
def another_thread_inside(method):
    gate = threading.Barrier(2, timeout=2 * PATIENCE)
    DURING_A_CALL.append(lambda: (gate.wait(), gate.wait()))
    thread = threading.Thread(target=method, args=(ZERO,))
    thread.start()
    gate.wait()
    try:
        yield
    finally:
        gate.wait()
        thread.join()


def test_state_that_another_thread_was_changing_at_the_fork_is_refused(counter_path):
    busy, idle = tenon.load(counter_path), tenon.load(counter_path)
    assert idle(ZERO) == 1

    def child():
        for _ in range(2):
            with pytest.raises(RuntimeError, match="forked while another thread was calling"):
                busy(ZERO)
        assert busy.without_state(ZERO) == 10
        assert idle(ZERO) == 2
        assert tenon.load(counter_path)(ZERO) == 1

    with another_thread_inside(busy):
        assert with_os_fork(child) == 0
    assert busy(ZERO) == 2


def test_a_method_without_state_that_another_thread_was_running_still_works(counter_path):
    model = tenon.load(counter_path)

    def child():
        assert model.without_state(ZERO) == 10
        assert model(ZERO) == 1

    with another_thread_inside(model.without_state):
        assert with_os_fork(child) == 0


def test_a_call_that_forks_goes_on_in_the_child(counter_path):
    model = tenon.load(counter_path)
    forked = []

    def fork():
        forked.append(os.fork())
        end_if_hung()

    def both_processes():
        DURING_A_CALL.append(fork)
        assert model(ZERO) == 1 and model(ZERO) == 2
        assert not forked[0] or exit_code(forked[0]) == 0

    assert with_os_fork(both_processes) == 0


def test_a_lock_that_was_handed_to_a_waiting_thread_at_the_fork_is_free(counter_path):
    model = tenon.load(counter_path)
    waiter = threading.Thread(target=model, args=(ZERO,))
    model(ZERO)

    def child():
        # Something may have given up the GIL after all, and let the waiter begin or finish.
        try:
            assert model(ZERO) in (3, 4)
        except RuntimeError as error:
            assert "forked while" in str(error)

    with switching_only_when_released():
        DURING_A_CALL.append(waiter.start)
        kept = model(ZERO)  # freeing a tensor gives up the GIL
        sum(range(1_000_000))  # for the waiter to take the lock, though it cannot get the GIL
        assert with_os_fork(child) == 0
    waiter.join()
    assert kept == 2


# ---- The GIL ----


@contextlib.contextmanager
def switching_only_when_released():
    """Python no longer takes the GIL from a thread, so another runs only if it is given up."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(10 * PATIENCE)
    faulthandler.dump_traceback_later(5 * PATIENCE, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        sys.setswitchinterval(usual)


def lets_another_thread_run(call):
    """Whether a thread that becomes ready just before the call has run by the end of it."""
    start, progress = threading.Lock(), []
    start.acquire()
    thread = threading.Thread(target=lambda: progress.append(start.acquire()))
    with switching_only_when_released():
        thread.start()
        start.release()
        call()
        has_run = bool(progress)
    thread.join()
    return has_run


def eventually(attempt):
    """The system may be too busy to run the other thread during any one call."""
    deadline = time.monotonic() + PATIENCE
    while not attempt():
        if time.monotonic() > deadline:
            return False
    return True


def graph_of(function):
    return tenon.parse(str(torch.jit.script(function).graph), strict=True)


def halve(x: Tensor, times: int) -> Tensor:
    for _ in range(times):
        x = x * 0.5
    return x


def count_down(x: Tensor) -> Tensor:
    while bool(x > 0):
        x = x - 1
    return x


def outer(x: Tensor) -> Tensor:
    return (x.unsqueeze(1) * x).sin()


def warmed(function, *arguments):
    """A graph that has found calls with these arguments to be short."""
    graph = graph_of(function)
    for _ in range(20):
        graph(*arguments)
    return graph


def test_tiny_warm_calls_keep_the_gil():
    x = np.ones(4, np.float32)
    graph = warmed(outer, x)
    assert eventually(lambda: not lets_another_thread_run(lambda: [graph(x) for _ in range(9999)]))


def test_a_call_with_small_inputs_and_a_large_result_releases_it():
    x = np.ones(2000, np.float32)
    graph = warmed(outer, x[:4])
    graph(x)
    assert eventually(lambda: lets_another_thread_run(lambda: graph(x)))


def test_a_new_shape_releases_it_although_earlier_calls_were_short():
    x = np.ones(2000, np.float32)

    def attempt():
        graph = warmed(outer, x[:4])
        return lets_another_thread_run(lambda: graph(x))

    assert eventually(attempt)


def test_a_first_call_releases_it():
    x = np.ones(4, np.float32)
    warmed(halve, x, 1)  # imports what a call needs, which would release it too

    def attempt():
        graph = graph_of(halve)
        return lets_another_thread_run(lambda: graph(x, 30))

    assert eventually(attempt)


def test_a_long_loop_releases_it_although_a_short_one_came_just_before():
    x = np.ones(4, np.float32)
    graph = warmed(halve, x, 1)

    def attempt():
        graph(x, 1)
        return lets_another_thread_run(lambda: graph(x, 20_000))

    assert eventually(attempt)


def test_calls_that_data_has_made_long_come_to_release_it():
    graph = warmed(count_down, np.ones(1, np.float32))
    many = np.full(1, 100_000, np.float32)
    assert eventually(lambda: lets_another_thread_run(lambda: graph(many)))


def test_loading_releases_it(tmp_path):
    content = scripted(Tally(), tmp_path / "tally.pt").read_bytes()
    tenon.load(content)
    assert eventually(lambda: lets_another_thread_run(lambda: tenon.load(content)))
