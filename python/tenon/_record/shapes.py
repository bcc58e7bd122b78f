"""What Python code learns of the shapes of tensors.

An ordinary capture serves one set of sizes, so the code may do with them as it likes. In a capture
*for any sizes*, each question that the code asks about a shape becomes a node of the graph. If the
answer at that line has always been the same, the code gets it as a plain int, and the graph
*expects* it. Otherwise the code gets a stand-in, and only what it decides from that is expected:

    rows, width = x.shape       # width has always been 64: expect(size(x), [any, 64])
    if rows > 1:                # expect(size(x, 0) > 1, True)
        x.view(rows * 2, -1)    # view(x, [size(x, 0) * 2, -1])

src/ops/language/expectations.c checks those, once for each new set of sizes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tenon._bridge import quantised
from tenon._bridge.writer import Value
from tenon._core.origins import users_frame
from tenon._follow.reading import reading_of
from tenon._record.numbers import Numbers, pinned

QUESTIONS = frozenset(
    {"shape", "size", "len", "numel", "nelement", "stride", "nbytes", "is_contiguous"}
)
_ANY = -1


class Shapes:
    def __init__(self, numbers: Numbers, value_of: Callable[[Any], Any], vary: bool) -> None:
        self.vary = vary
        self.needs_sizes: str | None = None
        # The ids of the functions that may ask for the exact type of a size.
        self.type_testers: set[int] = set()
        self._numbers = numbers
        self._writer = numbers.writer
        self._value_of = value_of
        self._history = numbers.follower.state.history
        self._earlier = dict(self._history.sizes)
        self._stand_ins: dict[tuple[Value, int], Any] = {}
        self._expected: set[tuple[Any, ...]] = set()
        self._is_committed = False

    def give_up(self, reason: str) -> None:
        """The code may use sizes where that cannot be seen, so it needs a capture for each."""
        self.needs_sizes = reason
        if self.vary:
            self.vary = False
            self._numbers.follower.serve_once(reason)

    # ---- Expectations ----

    def _expect(self, question: str, tensor: torch.Tensor, answer: Any, *operands: Any) -> None:
        if not self.vary:
            return
        if quantised.is_quantised(tensor):  # a weight keeps its layout, and so needs nothing
            if id(tensor) not in self._numbers.follower.state.quantised:
                self.expect_layout(vars(tensor)["qdata"])
            return
        key = question, self._value_of(tensor), answer, *operands
        if key not in self._expected:
            self._expected.add(key)
            kind = "bool" if type(answer) is bool else "int[]"
            self._writer.expect(self._writer.node(question, [key[1], *operands], kind), answer)

    def expect_sizes(self, tensor: torch.Tensor, dims: Sequence[int]) -> None:
        """And that it has as many dimensions as now."""
        sizes = tuple(size if dim in dims else _ANY for dim, size in enumerate(tensor.shape))
        self._expect("aten::size", tensor, sizes)

    def expect_layout(self, tensor: torch.Tensor) -> None:
        """Leaves out the strides on which no element's place depends: Tenon's may not be
        eager's."""
        if self.vary:
            self.expect_sizes(tensor, range(tensor.dim()))
        if self.vary and tensor.layout == torch.strided and tensor.numel():
            pairs = zip(tensor.shape, tensor.stride(), strict=True)
            self._expect(
                "aten::stride", tensor, tuple(x if size > 1 else _ANY for size, x in pairs)
            )

    def expect_contiguity(
        self, tensor: torch.Tensor, memory_format: Any = torch.contiguous_format
    ) -> None:
        answer = tensor.is_contiguous(memory_format=memory_format)
        self._expect("aten::is_contiguous", tensor, answer, memory_format)

    def expect_success(self) -> None:
        """If a node so far fails for some sizes, the code is to be captured again for those."""
        if self.vary:
            self._writer.expect(True, True)

    def commit(self) -> None:
        """The next node has an effect, or there is none."""
        if self.vary and not self._is_committed:
            self._is_committed = True
            self._writer.commit()

    # ---- Questions ----

    def answer(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """For a function whose name is one of `QUESTIONS`."""
        tensor, *rest = map(pinned, args)
        kwargs = {key: pinned(x) for key, x in kwargs.items()}
        plain = function(tensor, *rest, **kwargs)
        if tensor.is_nested:
            return plain
        if name == "is_contiguous":
            self.expect_contiguity(tensor, *rest, **kwargs)
        elif name == "stride":
            self._expect("aten::stride", tensor, tensor.stride())
        elif name in ("shape", "size") and type(plain) is not int:
            return torch.Size(self._sizes(tensor, range(tensor.dim())))
        elif name in ("size", "len"):
            dim = (*rest, *kwargs.values(), 0)[0]
            return self._sizes(tensor, [range(tensor.dim())[dim]])[0]
        else:
            unit = tensor.element_size() if name == "nbytes" else 1
            return math.prod(self._sizes(tensor, range(tensor.dim())), start=unit)
        return plain

    def _sizes(self, tensor: torch.Tensor, dims: Sequence[int]) -> list[Any]:
        frame, sizes = users_frame(), tensor.shape
        can_tell = (
            id(frame.f_code) in self.type_testers or reading_of(frame.f_code).compares_numbers
        )
        is_fixed = type(tensor) is not torch.Tensor or can_tell
        plain = []
        for dim in dims:
            site = id(frame.f_code), frame.f_lasti, dim
            self._history.note_size(site, sizes[dim])
            if not self.vary or is_fixed or self._earlier.get(site) == sizes[dim]:
                plain.append(dim)
        if plain:
            self.expect_sizes(tensor, plain)
        return [sizes[dim] if dim in plain else self._stand_in(tensor, dim) for dim in dims]

    def _stand_in(self, tensor: torch.Tensor, dim: int) -> Any:
        key = self._value_of(tensor), dim
        if key not in self._stand_ins:
            value = self._writer.node("aten::size", key, "int")
            self._stand_ins[key] = self._numbers.of_size(tensor.shape[dim], value)
        return self._stand_ins[key]


def length(value: Any) -> Any:
    """In place of `len`, which would turn a stand-in into a plain int."""
    return value.__len__() if issubclass(type(value), torch.Tensor) else len(value)
