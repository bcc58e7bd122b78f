"""Files that are not models, are damaged or have been packed again, through the `tenon` command."""

import gzip
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from commands import in_scratch_directory, refusal, results  # noqa: F401

PATH = Path("model.pt")
X = torch.arange(6.0).reshape(2, 3)


def assert_refused(*parts):
    message = refusal("info", PATH)
    assert message.startswith(f"tenon: {PATH}: ")
    for part in parts:
        assert part in message


def save_traced():
    module = torch.nn.Linear(3, 5)
    torch.jit.trace(module, X).save(PATH)
    return module(X).detach()


def save_exported():
    module = torch.nn.Linear(3, 5)
    with PATH.open("wb") as file:
        torch.export.save(torch.export.export(module, (X,)), file)
    return module(X).detach()


both_formats = pytest.mark.parametrize("save", [save_traced, save_exported])


def entries():
    with zipfile.ZipFile(PATH) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(PATH, "w", compression) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)


def is_weight(name):
    return "/data/" in name and name[-1].isdigit()


def assert_runs(expected):
    torch.testing.assert_close(torch.from_numpy(results(PATH, X)[0]), expected)


# ---- Other kinds of file ----


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_checkpoint(as_zip, protocol):
    weights = torch.nn.Linear(3, 5).state_dict()
    torch.save(weights, PATH, pickle_protocol=protocol, _use_new_zipfile_serialization=as_zip)
    assert_refused("torch.save checkpoint", "torch.export.save")


def test_safetensors():
    safetensors.torch.save_file({"x": X}, PATH)
    assert_refused("safetensors", "torch.export.save")


@pytest.mark.parametrize(
    ("content", "cause", "remedy"),
    [
        (b"", "empty", "save it again"),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.3.1", "ONNX file has no graph", "save it again"),
        (b"\x14\0\0\0ORTM", "ONNX Runtime's own format", ".onnx"),
        (pickle.dumps({"a": 1}), "Python pickle", "torch.export.save"),
        (gzip.compress(b"graph", mtime=0), "compressed", "unpack it"),
        (b"\x7fELF\x02\x01\x01\x00", "native code", "torch.export.save"),
        (bytes(100), "not Graph text", "torch.jit.save"),
    ],
)
def test_other_content(content, cause, remedy):
    PATH.write_bytes(content)
    assert_refused(cause, remedy)


def test_a_directory():
    PATH.mkdir()
    assert_refused("directory", "not unzipped")


@pytest.mark.parametrize("contents", [{"notes.txt": b""}, {"resnet.pt2": b"PK"}])
def test_another_zip(contents):
    write_zip(contents)
    assert_refused("neither a .pt2 nor a TorchScript file", "unzip it", *contents)


# ---- Packed again ----


@both_formats
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zipped_again_without_alignment(save, compression):
    expected = save()
    contents = entries()
    root = next(iter(contents)).split("/")[0]
    for padding in ("a", "ab"):
        clutter = {f"{root}/": "", f"__MACOSX/._{root}": padding}
        write_zip(clutter | contents, compression)
        assert_runs(expected)


@both_formats
@pytest.mark.parametrize("folder", ["", "Extracted/"])
def test_zipped_again_on_windows(save, folder):
    expected = save()
    contents = {folder + name: data for name, data in entries().items()}
    folders = {name.rpartition("/")[0] + "/": b"" for name in contents}
    write_zip({name.replace("/", "\\"): data for name, data in (folders | contents).items()})
    assert all("\\" in name for name in entries())
    assert_runs(expected)


@both_formats
def test_saved_on_a_big_endian_machine(save):
    expected = save()
    contents = entries()
    for name, data in contents.items():
        if is_weight(name):
            contents[name] = np.frombuffer(data, "<f4").astype(">f4").tobytes()
        elif name.endswith("/byteorder"):
            contents[name] = b"big"
    write_zip(contents)
    assert_runs(expected)


