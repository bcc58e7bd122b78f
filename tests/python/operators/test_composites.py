"""Operators that saved models have besides their layers, called as a file calls them."""

import contextlib

import pytest
import torch

import tenon
from operands import DTYPES, LAYOUTS, edge_values, evaluate, sample, script
from oracle import check, compare, saving_compile_time, threads
from tenon._bridge.writer import GraphWriter, all_arguments

EINSUMS = [
    *(
        f"'{equation}', x, z"
        for equation in ["bij,bjk->bik", "bij,bjk->kbi", "bij,cjk", "...j,cjk"]
    ),
    *(
        f"'{equation}', x, x"
        for equation in ["bij,bkj->bki", "bij,bij->", "...,...", "aij,bkl->li"]
    ),
    *(f"'{equation}', x" for equation in ["bij->jb", "b i j", "...j->...", "Zai->i"]),
    "'ii->i', y[:, :3]",
    "'ii', y[:, 1:]",
    "'bij,ij,bjk->ki', x, y, z",
    "'bij,ij->bi', x, y[:1]",
    "'bij,ij->b', x[:, :0], y[:0]",
    "'bij,bkj->ik', i, i",
]

FAMILIES = {
    "einsum": [f"torch.einsum({arguments})" for arguments in EINSUMS],
    "creation": [
        *(f"torch.linspace(-1, 2.5, {steps})" for steps in [0, 1, 2, 37]),
        "torch.logspace(0, 3, 7, 2.0, dtype=torch.float64)",
        *(
            f"torch.tri{side}_indices({arguments})"
            for side in "lu"
            for arguments in ["4, 3", "3, 5, -1", "4, 4, 2", "2, 2, -7", "0, 3"]
        ),
        "torch.empty_strided([2, 3], [1, 4]).fill_(1)",
        "x.new_empty_strided([2, 3], [3, 1]).fill_(1)",
        "torch.empty_permuted([2, 3, 4], [2, 0, 1]).fill_(1)",
    ],
    "pieces": [
        "torch.meshgrid([y[0], y[:, 1], y[0, 0]], indexing='ij')",
        "torch.meshgrid([y[0], y[:, 1]], indexing='xy')",
        *(f"torch.{side}stack([{a}, {a}])" for side in "hvd" for a in ["x", "y[0]", "y[0, 0]"]),
        "x.tensor_split(3, 2)",
        "x.tensor_split([1, -1, 2], 2)",
        "torch.channel_shuffle(z, 2)",
        "x.narrow(2, i[0, 0, 0], 1)",
    ],
    "copies of views": [
        "torch.view_copy(x.mT, [-1])",
        "torch.permute_copy(x, [2, 0, 1])",
        "torch.expand_copy(y, [2, 3, 4])",
        "torch.slice_copy(x, 1, 1)",
        "torch.select_copy(x, 2, 1)",
        "torch.t_copy(y)",
        "torch.alias_copy(y)",
        "torch.unbind_copy(x, 1)",
        "torch.split_with_sizes_copy(x, [1, 3], 2)",
    ],
    "comparisons": [
        "torch.isin(i, i[0, 0, :2])",
        "torch.isin(i, 1, invert=True)",
        "torch.bucketize(x, y[0].sort()[0])",
        "torch.bucketize(i, torch.arange(2), right=True, out_int32=True)",
        "torch.count_nonzero(i)",
        *(
            f"torch.equal({pair})"
            for pair in ["x, x + 0", "x, -x", "x, y", "i, i * 1.0", "y.log(), y.log()"]
        ),
        "torch.count_nonzero(i, [0, 2])",
    ],
    "norms": [
        "x.norm()",
        "x.norm(1, [1], True)",
        "torch.norm(x, 3.0, -1)",
        "torch.linalg.norm(x, dim=[1, 2])",
        "torch.linalg.norm(x, 1, [0])",
        "F.normalize(x, dim=2)",
        "F.cosine_similarity(x, y, 2)",
        "torch.cdist(x, y)",
        "torch.cdist(y, x, 1.0)",
        "F.pairwise_distance(x, y)",
        "torch._weight_norm(x, x[:, :1, :1], 0)",
        "torch._weight_norm(x, x[0, 0, 0], -1)",
    ],
    "sampling": [
        "F.unfold(x, (2, 2))",
        "F.unfold(z[:, None], (2, 3), (2, 1), (1, 2), (3, 2))",
        *(
            f"F.grid_sample(z.view(2, 2, 2, 5), x.view(2, 3, 2, 2) / 2, {options})"
            for mode in ["'bilinear'", "'nearest'"]
            for options in [f"{mode}, 'zeros', False", f"{mode}, 'border', True"]
        ),
        "x.masked_scatter(y > 0, z)",
        "x.mT.masked_scatter_(y.mT > 0, z) + 1",
    ],
    "activations": [
        "torch.logaddexp(y, y[0])",
        "torch.logaddexp(y / 0, y[0] / 0)",
        "torch.xlogy(i, y)",
        "F.softshrink(x, 0.7)",
        "F.logsigmoid(x)",
        "F.dropout1d(x, 0.5, False)",
        "F.alpha_dropout(x, 0.5, False)",
        "F.feature_alpha_dropout(x, 0.5, False, True)",
    ],
    "sizes from values": [
        "i.nonzero()",
        "i[0, 0, 0].nonzero()",
        "(x > 99).nonzero()",
        "torch.where(i > 0)[1]",
        "x.masked_select(y > 0)",
        "y[:, :1].masked_select(x > 0)",
        "x[x > 0]",
        "x[:, y[:, 0] > 0].contiguous()",
        "x[i[:, :, 0] > 0]",
        "x.repeat_interleave(i[0, 0], 2)",
        "x.mT.repeat_interleave(i.flatten())",
        "y.repeat_interleave(i[0, 0, :1], 0)",
        "torch.repeat_interleave(i.flatten())",
    ],
}


