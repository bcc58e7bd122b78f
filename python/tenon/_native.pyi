"""The extension module, whose source is in python/native."""

from collections.abc import Callable, Iterable
from types import FrameType, ModuleType
from typing import Any, Self

version: str

_Size = int | tuple[str | None, int, int | None]

class CancelledError(RuntimeError): ...
class GraphSyntaxError(ValueError): ...

class GradientNeeded(RuntimeError):
    """The input with this name requires grad. Nothing has run, and a Dispatcher catches this."""

class Misfit(RuntimeError):
    """The call breaks an expectation of its Graph. It has had no effect, and a Dispatcher catches
    this."""

class Program:
    """A model of the C library, from Graph text, a file's bytes, or else the file called `name`.

    `frozen` maps inputs to a tensor and its storage. They become constants, and count as inputs
    no longer. What is computed from them is shared with `sharer`, as are the shapes that they meet.
    `settings` has values by their `tenon_option`. The two functions are those of a `Host`.
    """

    def __new__(
        cls,
        content: str | bytes | None,
        name: bytes,
        settings: dict[int, int],
        find_operator: Callable[[str, str | None, str | None, bool], Callable[..., Any] | None],
        only_reads: Callable[[str, int, str | None], bool] | None,
        frozen: dict[int, tuple[Any, Any]],
        sharer: Program | None,
        /,
    ) -> Self: ...
    def input_names(self) -> list[str]: ...
    def ports(
        self, are_outputs: bool, /
    ) -> list[tuple[str, str, str | None, list[_Size] | None, bool, str]]: ...
    def extra_file_names(self) -> list[str]: ...
    def extra_file(self, name: str, /) -> bytes: ...
    def metadata(self, is_custom: bool, /) -> dict[str, str]: ...
    def has_data_files(self) -> bool: ...
    def training(self) -> int:
        """A `tenon_training`."""

    def text(self) -> str: ...
    def defaults(self, numpy: bool, /) -> dict[int, Any]: ...
    def describe(self) -> tuple[str, str, dict[str, bool]]:
        """The file's format, this method's name, and for every method whether it uses state."""

    def method(self, name: str, state: State | None, /) -> Program:
        """One of the file's methods. If it uses state, it runs on this one."""

    def file_content(self) -> bytes:
        """A copy of what was read, if the program was made from a file."""

    def forget_plans(self) -> None:
        """Drops all but those that were used last, which keep the weights packed."""

    def use_bundle(self, name: bytes, content: bytes, /) -> None:
        """Call this before the first run, and before making a State."""

    def save_bundle(
        self,
        path: bytes,
        calls: Iterable[tuple[Binding, tuple[Any, ...]]],
        cpus: tuple[str, ...],
        /,
    ) -> None:
        """Each call is a binding of one of the file's methods, and its leaves."""

class State:
    """What a file's methods change. It starts as it was saved."""

    def __new__(cls, program: Program, /) -> Self: ...
    def assign(self, other: State, /) -> None:
        """Makes this a copy of the other."""

class Binding:
    """A program, and how to feed it from a call that has `leaf_count` leaves.

    Each source is the index of a leaf or a step, or an (owner, key) to look up on every call.

    A dispatcher uses it again, if it `is_reusable`, while its guards hold. _core/guards.py makes
    the `watches` and `steps`. `stamps` pairs a source with a frozen tensor: what is there must keep
    the stamp that the tensor has now. `check` is for what only Python can compare. Calling a
    binding itself skips every guard but the stamps, and gives NotImplemented if one of those fails.

    The first `path_count` steps lead to objects that differ from call to call. A watch may have the
    index of one for its owner. Those that are `passed` are the arguments of `start`, and of `locks`
    if that is a function. A binding `for_any_sizes` leaves sizes and strides to its Graph.

    `finish` makes the result from the tuple of outputs, and from what `start` gave before the
    program ran, or None. Calls that change the same objects must not overlap, so a dispatcher holds
    the `locks` from the guards to `finish`. With `reviews_errors`, the Python code must run again
    after an error: it may catch the error, or change Python's state before it.
    """

    def __new__(
        cls,
        program: Program,
        leaf_count: int,
        sources: tuple[int | tuple[Any, Any], ...],
        numpy: bool = False,
        watches: tuple[Any, ...] = (),
        steps: tuple[Any, ...] = (),
        stamps: tuple[Any, ...] = (),
        check: Callable[[], bool] | None = None,
        is_reusable: bool = True,
        start: Callable[..., Any] | None = None,
        finish: Callable[[Any, Any], Any] | None = None,
        locks: tuple[Any, ...] | Callable[..., tuple[Any, ...]] = (),
        reviews_errors: bool = False,
        for_any_sizes: bool = False,
        path_count: int = 0,
        passed: tuple[int, ...] = (),
    ) -> Self: ...
    def __call__(self, *leaves: Any) -> Any: ...

