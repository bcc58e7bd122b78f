#!/usr/bin/env bash
# Runs the C tests and the Python tests of this machine's build. WORKERS is how many processes share
# the Python tests. Each needs up to 2.5 GB.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/build.sh "$BUILD" all -DCMAKE_BUILD_TYPE=Release -DTENON_TESTS=ON

status=0
heading "docs/operator-list.md, which make format writes"
"$BUILD/operator_list" | diff docs/operator-list.md - || status=$?

heading "C tests"
scripts/ctest.sh "$BUILD" --label-exclude cuda || status=$?

# A file's tests share models, so it stays with one worker. Reordering would put the files that have
# few tests last, and those are the slow ones.
heading "Python tests"
run_pytest --numprocesses "${WORKERS:-2}" --dist loadfile --no-loadscope-reorder \
    tests/python "${CUDA_PYTHON_TESTS[@]/#/--ignore=}" || status=$?

if ((status)); then heading "Some tests failed"; fi
exit "$status"
