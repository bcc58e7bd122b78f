"""What the code finds in Python's state during a capture, in place of what is really there.

A stand-in is put in a place just before a function that may read it starts, and is taken away when
the capture ends. Other threads can see it meanwhile, so for them it does what the original does.
"""

import functools
import sys
import types
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from tenon._bridge import private, quantised
from tenon._follow import decoys, unrepeatable
from tenon._follow.frames import Follower
from tenon._follow.holders import Bytes, Holder, Items, Origin
from tenon._record import layers, quantise, shapes
from tenon._record.numbers import Numbers

# It is given the original function, and then the arguments.
Replacement = Callable[..., Any]


def _answer(value: object) -> Replacement:
    return lambda original, *args, **kwargs: value


def _is_compiling(original: Any) -> bool:
    """Libraries that are told so leave out their checks on tensor data, which would be refused."""
    return not layers.is_encoder(_caller())


def _caller() -> Any:
    """The frame that called the stand-in whose replacement calls this."""
    return sys._getframe(3)


def _new_tensor(original: Any, kind: type, *args: Any, **kwargs: Any) -> Any:
    """Once the recorder has seen a tensor, PyTorch cannot make that object one of a subclass."""
    tensor = original(torch.Tensor, *args, **kwargs)
    return tensor if kind is torch.Tensor else private.make_subclass(kind, tensor)


def _new_quantised(original: Any, *args: Any, **kwargs: Any) -> Any:
    """It takes the sizes of its codes. They are pinned only if the code goes on to ask for them."""
    with private.without_function_modes():
        return original(*args, **kwargs)


# By the name of a global function: how the names of its modules start, and what replaces it.
_REPLACEMENTS: dict[str, tuple[str, Replacement]] = {
    private.CAUSAL_MASK_DETECTOR: ("torch.nn.modules.transformer", layers.is_causal),
    **{name: (module, _answer(value)) for name, (module, value) in private.FIXED_ANSWERS.items()},
}

# A function of PyTorch's that is written in Python starts by asking one of these for a mode.
_MODE_TESTS = (
    torch.overrides.has_torch_function,
    torch.overrides.has_torch_function_unary,
    torch.overrides.has_torch_function_variadic,
)


class StandIns:
    def __init__(self, follower: Follower, numbers: Numbers, any_sizes: bool) -> None:
        # Whether the next function that asks is to see no interceptor, and so run its own code.
        self.hides_mode_once = False
        self.allows_decoys = follower.state.history.allows_decoys
        self._any_sizes = any_sizes
        self._follower = follower
        self._numbers = numbers
        self._is_compiling = torch.compiler.is_compiling

    def for_argument(self, value: Any) -> Any:
        if unrepeatable.is_generator_class(type(value)):
            return unrepeatable.Generator(value, self._follower)
        if unrepeatable.is_source(value):
            return unrepeatable.Source(value, self._follower)
        return value

    def for_place(
        self, holder: Holder, key: Any, value: Any, is_counted: Callable[[], bool]
    ) -> Any:
        if not _can_assign(holder, key):
            return value
        if type(value) in (int, float):
            return self._for_number(holder, key, value, is_counted)
        if value is self._is_compiling:
            return self._replacing(value, _is_compiling)
        if value is quantise.FORWARD:
            return self._replacing(value, quantise.forward)
        is_mode_test = holder.in_library and any(value is test for test in _MODE_TESTS)
        if is_mode_test and (self._any_sizes or holder.name == "torch.overrides"):
            return self._replacing(value, self._has_torch_function)
        if holder.in_library and key in _REPLACEMENTS:
            module, replacement = _REPLACEMENTS[key]
            return self._replacing(value, replacement) if holder.name.startswith(module) else value
        if issubclass(type(value), type) and _is_new_tensor(value):
            self.replace_method(torch.Tensor, "__new__", _new_tensor, staticmethod)
        if self._any_sizes and quantised.is_quantised_class(value):
            self.replace_method(value, "__new__", _new_quantised, staticmethod)
        if holder.origin is Origin.ARGUMENT and self._takes_decoy(holder, key, value):
            state = self._follower.state
            state.decoyed.add(id(value))
            holder.loose.add(key)
            return decoys.decoy_for(value, state.identified)
        return self.for_argument(value)

    def built_ins(self) -> dict[str, Any]:
        """What the user's modules find in place of those of Python."""

        def by_address(original: Any, value: Any) -> Any:
            self._follower.call(True, self._follower.state.identify, [value])
            return original(value)

        found = {x.__name__: self._replacing(x, by_address) for x in (id, hash)}
        return found | {"len": shapes.length} if self._any_sizes else found

    def _takes_decoy(self, holder: Holder, key: Any, value: Any) -> bool:
        history = self._follower.state.history
        return (
            self.allows_decoys
            and decoys.is_opaque(value)
            and history.varies(holder, key, id(value))
        )

    def _has_torch_function(self, original: Any, *arguments: Any) -> Any:
        """On seeing a mode, PyTorch's transformer layers leave their fast paths. They then give
        other strides, and read a float mask differently."""
        is_hidden, self.hides_mode_once = self.hides_mode_once, False
        if not is_hidden and not _caller().f_globals["__name__"].startswith("torch.nn.modules."):
            return original(*arguments)
        with private.without_top_function_mode():
            return original(*arguments)

    def _for_number(self, holder: Holder, key: Any, value: Any, is_counted: Any) -> Any:
        history = self._follower.state.history
        if holder.in_library or not history.allows_stand_ins:
            return value
        if not history.varies(holder, key, value) and not is_counted():
            return value
        holder.loose.add(key)
        return self._numbers.lifted(value, holder.place(key))

    def replace_method(
        self, kind: type, name: str, replacement: Replacement, wrap: Any = lambda method: method
    ) -> None:
        table = self._follower.reach.walk.class_table(kind)
        if name not in table.stand_ins:
            table.touch(name)
            table.stand_in(name, wrap(self._replacing(getattr(kind, name), replacement)))

    def _replacing(self, original: Any, replacement: Replacement) -> Any:
        is_following = self._follower.is_following

        @functools.wraps(original)
        def choose(*args: Any, **kwargs: Any) -> Any:
            if is_following():
                return replacement(original, *args, **kwargs)
            return original(*args, **kwargs)

        return choose


def _is_new_tensor(kind: type) -> bool:
    """Whether it is a subclass of Tensor that is made by Tensor's constructor."""
    return issubclass(kind, torch.Tensor) and kind not in (torch.Tensor, torch.nn.Parameter)


def _can_assign(holder: Holder, key: Any) -> bool:
    if type(holder) is Items:
        return isinstance(holder.owner, list | deque)
    if type(holder) is Holder:  # an extension's field might convert the stand-in, or refuse it
        field = type(getattr(type(holder.owner), key, None))
        is_native = field in (property, types.GetSetDescriptorType) and key != "cell_contents"
        return not is_native and not key.startswith("__")
    return type(holder) is not Bytes
