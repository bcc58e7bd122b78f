"""`jit` of plain Python: the code runs once, and its operators are recorded as a graph.

function        the callable, which makes a capture for each new signature
capture         runs the code, takes its changes back, and makes a binding
arguments       notices what it does to the lists and dicts that it is given
interceptor     sees each call of a PyTorch function
recorder        sees the ATen operators that the call becomes, and writes their nodes
indices         keeps bad indices from PyTorch's CUDA kernels
tracking        knows which value of the graph each tensor is
memory          knows which tensors share memory
undo            takes back the writes to tensors
replay          rebuilds the result of each call, and repeats the changes to Python's state

stand_ins       chooses what the code finds in Python's state while it is recorded
numbers         stands in for the numbers that change between calls
shapes          does so for sizes, and writes down what the code decides from them
positions       indexes with such numbers
control_flow    records `cond`, `while_loop` and the like
layers          keeps PyTorch's transformer layers on the paths that they take in eager
quantise        replaces the one method of torch.ao's that a capture would refuse
"""
