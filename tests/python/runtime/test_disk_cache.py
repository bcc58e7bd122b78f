"""Kernels outlive their process, and no state of the cache's directory gives a wrong result."""

import os
import platform
import shutil
import signal
import stat
import time

import pytest
import torch

import tenon
from child import LAYER, check_layer, layer_arguments
from oracle import counting, environment
from serving import NO_LLVM, PATIENCE, finish, in_new_process, start

LENGTHS = (17, 40, 19, 64, 33, 90)
RUN = """
check_layer(tenon.parse(LAYER, strict=True), *map(int, sys.argv[1:]))
report()
"""
ON = {"TENON_CACHE_MIB": None}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def run(cache, *lengths, **variables):
    found = in_new_process(RUN, *lengths, **ON | {"TENON_CACHE_DIR": cache} | variables)
    assert not found["has_torch"] and not found["interpreted_launches"]
    return found


def run_here(cache, *lengths, mebibytes=128, **options):
    """Trimming leaves this process as ignorant of the kernels as a new one."""
    tenon.trim()
    variables = environment(TENON_CACHE_DIR=str(cache), TENON_CACHE_MIB=str(mebibytes))
    with variables, counting() as counts:
        check_layer(tenon.parse(LAYER, strict=True, **options), *lengths)
    return counts


def is_warm(found):
    compiles = found["kernels_compiled"] or found["has_llvm"]
    return found["kernels_loaded"] > 0 and not compiles and not found["warnings"]


def entries(cache):
    return sorted(cache.glob("?/" + "[0-9a-f]" * 32))


def drafts(cache):
    return sorted(cache.glob("?/*.*"))


# ---- Warm starts ----


def test_a_second_process_compiles_nothing_and_does_not_load_llvm(cache):
    cold = run(cache, 17)
    assert cold["kernels_compiled"] > 0 and cold["has_llvm"] and not cold["kernels_loaded"]
    warm = run(cache, 17)
    assert is_warm(warm) and warm["kernels_loaded"] == cold["kernels_compiled"]
    assert is_warm(run(cache, 17, **NO_LLVM))


@pytest.mark.parametrize(
    "lengths",
    [LENGTHS, LENGTHS[::-1], (64, 17, 90, 40), (18, 500, 77, 128, 40, 1000)],
    ids=["the same", "reversed", "shuffled", "new"],
)
def test_what_one_process_widened_serves_the_next(cache, lengths):
    run_here(cache, *LENGTHS)
    assert is_warm(run(cache, *lengths))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has several levels")
def test_a_capture_that_another_widened_for_is_warm_too(cache):
    def run_captures():
        tenon.trim()
        compiled = tenon.jit(lambda x: x.sin()[None] if len(x) > 100 else x.sin())
        with environment(TENON_CACHE_DIR=str(cache), TENON_CACHE_MIB="8"), counting() as counts:
            for count in (20, 30, 40, 200):
                compiled(torch.ones(count))
        return counts["kernels_compiled"]

    assert [run_captures(), run_captures()] == [3, 0]


def test_a_bundle_for_a_lower_cpu_does_not_hide_it(cache, tmp_path):
    levels = ["x86-64-v2" if platform.machine() == "x86_64" else "aarch64"]
    tenon.parse(LAYER).save_bundle(tmp_path / "low", [layer_arguments(17)], cpus=levels)
    run(cache, 1)
    code = "check_layer(tenon.parse(LAYER, strict=True, bundle=sys.argv[1]), 1)\nreport()"
    assert is_warm(in_new_process(code, tmp_path / "low", **ON | NO_LLVM, TENON_CACHE_DIR=cache))


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run_here("~/kernels", 17)
    assert entries(tmp_path / "kernels")


def test_code_for_another_cpu_is_a_miss(cache):
    with environment(TENON_CPU="x86-64-v2"):
        count = run_here(cache, 17)["kernels_compiled"]
    other = run(cache, 17)
    assert other["kernels_compiled"] > 0 and not other["kernels_loaded"]
    again = run(cache, 17, TENON_CPU="x86-64-v2")
    assert is_warm(again) and again["kernels_loaded"] == count


# ---- Where it is ----


@pytest.mark.parametrize(
    ("shared", "place"),
    [("{}/xdg", "xdg/tenon"), (None, "home/.cache/tenon"), ("relative", "home/.cache/tenon")],
)
def test_the_default_directory(tmp_path, monkeypatch, shared, place):
    monkeypatch.chdir(tmp_path)
    found = run(None, 17, XDG_CACHE_HOME=shared and shared.format(tmp_path), HOME=tmp_path / "home")
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert files and files == entries(tmp_path / place) and not found["warnings"]
    assert stat.S_IMODE((tmp_path / place).stat().st_mode) == 0o700


def test_a_size_of_zero_turns_it_off_in_silence(cache):
    assert not run(cache, 17, TENON_CACHE_MIB=0)["warnings"]
    assert not cache.exists()


def with_mode(mode):
    def prepare(cache):
        cache.chmod(mode)
        return cache

    return prepare


def of_another_user(cache):
    if os.geteuid() != 0:
        pytest.skip("only root can give a directory away")
    os.chown(cache, 54321, -1)
    return cache


def a_file(cache):
    (cache / "file").touch()
    return cache / "file"


