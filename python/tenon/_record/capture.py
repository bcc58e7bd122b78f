"""Captures one call of a Python function or module as a graph, without Dynamo.

The code runs once on the real arguments, while its operators are recorded and the Python state that
it uses is followed. Whatever that run changed is then put back, and its results are thrown away:
the caller's answer comes from the graph. Only a run that raises leaves its changes, as in eager.
"""

import contextlib
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import numpy as np
import torch

from tenon._bridge import cuda, quantised, tensors
from tenon._bridge.freeze import Freezer
from tenon._bridge.writer import GraphWriter
from tenon._core import interrupts
from tenon._core.errors import CaptureError, cannot_capture
from tenon._core.guards import Slot, Source, Steps, all_of, constant_of
from tenon._core.locks import locks_for
from tenon._core.program import Options
from tenon._core.trees import leaves, map_leaves
from tenon._follow.frames import Follower
from tenon._follow.guarding import Guarding
from tenon._follow.history import History
from tenon._follow.holders import Change, Origin
from tenon._follow.opening import Opening
from tenon._follow.state import State, is_tensor
from tenon._native import Binding, GradientNeeded, is_object
from tenon._record.arguments import Containers
from tenon._record.interceptor import Interceptor
from tenon._record.memory import private_alias
from tenon._record.numbers import Numbers, example_of, is_number
from tenon._record.recorder import Recorder
from tenon._record.replay import Replay, Template
from tenon._record.stand_ins import StandIns

# After this many captures for any sizes have failed, a callable makes no more.
_MOST_FAILURES = 4
_SCRIPTED = torch.ScriptFunction, torch.ScriptMethod, torch.jit.ScriptModule


class _NeedsOriginals(CaptureError):
    """The code can tell a stand-in from what it stands for."""


class _NeedsSizes(CaptureError):
    """A capture for any sizes has raised an error, which one for these sizes might not."""


class _UsesDecoy(CaptureError):
    """The code has touched a decoy, and must run again with the object that it stood for."""


def capture(
    callee: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    freezer: Freezer,
    history: History,
    any_sizes: bool = False,
) -> Binding:
    """With `any_sizes`, it first tries to serve all sizes. The caller holds `locks.capturing`."""
    if cuda.is_capturing_graph():
        raise CaptureError(
            "a call with a new signature runs the Python code, whose own kernels the CUDA graph "
            "would keep; make one such call before torch.cuda.graph"
        )

    def attempt(any_sizes: bool = False) -> Binding:
        try:
            return _Capture(callee, args, kwargs, history, any_sizes).bind(freezer)
        except _UsesDecoy:
            history.allows_decoys = False
        return _Capture(callee, args, kwargs, history, any_sizes).bind(freezer)

    with history.lock, _collector_off():
        may_work = not history.needs_sizes and history.failures_with_sizes < _MOST_FAILURES
        tries = any_sizes and may_work and history.allows_stand_ins
        if tries:
            with contextlib.suppress(_NeedsSizes):
                return attempt(any_sizes=True)
        binding = _bind_for_these_sizes(attempt, history)
        history.failures_with_sizes += tries  # the code has no fault of its own
        return binding


def _bind_for_these_sizes(attempt: Callable[[], Binding], history: History) -> Binding:
    """Tries with stand-ins for numbers and arguments, and then without."""
    try:
        return attempt()
    except _NeedsOriginals:
        history.allows_stand_ins = False
    try:
        return attempt()
    except Exception:
        history.allows_stand_ins = True  # the stand-ins were not the cause
        raise


def review_error(
    callee: Callable[..., Any], args: Any, kwargs: Any, history: History, error: Exception
) -> None:
    """A graph has raised an error, after making the writes that come before it. This runs the code
    up to that error, for its changes to Python's state and for its handlers. It refuses code that
    would go on, and raises what the code would make of the error."""
    try:
        with history.lock:
            _Capture(callee, args, kwargs, history).run(has_written=True)
    except Exception as own:
        if type(own) is CaptureError:
            own.has_run = True
        if type(own) is CaptureError or isinstance(own.__context__, type(error)):
            raise