def operands():
    x, y, z = sample(2, 3, 4), sample(3, 4), sample(2, 4, 5)
    return {"x": x, "y": y, "z": z, "i": torch.randint(3, (2, 3, 4))}


def check_scripted(expressions, exact=False, **values):
    def eager(*args):
        results = evaluate(f"{', '.join(expressions)},", **dict(zip(values, args, strict=True)))
        return tuple(list(item) if type(item) is tuple else item for item in results)

    compiled = script([f"return {', '.join(expressions)},"], **values)
    compare(compiled, eager, tuple(values.values()), exact=exact)


@pytest.mark.parametrize("family", FAMILIES)
def test_against_eager(family):
    with saving_compile_time():
        check_scripted(FAMILIES[family], **operands())


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != torch.bool], ids=str)
def test_isin_with_many_candidates(dtype):
    x = torch.cat([edge_values(dtype), sample(600, dtype=dtype)])
    candidates = torch.cat([edge_values(dtype)[::2], x[-300:]])
    check(lambda x, y: torch.isin(x[:600].view(20, 30).T, y), x, candidates, exact=True)
    check(lambda x, y: torch.isin(x, y, invert=True), x, candidates.double(), exact=True)


@pytest.mark.parametrize("copies", [2, 60])
@pytest.mark.parametrize("dtype", DTYPES)
def test_sorting_is_stable_and_puts_nan_last(dtype, copies):
    x = edge_values(dtype).repeat(copies)
    x = x[torch.randperm(len(x))]
    orders = [f"stable=True, dim=0, descending={flag}" for flag in (False, True)]
    expressions = [f"x.sort({order})[{k}]" for order in orders for k in (0, 1)]
    check_scripted([*expressions, f"x.argsort({orders[1]})"], exact=True, x=x)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_searches_of_rows_that_are_longer_than_a_run(dtype):
    edges = edge_values(dtype)
    x = edges[torch.randint(len(edges), (3, 2100))]
    values = {"x": x, "m": torch.rand(3, 2100) > 0.5, "i": torch.randint(20, (2100,))}
    expressions = [
        *(f"{x}.nonzero()" for x in ["x", "x.T", "x[:, 1::2]", "x[:0]", "x[:, :1]", "x[0, 0]"]),
        *["x[m]", "x.T[m.T]", "x.masked_select(m[0])", "x[0, 0].masked_select(m)", "x[:0][m[:0]]"],
        *["x[:1, m[0]].flatten()", "x[0, 0].masked_select(m[0, 0])", "x[1].repeat_interleave(i)"],
        *["x[:, :700].repeat_interleave(i.int())", "x[:, :3].T.repeat_interleave(i[:1] + 70)"],
    ]
    check_scripted(expressions, exact=True, **values)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_equal_goes_by_values_and_not_by_bits(dtype):
    compiled = script(["return torch.equal(x, y)"], x=sample(1), y=sample(1))
    edges = edge_values(dtype)
    x, y = torch.ones(2, 2, 1100, dtype=dtype)
    for x[1, -1], y[1, -1] in [*zip(edges, edges, strict=True), (0, 1), (0.0, -0.0)]:
        for other in y, y.T.contiguous().T, y.double(), y[:1]:
            assert compiled(x, other) == torch.equal(x, other)


