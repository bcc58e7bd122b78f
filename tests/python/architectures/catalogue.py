"""The list to which the other files of this folder add, and how its items are built and saved."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from exported_files import saved
from weights import enliven

EXPORTED, SCRIPTED = ".pt2", "TorchScript"
VOCABULARY = 500


class Architecture(NamedTuple):
    library: str
    build: Callable[[], tuple[nn.Module, tuple]]  # gives a module, and its arguments
    format: str = EXPORTED


ARCHITECTURES: dict[str, Architecture] = {}


def build(name):
    """The same weights and arguments each time, so that a saved file can be used again."""
    torch.manual_seed(0)
    module, args = ARCHITECTURES[name].build()
    enliven(module.eval(), args)
    return module, args


def save(name, module, args, folder):
    is_scripted = ARCHITECTURES[name].format == SCRIPTED
    path = folder / (name + (".pt" if is_scripted else ".pt2"))
    if path.exists():
        return path
    if is_scripted:
        torch.jit.script(module).save(path)
    else:
        path.write_bytes(saved(module, *args))
    return path


class ByKeyword(nn.Module):
    """Calls a Hugging Face model as its users do, and gives the tensors of its result."""

    def __init__(self, inner, names):
        super().__init__()
        self.inner = inner
        self.names = list(names)

    def forward(self, *args):
        result = self.inner(**dict(zip(self.names, args, strict=True)))
        return tuple(value for value in result.values() if isinstance(value, torch.Tensor))


def add_transformers(name, model_class, inputs, **settings):
    """`inputs` makes the keyword arguments, and `settings` are those of the configuration."""

    def build():
        import transformers

        model = getattr(transformers, model_class)
        keywords = inputs()
        return ByKeyword(model(model.config_class(**settings)), keywords), tuple(keywords.values())

    ARCHITECTURES[name] = Architecture("transformers", build)


def tokens(*sizes):
    """The first few have special meanings, such as padding."""
    return torch.randint(5, VOCABULARY, sizes)
