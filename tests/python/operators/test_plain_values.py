"""Numbers, strings, lists and dicts, against TorchScript's interpreter. The graphs lose their
declared types first, since a file's source code has none."""

import math
import typing

import pytest
import torch

import tenon
from oracle import counting

NAMES = {
    "torch": torch,
    "math": math,
    "Tensor": torch.Tensor,
    "ValueError": ValueError,
    **vars(typing),
}
PARAMETERS = "x: Tensor, i: int, f: float, s: str, ints: List[int]"


def erase_types(block):
    for node in block.nodes():
        for inner in node.blocks():
            erase_types(inner)
        for output in node.outputs():
            if node.kind() != "prim::Constant":
                output.setType(torch._C.AnyType.get())


def both(*lines):
    """A function with this body, in TorchScript and in Tenon."""
    unit = torch.jit.CompilationUnit()
    unit.define(f"def run({PARAMETERS}):\n" + "".join(f"    {line}\n" for line in lines), NAMES.get)
    graph = unit.run.graph.copy()
    erase_types(graph)
    return unit.run, tenon.parse(str(graph), strict=True)


def calls():
    yield torch.tensor([[1.5, -2, 3], [4, 5, 6]]), 7, 2.5, " Ab,cd, e ", [3, 1, 7, 1]
    yield torch.tensor([[0.0, 1, 1]]), -3, -0.1, "ab", [-3, 1, 0]
    yield torch.tensor([[1.5, -2, 3], [4, 5, 7]]), 2, 1e20, "x,y", [2, 2, 1, 9]


def agree(*lines):
    theirs, ours = both(*lines)
    for first, second in zip(calls(), calls(), strict=True):
        # The text of a value shows its type too.
        assert repr((ours(*first), first)) == repr((theirs(*second), second))


EXPRESSIONS = {
    "numbers": """
        i // 2; i % 3; i / 2; i ** 2; 2 ** i; f ** 2; abs(i); abs(f); -i; not i; not f; i + f
        math.floor(f / 1e5); math.ceil(f / 1e5); math.floor(i); math.ceil(i); round(f); round(i)
        math.sqrt(abs(i)); math.log(abs(i)); math.log(abs(f), 2); math.exp(i); math.pow(i, 2)
        math.fabs(i); math.gcd(i, 21); math.degrees(i); math.radians(f); math.isnan(f)
        min(i, 3); max(i, f); min(f, 1.0); divmod(i, 4); divmod(float(i), 2.5); bool(i); float(i)
        int(f / 1e5); i << 2; i & 6; i in [2, 7]; f in [2.5]
    """,
    "lists": """
        ints.count(1); ints.index(1); i in ints
        ints * 2; [0] * abs(i); sum(ints); sum([f, f]); ints[1:]
        min(ints); max(ints); max([f, 1.0]); max(ints, [3, 2]); min(ints, [3, 2]); ints[::-1]
        sorted(ints); sorted([s, "b"]); sorted([(i, s), (2, "a")]); any(ints); all(ints); any([s])
        ints == [3, 1, 7, 1]; [f] != [2.5]; [s] == ["ab"]; (i, f, s)[1:]; s in ["ab"]; ints + [i]
    """,
    "strings": """
        str(i); str(f); str(float(i)); str(i > 0); str(ints); str((i, s)); str((f,)); str([s, s])
        "{} {} {} {}.".format(f, i > 0, None, x.shape); str({s: i}); "%s: %d%%" % (s, i); s + "é"
        len(s); "-".join([s, "z"]); s.split(","); s.split(); s.split(",", 1); s.lower(); s.upper()
        s.startswith("ab"); s.endswith("y"); s.startswith("b", 1); s[1]; s[-1]; s[1:]; s[::-1]
        s.strip(); s.lstrip(); s.rstrip(" e"); s.find(","); s.find("b", 2); "b" in s; s < "b"
        s >= "ab"; s.replace(",", "--"); int("12"); ord(s[0]); list(s); s == "ab"
    """,
    "tensors": """
        x.device == torch.device("cpu"); x.device.type; x.is_cuda; x.is_cpu; x.requires_grad
        x.layout == torch.strided; x.data; x.cpu(); x.to(x.device); x.to("cpu", torch.int32)
        x.element_size(); x.is_sparse; x.is_complex(); x.shape; x.ndim; x.is_same_size(x[:1])
        torch.tensor(ints); torch.tensor([[i, 1], [2, i]]); torch.tensor(f); torch.tensor([i > 0])
        torch.as_tensor(ints); torch.as_tensor(x); torch.as_tensor(i, dtype=torch.float64)
        torch.as_tensor(x, dtype=torch.int64)
        torch.tensor(ints[9:], dtype=torch.int8)
        annotate(List[List[float]], x.tolist()); annotate(List[int], x[0].long().tolist())
        annotate(List[bool], (x[:, 0] > 1).tolist()); annotate(float, x[0, 0].tolist())
    """.replace("annotate", "torch.jit.annotate"),
}


