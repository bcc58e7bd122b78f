"""A callable that records its function once for each signature, and then runs the recording."""

import warnings
from collections.abc import Callable
from typing import Any

from tenon._bridge import private
from tenon._bridge.freeze import Freezer
from tenon._core import locks
from tenon._core.origins import callers_stack_level
from tenon._core.program import Options
from tenon._follow.history import History
from tenon._native import Binding, Dispatcher, GradientNeeded
from tenon._record.capture import capture, review_error

# As many as dispatcher.c keeps.
_MANY_CAPTURES = 512


class RecordedFunction(Dispatcher):
    """Calls are handled in C, and only one with a new signature comes to `_bind`. A recording knows
    no autograd, so a subclass says what becomes of a call that needs gradients."""

    def __init__(
        self,
        callee: Callable[..., Any],
        options: Options,
        specializes: bool = True,
        freezer: Freezer | None = None,
    ) -> None:
        self._history = History()
        super().__init__(specializes, locks=(self._history.lock,))
        self.callee = callee
        self.options = options
        self._specializes = specializes
        self._capture_count = 0
        self._freezer = freezer or Freezer(
            getattr(callee, "__name__", type(callee).__name__), options
        )
        self._freezer.on_thaw(self._forget_bindings)

    def thaw(self) -> None:
        """Makes the next call freeze the weights again."""
        if self.options.freeze:
            self._freezer.thaw()

    def _forget_bindings(self) -> None:
        super().__init__(self._specializes, locks=(self._history.lock,))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], any_sizes: bool) -> Binding:
        with locks.capturing:
            return self._capture(args, kwargs, any_sizes)

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any], any_sizes: bool) -> Binding:
        self._count_capture()
        record = private.outside_dynamo(capture)
        return record(self.callee, args, kwargs, self._freezer, self._history, any_sizes)

    def _review_error(self, args: tuple[Any, ...], kwargs: dict[str, Any], error: Any) -> Any:
        is_of_operator = isinstance(
            error, RuntimeError | LookupError | ArithmeticError | ValueError
        )
        if is_of_operator and not isinstance(error, GradientNeeded | NotImplementedError):
            with locks.capturing:
                review = private.outside_dynamo(review_error)
                review(self.callee, args, kwargs, self._history, error)
        raise error

    def _count_capture(self) -> None:
        # The dispatcher drops old bindings, but their plans live on in any program that is still
        # used. So plans are dropped now and then. That costs far less than the captures in between.
        if self._capture_count % _MANY_CAPTURES == 0:
            self._freezer.forget_plans()
        self._capture_count += 1
        if self._capture_count == _MANY_CAPTURES + 1:
            cause = "A new shape, int or object among the arguments or in Python's state"
            if self._history.needs_sizes:
                cause = f"Each shape, in code that {self._history.needs_sizes},"
            if self._history.single_use:
                cause = f"Each call of code that {self._history.single_use}"
            warnings.warn(
                f"tenon.jit has captured {self._freezer.name} {_MANY_CAPTURES} times, and each "
                f"capture is slower than an eager call. {cause} needs a new one; "
                'torch.compile(backend="tenon") does not',
                RuntimeWarning,
                stacklevel=callers_stack_level(),
            )

    def _call_while_traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.callee(*args, **kwargs)
