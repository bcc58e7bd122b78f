"""The sections of the benchmark that need more than `measure.py` gives the kernels and the models.

Each has its cases, a function that measures one case into a row, and usually one that formats the
rows as a table. `encoder.py` and `native.py` are shared by several of them.
"""
