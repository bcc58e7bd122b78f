"""What both kinds of file must do alike: weights that operators write, their storages, and
complex ones."""

import copy
import io
import re

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import exported_files
import script_files
import tenon
from exported_files import PROGRAM, WEIGHTS, edited, module_of
from pytorch_versions import needs, raises

LIBRARY = torch.library.Library("as_saved", "DEF")
for schema, kernel, analysis in [
    ("bump(Tensor(a!) w, Tensor x) -> Tensor", lambda w, x: x * w.add_(1), ""),
    ("bump_all(Tensor x, *, Tensor(a!)[] ws) -> Tensor", lambda x, ws: x * ws[0].add_(1), ""),
    ("read(Tensor w, Tensor(a!) x) -> Tensor", lambda w, x: w * x.add_(1), ""),
    ("view(Tensor(a) w) -> Tensor(a)", lambda w: w.view(-1), ""),
    ("inferred(Tensor w, Tensor x) -> Tensor", lambda w, x: x * w.add_(1), "CONSERVATIVE"),
    ("lie(Tensor w, Tensor x) -> Tensor", lambda w, x: x * w.add_(1), ""),
]:
    name = LIBRARY.define(schema, alias_analysis=analysis)
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")


def traced(module, *args):
    return script_files.saved(torch.jit.trace(module, args, check_trace=False))


def scripted(module, *args):
    return script_files.script(module)


def load_in_pytorch(file):
    is_export = PROGRAM in exported_files.entries_of(file)
    return exported_files.oracle(file) if is_export else torch.jit.load(io.BytesIO(file))


@torch.no_grad()
def assert_same_calls(model, file, *args):
    theirs = load_in_pytorch(file)
    for _ in range(3):
        ours = model(*(x.clone() for x in args))
        torch.testing.assert_close(ours, theirs(*(x.clone() for x in args)))


def has_state(model):
    return "%state :" in str(model)


both_formats = pytest.mark.parametrize("save", [exported_files.saved, scripted])


# ---- Custom operators ----


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.zeros(2), requires_grad=False)
        self.register_buffer("b", torch.ones(2))


class Bumps(Weighted):
    def forward(self, x):
        return torch.ops.as_saved.bump(self.w[:1], x) + self.w


class BumpsByName(Weighted):
    def forward(self, x):
        return torch.ops.as_saved.bump_all(x, ws=[self.w, self.b]) + self.w


class WritesAView(Weighted):
    def forward(self, x):
        return torch.ops.as_saved.view(self.w).add_(x) + self.w


class Inferred(Weighted):
    def forward(self, x):
        return torch.ops.as_saved.inferred(self.w, x) + self.w


class Reads(Weighted):
    def forward(self, x):
        return torch.ops.as_saved.read(self.w, x) + torch.ops.as_saved.read(self.b, x)


class Lies(Weighted):
    def forward(self, x):
        return torch.ops.as_saved.lie(self.w, x)


@both_formats
@pytest.mark.parametrize("module", [Bumps, BumpsByName, WritesAView, Inferred, Reads])
def test_the_schema_says_whether_a_weight_is_state(save, module):
    file = save(module(), torch.ones(2))
    model = tenon.load(file)
    assert has_state(model) == (module is not Reads)
    assert_same_calls(model, file, torch.ones(2))


@both_formats
def test_an_operator_that_is_registered_after_loading(save, monkeypatch):
    file = save(Bumps(), torch.ones(2))
    with monkeypatch.context() as patch:
        patch.setattr(torch._C, "_jit_get_schemas_for_operator", lambda name: [])
        model = tenon.load(file)
    assert_same_calls(model, file, torch.ones(2))


@both_formats
def test_a_write_that_the_schema_hides_is_an_error(save):
    with pytest.raises(RuntimeError, match=r"as_saved::lie wrote to its operand 0.*schema"):
        tenon.load(save(Lies(), torch.ones(2)))(torch.ones(2))


def test_a_copy_that_was_only_read_is_no_error():
    def forward(self, x):
        return [torch.ops.as_saved.read(w, x.clone()) for w in self.buffers()]

    grid = torch.randn(4, 4)
    views = (
        grid[:1, :2],
        grid[:2, 1:2],
        grid[3, 3],
        grid[:2, :2].T,
        grid[0, 0].expand(2),
        grid[:0, :2],
    )
    module = module_of(forward, **{f"w{i}": view for i, view in enumerate(views)})
    model, x = tenon.load(exported_files.saved(module, torch.ones(2))), torch.ones(2)
    torch.testing.assert_close(model(x), module(x))
    torch.testing.assert_close([torch.tensor(y) for y in model(x.numpy())], module(x))


