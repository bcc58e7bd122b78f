"""A loaded model needs no file, unless it was asked to map one."""

import copy
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tenon
from child import LAYER, check_layer
from commands import tenon as command
from oracle import counting
from saved_models import exported, scripted
from serving import in_new_process

X = torch.zeros(1024)
LARGE = 5000  # rows: several pieces, both for copying and for a checksum


class Table(nn.Module):
    def __init__(self, rows, value):
        super().__init__()
        self.register_buffer("table", torch.arange(rows).flip(0)[:, None] + X + value)

    def forward(self, x):
        return x + self.table[-1]


class Counting(Table):
    def __init__(self, rows, value):
        super().__init__(rows, value)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x + self.table[-1]


@torch.library.custom_op("independence::emptied", mutates_args=())
def emptied(x: torch.Tensor, path: str) -> torch.Tensor:
    os.truncate(path, 0)
    return x.clone()


emptied.register_fake(lambda x, path: torch.empty_like(x))

CHANGES = {
    "touched": os.utime,
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": os.remove,
    "saved over": lambda path: scripted(Table(LARGE, 2), path),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("rows", [1, LARGE])
def test_a_file_may_change_once_it_is_loaded(rows, change, tmp_path):
    path = scripted(Table(rows, 1), tmp_path / "model.pt")
    os.utime(path, (0, 0))
    descriptors = len(os.listdir("/proc/self/fd"))
    warm, cold = tenon.load(path), tenon.load(path)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert_close(warm(X), X + 1)
    CHANGES[change](path)
    for model in warm, cold, copy.deepcopy(warm), pickle.loads(pickle.dumps(warm)):
        assert_close(model(X), X + 1)


def test_a_file_may_change_during_a_run(tmp_path):
    path = tmp_path / "model.pt2"

    class Saboteur(Table):
        def forward(self, x):
            return emptied(x, str(path)) + self.table

    module = Saboteur(LARGE, 1)
    assert_close(tenon.load(exported(module, path, (X,)))(X), module.table)
    assert path.stat().st_size == 0


@pytest.mark.parametrize("mmap", [False, True])
def test_text_and_its_bundle_may_go(mmap, tmp_path):
    """Text is read again for each default dtype."""
    (tmp_path / "layer.ir").write_text(LAYER)
    arguments = torch.ones(17, 20), torch.ones(20, 24)
    tenon.parse(LAYER).save_bundle(tmp_path / "kernels", [arguments])
    model = tenon.load(tmp_path / "layer.ir", bundle=tmp_path / "kernels", mmap=mmap)
    shutil.rmtree(tmp_path)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(model(*arguments)[1], arguments[0])
    finally:
        torch.set_default_dtype(torch.float32)
    tenon.trim()
    with counting() as counts:
        check_layer(pickle.loads(pickle.dumps(model)), 17, 40)
    assert counts["kernels_compiled"] == 0


def test_loading_leaves_no_threads(tmp_path):
    """A server may load and then fork."""
    code = """
tenon.load(sys.argv[1])
report(names=[task.read_text() for task in Path("/proc/self/task").glob("*/comm")])
"""
    path = scripted(Table(LARGE, 1), tmp_path / "model.pt")
    assert "tenon-worker\n" not in in_new_process(code, path, TENON_NUM_THREADS=3)["names"]


# ---- Checksums ----


SAVERS = [scripted, lambda module, path: exported(module, path, (X,))]


@pytest.mark.parametrize("save", SAVERS, ids=["scripted", "exported"])
@pytest.mark.parametrize("row", [0, LARGE // 2, LARGE - 1])
def test_a_flipped_bit_in_a_weight_is_refused(save, row, tmp_path):
    module = Table(LARGE, 1)
    path = save(module, tmp_path / "model.pt2")
    content = bytearray(path.read_bytes())
    content[content.index(module.table[row].numpy().tobytes()) + 4095] ^= 1
    path.write_bytes(content)
    for source, mmap in (path, False), (path, True), (content, False):
        with pytest.raises(ValueError, match=r"damaged: its entry .* has the wrong checksum"):
            tenon.load(source, mmap=mmap)


@pytest.mark.parametrize("save", SAVERS, ids=["scripted", "exported"])
def test_a_file_with_no_checksums_opens(save, tmp_path):
    """Not every saver heeds the setting, so PyTorch's own writer copies the entries."""
    path = tmp_path / "unchecked.pt2"
    reader = torch._C.PyTorchFileReader(str(save(Table(3, 1), tmp_path / "model.pt2")))
    torch.serialization.set_crc32_options(False)
    try:
        with torch.serialization._open_zipfile_writer(str(path)) as writer:
            for name in set(reader.get_all_records()) - {".data/serialization_id"}:
                writer.write_record(name, content := reader.get_record(name), len(content))
    finally:
        torch.serialization.set_crc32_options(True)
    with zipfile.ZipFile(path) as archive:
        assert {entry.CRC for entry in archive.infolist()} == {0}
    assert_close(tenon.load(path)(X), X + 1)


# ---- Mapping ----


@pytest.mark.parametrize("rows", [1, 1024])
def test_saving_over_a_mapped_file_is_an_error_in_the_old_model(rows, tmp_path):
    path = scripted(Counting(1024, 1), tmp_path / "model.pt")
    os.utime(path, (0, 0))  # the two saves may fall within one tick of the file system's clock
    warm, cold = tenon.load(path, mmap=True), tenon.load(path, mmap=True)
    assert_close(warm(X), X + 1)
    scripted(Counting(rows, 2), path)
    for use in lambda: warm(X), lambda: cold(X), lambda: copy.deepcopy(warm):
        with pytest.raises(OSError, match=r"model\.pt: the file has been rewritten.*load it again"):
            use()
    assert_close(tenon.load(path)(X), X + 2)


def test_a_mapped_file_can_be_replaced_by_renaming_and_is_let_go(tmp_path):
    path = scripted(Table(1024, 1), tmp_path / "model.pt")
    descriptors = len(os.listdir("/proc/self/fd"))
    model = tenon.load(path, mmap=True)
    assert str(path) in Path("/proc/self/maps").read_text()
    scripted(Table(1, 2), tmp_path / "new.pt").replace(path)
    assert_close(model(X), X + 1)
    del model
    assert str(path) not in Path("/proc/self/maps").read_text()
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_a_mapped_model_is_pickled_as_its_whole_path(tmp_path, monkeypatch):
    path = scripted(Table(1024, 1), tmp_path / "model.pt")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(tenon.load(path.name, mmap=True))
    monkeypatch.chdir("/")
    model = pickle.loads(pickled)
    assert len(pickled) < 4096 and str(path) in Path("/proc/self/maps").read_text()
    assert_close(model(X), X + 1)


def test_only_a_path_can_be_mapped():
    with pytest.raises(ValueError, match="only a file that is given by its path"):
        tenon.load(LAYER.encode(), mmap=True)
    with pytest.raises(TypeError, match="mmap must be True or False"):
        tenon.load(LAYER.encode(), mmap="no")


def test_the_command_can_map(tmp_path):
    path = scripted(Table(3, 1), tmp_path / "model.pt")
    words = "run", path, "--input", "f32:1024"
    assert command(*words, "--mmap").stdout == command(*words).stdout
