import functools
import warnings

import numpy as np
import pytest
import torch
from packages import in_bare_root
from torch import nn


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    return functools.partial(in_bare_root, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A small convolutional net in each kind of file, with an input and eager's result."""
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.Tanh(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10)),
    ).eval()
    x = torch.randn(2, 3, 16, 16)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", net(x).detach())
    torch.export.save(torch.export.export(net, (x,)), folder / "net.pt2")
    torch.jit.trace(net, x).save(folder / "net.pt")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(net, (x,), folder / "net.onnx", dynamo=False)
    return folder