def test_a_scripted_call_that_may_write_is_not_frozen():
    ours, theirs = tenon.jit(torch.jit.script(Inferred()), freeze=True), Inferred()
    for _ in range(3):
        torch.testing.assert_close(ours(torch.ones(2)), theirs(torch.ones(2)))


def test_every_write_in_pytorchs_schemas_makes_a_parameter_state():
    file = exported_files.saved(
        module_of(lambda self, x: x + self.w, w=nn.Parameter(torch.ones(1))), torch.ones(1)
    )

    def is_state(schema, written):
        def call_instead(program):
            node = program["graph_module"]["graph"]["nodes"][0]
            weight = node["inputs"][1]["arg"]
            node["target"] = "torch.ops.{}.{}".format(
                schema.name.replace("::", "."), schema.overload_name or "default"
            )
            node["inputs"] = [
                {
                    "name": argument.name,
                    "arg": weight if argument.name == written.name else {"as_bool": True},
                    "kind": 1 + argument.kwarg_only,
                }
                for argument in schema.arguments
            ]

        return has_state(tenon.load(edited(file, PROGRAM, call_instead)))

    # One operator stands for all that write in the same way, but for those that follow no rule.
    cases = {}
    for schema in torch._C._jit_get_all_schemas():
        name = f"{schema.name}.{schema.overload_name}".rstrip(".")
        if not name.startswith("aten::") or not torch._C._dispatch_has_kernel(name):
            continue
        for position, argument in enumerate(schema.arguments):
            is_usual = argument.name == "out" or (position == 0 and schema.name.endswith("_"))
            if argument.is_write:
                cases[argument.name if is_usual else (name, position)] = schema, argument
    assert len(cases) > 100
    assert [key for key, case in cases.items() if not is_state(*case)] == []


def test_a_buffer_that_pytorch_only_reads_is_no_state():
    module = module_of(lambda self, x: torch.special.airy_ai(self.a) + x, a=torch.eye(2) * 2)
    file = exported_files.saved(module, torch.ones(2))
    assert not has_state(tenon.load(file))
    assert_same_calls(tenon.load(file), file, torch.ones(2))


# ---- Storages ----


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        whole = torch.arange(12.0)
        self.register_buffer("part", whole[3:9])
        self.register_buffer("last", whole[11])
        self.register_buffer("start", whole[:2])
        self.register_buffer("own", torch.arange(4.0))


class Windows(Parts):
    def forward(self, x):
        return (
            self.part.as_strided((2,), (1,), 5) + x,
            self.part[2:].as_strided((2,), (11,), 0) + x,
            self.part.as_strided((2,), (8,)) + x,
            self.last.as_strided((2,), (2,), 1) + x,
            self.start.as_strided((2,), (5,)) + x,
            self.own.as_strided((2,), (1,), 1) + x,
            torch.as_strided_copy(self.part, (2,), (1,), 1).add_(x),
            self.part * 2,
        )


class WrittenWindow(Parts):
    def forward(self, x):
        self.part.as_strided((2,), (1,), 1).add_(x)
        return self.start + self.part.as_strided((2,), (1,), 2)


class WindowAfterTheHost(Parts):
    def forward(self, x):
        view = self.part[1:]
        return torch.special.airy_ai(x) + view.as_strided((2,), (1,), 5)


class Offset(Parts):
    def forward(self, x):
        return x * self.part.storage_offset()


@pytest.mark.parametrize("save", [exported_files.saved, scripted, traced])
@pytest.mark.parametrize("module", [Windows, Offset])
def test_offsets_count_from_the_start_of_a_weights_storage(save, module):
    model = tenon.load(save(module(), torch.ones(2)), strict=True)
    torch.testing.assert_close(model(torch.ones(2)), module()(torch.ones(2)))
    assert not has_state(model)


@both_formats
def test_a_write_through_a_storage_reaches_the_weights_that_share_it(save):
    file = save(WrittenWindow(), torch.ones(2))
    model, eager = tenon.load(file), WrittenWindow()
    for _ in range(3):
        torch.testing.assert_close(model(torch.ones(2)), eager(torch.ones(2)))
    with pytest.raises(NotImplementedError, match="lies in its storage"):
        tenon.load(file)(torch.ones(2).numpy())


