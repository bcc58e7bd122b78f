"""`jit` of a scripted or traced function or module, which has a graph already.

graph       writes that graph as Graph text, and makes a binding
aliases     finds the tensors and containers that it may change
"""
