"""What all the ways of capturing PyTorch code share. From this folder on, PyTorch is imported.

private      every name of PyTorch's that is not public
tensors      connects the extension to PyTorch's tensors and modes
cuda         PyTorch's current GPU, and its generators
effects      says what an operator writes and aliases
loans        gives a host operator large weights without copying them
host         finds PyTorch's operator for a node that Tenon lacks
decompose    finds a way to write such an operator with those that Tenon has
quantised    checks the weights that torchao has quantised, and notices writes to them
writer       writes Graph text
freeze       makes a program from that text, with its weights as constants if that is asked for
"""

import torch

if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(f"Tenon needs PyTorch 2.10 or later, and this is {torch.__version__}")