class _Capture:
    def __init__(
        self,
        callee: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        history: History,
        any_sizes: bool = False,
    ) -> None:
        self._mode_watch = tensors.forward_mode_watch()
        named = list(_named_leaves(callee, args, kwargs))
        self._leaf_count = sum(
            isinstance(x, torch.Tensor | float) or is_object(x) for _, x in named
        )
        state = self._state = State(Steps(self._leaf_count), history)
        self._follower = Follower(state, lambda *place: self._stand_ins.for_place(*place))
        self._follower.on_type_test = self._check_type_test
        self._numbers = Numbers(self._follower, GraphWriter())
        self._stand_ins = StandIns(self._follower, self._numbers, any_sizes)
        self._recorder = Recorder(
            self._numbers, any(type(leaf) is int for _, leaf in named), any_sizes
        )
        self._shapes = self._recorder.shapes
        self._follower.reach.built_ins = self._stand_ins.built_ins()
        self._callee, self._any_sizes = callee, any_sizes
        self._follower.reach.meet_callee(callee)
        self._draws = False
        self._changes: list[Change] = []
        self._written: list[torch.Tensor] = []
        self._tensors: list[torch.Tensor] = []
        self._aliases: dict[int, torch.Tensor] = {}
        # By the id of an argument's alias, its leaf.
        self._slots: dict[int, Slot] = {}
        # The other objects among the leaves.
        self._objects: list[tuple[Any, Slot]] = []
        self._next_leaf = iter(range(self._leaf_count))
        stand_ins = iter([self._stand_in(name, leaf) for name, leaf in named])
        self._arguments = map_leaves(lambda _: next(stand_ins), (args, kwargs))
        self._containers = Containers(self._arguments, (args, kwargs))

    def _stand_in(self, name: str, argument: Any) -> Any:
        """What the code receives for one leaf of its arguments."""
        if not isinstance(argument, torch.Tensor | float):
            self._follower.reach.walk.meet(argument, name, Origin.ARGUMENT)
            if is_object(argument):
                self._objects.append((argument, Slot(next(self._next_leaf))))
            return self._stand_ins.for_argument(argument)
        leaf = next(self._next_leaf)
        if isinstance(argument, float):
            number = self._numbers.argument(argument, leaf, name)
            if self._state.history.allows_stand_ins:
                return number
            number.pin()
            return argument
        if id(argument) not in self._aliases:
            has_alias = self._state.history.allows_stand_ins
            alias = self._aliases[id(argument)] = private_alias(argument) if has_alias else argument
            self._tensors.append(argument)
            self._slots[id(alias)] = Slot(leaf)
            self._follower.reach.walk.argument_tensors.add(id(alias))
            self._recorder.tensors.add_argument(alias, name, leaf, has_alias)
            self._recorder.tensors.check_gradient(alias)
        return self._aliases[id(argument)]

    def _check_type_test(self, code: CodeType, values: list[Any]) -> None:
        self._shapes.type_testers.add(id(code))
        items = [item for x in values if issubclass(type(x), tuple | list) for item in x]
        if self._numbers.has_lifted or any(map(is_number, (*values, *items))):
            raise self._follower.refuse(_NeedsOriginals())

    # ---- Running the code ----

    def run(self, has_written: bool = False) -> Any:
        """Returns the code's result, with everything else as it was before. Ctrl-C must not stop
        that from being put back."""
        with interrupts.held_except_within(self._call_code.__code__):
            return self._run(has_written)

    def _call_code(self) -> Any:
        args, kwargs = self._arguments
        return self._callee(*args, **kwargs)

    def _run(self, has_written: bool) -> Any:
        self._recorder.has_written = has_written
        self._stand_ins.allows_decoys &= not has_written
        try:
            result = self._run_with_modes()
        except BaseException as error:
            self._take_changes()
            refusal = self._explain(error)
            self._undo(keeps_writes=not refusal)
            if not refusal:
                self._repeat_changes()
                error.args = tuple(map(example_of, error.args))
            if refusal is None or refusal is error:
                raise
            raise refusal from error
        self._take_changes()
        self._undo(keeps_writes=False)
        if refusal := self._follower.refusal or self._follower.caught_error:
            raise refusal
        if self._follower.hides_functions:
            self._shapes.give_up("turns PyTorch's function modes off")
        for group in self._state.compared.values():
            given = [x for x in self._tensors if id(x) in group and self._aliases[id(x)] is not x]
            if any(id(self._aliases[id(x)]) in group for x in given):
                raise _NeedsOriginals
        if self._follower.draws:  # a misfit would draw twice
            self._shapes.give_up("draws random numbers in Python or reads the clock")
        if any(issubclass(type(x.value), _SCRIPTED) for x in self._state.known.values()):
            self._shapes.give_up("calls TorchScript")
        return result

    def _run_with_modes(self) -> Any:
        recorder = self._recorder
        with _capturing(recorder.cuda_generators):
            random_state, modes = torch.get_rng_state(), _modes()
            with Interceptor(recorder, self._stand_ins), recorder:
                result = self._follower.run(self._call_code)
            recorder.check_seed()
            if self._follower.exchange and recorder.undo.misses_writes():
                raise self._follower.exchange
            self._draws = not torch.equal(random_state, torch.get_rng_state())
            if _modes() != modes:
                self._state.serve_once("leaves PyTorch in another mode")
        return result

    def _explain(self, error: BaseException) -> BaseException | None:
        """What to raise instead, if the capture itself may have caused the error."""
        state, follower = self._state, self._follower
        may_retry = isinstance(error, Exception) and not (state.is_irreversible or follower.draws)
        if may_retry and state.decoyed:
            return _UsesDecoy()
        if follower.refusal or isinstance(error, CaptureError):
            return follower.refusal or error
        if may_retry and self._any_sizes:
            return _NeedsSizes()
        is_of_types = isinstance(error, TypeError | AttributeError | AssertionError)
        has_stand_ins = self._numbers.stand_ins or self._follower.draws
        is_suspect = is_of_types and has_stand_ins and self._state.history.allows_stand_ins
        return _NeedsOriginals() if is_suspect else None

    def _take_changes(self) -> None:
        self._changes = self._state.take_changes() + self._containers.take_changes()
        self._numbers.thread = None

    def _undo(self, keeps_writes: bool) -> None:
        if keeps_writes:
            self._recorder.undo.abandon(self._tensors)
        else:
            self._written = self._recorder.undo.apply()

    def _repeat_changes(self) -> None:
        """The code has raised an error, so its changes must stand, as in eager. This makes them
        again, with plain values in place of the stand-ins."""
        originals = self._containers.originals()
        template = Template({*self._state.known, *originals}, self._slots, lambda tensor: True)
        replay = Replay(template, None, self._changes, self._follower.draws, 0, self._state.history)
        given = {id(self._aliases[id(tensor)]): tensor for tensor in self._tensors}
        outputs = [given.get(id(x), example_of(x)) for x in template.outputs]
        replay.finish(outputs, replay.start() | originals)

    # ---- Making the binding ----

    def bind(self, freezer: Freezer) -> Binding:
        try:
            return self._bind(freezer)
        except CaptureError as refusal:
            refusal.has_run = self._state.is_irreversible
            may_retry = type(refusal) is _NeedsOriginals or not refusal.has_run
            if self._any_sizes and may_retry and type(refusal) is not _UsesDecoy:
                raise _NeedsSizes from refusal
            raise

    def _bind(self, freezer: Freezer) -> Binding:
        try:
            outputs, replay, kept = self._outputs(self.run())
        except GradientNeeded as reason:
            if "tensor" in vars(reason):
                vars(reason)["place"] = self._state.place_of(vars(reason).pop("tensor"))
            raise
        state, writer = self._state, self._recorder.writer
        if state.decoyed & state.identified and not state.is_irreversible:
            raise _UsesDecoy
        passed, locks = self._open(replay, kept)
        guarding = Guarding(state)
        watches, checks = guarding.guards(self._slots)
        # The current GPU decides what "cuda" means, and whether `x.cuda()` is `x` itself.
        device_check = cuda.current_device_check() if self._recorder.tensors.uses_cuda else None
        draw_check = (lambda: not tensors.may_be_recomputed()) if self._draws else None
        inputs = [constant_of(source) for source in writer.sources]
        sources: list[Source] = [
            found
            if isinstance(x, torch.Tensor) and (found := guarding.source_of(x)) is not None
            else source
            for x, source in zip(inputs, writer.sources, strict=True)
        ]
        guarding.guard_layouts(inputs)
        sources = list(map(state.steps.final_source, sources))
        places = (place for change in self._changes for place in change.places)
        assigned = [place for place in places if id(place[0]) not in state.steps.found]
        reviews_errors = bool(self._changes) or self._follower.may_catch
        has_draws = bool(self._follower.draws)
        self._check_what_was_kept()
        if self._draws and tensors.may_be_recomputed():
            raise GradientNeeded
        data = [number for number, known in state.known.items() if known.origin is Origin.ARGUMENT]
        if state.sets_precision:
            freezer.keep_highest_precision()
        checks += self._guard_quantised(freezer.options)
        self._shapes.commit()
        if state.single_use:  # the code must not run again for this call
            writer.drop_expectations()
        frozen = freezer.program(
            writer.finish(outputs), sources, written=self._written, assigned=assigned, live=data
        )
        state.history.single_use = state.single_use
        state.history.needs_sizes = self._shapes.needs_sizes
        if state.single_use and (self._numbers.has_lifted or self._numbers.has_sizes):
            self._numbers.replace_survivors()
        return Binding(
            frozen.program,
            self._leaf_count,
            frozen.sources,
            watches=(self._mode_watch, *watches),
            steps=state.steps.finish(),
            stamps=frozen.stamps,
            check=all_of([*checks, device_check, draw_check]),
            is_reusable=not state.single_use,
            finish=replay.finish if replay else None,
            start=replay.start if replay and (has_draws or passed) else None,
            locks=locks,
            reviews_errors=reviews_errors and not self._recorder.tensors.uses_cuda,
            for_any_sizes=self._shapes.vary and not state.single_use,
            path_count=state.steps.path_count,
            passed=passed,
        )

    def _open(self, replay: Replay | None, kept: dict[int, Any]) -> tuple[tuple[int, ...], Any]:
        """Lets each call have its own objects. Returns the binding's `passed` and `locks`."""
        state, steps = self._state, self._state.steps
        state.identify(key for change in self._changes for _, key in change.places)
        copied = self._containers.find(kept, self._changes, state)
        Opening(state, self._changes).open(self._objects, copied)
        passed = [number for number in kept if number in steps.found]
        for number in passed:
            del kept[number]
        if replay:
            replay.passed = passed
        owners = {id(change.owner) for change in self._changes}
        fixed = [kept[number] for number in owners if number in kept]
        changed = [index for index, number in enumerate(passed) if number in owners]
        locks = functools.partial(_locks_of_call, fixed, changed) if changed else locks_for(fixed)
        return tuple(steps.index(steps.found[number]) for number in passed), locks

    def _guard_quantised(self, options: Options) -> list[Callable[[], bool]]:
        used = (self._state.known[number] for number in self._state.used_tensors)
        for known in used if options.strict else ():
            if quantised.is_of_torchao(known.value):
                quantised.check_strictly_runs(known.name, known.value)
        weights = [known.value for known in self._state.quantised.values()]
        return [quantised.watch_writes(weights)] if weights and options.freeze else []

    def _outputs(self, result: Any) -> tuple[list[Any], Replay | None, dict[int, Any]]:
        """The graph's outputs, what makes the result of them, and the old objects that it uses."""
        follower, step_for = self._follower, self._recorder.tensors.autograd_step
        is_plain = not self._changes and not follower.draws and _is_tuples_of_tensors(result)
        if is_plain and not any(step_for(leaf) for _, leaf in leaves(result)):
            # The extension returns these without Python's help.
            items = result if type(result) is tuple and len(result) > 1 else [result]
            return list(map(self._output, items)), None, {}
        old = {*self._state.known, *self._containers.originals()}
        template = Template(old, self._slots, self._recorder.tensors.is_input)
        early_count = follower.early_draws or 0
        history = self._state.history
        replay = Replay(template, result, self._changes, follower.draws, early_count, history)
        self._state.identify(template.hidden)
        arrays = [x.value for x in self._state.known.values() if type(x.value) is np.ndarray]
        if any(np.may_share_memory(view, x) for view in template.views for x in arrays):
            self._state.serve_once("keeps a view of a NumPy array")
        if template.has_quantised:
            self._shapes.give_up("returns a quantised tensor")
        if not template.is_complete:
            self._state.serve_once(
                "makes a generator or a recursive function that outlives the call"
            )
        outputs = [self._output(output) for output in template.outputs]
        replay.autograd_steps = {
            i: step for i, output in enumerate(template.outputs) if (step := step_for(output))
        }
        return outputs, replay, template.kept

    def _output(self, result: Any) -> Any:
        if type(result) is tuple:
            return self._recorder.writer.make_tuple([self._output(item) for item in result])
        if isinstance(result, torch.Tensor):
            self._recorder.tensors.check_gradient(result)
        return self._recorder.tensors.value_of(result)

    def _check_what_was_kept(self) -> None:
        # Once nothing of ours refers to the run's tensors, any that live were kept by the code.
        del self._arguments, self._aliases, self._changes, self._containers
        self._follower.draws.clear()
        has_survivors = self._recorder.tensors.has_survivors
        if has_survivors():
            gc.collect()
        if has_survivors() and self._follower.is_debugged:
            self._state.serve_once("stops in a debugger")
        elif has_survivors():
            raise cannot_capture(
                "keeps a tensor that it was given or computed in a generator, a new module or a "
                "native object"
            )
        # Each call would start such a generator afresh, and the graph would go on with this one.
        generators = self._recorder.generators
        sources = self._recorder.writer.sources
        for key in generators:
            # From PyTorch 2.16 on, the graph's input is that very object and not another wrapper.
            inputs = sum(constant_of(source) is generators[key] for source in sources)
            if _other_references(generators, key) == inputs:
                raise cannot_capture("makes its own torch.Generator")


