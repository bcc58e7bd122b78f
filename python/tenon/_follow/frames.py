"""Follows the functions that a capture runs on its thread.

Python tells a profile function of each call and return. At a call, the function's role says whether
it is followed. If it is, all the state that it can reach is looked up before it runs. Following is
*paused* during Tenon's own work, and *quiet* inside code that cannot reach a result, as a logger.
"""

import contextlib
import functools
import io
import os
import pickle
import random
import sys
import threading
import types
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch

from tenon._bridge import private
from tenon._core.errors import CaptureError, cannot_capture
from tenon._follow import threads, unrepeatable
from tenon._follow.kinds import ATOMS
from tenon._follow.reach import Reach
from tenon._follow.reading import MUTATORS, reading_of, reads_attributes
from tenon._follow.roles import MODULE_ACCESSES, Role, is_users_question, links_torch, role_of
from tenon._follow.scopes import READS_NOTHING, Scope
from tenon._follow.state import State, is_tensor
from tenon._follow.unrepeatable import Unrepeatable
from tenon._follow.unwrapped import Consequences, UnwrappedValues, running_instruction
from tenon._follow.walk import StandIns
from tenon._native import FrameHook

Result = TypeVar("Result")


_CONTEXTLIB = contextlib.contextmanager.__code__.co_filename
_PICKLING = ("__getstate__", "__reduce__", "__reduce_ex__")
_READ_FILES = (io.open, input, os.open, os.stat, os.lstat, os.access, os.listdir, os.scandir)


