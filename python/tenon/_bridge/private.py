"""Every name of PyTorch's that Tenon uses and that is not public, and so may change in a release.

For a new release, this is the file to check. scripts/check_imports.py keeps such names out of the
rest of the package. (native/values/torch.c also looks up some C functions, and does without any
that it cannot find.)
"""

import contextlib
import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar, cast

import torch
from torch import _C, _ops, overrides
from torch.autograd import forward_ad
from torch.utils import _device, _python_dispatch, _pytree

Function = TypeVar("Function", bound=Callable[..., Any])

# ---- Names that are imported at their first use ----

# By module. Some of these load Dynamo, which takes over a second, and `jit` seldom needs any.
LATE_NAMES = {
    "torch._C._functorch": ("get_unwrapped", "is_functorch_wrapped_tensor"),
    "torch._decomp": ("decomposition_table",),
    "torch._decomp.decompositions": ("upsample_compute_output_size",),
    "torch._dynamo.backends.common": ("aot_autograd",),
    "torch._dynamo.exc": ("RestartAnalysis", "exceptions_allowed_to_be_fallback"),
    "torch._dynamo.source": ("is_from_global_source", "is_from_nonlocal_source"),
    "torch._functorch._aot_autograd.descriptors": (
        "BackwardTokenAOTInput",
        "BufferAOTInput",
        "DummyAOTOutput",
        "ForwardTokenAOTInput",
        "ParamAOTInput",
        "PlainAOTInput",
        "SubclassGetAttrAOTInput",
    ),
    "torch._functorch._aot_autograd.schemas": ("SubclassCreationMeta",),
    "torch._functorch.autograd_function": ("AutogradFunctionApply",),
    "torch._functorch.partitioners": ("default_partition",),
    "torch._guards": ("TracingContext",),
    "torch._higher_order_ops.effects": ("with_effects",),
    "torch._higher_order_ops.invoke_subgraph": ("invoke_subgraph",),
    "torch._prims_common": ("suggest_memory_format",),
    "torch._subclasses.fake_impls": ("op_implementations_dict",),
    "torch._subclasses.fake_tensor": ("FakeTensor", "FakeTensorMode"),
    "torch._subclasses.functional_tensor": ("FunctionalTensor",),
}


def __getattr__(name: str) -> Any:
    for module, names in LATE_NAMES.items():
        if name in names:
            found = globals()[name] = getattr(importlib.import_module(module), name)
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# ---- Nested containers ----

tree_flatten = _pytree.tree_flatten
tree_unflatten = _pytree.tree_unflatten
tree_leaves = _pytree.tree_leaves
tree_map = _pytree.tree_map
tree_map_only = _pytree.tree_map_only

# ---- Tensors ----

# A tensor's version counts the writes to its memory.
VERSION_ATTRIBUTE = "_version"
version_of = operator.attrgetter(VERSION_ATTRIBUTE)
increment_version = _C._increment_version
# The address of the C++ object behind a tensor or a storage.
cpp_address_of = operator.attrgetter("_cdata")
has_storage = _C._has_storage
# A clone shares its tensor's memory until something asks to write to either.
lazy_clone = torch._lazy_clone
is_copy_on_write = _C._is_cow_tensor  # type: ignore[attr-defined]
make_subclass = torch.Tensor._make_subclass
is_wrapper_subclass = _python_dispatch.is_traceable_wrapper_subclass