@pytest.mark.parametrize("largest", [False, True])
def test_topk_of_a_long_row_with_edge_values(largest):
    edges = edge_values(torch.float32)
    x = torch.randn(40, 800).round()
    x[torch.arange(40)[:, None], torch.randint(800, (40, 9))] = edges[torch.randint(23, (40, 9))]
    for rows in x, x.T.contiguous().T:
        values, places = script([f"return x.topk(5, 1, {largest})"], x=x)(rows)
        expected = x.sort(stable=True, descending=largest)
        assert torch.equal(places, expected.indices[:, :5])
        torch.testing.assert_close(values, expected.values[:, :5], equal_nan=True)


@pytest.mark.parametrize("name", ["tril_indices", "triu_indices"])
def test_the_indices_of_a_triangle(name):
    sizes = [(0, 3), (3, 0), (1, 1), (5, 3), (3, 5), (1, 9), (9, 1)]
    cases = [(*size, offset) for size in sizes for offset in (-99, -3, -1, 0, 1, 2, 4, 2**40)]
    with saving_compile_time():
        check_scripted([f"torch.{name}{case}" for case in cases], exact=True, x=sample(1))
    check_scripted([f"torch.{name}(700, 600, -3, dtype=torch.int32)"], exact=True, x=sample(1))


def test_distances_by_products_survive_cancellation():
    x = sample(2, 30, 9) + 100
    y = torch.cat([x[0], x[1] + 1e-3])
    found = tenon.jit(torch.cdist, strict=True)(x, y)
    torch.testing.assert_close(found, (x[:, :, None] - y).norm(dim=3))
    x[0, 0, 0] = torch.nan
    check(torch.cdist, x - 100, sample(7, 9))


def test_threads_share_the_rows_of_a_sort():
    x = torch.randperm(40_000).view(20, 2000).float() - 20_000
    expressions = [f"x.{call}[{k}]" for call in ("sort()", "topk(9)", "topk(900)") for k in (0, 1)]
    with threads(2):
        check_scripted(expressions, exact=True, x=x)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sort_and_topk_along_any_dimension(layout):
    x = LAYOUTS[layout](sample(2, 3, 4, 50))
    calls = ["sort(1)", "sort(-1, True)", "topk(7)", "topk(2, 1, False)", "topk(0)", "topk(50)"]
    expressions = [f"x.{call}[{k}]" for call in calls for k in (0, 1)]
    check_scripted([*expressions, "x.argsort()", "x.sum().sort()[1]", "x.sum().topk(1)[1]"], x=x)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("x.topk(5)", RuntimeError, "k must be from 0 to 4"),
        ("x[y > 0]", IndexError, r"a mask of sizes \[3, 4\] does not match"),
        ("x.masked_select(z > 0)", RuntimeError, "broadcast"),
        ("x.repeat_interleave(i[0, 0] - 3, 2)", RuntimeError, "must not be negative"),
        ("x.repeat_interleave(i[0, 0], 1)", RuntimeError, "one for each slice"),
        ("torch.einsum('ij,jk', x, y)", RuntimeError, "operand 0 has 3 dimensions"),
        ("torch.einsum('ij,jk', y, y)", RuntimeError, "broadcast"),
        ("torch.einsum('ij->k', y)", RuntimeError, "each label of the result"),
        ("torch.einsum('ij,', y)", RuntimeError, "a term for each"),
        ("torch.einsum('ii', y)", RuntimeError, "repeated"),
        ("torch.einsum('i?', y)", RuntimeError, "only letters"),
        ("x.masked_scatter(x == x, y)", RuntimeError, "fewer elements"),
        ("F.unfold(x, (4, 4))", RuntimeError, "larger than the padded image"),
        ("x.narrow(2, 3, 2)", RuntimeError, "does not fit"),
        ("x.narrow(2, -5, 2)", IndexError, "out of range"),
    ],
)
def test_errors(expression, error, message):
    values = operands()
    with pytest.raises(error):
        evaluate(expression, **values)
    with pytest.raises(error, match=message):
        script([f"return {expression}"], **values)(*values.values())