class Follower:
    def __init__(self, state: State, stand_ins: StandIns) -> None:
        self.state = state
        self.reach = Reach(state, stand_ins)
        self.unwrapped = UnwrappedValues(lambda frame: id(frame) in self._running)
        # The first refusal, kept in case the code catches it.
        self.refusal: RuntimeError | None = None
        # The refusal for an operator's error, in case the code goes on after it.
        self.caught_error: RuntimeError | None = None
        # Whether the user's code has a `try`.
        self.may_catch = False
        # Whether it may turn the interceptor off.
        self.hides_functions = False
        # The refusal for the first place where it exchanged work with another thread.
        self.exchange: RuntimeError | None = None
        # Whether Python's debugger has been at work. It keeps the variables that it shows.
        self.is_debugged = _is_debugger(sys.gettrace())
        # The random numbers and clock readings, and how many of them came before the first
        # operator.
        self.draws: list[Unrepeatable] = []
        self.early_draws: int | None = None
        # Told of each frame of the user's that may ask for the exact type of one of its values.
        self.on_type_test: Callable[[CodeType, list[Any]], None] = lambda code, values: None
        self._type_testers: set[int] = set()
        self._hook = FrameHook(self._on_call, self._on_return, self._on_native_call)
        self.pause = self._hook.pause
        self._thread: int | None = None
        # The code of the latest function that the hook was told of.
        self._started: CodeType | None = None
        self._codes: dict[int, tuple[CodeType, Role]] = {}
        # By id, each followed frame's scope, and the arguments in which it could leave something.
        self._running: dict[int, tuple[Scope, list[Any]]] = {}
        # The frames at which following was turned off or on again, and their roles.
        self._switches: list[tuple[int, Role]] = []

    def run(self, function: Callable[[], Result]) -> Result:
        self._thread = threading.get_ident()
        try:
            if not self._run_hooked(self.is_in_debugger):
                return self._run_hooked(function)
            return _outside_debugger(functools.partial(self._run_hooked, function))
        finally:
            self._thread = None
            self._running.clear()

    def is_in_debugger(self) -> bool:
        """While a debugger has stopped the code, Python tells no profile function of any call."""
        self._started = None
        self.call(False, _probe)
        installed: object = sys.getprofile()
        return self._started is None and installed is self._hook

    def saw_start(self, function: Callable[..., Any]) -> bool:
        """Whether the hook was just told of its call, which rules out a debugger. Ask paused."""
        started, self._started = self._started, None
        return started is function.__code__

    def _run_hooked(self, function: Callable[[], Result]) -> Result:
        self._hook.install()
        try:
            return function()
        finally:
            if not self._hook.remove():
                self.serve_once("starts a profiler")

    def is_following(self) -> bool:
        """Whether the caller is the captured code, and not another thread, a logger or Tenon."""
        if self._thread != threading.get_ident() or self.is_quiet:
            return False
        was_paused = self.pause(True)
        self.pause(was_paused)
        return not was_paused

    @property
    def is_quiet(self) -> bool:
        return bool(self._switches) and self._switches[-1][1] is not Role.FOLLOWED

    # ---- For stand-ins and the recorder ----

    def refuse(self, error: RuntimeError) -> RuntimeError:
        if self._thread == threading.get_ident():
            self.refusal = self.refusal or error
        return error

    def serve_once(self, reason: str) -> None:
        self.state.serve_once(reason)

    def note_unwrapped(self, consequences: Consequences) -> None:
        """The running instruction has taken a value out of a stand-in or a tensor."""
        if self._thread == threading.get_ident() and not (self.is_quiet or self.is_in_debugger()):
            self.call(True, self.unwrapped.add, self._followed(sys._getframe()), consequences)

    def call(
        self, is_paused: bool, function: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Result:
        """Tenon's own work is done paused. A context manager would not do: the hook would be told
        of only one end of its frames."""
        was_paused = self.pause(is_paused)
        try:
            return function(*args, **kwargs)
        finally:
            self.pause(was_paused)

    def draw(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not self.is_following():
            return function(*args, **kwargs)
        return self.call(True, self._draw, function, args, kwargs)

    def _draw(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        draw = Unrepeatable.draw(self, function, args, kwargs)
        self.draws.append(draw)
        if draw.can_stand_in() and self.state.history.allows_stand_ins:
            return draw
        self.unwrapped.add(self._followed(sys._getframe()), draw.consequences)
        return draw.example

    def is_formatting(self) -> bool:
        """Whether the running code is quiet, or is at a `%`."""
        frame = self._followed(sys._getframe())
        if self.is_quiet or frame is None:
            return self.is_quiet
        return self.call(True, running_instruction, frame).argrepr == "%"

    def note_error(self, source: object, error: Exception) -> None:
        """The data has caused an error, so code that goes on has branched on the data."""
        what = f"catches an operator's error ({source}: {type(error).__name__})"
        self.caught_error = self.caught_error or cannot_capture(what)

    def note_operator(self) -> None:
        if self.early_draws is None:
            self.early_draws = len(self.draws)
        self.unwrapped.note_operator(sys._getframe())

    # ---- Events ----

    def _followed(self, frame: FrameType | None) -> FrameType | None:
        while frame and id(frame) not in self._running:
            frame = frame.f_back
        return frame

    def _on_call(self, frame: FrameType) -> None:
        self._started = frame.f_code
        if self._switches and self._switches[-1][1] not in (Role.FOLLOWED, Role.PROGRESS):
            return
        code = frame.f_code
        if id(code) not in self._codes:
            self._codes[id(code)] = code, role_of(frame)
        role = self._codes[id(code)][1]
        if role is Role.SKIPPED or (role is not Role.FOLLOWED and self.is_quiet):
            return
        # A context manager is followed only if followed code enters it. That leaves out those with
        # which PyTorch hands a call to the interceptor.
        if (
            role is Role.FOLLOWED
            and code.co_filename == _CONTEXTLIB
            and id(frame.f_back) not in self._running
        ):
            return
        variables = dict(frame.f_locals)
        first = variables.get(code.co_varnames[0]) if code.co_argcount else None
        if role is Role.FOLLOWED and not _is_stream(first):
            self._enter(frame, variables, first)
            return
        self._switches.append((id(frame), Role.QUIET if role is Role.FOLLOWED else role))
        self.is_debugged |= frame.f_globals.get("__name__") in ("pdb", "bdb")
        if role is Role.MODULE_ACCESS:
            self._note_module_access(frame, first, variables["name"])
        elif role is Role.EXCHANGE:
            self._note_exchange(list(variables.values()))
        elif role is Role.RANDOM and self._is_unseeded(frame, variables, first):
            self._note_unseen_draw(frame.f_back, None)

    def _scope_of(self, frame: FrameType | None) -> Scope | None:
        """That of the nearest frame that is followed."""
        running = self._running.get(id(self._followed(frame)))
        return running[0] if running else None

    def _note_module_access(self, frame: FrameType, module: Any, name: str) -> None:
        assigns, caller = MODULE_ACCESSES[frame.f_code], self._running.get(id(frame.f_back))
        # Where the caller spells the name out, it has been looked up already.
        if caller is None or name not in (caller[0].assigned if assigns else caller[0].names):
            scope = self.reach.look_up(module, name, assigns)
            self._running[id(frame)] = scope or self.reach.walk.scopes.of(READS_NOTHING), []

    def _enter(self, frame: FrameType, variables: dict[str, Any], first: Any) -> None:
        code, known = frame.f_code, self.state.known
        if self.is_quiet:
            if id(first) not in known:
                return
            self._switches.append((id(frame), Role.FOLLOWED))
        reading, caller = reading_of(code), self._scope_of(frame)
        if (id(frame.f_back) in self._running or not reading.in_library) and not is_tensor(first):
            # The refusal is kept for later: raising here could stop a library from cleaning up.
            with contextlib.suppress(CaptureError):
                self.unwrapped.note_call(self._followed(frame))
        if caller and caller.writes:
            self._publish(caller)
        if caller and caller.reading.reflects:  # it may have computed the method's name
            self.reach.look_up(first, code.co_name)
        if code.co_name == "__getattr__" and code.co_argcount == 2:
            self.reach.look_up(first, variables.get(code.co_varnames[1]))
        scope = self.reach.enter(frame, reading, variables)
        own = [x for x in variables.values() if type(x) not in ATOMS and id(x) not in known]
        self._running[id(frame)] = scope, [x for x in own if not is_tensor(x)]
        if not reading.in_library:
            self.may_catch |= bool(code.co_exceptiontable)
            self.hides_functions |= not reading.attributes.keys().isdisjoint(private.MODE_DISABLERS)
            names = reading.globals
            if reading.tests_types and ("int" in names or "float" in names):
                self._type_testers.add(id(code))
                self.on_type_test(code, list(variables.values()))

    def _publish(self, writer: Scope) -> None:
        self.reach.publish(writer, (scope for scope, _ in self._running.values()))

    def _on_return(self, frame: FrameType, result: Any) -> None:
        running = self._running.pop(id(frame), None)
        if self._switches and self._switches[-1][0] == id(frame):
            self._switches.pop()
            if type(result) is types.ModuleType and (caller := self._scope_of(frame)):
                self.reach.receive([result], caller)  # it has just been imported
        if running:
            self.unwrapped.note_return(frame)
            if running[0].writes:
                self._publish(running[0])
            if caller := self._scope_of(frame):
                self.reach.receive([result, *running[1]], caller)
            if frame.f_back and id(frame.f_back.f_code) in self._type_testers:
                self.on_type_test(frame.f_back.f_code, [result])

    def _on_native_call(self, frame: FrameType, function: Any) -> None:
        if id(frame) not in self._running:
            return
        self.unwrapped.note_native_call(frame, function)
        owner: Any = getattr(function, "__self__", None)
        name = function.__name__
        if self._looks_into_objects(frame, function, owner):
            self.state.opens_objects = False
        if type(owner) in ATOMS and owner is not None:
            return
        if name in MUTATORS:
            self.state.note_mutation(owner, name)
        elif type(owner) is torch.Generator and name in ("manual_seed", "seed", "set_state"):
            raise self.refuse(cannot_capture("seeds a random number generator"))
        elif unrepeatable.is_source(function) and not self._is_own_generator(owner):
            self._note_unseen_draw(frame, function)
        elif threads.is_native_exchange(function):
            self._note_exchange([])
        elif function in _READ_FILES:
            self.serve_once("opens or looks for a file")
        elif function.__module__ in private.NATIVE_MODULES:
            self._note_torch_call(frame, function, name)
        elif links_torch(function.__module__):
            raise self.refuse(
                cannot_capture(
                    f"calls {function.__module__}.{name}, which can use a tensor's memory unseen "
                    "(torch.library makes an operator of such a function)"
                )
            )

    def _looks_into_objects(self, frame: FrameType, function: Any, owner: Any) -> bool:
        """Whether a native function may read attributes, or an address, that no bytecode shows."""
        if type(owner) is str:
            return function.__name__.startswith("format") and reads_attributes(owner)
        if self._running[id(frame)][0].reading.in_library:
            return False
        is_pickling = function.__name__ in _PICKLING or type(owner) is pickle.Pickler
        return function in (id, hash, pickle.dump, pickle.dumps) or is_pickling

    def _note_torch_call(self, frame: Any, function: Any, name: str) -> None:
        if name.startswith(private.DLPACK_EXPORTERS):
            raise self.refuse(cannot_capture("reads a tensor's data into Python (to_dlpack)"))
        is_question = name.startswith(private.SETTING_READERS) and name not in private.MODE_READERS
        if is_question and is_users_question(frame):
            self.state.watch_setting(function)
        self.state.sets_precision |= name in private.PRECISION_SETTERS

    def _is_own_generator(self, owner: object) -> bool:
        """One that the code makes from a seed gives the same numbers on every call."""
        return type(owner) is random.Random and id(owner) not in self.state.known

    def _is_unseeded(self, frame: Any, variables: dict[str, Any], first: object) -> bool:
        if self._is_own_generator(first):
            return frame.f_code.co_name == "__init__" and variables.get("x") is None
        # `RandomState(0)` asks the system for a seed, and then takes the one that it was given.
        if frame.f_code.co_name == "getrandbits" and "RandomState" in frame.f_back.f_code.co_names:
            return type(running_instruction(frame.f_back, 1).argval) is not int
        return True

    def _note_unseen_draw(self, frame: FrameType | None, function: Any) -> None:
        """The code came by the function in a way that left no room for a stand-in."""
        consequences = unrepeatable.consequences_of(unrepeatable.describe(function), self)
        self.unwrapped.add(self._followed(frame), consequences)

    def _note_exchange(self, handed: list[Any]) -> None:
        self.serve_once("gives work to another thread")
        self.exchange = self.exchange or cannot_capture("hands tensor work to another thread")
        if threads.holds_tensor(handed):
            raise self.refuse(self.exchange)


def _is_debugger(tracer: object) -> bool:
    return any(x.__module__ == "bdb" for x in type(getattr(tracer, "__self__", None)).__mro__)


def _probe() -> None:
    pass


def _is_stream(value: object) -> bool:
    return value is not None and (value is sys.stdout or value is sys.stderr)


def _outside_debugger(function: Callable[[], Result]) -> Result:
    """At a debugger's prompt, Python tells a profile function of no call unless asked to."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        return sys.call_tracing(function, ())
    finally:
        sys.settrace(tracer)