class Dispatcher:
    """Runs the binding that fits a call. A subclass provides the four methods below.

    If it specializes, the leaves are the tensors, floats and objects inside the arguments, and a
    binding serves one set of other values. If not, the leaves are the arguments themselves,
    and a binding serves one set of types. It holds `locks` while a new binding reads its inputs.
    """

    def __init__(self, specializes: bool, locks: tuple[Any, ...]) -> None:
        """A second call only forgets the bindings."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], any_sizes: bool) -> Binding:
        """With `any_sizes`, the binding had better serve other sizes too."""

    def _call_while_traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def _call_with_gradients(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: GradientNeeded
    ) -> Any: ...
    def _review_error(self, args: tuple[Any, ...], kwargs: dict[str, Any], error: Any) -> Any:
        """A binding that `reviews_errors` has failed."""

class FrameHook:
    """This thread's profile function, beside any other, while it is installed."""

    def __new__(
        cls,
        on_call: Callable[[FrameType], None],
        on_return: Callable[[FrameType, Any], None],
        on_native_call: Callable[[FrameType, Any], None],
        /,
    ) -> Self: ...
    def install(self) -> None: ...
    def remove(self) -> bool:
        """False if something has replaced it meanwhile."""

    def pause(self, is_paused: bool, /) -> bool:
        """Returns whether it was paused."""

def collect_explanations(explanations: list[str] | None, detail: int, /) -> None: ...
def connect_numpy(hooks: ModuleType, /) -> None: ...
def connect_torch(
    hooks: ModuleType,
    library_name: str | None,
    exchange_capsule: object,
    sample: Any,
    address: int,
    /,
) -> None: ...

_Row = tuple[str, str, str, bool, int, float]

def profile(call: Callable[[], Any], repeats: int, /) -> tuple[str, list[_Row], list[_Row], float]:
    """The table, the rows by kernel and by operator, and the seconds of all the runs."""

def rewrite(
    graph: str,
    pattern: str,
    replacement: str,
    filter: Callable[[list[tuple[str, str, str, bool, Any]]], bool] | None,
    /,
) -> str: ...
def restore_writes(graph: str, results_may_alias: bool, /) -> str: ...
def operator_effects(name: str, kinds: bytes, /) -> bytes: ...
def has_operator(name: str, /) -> bool: ...
def add_library_directory(path: bytes, /) -> None: ...
def writes_overlap(inputs: tuple[Any, ...], is_written: bytes, /) -> bool:
    """Whether a tensor whose byte is not zero shares memory with another."""

def stamp_of(tensor: object, /) -> tuple[Any, ...] | None:
    """What differs once it has moved or been written (stamp.c); None unless kernels can read it."""

def note_step(tensors: list[Any], /) -> None:
    """An optimiser has changed these."""

def own_dict(owner: object, /) -> dict[str, Any] | None:
    """Its `__dict__`, found without running any of its code."""

def is_object(leaf: object, /) -> bool:
    """Whether a signature has only the type of this argument, which is no tensor and no float."""

def is_new(value: object, seen: set[int], others: frozenset[int], /) -> bool:
    """Whether its id is in neither. It is then added to `seen`."""

def same_value(first: object, second: object, /) -> bool:
    """Whether a watch would take one for the other."""

def try_dict_versions(watched: dict[str, Any], change: Callable[[], None], /) -> bool:
    """From now on, watches skip unchanged dicts, if the change to this one is noticed."""

def stats() -> dict[str, int]: ...
def enter_cancellation(owner: object, flag: bytearray, deadline: float, /) -> None: ...
def leave_cancellation(owner: object, /) -> None: ...
def synchronize() -> None: ...
def trim() -> None: ...