def is_only_holder(storage: torch.UntypedStorage) -> bool:
    """Whether no tensor uses the storage."""
    return _C._storage_Use_Count(storage._cdata) == 1


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Whether it is of a subclass that runs operators in Python."""
    return _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)


# ---- Operators ----

OpOverload = _ops.OpOverload
HigherOrderOperator = _ops.HigherOrderOperator
OPERATOR_CLASSES = _ops.OperatorBase, _ops.OpOverloadPacket
schema_of: Callable[[OpOverload], torch.FunctionSchema] = operator.attrgetter("_schema")
# "add" for `aten.add.Tensor`.
name_of: Callable[[OpOverload], str] = operator.attrgetter("_opname")
schemas_named = _C._jit_get_schemas_for_operator
parse_schema = _C.parse_schema
CHECK_OF_LINEAR_ALGEBRA = torch.ops.aten._linalg_check_errors.default


def declares_writes(schema: torch.FunctionSchema) -> bool:
    """A schema that was inferred from a C++ function says nothing of what that writes."""
    name = f"{schema.name}.{schema.overload_name}".rstrip(".")
    return "kind: CONSERVATIVE" not in _C._dispatch_dump(name)


def is_composite(overload: OpOverload) -> bool:
    """Whether eager itself runs it as other operators."""
    has_kernel = functools.partial(_C._dispatch_has_kernel_for_dispatch_key, overload.name())
    return (
        _C._dispatch_has_kernel(overload.name())
        and has_kernel(_C.DispatchKey.CompositeImplicitAutograd)
        and not has_kernel(_C.DispatchKey.CPU)
    )


def composite_kernel(overload: OpOverload) -> Callable[..., Any]:
    """The function that calls those other operators."""
    return functools.partial(overload._op_dk, _C.DispatchKey.CompositeImplicitAutograd)


def eager_kernel(higher_order: HigherOrderOperator) -> Callable[..., Any] | None:
    return higher_order.py_kernels.get(_C.DispatchKey.CompositeExplicitAutograd)


@contextlib.contextmanager
def replacing_rewrite(overload: OpOverload, kernel: Callable[..., Any] | None) -> Iterator[None]:
    """While it traces, PyTorch runs some operators as formulas written in Python. This puts the
    kernel in that formula's place. With no kernel, the operator reaches eager's own."""
    table = overload.py_kernels
    keys = _C.DispatchKey.Autograd, _C.DispatchKey.CompositeImplicitAutograd
    saved = {key: table.pop(key) for key in keys if key in table}
    if kernel:
        table.update(dict.fromkeys(saved, kernel))
    overload._dispatch_cache.clear()
    try:
        yield
    finally:
        table.update(saved)
        overload._dispatch_cache.clear()


# ---- The modes of a thread ----

set_grad_enabled = _C._set_grad_enabled
is_forward_grad_enabled = _C._is_fwd_grad_enabled
is_any_autocast_enabled = _C._is_any_autocast_enabled
without_autocast = _C._DisableAutocast
is_function_mode_enabled = _C._is_torch_function_mode_enabled
function_modes: Callable[[], list[Any]] = overrides._get_current_function_mode_stack
without_function_modes = _C.DisableTorchFunction
without_top_function_mode = overrides._pop_mode_temporarily
without_dispatch_modes = _python_dispatch._disable_current_modes
TorchDispatchMode = _python_dispatch.TorchDispatchMode
# The function mode behind `torch.set_default_device`.
DeviceContext = _device.DeviceContext
# Where PyTorch keeps two settings, each as a module's globals and a key.
FORWARD_MODE_LEVEL = vars(forward_ad), "_current_level"
IS_PROFILING = vars(torch.autograd.profiler), "_is_profiler_enabled"

_AUTOGRAD_KEYS = (
    _C.DispatchKeySet(_C.DispatchKey.AutogradFunctionality)
    | _C.DispatchKeySet(_C.DispatchKey.AutogradOther)
    | _C.DispatchKeySet(_C.DispatchKey.ADInplaceOrView)
)
below_autograd = functools.partial(_C._ExcludeDispatchKeyGuard, _AUTOGRAD_KEYS)


class DispatchModeWithoutDynamo(TorchDispatchMode):
    """An ordinary dispatch mode imports Dynamo, only to tell it to keep out."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


is_transformed = _C._are_functorch_transforms_active


