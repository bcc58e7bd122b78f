#!/usr/bin/env bash
# Creates .venv if there is none, and brings it up to requirements-dev.txt.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if [[ ! -x .venv/bin/pip ]]; then
    echo "Creating .venv with $("$PYTHON" --version)"
    "$PYTHON" -m venv .venv
fi

# The copy is made last, so an install that was interrupted is tried again.
if ! cmp -s requirements-dev.txt .venv/requirements-dev.txt; then
    echo "Installing in .venv (PyTorch takes some minutes):" \
        "$(grep '^[a-z]' requirements-dev.txt | xargs)"
    .venv/bin/pip install --quiet --requirement requirements-dev.txt
    cp requirements-dev.txt .venv/
fi
