"""`explain`: what Tenon does with one call."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from tenon import _native
from tenon._core.trees import map_leaves
from tenon._display import Picture, Prose
from tenon._graph import Graph
from tenon._wrap import jit


def explain(
    callee: Callable[..., Any],
    /,
    *args: Any,
    kernels: bool = False,
    code: bool = False,
    picture: bool = False,
    **kwargs: Any,
) -> str:
    """Says which operators were fused, the bytes saved, why fusion stopped, and what PyTorch ran.

    `callee` is a function, a module, or a result of `jit`, `parse`, `load` or `torch.compile`. It
    is called once, on copies of the tensors given and of a loaded model's state. `kernels` adds
    each group's Kernel IR, and `code` its assembly or CUDA source. With `picture` the text is a
    Graphviz graph, which a notebook draws.
    """
    explanations: list[str] = []
    with calling_on_copies(callee, args, kwargs) as call:
        detail = bool(kernels) | bool(code) << 1 | bool(picture) << 2  # a `tenon_detail`
        _native.collect_explanations(explanations, detail)
        try:
            call()
        finally:
            _native.collect_explanations(None, 0)
    nothing = "Tenon ran nothing: the call had no graph, or was compiled by another backend."
    if picture:
        return Picture("".join(explanations) or f'digraph tenon {{ label="{nothing}" }}\n')
    count = len(explanations)
    if count > 1:
        explanations = [f"Graph {i} of {count}\n{text}" for i, text in enumerate(explanations, 1)]
    return Prose("\n".join(explanations) or f"{nothing}\n")


@contextlib.contextmanager
def calling_on_copies(
    callee: Callable[..., Any], args: Any, kwargs: Any
) -> Iterator[Callable[[], Any]]:
    """Gives a function that makes the call through Tenon, on copies of its tensors."""
    memories: dict[int, Any] = {}
    args, kwargs = map_leaves(lambda leaf: _copy(leaf, memories), (args, kwargs))
    is_compiled = _is_torch_compiled(callee)
    if isinstance(callee, Graph):
        callee = functools.partial(_call_copy, deepcopy(callee), callee)
    elif not is_compiled and not _is_tenon(callee):
        callee = jit(callee)
    # Under torch.compile, the grad mode decides which graph runs.
    with _leaving_no_trace(callee, keeps_grad_mode=is_compiled) as rewind:

        def call() -> Any:
            rewind()
            return callee(*args, **kwargs)

        yield call


def _call_copy(copied: Graph, original: Graph, /, *args: Any, **kwargs: Any) -> Any:
    """Every call starts from the original's state, so that none runs past the end of a cache."""
    copied._rewind_to(original)
    return copied(*args, **kwargs)


def _is_tenon(callee: Any) -> bool:
    parts = callee, getattr(callee, "forward", None), getattr(callee, "__func__", None)
    return any(isinstance(part, _native.Dispatcher) for part in parts)


def _is_torch_compiled(callee: object) -> bool:
    if sys.modules.get("torch") is None:
        return False
    from tenon._bridge import private

    return private.is_torch_compiled(callee)


@contextlib.contextmanager
def _leaving_no_trace(callee: object, keeps_grad_mode: bool) -> Iterator[Callable[[], None]]:
    """Restores the random state, and a module's buffers and attributes. Gives a function that
    restores the attributes alone, so that no call runs past the end of a cache."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield lambda: None
        return
    from tenon._bridge import private
    from tenon._module import JitModule

    root = callee.original if isinstance(callee, JitModule) else callee
    modules = list(root.modules()) if isinstance(root, torch.nn.Module) else []
    saved = [
        (module, name, buffer, buffer.clone())
        for module in modules
        for name, buffer in module.named_buffers(recurse=False)
    ]
    tables = [vars(module) for module in modules]
    containers = [
        *tables,
        *(x for table in tables for x in table.values() if type(x) in (list, dict)),
    ]
    contents = [container.copy() for container in containers]

    def rewind() -> None:
        for container, content in zip(containers, contents, strict=True):
            _refill(container, content)

    grad_mode = keeps_grad_mode and torch.is_grad_enabled()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices), torch.set_grad_enabled(grad_mode):
            yield rewind
    finally:
        rewind()
        for module, name, buffer, before in saved:
            private.buffers_of(module)[name] = buffer  # a scripted module keeps it in C++
            if not torch.equal(buffer, before):
                buffer.data.copy_(before)


def _refill(container: Any, content: Any) -> None:
    if isinstance(container, list):
        container[:] = content
        return
    for key in container.keys() - content.keys():
        del container[key]
    container.update(content)


def _copy(value: Any, memories: dict[int, Any]) -> Any:
    """Copies tensors and arrays with their strides, which decide what the kernels look like."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        if id(value) not in memories:
            memories[id(value)] = _copy_tensor(value, memories)
        return memories[id(value)]
    if numpy and isinstance(value, numpy.ndarray):
        return value.copy(order="K")
    return value


def _copy_tensor(tensor: Any, memories: dict[int, Any]) -> Any:
    """Tensors that shared memory share the copy of it."""
    import torch

    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or tensor.is_quantized or tensor.is_neg() or tensor.is_conj():
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
    storage = tensor.untyped_storage()
    if id(storage) not in memories:
        memories[id(storage)] = storage.clone()
    copy = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    copy.set_(memories[id(storage)], tensor.storage_offset(), tensor.shape, tensor.stride())
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(copy, tensor.requires_grad)
    return copy.requires_grad_(tensor.requires_grad)