@pytest.mark.parametrize(
    ("prepare", "reason"),
    [
        (a_file, "Not a directory"),
        (lambda cache: a_file(cache) / "below", "Not a directory"),
        (with_mode(0o770), "others can write"),
        (with_mode(0o1707), "others can write"),
        (of_another_user, "another user"),
    ],
    ids=["a file", "cannot be made", "group-writable", "world-writable", "another user's"],
)
def test_an_unusable_directory_gives_one_warning_and_is_neither_read_nor_written(
    cache, prepare, reason
):
    run_here(cache, 17)
    before = entries(cache)
    found = run(prepare(cache), 17, 40, 19)
    (warning,) = found["warnings"]
    assert "not kept on disk" in warning and str(cache) in warning and reason in warning
    assert not found["kernels_loaded"] and entries(cache) == before


def test_having_no_home_gives_one_warning():
    (warning,) = run(None, 17, 40, HOME=None, XDG_CACHE_HOME=None)["warnings"]
    assert "neither XDG_CACHE_HOME nor HOME" in warning


# ---- Damage ----


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]


DAMAGE = {
    "truncated": lambda content, other: content[: len(content) // 2],
    "a byte short": lambda content, other: content[:-1],
    "lengthened": lambda content, other: content + b"\0",
    "flipped early": lambda content, other: flipped(content, 20),
    "flipped late": lambda content, other: flipped(content, len(content) * 3 // 4),
    "emptied": lambda content, other: b"",
    "swapped": lambda content, other: other,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_a_miss_and_is_repaired(cache, damage):
    cold = run_here(cache, 17, 40, 19)
    paths = entries(cache)
    contents = [path.read_bytes() for path in paths]
    for index, path in enumerate(paths):
        path.write_bytes(DAMAGE[damage](contents[index], contents[index - 1]))
    assert run_here(cache, 17, 40, 19) == cold
    repaired = run_here(cache, 77, 17, 40, 19)
    assert repaired["kernels_loaded"] > 0 and not repaired["kernels_compiled"]


@pytest.mark.filterwarnings("error")
def test_deleting_the_cache_under_a_model_is_harmless(cache):
    run_here(cache, 17)
    tenon.trim()
    with environment(TENON_CACHE_DIR=str(cache), TENON_CACHE_MIB="128"):
        model = tenon.parse(LAYER, strict=True)
        check_layer(model, 17)
        for length in (40, 19):
            shutil.rmtree(cache)
            check_layer(model, 17, length)
            assert entries(cache)


# ---- The size ----


def test_the_oldest_entries_make_room_and_other_files_stay(cache):
    """Each of the sixteen folders has its share, so all are first filled with old entries."""
    cache.mkdir(0o700)
    foreign = [cache / "notes.txt"]
    for digit in "0123456789abcdef":
        (cache / digit).mkdir(0o700)
        foreign += [cache / digit / "notes.txt", cache / digit / "abc123"]
        for age in range(16):
            old = cache / digit / f"{digit}{age:031x}"
            old.write_bytes(bytes(4096))
            os.utime(old, (age, age))
    for path in foreign:
        path.write_bytes(bytes(100_000))
        os.utime(path, (0, 0))

    assert run_here(cache, *LENGTHS, mebibytes=1)["kernels_compiled"] > 0
    assert sum(path.stat().st_size for path in entries(cache)) <= 1 << 20
    assert all(path.stat().st_size == 100_000 for path in foreign)
    assert not run_here(cache, *LENGTHS, mebibytes=1)["kernels_compiled"]


# ---- Many processes ----

# Each compiles the same kernels, starting from a place of its own. Past the limit on a file's size,
# the system kills a process inside its write.
FILL = """
import resource, signal
least_width, first, limit = map(int, sys.argv[1:])
if limit:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
sys.stdin.read(1)
for turn in range(3):
    width = least_width + (first + turn) % 3
    check_layer(tenon.parse(LAYER, strict=True), 17, 40, 19, 64, width=width)
report()
"""
FILL_FOR_EVER = """
sys.stdin.read(1)
for width in range(24, 10_000):
    check_layer(tenon.parse(LAYER, strict=True), 17, 40, 19, 64, width=width)
    assert not WARNINGS
"""


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_eight_processes_fill_one_cache_while_some_are_killed(cache):
    variables = ON | {"TENON_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": 1}
    # These must find something left to write, so they start with a width that no other has.
    cut_short = [start(FILL, 300, 0, limit, **variables) for limit in (30, 400)]
    killed = [start(FILL_FOR_EVER, **variables) for _ in range(2)]
    survivors = [start(FILL, 24, first, 0, **variables) for first in range(4)]
    everyone = [*cut_short, *killed, *survivors]
    try:
        for process in everyone:
            process.stdin.write("\n")
            process.stdin.flush()
        for count, process in zip((3, 12), killed, strict=True):
            wait_until(lambda count=count: len(entries(cache)) >= count)
            process.kill()
        assert all(not finish(process)["warnings"] for process in survivors)
        assert [process.wait(PATIENCE) for process in cut_short] == [-signal.SIGXFSZ] * 2
        assert [process.wait(PATIENCE) for process in killed] == [-signal.SIGKILL] * 2
    finally:
        for process in everyone:
            with process:
                process.kill()
    assert {30, 400} <= {path.stat().st_size for path in drafts(cache)}
    assert is_warm(in_new_process(FILL, 24, 0, 0, **variables))
    assert not in_new_process(FILL, 300, 0, 0, **variables)["warnings"]
