#!/usr/bin/env bash
# Creates .venv if there is none, and brings it up to requirements-dev.txt, or to
# requirements-NAME.txt.
#
#     scripts/venv.sh [NAME]
#
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
requirements=requirements-${1:-dev}.txt

if [[ ! -x .venv/bin/pip ]]; then
    echo "Creating .venv with $("$PYTHON" --version)"
    "$PYTHON" -m venv .venv
fi

# The copy is made last, so an install that was interrupted is tried again.
if ! cmp -s "$requirements" ".venv/$requirements"; then
    echo "Installing in .venv (it can take some minutes):" \
        "$(grep '^[a-z]' "$requirements" | xargs)"
    .venv/bin/pip install --quiet --requirement "$requirements" --constraint requirements-dev.txt
    cp "$requirements" .venv/
fi
