"""A packed weight replaces its original in a loaded file, and whoever wants that again gets it."""

import gc
import os
import pickle
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tenon
from exported_files import module_of, saved
from oracle import counting
from saved_models import scripted
from serving import in_new_process

WIDTH = 256
PAGE = os.sysconf("SC_PAGESIZE")
ROWS = ({0: torch.export.Dim("rows", min=1, max=64)},)
X = (torch.arange(8 * WIDTH) % 7 - 3.0).view(8, WIDTH)


def integers(rows=WIDTH, low=-8, high=8):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(low, high, (rows, WIDTH)).float()


def closed_bytes():
    """What cannot be touched of the copies of files, which are marked "no huge pages" (nh). The
    guard of a stack can have that mark too, but is smaller."""
    areas = re.findall(
        r"^(\w+)-(\w+) ---p .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    sizes = (int(end, 16) - int(start, 16) for start, end, flags in areas if "nh" in flags.split())
    return sum(size for size in sizes if size >= 16 << 10)


class Loaded:
    """A model, which knows how much of its file has been given back."""

    def __init__(self, path, **options):
        gc.collect()
        self.before = closed_bytes()
        self.model = tenon.load(path, **options)

    def assert_away(self, *weights):
        expected = sum(weight.nbytes for weight in weights)
        assert expected - 2 * PAGE * len(weights) <= closed_bytes() - self.before <= expected


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


def load(path, module, *arguments, dynamic_shapes=None, **options):
    path.write_bytes(saved(module, *arguments, dynamic_shapes=dynamic_shapes))
    return Loaded(path, **options)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_pickles_whole(model, path):
    assert path.read_bytes() in pickle.dumps(model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_trim_and_new_shapes_do_without_the_original(path, dtype):
    layer = module_of(lambda self, x: F.linear(x, self.w), w=integers(300, -1, 2).to(dtype))
    x = X.to(dtype)
    loaded = load(path, layer, x, dynamic_shapes=ROWS, strict=True)
    loaded.assert_away()
    for rows in 8, 1:
        assert_same(loaded.model(x[:rows]), layer(x[:rows]))
        loaded.assert_away(layer.w)
        tenon.trim()
        loaded.assert_away(layer.w)
    assert_pickles_whole(loaded.model, path)
    loaded.assert_away(layer.w)
    del loaded.model
    gc.collect()
    loaded.assert_away()


def test_joined_weights_are_replaced_however_each_lies(path):
    def forward(self, x):
        return F.linear(x, self.q), x @ self.k, F.linear(x, self.both[WIDTH:])

    layer = module_of(forward, q=integers(100), k=integers(), both=integers(2 * WIDTH))
    loaded = load(path, layer, X, strict=True)
    assert_same(loaded.model(X), layer(X))
    loaded.assert_away(layer.q, layer.k, layer.both[WIDTH:])
    assert_pickles_whole(loaded.model, path)


def test_what_is_folded_again_after_trim_borrows_the_original(path):
    layer = module_of(lambda self, x: F.linear(x, self.w) * x + self.w.sum(0), w=integers())
    loaded = load(path, layer, X, strict=True)
    for _ in range(2):
        assert_same(loaded.model(X), layer(X))
        loaded.assert_away(layer.w)
        tenon.trim()


def test_codes_zero_points_and_scales_come_back_from_nibbles(path):
    def forward(self, x):
        groups = (self.codes.view(2048, -1, 8).float() - self.zeros.float()) * self.scales
        return F.linear(x, groups.view(2048, WIDTH))

    zeros = torch.randint(1, 4, (2048, WIDTH // 8, 1), dtype=torch.int8)
    codes = integers(2048).to(torch.int8)
    layer = module_of(forward, codes=codes, zeros=zeros, scales=torch.exp2(zeros - 2.0))
    loaded = load(path, layer, X, strict=True)
    assert_same(loaded.model(X), layer(X))
    loaded.assert_away(*layer.buffers())
    assert_pickles_whole(loaded.model, path)


TOKENS = torch.tensor([[0, 1030, 7, 7, 63, 64], [1029, 500, 15, 16, 17, 1]])
LENGTHS = ({1: torch.export.Dim("length", min=1, max=64)},)


def embed(self, tokens):
    return F.embedding(tokens, (self.table * self.scales).to(self.scales.dtype))


def embed_and_score(self, tokens):
    table = self.table if self.table.is_floating_point() else self.table * self.scales
    rows = F.embedding(tokens, table)
    return rows, F.linear(rows.sign(), table)


@pytest.mark.parametrize(
    ("forward", "dtype", "low", "high"),
    [
        (embed_and_score, torch.float32, -8, 8),
        (embed_and_score, torch.bfloat16, -1, 2),
        (embed_and_score, torch.int8, -8, 8),
        (embed, torch.int8, -8, 8),
        (embed, torch.uint8, 0, 16),
    ],
)
def test_an_embedding_reads_a_tied_or_narrow_table_where_it_is_packed(
    path, forward, dtype, low, high
):
    table = integers(1031, low, high).to(dtype)
    layer = module_of(forward, table=table, scales=torch.exp2(integers(1031, 0, 3)[:, :1]))
    loaded = load(path, layer, TOKENS, dynamic_shapes=LENGTHS, strict=True)
    for length in 6, 1:
        assert_same(loaded.model(TOKENS[:, :length]), layer(TOKENS[:, :length]))
        loaded.assert_away(table)
        tenon.trim()
    assert_pickles_whole(loaded.model, path)
    with pytest.raises(IndexError):
        loaded.model(TOKENS + 1)
    assert_same(tenon.load(path, mmap=True)(TOKENS), layer(TOKENS))


def test_a_table_of_wider_codes_stays_as_it_is_and_is_not_dequantised(path):
    table = integers(1031, -9, 8).to(torch.int8)
    layer = module_of(embed, table=table, scales=torch.full((1031, 1), 0.5).bfloat16())
    loaded = load(path, layer, TOKENS, strict=True)
    with counting() as counts:
        assert_same(loaded.model(TOKENS), layer(TOKENS))
    assert counts["kernels_compiled"] <= 2  # the rows and the check, but no prologue
    loaded.assert_away()


class Uses(nn.Module):
    """Each method but `forward` wants the weight in some way of its own."""

    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(integers(), requires_grad=False)
        self.corner = self.w.data[100, 100:101]
        self.kept = torch.zeros(1)

    def forward(self, x):
        return F.linear(x, self.w)

    @torch.jit.export
    def other_layout(self, x):
        return x @ self.w

    @torch.jit.export
    def one_element(self, x):
        return x + self.corner

    @torch.jit.export
    def in_kernel(self, x):
        return self.w[x[:, 0].long()]

    @torch.jit.export
    def as_result(self, x):
        return self.w

    @torch.jit.export
    def as_view(self, x):
        return [self.w[3:].t()]

    @torch.jit.export
    def by_builtin(self, x):
        return torch.sort(self.w, stable=True)[1]

    @torch.jit.export
    def by_host(self, x):
        return torch.special.airy_ai(self.w)

    @torch.jit.export
    def in_loop(self, x):
        held = self.w
        for _ in range(x.size(1)):
            x, held = held, x
        return held


@pytest.fixture(scope="module")
def uses(tmp_path_factory):
    module, path = Uses(), tmp_path_factory.mktemp("uses") / "uses.pt"
    scripted(module, path)
    return module, path


BORROWERS = ["other_layout", "one_element"]
KEEPERS = ["in_kernel", "as_result", "as_view", "by_builtin", "by_host", "in_loop"]


@pytest.mark.parametrize("method", BORROWERS + KEEPERS)
def test_another_method_gets_the_original(uses, method):
    module, path = uses
    loaded = Loaded(path)
    assert_same(loaded.model(X), module(X))
    loaded.assert_away(module.w)
    for _ in range(2):
        assert_same(getattr(loaded.model, method)(X), getattr(module, method)(X))
        tenon.trim()
        assert_same(loaded.model(X), module(X))
        loaded.assert_away(*[module.w] * (method in BORROWERS))


def test_explain_and_bundles_leave_the_original_away(uses, tmp_path):
    module, path = uses
    loaded = Loaded(path)
    loaded.model(X)
    assert "add" in str(tenon.explain(loaded.model.one_element, X))
    loaded.model.one_element.save_bundle(tmp_path / "bundle", [(X,)])
    loaded.assert_away(module.w)


def test_threads_pack_borrow_keep_and_trim_at_once(uses):
    module, path = uses
    model = tenon.load(path)

    def work(method):
        for _ in range(10):
            assert_same(getattr(model, method)(X), getattr(module, method)(X))
            tenon.trim()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, ["forward", *BORROWERS, "forward", "other_layout", "in_kernel"]))


def test_a_forked_child_restores_only_its_own(uses):
    code = """
model, x = tenon.load(sys.argv[1]), np.eye(256, dtype=np.float32)[:8]
rows = model(x)
if not os.fork():
    os._exit(int(not np.array_equal(model.as_result(x).T[:8], rows)))
report(status=os.wait()[1], is_same=np.array_equal(model.as_result(x).T[:8], rows))
"""
    found = in_new_process(code, uses[1])
    assert found["status"] == 0 and found["is_same"]


def test_weights_that_are_not_frozen_or_are_deflated_stay(path):
    layer = module_of(lambda self, x: F.linear(x, self.w), w=integers())
    live = load(path, layer, X, freeze=False)
    other = path.with_name("deflated.pt2")
    with zipfile.ZipFile(path) as plain, zipfile.ZipFile(other, "w") as deflated:
        for name in plain.namelist():
            deflated.writestr(name, plain.read(name), zipfile.ZIP_DEFLATED)
    for loaded in live, Loaded(other):
        assert_same(loaded.model(X), layer(X))
        loaded.assert_away()


def test_a_long_document_is_given_back_and_pickled(path):
    path.write_bytes(saved(lambda self, x: x + 1, X))
    with zipfile.ZipFile(path) as plain:
        entries = {name: plain.read(name) for name in plain.namelist()}
    with zipfile.ZipFile(path, "w") as padded:
        for name, content in entries.items():
            is_document = name.endswith("models/model.json")
            padded.writestr(name, content.ljust(1 << 20) if is_document else content)
    loaded = Loaded(path)
    assert_pickles_whole(loaded.model, path)
    loaded.assert_away(torch.empty(1 << 20, dtype=torch.uint8))
    assert_same(loaded.model(X), X + 1)


def test_a_mapped_file_is_dropped_once_it_is_packed(path):
    layer = module_of(lambda self, x: F.linear(x, self.w), w=integers(4096))
    loaded = load(path, layer, X, mmap=True)
    assert_same(loaded.model(X), layer(X))
    after_name = Path("/proc/self/smaps").read_text().partition(str(path))[2]
    assert re.search(r"^Rss: *(\d+)", after_name, re.M)[1] == "0"
    assert_same(pickle.loads(pickle.dumps(loaded.model))(X), layer(X))
