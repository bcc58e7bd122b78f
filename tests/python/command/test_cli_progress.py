"""The line that shows what a slow command is doing.

The model comes through a pipe, which a test fills only once it has seen the line. So every command
here is slow enough, however fast the machine is.
"""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
import time
from pathlib import Path

import pytest

from commands import COMMAND, GELU, in_scratch_directory  # noqa: F401

MODEL = GELU.read_bytes()
ERASE = "\r\x1b[K"


class OnTerminal:
    """The command, with a terminal for its standard error and output."""

    def __init__(self, command, *words, columns=80, **environment):
        os.mkfifo("model")
        self.shown = ""
        self.screen, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        self.process = subprocess.Popen(
            [COMMAND, command, "model", *words],
            env=os.environ | {"TERM": "xterm", "TENON_CACHE_MIB": "0"} | environment,
            stdout=terminal,
            stderr=terminal,
        )
        os.close(terminal)

    def read(self):
        """False once the command has closed the terminal."""
        if not select.select([self.screen], [], [], 120)[0]:
            self.process.kill()
            pytest.fail(f"nothing follows {self.shown!r}")
        try:
            self.shown += os.read(self.screen, 4096).decode()
        except OSError:
            return False
        return True

    def wait_for_the_line(self):
        while ERASE + "tenon: loading" not in self.shown:
            assert self.read(), self.shown
        return self

    def finish(self, model=MODEL):
        """`bench` opens the model again, and then finds a plain file."""
        if model:
            with open("model", "wb") as pipe:
                Path("model").unlink()
                Path("model").write_bytes(model)
                pipe.write(model)
        while self.read():
            pass
        os.close(self.screen)
        return self.process.wait()

    def passing_lines(self):
        return re.findall(
            f"([^\r\n]+)(?={re.escape(ERASE)})", self.shown.replace(ERASE, ERASE + "\n")
        )

    def lasting_lines(self):
        return [line.split(ERASE)[-1] for line in self.shown.split("\r\n")]


def printed_into_pipes(command, *words):
    done = subprocess.run(
        [COMMAND, command, "model", *words],
        env=os.environ | {"TENON_CACHE_MIB": "0"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr == ""
    return done.stdout


def without_figures(text):
    return re.sub(r" *\d[\d.]*( [um]s)?", " N", text)


@pytest.mark.parametrize(
    ("words", "stages"),
    [
        (["run", "--input", "f32:4"], ["compiling and running"]),
        (["explain"], ["compiling and running"]),
        (["compile", "--input", "f32:1..9", "-o", "bundle"], ["compiling, 0 of 9"]),
        (
            ["bench", "--rounds", "3"],
            ["fused", "unfused", "interpreter", "rounds, 0 of 3", "each kernel, 0 of 3"],
        ),
    ],
    ids=["run", "explain", "compile", "bench"],
)
def test_each_stage_is_shown_and_leaves_no_trace(words, stages):
    command = OnTerminal(*words).wait_for_the_line()
    assert command.finish() == 0
    assert re.search(".*".join(stages), "|".join(command.passing_lines()))
    lasting = "\n".join(command.lasting_lines())
    assert without_figures(lasting) == without_figures(printed_into_pipes(*words))


def test_a_warning_and_an_error_get_clean_lines():
    command = OnTerminal("run", "--input", "f32:4", TENON_LLVM="/absent").wait_for_the_line()
    assert command.finish() == 0
    assert command.lasting_lines()[0].startswith("tenon: warning: ")
    Path("model").unlink()
    command = OnTerminal("run").wait_for_the_line()
    assert command.finish(b"nonsense") == 1
    error, rest = command.lasting_lines()
    assert error.startswith("tenon: model:1:1: ") and rest == ""


def test_an_interruption_leaves_no_trace():
    command = OnTerminal("run").wait_for_the_line()
    command.process.terminate()
    assert command.finish(None) == -signal.SIGTERM
    assert command.lasting_lines() == [""]


def test_the_line_fits_a_narrow_terminal():
    command = OnTerminal("run", "--input", "f32:4", columns=20).wait_for_the_line()
    assert command.finish() == 0
    assert max(map(len, command.passing_lines())) == 19


def test_nothing_is_drawn_where_it_could_not_be_erased():
    dumb = OnTerminal("run", "--input", "f32:4", TERM="dumb")
    os.mkfifo("other")
    piped = subprocess.Popen(
        [COMMAND, "explain", "other"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    with open("model", "wb") as model, open("other", "wb") as other:
        time.sleep(1)  # past the moment at which a line would appear
        model.write(MODEL)
        other.write(MODEL)
    assert piped.communicate()[1] == b""
    assert dumb.finish(None) == 0
    assert dumb.shown.startswith("0: float32[4]") and ERASE not in dumb.shown
