"""Times Tenon beside its peers. Run `make bench`, or `python -m bench --help`.

    __main__            chooses the tables, section by section
    tables              fills and prints a table
    measure             prepares the contenders for one row, checks them and times them
    agreement           says whether a result is right
    timing              the timing loop
    peers               the systems that Tenon is timed against
    printing, chart     the tables in Markdown, and the ratios as SVG
    settings            Tenon's environment variables, and new processes
    sections/           the tables that need more than `measure`

What is timed:

    workloads, serving_workloads    kernels, and models with random weights (see `weights`)
    operators/                      single operators
    narrow/                         quantised and 16-bit models
    pretrained, published, speech   other people's models, and inputs for them

`gpu`, `loading` and `deep_graphs` are programs of their own, such as `python -m bench.gpu`.
"""
