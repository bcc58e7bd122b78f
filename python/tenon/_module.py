"""The result of `jit(module)`: the same parameters and state, with a compiled call."""

import functools
import operator
from typing import Any, Self

import torch

from tenon._bridge import private
from tenon._core.program import Options
from tenon._jit import jit_function
from tenon._twins import Twins


class JitModule(private.WrappingModule):
    """Attributes that it lacks are read from the original module, and all are written there. The
    original's own methods run on a twin of it."""

    original: torch.nn.Module

    def __init__(self, original: torch.nn.Module, options: Options) -> None:
        super().__init__()
        compiled = jit_function(original, options)
        vars(self).update({name: getattr(original, name) for name in private.STATE_TABLES})
        vars(self).update(original=original, forward=compiled, _entry=compiled)
        vars(self).update(_twins=Twins(compiled, compiled))
        del vars(self)["training"]

    # Module.__call__ takes longer to find that there are no hooks than a small model takes to run.
    # This property leads straight to the extension, until a hook is registered.
    __call__ = property(operator.attrgetter("_entry"))

    def _enable_hooks(self) -> None:
        vars(self)["_entry"] = functools.partial(torch.nn.Module.__call__, self)
        vars(self)["_twins"] = Twins(vars(self)["forward"], vars(self)["_entry"])

    def _original_to_change(self) -> torch.nn.Module:
        """Its tensors are about to be replaced or written, so they must be frozen again."""
        vars(self)["forward"].thaw()
        return self.original

    def register_forward_hook(self, *args: Any, **kwargs: Any) -> Any:
        self._enable_hooks()
        return super().register_forward_hook(*args, **kwargs)

    def register_forward_pre_hook(self, *args: Any, **kwargs: Any) -> Any:
        self._enable_hooks()
        return super().register_forward_pre_hook(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return vars(self)["_twins"].method(name, getattr(vars(self)["original"], name))

    def __setattr__(self, name: str, value: Any) -> None:
        is_tensor = isinstance(value, torch.Tensor)
        setattr(self._original_to_change() if is_tensor else self.original, name, value)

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

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.original.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._original_to_change().load_state_dict(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        hooks = {name: vars(self)[name] for name in private.HOOK_TABLES}
        return JitModule, (self.original, vars(self)["forward"].options), hooks

    def __setstate__(self, hooks: dict[str, Any]) -> None:
        vars(self).update(hooks)
        if any(hooks.values()):
            self._enable_hooks()

    def __repr__(self) -> str:
        return f"tenon.jit({self.original!r})"
