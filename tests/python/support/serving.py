"""What the tests of widening, caches, bundles and memory share: fresh processes, and a BERT."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import torch
import transformers

import models
from exported_files import saved

PATIENCE = 300  # seconds, after which a hang is a failure
NO_LLVM = {"TENON_LLVM": "/nonexistent"}
PRELUDE = "from child import *\ncollect_warnings()\n"


def start(code, *arguments, **variables):
    """Runs code that may use the names in child.py. A variable that is None is unset."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("TENON_")}
    environment |= {name: os.environ.get(name) for name in ("TENON_LLVM", "TENON_CACHE_MIB")}
    environment |= {"PYTHONPATH": Path(__file__).parent, "OPENBLAS_NUM_THREADS": 1} | variables
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + code, *map(str, arguments)],
        env={name: str(text) for name, text in environment.items() if text is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(process, patience=PATIENCE):
    """What the process gave to `report`."""
    try:
        output, _ = process.communicate(timeout=patience)
    finally:
        process.kill()
    assert process.returncode == 0
    return json.loads(output)


def in_new_process(code, *arguments, **variables):
    return finish(start(code, *arguments, **variables))


def bert_arguments(length, masked):
    ids = torch.randint(models.VOCABULARY, (1, length))
    return (ids, (torch.arange(length) <= 0.8 * length).long()[None]) if masked else (ids,)


@functools.cache
def dynamic_bert(size, masked):
    """The module, and a .pt2 file of it for lengths up to 512. `size` is "small" or "minilm"."""
    torch.manual_seed(0)
    if size == "minilm":
        bert = models.build("minilm")[0].inner
    else:
        config = transformers.BertConfig(vocab_size=models.VOCABULARY, **models.ENCODER)
        bert = transformers.BertModel(config)
    names = ("input_ids", "attention_mask")[: 1 + masked]
    module = models.ByKeyword(bert, *names).eval()
    lengths = ({1: torch.export.Dim("length", min=1, max=512)},) * len(names)
    return module, saved(module, *bert_arguments(24, masked), dynamic_shapes=(lengths,))
