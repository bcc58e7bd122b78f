"""What every front end needs, and that works without PyTorch.

program       options, and making a Program of the C library from Graph text or a file
guards        describes to the extension where a call's inputs are, and what it must check
arrays        connects the extension to NumPy
ports         how a model describes its inputs, outputs and extra files
cancellation  ends calls early
interrupts    holds Ctrl-C back
arithmetic    Python's functions of numbers, by their names in a graph
trees         takes nested arguments apart
origins       tells the user's code from a library's
errors        the exceptions that Python raises itself
locks         the package's locks
"""