@both_formats
def test_the_host_is_given_no_view_that_has_lost_its_place(save):
    with pytest.raises(NotImplementedError, match="lies in its storage"):
        tenon.load(save(WindowAfterTheHost(), torch.ones(2)))(torch.ones(2))


def test_memory_that_is_written_under_two_dtypes_is_refused():
    def forward(self, x):
        return self.floats.add_(x) + self.bits

    def share(weights):
        weights["config"]["bits"]["path_name"] = weights["config"]["floats"]["path_name"]

    module = module_of(forward, floats=torch.ones(2), bits=torch.ones(2, dtype=torch.int32))
    with pytest.raises(NotImplementedError, match=r"shares its memory .* another dtype"):
        tenon.load(edited(exported_files.saved(module, torch.ones(2)), WEIGHTS, share))


class Unsigned(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("codes", torch.tensor([1, 65535]).to(dtype))

    def forward(self, x: Tensor):
        return x + self.codes.int()


@both_formats
@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_a_wide_unsigned_buffer_is_refused_by_its_dtype(save, dtype):
    args = Unsigned(getattr(torch, dtype)), torch.ones(2)
    needs(f"{dtype} in this format", not raises(KeyError, save, *args))
    with pytest.raises(NotImplementedError, match=f"dtype {dtype}, which Tenon lacks; convert"):
        tenon.load(save(*args))


# ---- Complex numbers ----


class Rotary(nn.Module):
    def __init__(self, dtype=torch.complex64):
        super().__init__()
        angles = torch.outer(torch.arange(6.0), torch.tensor([1, 0.1]))
        self.register_buffer("turns", torch.polar(torch.ones(6, 2), angles).to(dtype)[1:])
        self.register_buffer("total", torch.zeros(2, dtype=dtype))
        self.gain = nn.Parameter(torch.randn(2, dtype=dtype), requires_grad=False)
        self.offset = torch.randn(2, dtype=dtype)
        self.phase = 0.5 - 2j

    def forward(self, x, z):
        pairs = torch.view_as_complex(x.reshape(x.size(0), 2, 2))
        turned = pairs * self.turns[: x.size(0)]
        self.total.add_(z * self.phase)
        wide = (x[0, :2].to(torch.complex128) * self.gain + self.offset).to(torch.complex64)
        return torch.view_as_real(turned).flatten(1), self.total + wide


def decomposed(module, *args):
    return exported_files.saved(module, *args, decomposed=True)


def rotary_inputs(dtype=torch.complex64):
    return torch.randn(3, 4, dtype=dtype.to_real()), torch.randn(2, dtype=dtype)


@pytest.mark.parametrize("save", [exported_files.saved, decomposed, scripted])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_weights_state_and_inputs(save, dtype):
    module, inputs = Rotary(dtype), rotary_inputs(dtype)
    model = tenon.load(save(copy.deepcopy(module), *inputs), strict=True)
    assert has_state(model)
    for _ in range(2):
        torch.testing.assert_close(model(*inputs), module(*inputs))


@both_formats
def test_complex_weights_from_a_big_endian_machine(save):
    module, inputs = Rotary(), rotary_inputs()
    entries = exported_files.entries_of(save(copy.deepcopy(module), *inputs))
    for name, content in entries.items():
        if re.fullmatch(r"data/(.*[/_])?\d+", name):
            entries[name] = np.frombuffer(content, "<c8").astype(">c8").tobytes()
    model = tenon.load(exported_files.zipped(entries | {"byteorder": "big"}), strict=True)
    torch.testing.assert_close(model(*inputs), module(*inputs))


def test_an_export_refuses_a_real_input_for_a_complex_one():
    x, z = rotary_inputs()
    model = tenon.load(exported_files.saved(Rotary(), x, z))
    with pytest.raises(RuntimeError, match=r"input z: its dtype is float32, .* only complex64"):
        model(x, z.abs())


@pytest.mark.parametrize(
    ("change", "message"),
    [(Tensor.conj, "'gain' .* conjugated .* resolve_conj"), (Tensor.chalf, "complex32.*complex64")],
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex_weights_that_a_pickle_may_not_have(change, message):
    module = Rotary()
    module.gain = nn.Parameter(change(module.gain.data), requires_grad=False)
    with pytest.raises(NotImplementedError, match=message):
        tenon.load(scripted(module))
