"""`jit`: wraps a PyTorch function or module in a callable that compiles it without Dynamo."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from tenon._core import locks
from tenon._core.program import Options

Callee = TypeVar("Callee", bound=Callable[..., Any])


@overload
def jit(
    callee: Callee,
    /,
    *,
    strict: bool = ...,
    freeze: bool = ...,
    fuse: bool = ...,
    exact_shapes: int | None = ...,
    precision: str | None = ...,
) -> Callee: ...
@overload
def jit(
    *,
    strict: bool = ...,
    freeze: bool = ...,
    fuse: bool = ...,
    exact_shapes: int | None = ...,
    precision: str | None = ...,
) -> Callable[[Callee], Callee]: ...
def jit(
    callee: Any = None,
    /,
    *,
    strict: bool = False,
    freeze: bool = False,
    fuse: bool = True,
    exact_shapes: int | None = None,
    precision: str | None = None,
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
    is compiled exactly, before it is widened to serve the rest. `precision="medium"` lets float32
    products round their factors, and "highest" forbids it; None follows PyTorch's settings.
    """
    options = Options(strict, freeze, fuse, exact_shapes, precision)
    if callee is None:
        return functools.partial(jit, **vars(options))
    if not callable(callee):
        raise TypeError(f"tenon.jit takes a function or a module, not {type(callee).__name__}")
    with locks.importing:
        import torch

        from tenon._jit import jit_function
        from tenon._module import JitModule

    if isinstance(callee, JitModule):
        callee = callee.original
    is_module = isinstance(callee, torch.nn.Module)
    return JitModule(callee, options) if is_module else jit_function(callee, options)