@pytest.mark.parametrize(
    ("asserted", "message"),
    [
        ({"size": [2, 3], "stride": [1, 2], "device": "cpu", "layout": torch.strided}, None),
        ({"size": [3, 2]}, "sizes"),
        ({"stride": [3, 1]}, "stride"),
        ({"stride": [1]}, "stride"),
        ({"device": "cuda:1"}, "cuda:1"),
        ({"layout": torch.sparse_coo}, "strided|layout"),
    ],
)
def test_asserted_metadata(asserted, message):
    writer = GraphWriter()
    x, operator = writer.add_input("x", "Tensor", 0), torch.ops.aten._assert_tensor_metadata.default
    as_numbers = {
        name: 1 if value is torch.sparse_coo else value for name, value in asserted.items()
    }
    writer.call(operator, all_arguments(operator, [x], as_numbers), None)
    graph = tenon.parse(writer.finish([x]), strict=True)
    for call in graph, lambda x: operator(x, **asserted):
        with pytest.raises(RuntimeError, match=message) if message else contextlib.nullcontext():
            call(torch.ones(3, 2).T)


def test_what_an_exported_program_asserts():
    graph = tenon.parse(
        """graph(%x, %n : int):
          %message : str = prim::Constant[value="x must be positive"]()
          %float : int = prim::Constant[value=6]()
          %most : int = prim::Constant[value=9]()
          aten::_assert_tensor_metadata[keywords="dtype"](%x, %float)
          aten::sym_constrain_range_for_size[keywords="max"](%n, %most)
          %y = aten::relu(%x)
          aten::_assert_async(%y, %message)
          return (%y)""",
        strict=True,
    )
    assert graph(torch.ones(1), 9) == 1
    for x, n, message in [
        (torch.ones(1).double(), 1, "saved for a float32 tensor"),
        (torch.ones(1), 10, "10 is outside the range from 0 to 9"),
        (torch.ones(1), -1, "-1 is outside"),
        (-torch.ones(1), 1, "x must be positive"),
        (torch.ones(2), 1, "ambiguous"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            graph(x, n)


@pytest.mark.parametrize("count", [0, 1, 4, 7, 1000])
def test_bucketize_searches_as_eager_does(count):
    def fn(x, boundaries):
        return torch.bucketize(x, boundaries), torch.bucketize(x, boundaries, right=True)

    boundaries = torch.randn(count).round(decimals=1).sort().values
    x = torch.cat([torch.randn(70).round(decimals=1), torch.tensor([torch.nan, torch.inf, -9])])
    check(fn, x, boundaries, exact=True)
    check(fn, x, torch.cat([boundaries, torch.tensor([torch.nan])]), exact=True)


@pytest.mark.parametrize(("rows", "others", "width"), [(0, 4, 5), (4, 0, 5), (3, 4, 0)])
def test_distances_of_empty_matrices_may_mix_dtypes(rows, others, width):
    check(torch.cdist, torch.ones(rows, width), torch.ones(others, width, dtype=torch.float64))
