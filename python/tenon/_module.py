"""The result of `jit(module)`: the same parameters and state, with a compiled call."""

import functools
import operator
from typing import Any, Self

import torch

from tenon._jit import JitFunction
from tenon._program import Options

# Sharing these tables gives both modules the same children and tensors under the same names.
_SHARED_TABLES = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")
_HOOK_TABLES = (
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
)


class JitModule(torch.nn.Module):
    """Attributes that it lacks are read from the original module, and all are written there."""

    original: torch.nn.Module

    def __init__(self, original: torch.nn.Module, options: Options) -> None:
        super().__init__()
        compiled = JitFunction(original, options)
        vars(self).update({name: getattr(original, name) for name in _SHARED_TABLES})
        vars(self).update(original=original, forward=compiled, _entry=compiled)
        del vars(self)["training"]

    # Module.__call__ takes longer to find that there are no hooks than a small model takes to run.
    # This property leads straight to the extension, until a hook is registered.
    __call__ = property(operator.attrgetter("_entry"))

    def _enable_hooks(self) -> None:
        vars(self)["_entry"] = functools.partial(torch.nn.Module.__call__, self)

    def _thaw(self) -> None:
        vars(self)["forward"].thaw()

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> Any:
        self._enable_hooks()
        return super().register_forward_hook(*args, **kwargs)

    def register_forward_pre_hook(self, *args: Any, **kwargs: Any) -> Any:
        self._enable_hooks()
        return super().register_forward_pre_hook(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["original"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            self._thaw()
        setattr(self.original, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.original, name)

    # Python looks for these in the class, so `__getattr__` does not supply them.

    def __getitem__(self, key: Any) -> Any:
        return operator.getitem(vars(self)["original"], key)

    def __len__(self) -> int:
        return len(vars(self)["original"])

    def __bool__(self) -> bool:
        return bool(self.original)

    # The original's class may override any of the methods below.

    def train(self, mode: bool = True) -> Self:
        self.original.train(mode)
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._thaw()
        self.original._apply(*args, **kwargs)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self._thaw()
        return self.original.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._thaw()
        self.original._load_from_state_dict(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        hooks = {name: vars(self)[name] for name in _HOOK_TABLES}
        return JitModule, (self.original, vars(self)["forward"].options), hooks

    def __setstate__(self, hooks: dict[str, Any]) -> None:
        vars(self).update(hooks)
        if any(hooks.values()):
            self._enable_hooks()

    def __repr__(self) -> str:
        return f"tenon.jit({self.original!r})"
