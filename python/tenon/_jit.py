"""The result of `jit(function)`, which picks one of three ways to a graph.

Plain Python is recorded, TorchScript has a graph already, and a call that needs gradients goes
through `torch.compile`.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from tenon._bridge import private
from tenon._bridge.freeze import Freezer
from tenon._core import locks
from tenon._core.errors import CaptureError, no_gradients
from tenon._core.program import Options
from tenon._dynamo.training import Trainer
from tenon._native import Binding, GradientNeeded
from tenon._record.function import RecordedFunction
from tenon._script.graph import ScriptedGraph, is_scripted


class _HooksWereAdded(GradientNeeded):
    """A scripted module's graph no longer does all that a call does. Like one that needs gradients,
    the call must take another way."""


class JitFunction(RecordedFunction):
    def __init__(
        self, callee: Callable[..., Any], options: Options, freezer: Freezer | None = None
    ) -> None:
        functools.update_wrapper(self, callee, updated=())
        self._is_scripted = is_scripted(callee)
        # A TorchScript graph holds for any shapes and values. A recording holds for one set.
        super().__init__(callee, options, not self._is_scripted, freezer)
        self._trainer = Trainer(callee, options)

    def sibling(self, callee: Callable[..., Any]) -> "JitFunction":
        """For other code that uses the same weights, which are then packed only once."""
        return jit_function(callee, self.options, self._freezer)

    @functools.cached_property
    def _scripted_graph(self) -> ScriptedGraph:
        return ScriptedGraph(self.callee)

    @functools.cached_property
    def _recorded(self) -> "JitFunction":
        return JitFunction(functools.partial(self.callee), self.options)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], any_sizes: bool) -> Binding:
        if self._is_scripted and not is_scripted(self.callee):
            raise _HooksWereAdded
        if not self._is_scripted and self._trainer.is_needed(args, kwargs):
            raise GradientNeeded
        return super()._bind(args, kwargs, any_sizes)

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any], any_sizes: bool) -> Binding:
        if self._is_scripted:
            return self._scripted_graph.bind(args, kwargs, self._freezer)
        return super()._capture(args, kwargs, any_sizes)

    def _call_with_gradients(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: GradientNeeded
    ) -> Any:
        if isinstance(reason, _HooksWereAdded):
            return self._recorded(*args, **kwargs)
        if self._is_scripted:
            raise no_gradients(reason)
        if "place" in vars(reason):
            self._trainer.note(vars(reason)["place"])
        return self._trainer.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Lets `jit` decorate a method. The instance is then one of the arguments."""
        is_method = instance is not None and isinstance(self.callee, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        # Where `jit` is a decorator, the function's name finds this object, not the function.
        path: str = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for name in path.split("."):
            found = getattr(found, name, None)
        return path if found is self else (jit_function, (self.callee, self.options))

    def __repr__(self) -> str:
        return f"tenon.jit({self.callee!r})"


class _DecoderFunction(JitFunction):
    """For a model that Hugging Face's `generate` may call, or its `forward`."""

    def __init__(
        self, callee: Callable[..., Any], options: Options, freezer: Freezer | None = None
    ) -> None:
        super().__init__(callee, options, freezer)
        with locks.importing:
            from tenon import _transformers
        model = getattr(callee, "__self__", callee)
        is_able = _transformers.takes_fixed_cache(model)
        self._stepper = _transformers.Stepper(model, callee, self.sibling) if is_able else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._stepper and not args and not private.is_traced():
            try:
                if (result := self._stepper(kwargs)) is not NotImplemented:
                    return result
            except CaptureError as error:  # it may need the filled length in Python
                if error.has_run:
                    raise
                self._stepper = None
        return super().__call__(*args, **kwargs)


def jit_function(
    callee: Callable[..., Any], options: Options, freezer: Freezer | None = None
) -> JitFunction:
    if isinstance(callee, JitFunction):
        callee = callee.callee
    generation = sys.modules.get("transformers.generation.utils")
    model = callee.__self__ if type(callee) is types.MethodType else callee
    is_decoder = generation is not None and isinstance(model, generation.GenerationMixin)
    return (_DecoderFunction if is_decoder else JitFunction)(callee, options, freezer)