def is_traced() -> bool:
    """Whether a dispatch mode, `torch.jit.trace` or `torch.func` is watching the operators."""
    return bool(_C._len_torch_dispatch_stack() or _C._is_tracing() or is_transformed())


def toggle_dispatch_keys() -> None:
    """Changes one included and one excluded key of this thread. A second call undoes it."""
    key = _C.DispatchKey.Python
    is_included = _C._dispatch_tls_is_dispatch_key_included(key)
    is_excluded = _C._dispatch_tls_is_dispatch_key_excluded(key)
    _C._dispatch_tls_set_dispatch_key_included(key, not is_included)
    _C._dispatch_tls_set_dispatch_key_excluded(key, not is_excluded)


def open_range(name: str) -> object:
    """Starts a range in PyTorch's profiler. Unlike `record_function`, this runs no operator."""
    recording = _C._profiler._RecordFunctionFast(name)
    recording.__enter__()
    return recording


is_deterministic = _C._get_deterministic_algorithms
uses_cudnn = _C._get_cudnn_enabled


def allows_tf32(family: str) -> bool:
    """For "matmul", "conv" or "rnn". The public attributes take five times as long to read."""
    return _C._get_fp32_precision_getter("cuda", family) == "tf32"


def allows_bfloat16(kind: str) -> bool:
    """The same on the CPU."""
    return _C._get_fp32_precision_getter("mkldnn", kind) == "bf16"


def is_current_gpu(index: int) -> bool:
    """Quicker than `torch.cuda.current_device`, but CUDA must have started."""
    return _C._cuda_getDevice() == index


# ---- Modules ----

# The dicts in which `Module.__getattr__` looks, in its order.
ATTRIBUTE_TABLES = ("_parameters", "_buffers", "_modules")
CHILDREN_TABLE = ATTRIBUTE_TABLES[2]
children_of = operator.attrgetter(CHILDREN_TABLE)
# Two modules that share these have the same children and tensors under the same names.
STATE_TABLES = (*ATTRIBUTE_TABLES, "_non_persistent_buffers_set")
HOOK_TABLES = (
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
)
buffers_of = operator.attrgetter("_buffers")


def forward_hooks_of(module: torch.nn.Module) -> list[Any]:
    """The dicts of the hooks that run around its `forward`."""
    shared = torch.nn.modules.module
    own = [module._forward_hooks, module._forward_pre_hooks]
    return [*own, shared._global_forward_hooks, shared._global_forward_pre_hooks]


class WrappingModule(torch.nn.Module):
    """A parent's `to` and `load_state_dict` reach each child through a private method. This passes
    both on to the wrapped module, whose class may override them."""

    def _original_to_change(self) -> torch.nn.Module:
        raise NotImplementedError

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._original_to_change()._apply(*args, **kwargs)
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._original_to_change()._load_from_state_dict(*args, **kwargs)


# ---- TorchScript ----

_script: Any = _C  # PyTorch's stubs lack these
propagate_constants = _script._jit_pass_constant_propagation_immutable_types
insert_autocasts = _script._jit_pass_autocast
# The C++ object behind a scripted module, which has its methods and attributes.
cpp_module_of = operator.attrgetter("_c")


def scripted_forward(module: torch.jit.ScriptModule) -> Any:
    """The method, or None if it has none."""
    inner = cpp_module_of(module)
    return inner._get_method("forward") if inner._has_method("forward") else None


def scripted_attributes(cpp_module: Any) -> Any:
    """Pairs of a name and a value."""
    return _script._jit_debug_module_iterators(cpp_module)["named_attributes"]


# ---- Python code of PyTorch's that a capture meets as it follows the user's ----

