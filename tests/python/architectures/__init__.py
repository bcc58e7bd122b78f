"""Small models of many architectures, each run strictly from a file: `make architectures`."""
