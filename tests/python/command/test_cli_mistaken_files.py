"""A picture, a sound or a failed download is named as what it is, wherever it is given."""

import io
import tarfile
import wave
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

import tenon
from commands import GELU, in_scratch_directory, refusal  # noqa: F401


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def picture(kind):
    return written(lambda file: PIL.Image.new("RGB", (8, 8)).save(file, kind))


def write_wav(file):
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(64))


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pt2"))


def checkpoint(**options):
    return written(lambda file: torch.save(torch.ones(2), file, **options))


TEXT = GELU.read_text()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"

# What the file is called, its content, and the advice for a model and for an input.
PICTURE, SOUND = ("give the model first", "resize"), ("give the model first", "samples")
FILES = [
    *(
        (f"{kind} picture", picture(kind), *PICTURE)
        for kind in ["PNG", "JPEG", "GIF", "WebP", "BMP", "TIFF", "AVIF"]
    ),
    ("TIFF picture", b"MM\0*\0\0\0\x08", *PICTURE),
    ("WAV sound", written(write_wav), *SOUND),
    ("FLAC sound", b"fLaC\0\0\0\x22", *SOUND),
    ("Ogg sound", b"OggS\0\x02", *SOUND),
    ("MP3 sound", b"ID3\x04\0\0", *SOUND),
    ("MP3 sound", b"\xff\xf3\x88\xc4", *SOUND),
    ("Git LFS pointer", POINTER, "git lfs pull", "git lfs pull"),
    ("web page", b"\xef\xbb\xbf\r\n\n<!DocType html>", "raw file", "raw file"),
    ("web page", b"<html><title>404</title>", "raw file", "raw file"),
    ("tar archive", written(write_tar), "unpack it", "unpack it"),
    ("torch.save checkpoint", checkpoint(), "torch.export.save", "numpy.save"),
    ("checkpoint", checkpoint(_use_new_zipfile_serialization=False), "torch.export", "numpy.save"),
    *(
        ("UTF-16 text", (mark + TEXT).encode(encoding), "as UTF-8", "numpy.save")
        for mark in ["", "\ufeff"]
        for encoding in ["utf-16-le", "utf-16-be"]
    ),
    ("UTF-32 text", TEXT.encode("utf-32"), "as UTF-8", "numpy.save"),
]


@pytest.mark.parametrize(
    ("kind", "content", "for_model", "for_input"), FILES, ids=[row[0] for row in FILES]
)
def test_a_file_is_named(kind, content, for_model, for_input):
    Path("file").write_bytes(content)
    as_model, as_input = refusal("info", "file"), refusal("run", GELU, "--input", "file")
    assert kind in as_model and for_model in as_model
    assert kind in as_input and for_input in as_input
    with pytest.raises(NotImplementedError) as in_python:
        tenon.load("file")
    assert as_model == f"tenon: {in_python.value}\n"


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_an_input_in_place_of_the_model(save):
    Path("file").write_bytes(written(lambda file: save(file, np.ones(2))))
    message = refusal("run", "file", "--input", GELU)
    assert "this is a NumPy" in message and "give the model first" in message


def test_rewrite_names_a_file_too():
    Path("file").write_text(TEXT, encoding="utf-16")
    assert "UTF-16 text" in refusal("rewrite", GELU, "--pattern", GELU, "--replacement", "file")


def test_text_that_starts_like_a_picture_is_still_text():
    Path("file").write_text("BM is no graph, but it is text")
    assert "file:1:1: " in refusal("info", "file")