# Packages that compile or log, so that nothing which they do reaches a result.
QUIET_PACKAGES = frozenset({"torch._dynamo", "torch._logging"})
# The parts of those that call the user's code.
DYNAMO_CALLERS = frozenset({"torch._dynamo.eval_frame", "torch._dynamo.external_utils"})
# Packages that only pass calls on.
FORWARDING_PACKAGES = frozenset({"torch._ops", "torch.utils._pytree", "torch._library"})
# The `__module__` of PyTorch's built-in functions.
NATIVE_MODULES = ("torch", "torch._C")
# The starts of the names of those that read a setting, and of those that give away a tensor's data.
SETTING_READERS = ("_get_", "get_num_")
DLPACK_EXPORTERS = "_to_dlpack"
# A call's signature covers these settings already.
MODE_READERS = ("_get_tracing_state", "_get_default_device", "get_default_dtype")
PRECISION_SETTERS = ("_set_float32_matmul_precision", "_set_fp32_precision_setter")
MODE_DISABLERS = ("DisableTorchFunction", "_pop_mode_temporarily")
# A global function of torch.nn.modules.transformer, which reads a mask's data.
CAUSAL_MASK_DETECTOR = "_detect_is_causal_mask"
DEVICE_ASSERTION = "_assert_async"  # an operator whose CUDA kernel asserts
INDEX_PUT_IMPLEMENTATION = "_index_put_impl_"
# Global functions that must give a fixed answer during a capture. By name: the package, and that
# answer.
FIXED_ANSWERS: dict[str, tuple[str, object]] = {
    # Code under `torch.compile` then runs as it was written, and Dynamo leaves the recorder alone.
    "_is_eager_on_nested_compile": ("torch._dynamo.eval_frame", True),
    "_callback_from_stance": ("torch._dynamo.eval_frame", None),
    "_in_hop_compile": ("torch._higher_order_ops", False),
    # The eager kernels of higher-order operators assert that nothing is recording them.
    "_get_current_dispatch_mode": ("torch._higher_order_ops", None),
}

# ---- Dynamo and AOTAutograd ----


def outside_dynamo(function: Function) -> Function:
    """The function, kept from being compiled by a `torch.compile` that is running."""
    if "torch._dynamo" not in sys.modules:
        return function
    return cast(Function, torch.compiler.disable(function))


def is_torch_compiled(callee: object) -> bool:
    marks = ("_torchdynamo_orig_callable", "_orig_mod", "_compiled_call_impl")
    return any(getattr(callee, mark, None) is not None for mark in marks)


def dynamo_settings(settings: dict[str, Any]) -> Any:
    """A context manager."""
    return torch._dynamo.config.patch(settings)


def is_static(placeholder: torch.fx.Node) -> bool:
    """Whether Dynamo has marked an input of its graph, as it does parameters and buffers."""
    return bool(placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def boxed(function: Callable[..., Any]) -> Callable[[list[Any]], list[Any]]:
    """The function as AOTAutograd calls a compiled graph: with its inputs in one list."""
    current_mode = _python_dispatch._get_current_dispatch_mode

    def call(inputs: list[Any]) -> list[Any]:
        # It watches a first call through this mode, which fails on any subclass of Tensor.
        if type(current_mode()).__name__ == "_AnalyzeCustomOpInputOutputMode":
            with _python_dispatch._pop_mode_temporarily():
                return list(function(*inputs))
        return list(function(*inputs))

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


@contextlib.contextmanager
def treating_as_effect(overload: OpOverload) -> Iterator[None]:
    """For the length of the block, AOTAutograd keeps every call of the operator, in order."""
    from torch._higher_order_ops import effects

    with contextlib.ExitStack() as stack:
        if not effects.has_effects(overload):
            stack.callback(
                effects._register_effectful_op(overload, effects.EffectType.ORDERED).destroy
            )
        yield


def count_traced_writes(functional_tensor: Any) -> int | None:
    """How often AOTAutograd's trace has written it. None once it has another shape or storage."""
    functions: Any = torch
    inner = functional_tensor.elem
    if functions._functionalize_has_metadata_mutation(inner):
        return None
    if functions._functionalize_was_storage_changed(inner):
        return None
    return int(functions._functionalize_mutation_counter(inner))