def _locks_of_call(fixed: list[Any], changed: list[int], *passed: Any) -> tuple[Any, ...]:
    return locks_for([*fixed, *(passed[index] for index in changed)])


def _modes() -> object:
    return torch.is_grad_enabled(), torch.get_default_dtype(), tensors.modes()


def _other_references(table: dict[int, Any], key: int) -> int:
    """How often anything else refers to the item. This is for what takes no weak references."""
    control = {key: object()}
    return sys.getrefcount(table[key]) - sys.getrefcount(control[key])


def _is_tuples_of_tensors(result: Any) -> bool:
    if type(result) is tuple:
        return all(map(_is_tuples_of_tensors, result))
    return result is None or (is_tensor(result) and not vars(result))


def _named_leaves(
    callee: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[tuple[str, Any]]:
    try:
        parameters = inspect.signature(getattr(callee, "forward", callee)).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):  # built-in functions have no signature
        names = []
    for index, argument in enumerate(args):
        yield from leaves(argument, names[index] if index < len(names) else f"args.{index}")
    yield from leaves(kwargs)


@contextlib.contextmanager
def _collector_off() -> Iterator[None]:
    """A capture's many short-lived objects would set off collections of the whole heap, which take
    longer than it does. They would also run finalisers in the middle of the followed code."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def _capturing(cuda_generators: cuda.Generators) -> Iterator[None]:
    """Sets PyTorch up for a recording, and restores it and the random state afterwards."""
    was_caching = torch.is_autocast_cache_enabled()
    cuda_generators.save()
    # A weight's cast must be recorded, not found in autocast's cache.
    torch.set_autocast_cache_enabled(False)
    try:
        # TorchScript's own fusers would run scripted callees without showing their operators.
        with torch.random.fork_rng([]), torch.jit.optimized_execution(False):
            torch.rand((), device="cpu")  # a newly seeded state now means that the code seeded it
            yield
    finally:
        torch.set_autocast_cache_enabled(was_caching)
        cuda_generators.restore()
