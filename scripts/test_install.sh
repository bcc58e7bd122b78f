#!/usr/bin/env bash
# Runs tests/install on the wheel and the archive for ARCH, which are in dist/. Any arguments are
# pytest's.
# shellcheck source=packaging/common.sh
source "$(dirname "$0")/../packaging/common.sh"

# Newer than the Python that the wheel is built with, which it must serve as well.
python_from_conda() {
    from_conda "$1" --platform "linux-$CONDA_ARCH" --no-pyc "${@:2}"
}
fetch "$DOWNLOADS/$ARCH/python" python_from_conda python=3.13 libstdcxx

wheels_from_pypi() {
    "$TOOLS/bin/pip" download --quiet --dest "$1" --only-binary :all: --python-version 3.13 \
        --platform "$PLATFORM" "${@:2}"
}
fetch "$DOWNLOADS/$ARCH/wheels" wheels_from_pypi "$(grep '^numpy==' requirements-dev.txt)"

# Nothing but the packages may supply Tenon.
unset PYTHONPATH MYPYPATH TENON_LLVM CMAKE_TOOLCHAIN_FILE
export ARCH DOWNLOADS PLATFORM
run_pytest tests/install "$@"