@pytest.mark.parametrize("family", EXPRESSIONS)
def test_expressions(family):
    expressions = EXPRESSIONS[family].strip().replace("\n", ";").split(";")
    agree(f"return {', '.join(expressions)}")


def test_changes_to_lists():
    agree(
        "other = ints.copy()",
        "other.sort(reverse=True)",
        "ints.sort()",
        "ints.remove(1)",
        "ints *= 2",
        "return other",
    )


def test_dicts():
    agree(
        "d = {'a': i, s: 2, 'a': 3}",
        "d['ab'] = i",
        "seen = d.get('x,y'), d.get('q', 5), s in d, 'q' in d, len(d), d[s], d.items()",
        "copy = d.copy()",
        "d.update({'a': 8, 'z': 9})",
        "added = d.setdefault('new', i), d.setdefault('a', i)",
        "taken = d.pop('z'), d.pop('z', -1), d.popitem()",
        "del d['ab']",
        "by_int = dict([(i, x), (2, x + 1)])",
        "empty: Dict[float, int] = dict()",
        "empty[f] = 1",
        "before = empty.keys()",
        "empty.clear()",
        "return seen, added, taken, d.items(), copy.values(), by_int[i], before, len(empty)",
    )


def test_a_dict_is_changed_across_regions():
    agree(
        "d: Dict[int, Tensor] = {}",
        "for step in range(40):",
        "    d[step % 3] = d.get(step % 3, x) + 1",
        "return d.items()",
    )


def test_isinstance():
    agree(
        "found: List[List[bool]] = []",
        "items: List[Any] = [x, i, f, s, ints, [f], (i, x), None, i > 0, {s: x}]",
        "for item in items:",
        "    found.append([isinstance(item, Tensor), isinstance(item, (int, str)),",
        "        torch.jit.isinstance(item, List[int]),",
        "        torch.jit.isinstance(item, Optional[float]),",
        "        torch.jit.isinstance(item, Tuple[int, Tensor]),",
        "        torch.jit.isinstance(item, Dict[str, Tensor])])",
        "return found",
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("return {'a': 1, 'b': 2}[s]", "KeyError: ' Ab,cd, e ' is not among the keys 'a', 'b'"),
        ("return {1: 1}.pop(i)", "KeyError: 7 is not among the keys 1"),
        ("return ints.index(i + 1)", "not in the list"),
        ("return s[i * 2]", "index 14 is out of range for 10 characters"),
        ("return s.split('')", "the separator is empty"),
        ("return int(s)", "is not an int"),
        ("return math.floor(f * 1e300)", "without overflow"),
        ("return divmod(i, i - 7)", "by zero"),
        ("return max(ints[i:])", "the list is empty"),
        ("return torch.tensor([[i], [i, i]])", "lengths"),
        ("raise ValueError('got {} and {}'.format(f, (i, s)))", r"ValueError: got 2.5 and \(7, "),
    ],
)
def test_errors(line, message):
    for function, match in zip(both(line), [None, message], strict=True):
        with pytest.raises(
            (RuntimeError, IndexError, ArithmeticError, torch.jit.Error), match=match
        ):
            function(*next(calls()))


@pytest.mark.parametrize("line", ["ints = ints * i", "s = s + s"])
def test_a_short_program_cannot_fill_the_memory(line):
    _, ours = both("for _ in range(32):", f"    {line}", "return ints, s")
    with pytest.raises(RuntimeError, match=r"would (be longer|have more) than"):
        ours(*next(calls()))


def test_lists_that_share_their_items_cannot_make_a_trace_endless():
    lines = [f"%{k + 1} : Any = prim::ListConstruct(%{k}, %{k})" for k in range(60)]
    for last in ["aten::eq(%60, %60)", "aten::str(%60)"]:
        text = "\n".join(["graph(%0 : Any):", *lines, f"%y : Any = {last}", "return (%y)"])
        with pytest.raises(RuntimeError, match=r"too many items|would be longer"):
            tenon.parse(text, strict=True)(None)


def test_arithmetic_on_the_sizes_in_a_trace_ends_no_region():
    def function(x):
        rows, columns = x.shape
        return x.reshape(rows * 2, columns // 2)[: rows - 1] / columns + torch.arange(columns // 2)

    text = str(torch.jit.trace(function, torch.randn(3, 4)).graph)
    assert "prim::NumToTensor" in text
    x = torch.randn(5, 6)
    with counting() as counts:
        torch.testing.assert_close(tenon.parse(text, strict=True)(x), function(x))
    assert (counts["traces"], counts["kernel_launches"]) == (1, 1)


def test_a_warning_is_given_once():
    text = """graph(%x):
      %message : str = prim::Constant[value="this will go"]()
      aten::warn(%message)
      prim::Print(%message, %x)
      return (%x)"""
    graph = tenon.parse(text, strict=True)
    with pytest.warns(match="this will go") as caught:
        graph(torch.ones(1))
        graph(torch.ones(1))
    assert len(caught) == 1