def test_another_compression():
    save_traced()
    write_zip(entries(), zipfile.ZIP_BZIP2)
    assert_refused("other than deflate", "zip it again")


# ---- Damage ----


@both_formats
def test_truncated(save):
    save()
    whole = PATH.read_bytes()
    for length in (2, 4, *range(100, len(whole), 500), len(whole) - 30):
        PATH.write_bytes(whole[:length])
        assert_refused("truncated", "save it again")


@both_formats
def test_a_tensor_outside_its_storage(save):
    save()
    write_zip({name: data[:-4] if is_weight(name) else data for name, data in entries().items()})
    assert_refused("weight", "[5, 3]", "outside its storage of 14 elements", "save it again")


@both_formats
def test_a_missing_storage(save):
    save()
    write_zip({name: data for name, data in entries().items() if not is_weight(name)})
    assert_refused("is missing", "save it again")


CHECKSUM, SIZE = 14, 22  # in an entry's header, and two bytes later in the list of entries


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        (SIZE, 2**32 - 2, "inflates to more than Tenon's limit"),
        (SIZE, 10, "does not inflate to its stated size"),
        (SIZE, 10**6, "does not inflate to its stated size"),
        (CHECKSUM, 1, "wrong checksum"),
    ],
)
def test_a_bomb_or_a_false_record(field, value, cause):
    save_traced()
    write_zip(entries(), zipfile.ZIP_DEFLATED)
    data = bytearray(PATH.read_bytes())
    header = data.rindex(b"PK\3\4", 0, data.index(b"/data.pkl"))
    record = data.rindex(b"PK\1\2", 0, data.rindex(b"/data.pkl"))
    for start in (header, record + 2):
        struct.pack_into("<I", data, start + field, value)
    PATH.write_bytes(data)
    assert_refused("data.pkl", cause)


def test_entries_that_overlap():
    """Each would be summed, so a small file could take hours."""
    save_traced()
    with zipfile.ZipFile(PATH, "w") as archive:
        archive.writestr("a/data/0", bytes(10_000))
        archive.filelist *= 3
    assert_refused("entries overlap")


def tensor_pickle(offset, size, stride):
    def number(value):
        return b"\x8a\x08" + struct.pack("<q", value)

    storage = b"(Nctorch\nFloatStorage\nX\1\0\0\0000NNtQ"
    layout = number(offset) + number(size) + b"\x85" + number(stride) + b"\x85"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + layout + b"tR."


PICKLES = {
    "deep": (b"]" * 100_000 + b"a" * 99_999 + b".", "nested more than 200 deep"),
    "long": (b"N" + b"(" * 2**22, "instructions, which is Tenon's limit"),
    "cycle": (b"]q\0h\0a.", "contains itself"),
    "longer cycle": (b"]q\0]q\1ah\1h\0a.", "contains itself"),
    "unknown global": (b"cbuiltins\nprint\n)R.", "builtins.print, which is not among the globals"),
    "function as data": (b"ctorch\ndevice\n\x85.", "expected plain data"),
    "empty stack": (b"R.", "expected a value"),
    "unknown reference": (b"h\7.", "an earlier value"),
    "long string": (b"X\xff\xff\xff\xff.", "expected more bytes"),
    "odd dict": (b"}(Nu.", "a value for each key"),
    "offset before": (tensor_pickle(-1, 1, 1), "outside its storage"),
    "offset after": (tensor_pickle(2**63 - 1, 2, 1), "outside its storage"),
    "negative stride": (tensor_pickle(1, 2, -1), "outside its storage"),
    "overflowing span": (tensor_pickle(0, 2**32 + 1, 2**32), "outside its storage"),
}


@pytest.mark.parametrize("case", PICKLES)
def test_a_bad_pickle(case):
    program, cause = PICKLES[case]
    save_traced()
    write_zip(
        {name: program if name.endswith("/data.pkl") else data for name, data in entries().items()}
    )
    assert_refused(cause)
