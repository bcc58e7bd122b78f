"""`jit`: PyTorch functions and modules, compiled without Dynamo."""

import functools
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from tenon import _locks
from tenon._errors import no_gradients
from tenon._native import Binding, Dispatcher, GradientNeeded
from tenon._program import Options, ProgramCache

Callee = TypeVar("Callee", bound=Callable[..., Any])

# As many as dispatcher.c keeps.
_MANY_CAPTURES = 512


class _HooksWereAdded(GradientNeeded):
    """A scripted module's graph no longer does all that a call does. Like one that needs gradients,
    the call must take another way."""


def _outside_dynamo(function: Callee) -> Callee:
    """Called from code under torch.compile, a capture would itself be compiled."""
    if "torch._dynamo" not in sys.modules:
        return function
    return cast(Callee, sys.modules["torch"].compiler.disable(function))


class JitFunction(Dispatcher):
    """Calls are handled in C. Only a call with a new signature comes to `_bind`."""

    def __init__(self, callee: Callable[..., Any], options: Options) -> None:
        from tenon import _script
        from tenon._follow.history import History
        from tenon._freeze import Freezer
        from tenon._training import Trainer

        self._is_scripted = _script.is_scripted(callee)
        # A TorchScript graph holds for any shapes and values. A recording holds for one set.
        self._history = History()
        super().__init__(specializes=not self._is_scripted, locks=(self._history.lock,))
        functools.update_wrapper(self, callee, updated=())
        self.callee = callee
        self.options = options
        self._capture_count = 0
        self._programs = ProgramCache(getattr(callee, "__name__", type(callee).__name__), options)
        self._freezer = Freezer(self._programs)
        self._trainer = Trainer(callee, options)

    def thaw(self) -> None:
        """Makes the next call freeze the weights again."""
        if self.options.freeze:
            self._freezer.thaw()
            self._forget_bindings()

    def _forget_bindings(self) -> None:
        super().__init__(specializes=not self._is_scripted)

    @functools.cached_property
    def _scripted_graph(self) -> Any:
        from tenon import _script

        return _script.ScriptedGraph(self.callee)

    @functools.cached_property
    def _recorded(self) -> "JitFunction":
        return JitFunction(functools.partial(self.callee), self.options)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binding:
        from tenon import _script

        if self._is_scripted and not _script.is_scripted(self.callee):
            raise _HooksWereAdded
        if not self._is_scripted and self._trainer.is_needed(args, kwargs):
            raise GradientNeeded
        thaw_count = self._freezer.thaw_count
        try:
            with _locks.capturing:
                return self._capture(args, kwargs)
        finally:
            if self._freezer.thaw_count != thaw_count:
                self._forget_bindings()

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binding:
        from tenon._capture import capture

        if self._is_scripted:
            binding: Binding = self._scripted_graph.bind(args, kwargs, self._freezer)
            return binding
        self._count_capture()
        return _outside_dynamo(capture)(self.callee, args, kwargs, self._freezer, self._history)

    def _review_error(self, args: tuple[Any, ...], kwargs: dict[str, Any], error: Any) -> Any:
        from tenon._capture import review_error

        is_of_operator = isinstance(
            error, RuntimeError | LookupError | ArithmeticError | ValueError
        )
        if is_of_operator and not isinstance(error, GradientNeeded | NotImplementedError):
            with _locks.capturing:
                _outside_dynamo(review_error)(self.callee, args, kwargs, self._history, error)
        raise error

    def _count_capture(self) -> None:
        # A plan outlives its capture if another has the same program, and each program has a limit
        # of its own. Making a plan again costs far less than the captures in between.
        if self._capture_count % _MANY_CAPTURES == 0:
            self._programs.forget_plans()
        self._capture_count += 1
        if self._capture_count == _MANY_CAPTURES + 1:
            cause = "A new shape, int or object among the arguments or in Python's state"
            if self._history.single_use:
                cause = f"Each call of code that {self._history.single_use}"
            warnings.warn(
                f"tenon.jit has captured {self._programs.name} {_MANY_CAPTURES} times, and each "
                f"capture is slower than an eager call. {cause} needs a new one; "
                'torch.compile(backend="tenon") does not',
                RuntimeWarning,
                stacklevel=4,
            )

    def _call_while_traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.callee(*args, **kwargs)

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
        found: object = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        return self.__qualname__ if found is self else (JitFunction, (self.callee, self.options))  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"tenon.jit({self.callee!r})"


@overload
def jit(
    callee: Callee,
    /,
    *,
    strict: bool = ...,
    freeze: bool = ...,
    fuse: bool = ...,
    exact_shapes: int | None = ...,
) -> Callee: ...
@overload
def jit(
    *, strict: bool = ..., freeze: bool = ..., fuse: bool = ..., exact_shapes: int | None = ...
) -> Callable[[Callee], Callee]: ...
def jit(
    callee: Any = None,
    /,
    *,
    strict: bool = False,
    freeze: bool = False,
    fuse: bool = True,
    exact_shapes: int | None = None,
) -> Any:
    """Compiles a function or module, plain, scripted or traced. Also a decorator.

    Plain Python runs once for each signature, while its operators are recorded. It runs again when
    Python state that it read has changed, and its own changes to that state happen on every call.
    Control flow on a tensor's data raises CaptureError. A call that needs gradients goes through
    the torch.compile backend instead.

    With `strict`, an operator that Tenon lacks is an error, and is not handed to PyTorch. With
    `fuse=False`, each operator is a kernel of its own. `freeze` is a promise that parameters,
    buffers and captured tensors will not change, other than by this code's own writes. They are
    then constants, which are folded and packed once. `exact_shapes` is for how many shapes a kernel
    is compiled exactly, before it is widened to serve the rest.
    """
    options = Options(strict, freeze, fuse, exact_shapes)
    if callee is None:
        return functools.partial(jit, **vars(options))
    if not callable(callee):
        raise TypeError(f"tenon.jit takes a function or a module, not {type(callee).__name__}")
    import torch

    from tenon._module import JitModule

    if isinstance(callee, JitModule):
        callee = callee.original
    elif isinstance(callee, JitFunction):
        callee = callee.callee
    is_module = isinstance(callee, torch.nn.Module)
    return JitModule(callee, options) if is_module else JitFunction(callee, options)
