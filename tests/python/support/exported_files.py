"""Writes .pt2 files, and compares Tenon with the module that PyTorch loads from them."""

import copy
import functools
import io
import json
import operator
import warnings
import zipfile

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import tenon
from pytorch_versions import needs

PROGRAM = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


def module_of(forward, **members):
    """A module with this `forward`. Plain tensors become its buffers."""
    module = type("Model", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        is_buffer = type(member) is torch.Tensor
        (module.register_buffer if is_buffer else module.__setattr__)(name, member)
    return module


def saved(module, *args, decomposed=False, dynamic_shapes=None, **kwargs):
    """The bytes of the file. `module` may be just a `forward`."""
    module = module if isinstance(module, nn.Module) else module_of(module)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        file = io.BytesIO()
        torch.export.save(program.run_decompositions() if decomposed else program, file)
    return file.getvalue()


def saved_if_possible(feature, error, *args, **kwargs):
    """Like `saved`, for a file that an older PyTorch fails to write, with that error."""
    try:
        return saved(*args, **kwargs)
    except error:
        needs(feature, False)


def oracle(file):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.export.load(io.BytesIO(file)).module()


class Both:
    """Calls Tenon's model and PyTorch's, each with its own state and copy of the arguments."""

    def __init__(self, file, strict=True):
        self.ours = tenon.load(file, strict=strict)
        self.theirs = oracle(file)

    @torch.no_grad()
    def __call__(self, *args, **kwargs):
        their_args, their_kwargs = copy.deepcopy((args, kwargs))
        our_args, our_kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        expected = self.theirs(*their_args, **their_kwargs)
        actual = self.ours(*our_args, **our_kwargs)
        assert_same_leaves(actual, expected)
        assert_same_leaves((our_args, our_kwargs), (their_args, their_kwargs))
        return actual


def assert_same_leaves(actual, expected):
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(theirs, str):
            assert ours == theirs
        else:
            assert isinstance(theirs, torch.Tensor) or type(ours) is type(theirs)
            torch.testing.assert_close(ours, theirs, equal_nan=True)


def entries_of(file):
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(entries, root="archive/"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(root + name, content)
    return file.getvalue()


def edited(file, entry, edit):
    """The file, after `edit` has changed the JSON of one entry."""
    entries = entries_of(file)
    document = json.loads(entries[entry])
    edit(document)
    return zipped(entries | {entry: json.dumps(document)})


def _places_in(value):
    """Each (container, key) of a JSON document."""
    if not isinstance(value, list | dict):
        return
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        yield from _places_in(value[key])


def outcomes_of_damage(file, entry, damages, under=()):
    """Loads the file with each damage in place of each field of one entry's JSON, or of the part
    that the keys `under` lead to. Returns which of "loaded" and "refused" came about."""
    entries = entries_of(file)
    document = json.loads(entries[entry])
    outcomes = set()
    for container, key in list(_places_in(functools.reduce(operator.getitem, under, document))):
        original = container[key]
        for damage in damages:
            container[key] = damage
            try:
                tenon.load(zipped(entries | {entry: json.dumps(document)}), strict=True)
                outcomes.add("loaded")
            except (NotImplementedError, ValueError, SyntaxError):
                outcomes.add("refused")
        container[key] = original
    return outcomes
