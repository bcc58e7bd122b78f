#!/usr/bin/env bash
# Runs the C tests against each LLVM that matters, then the Python tests.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/build.sh "$BUILD" all -DCMAKE_BUILD_TYPE=Release -DTENON_TESTS=ON

heading "C tests, with the LLVM that Tenon picks"
scripts/ctest.sh "$BUILD"

# Tenon picks the newest, so that one has had its turn.
picked=${TENON_LLVM:-$(installed_llvm | sed -n '1s/^[0-9]* //p')}
for version in "${TESTED_LLVM[@]}"; do
    file=$(llvm_file "$version")
    if [[ -z $file ]]; then
        heading "C tests with LLVM $version: skipped, because libllvm$version is not installed"
    elif [[ $file != "$picked" ]]; then
        heading "C tests, with $file"
        TENON_LLVM=$file scripts/ctest.sh "$BUILD"
    fi
done

heading "Python tests"
# Offline, so that a test cannot come to depend on a model hub.
TENON_COMMAND=$(realpath "$BUILD/tenon") HF_HUB_OFFLINE=1 .venv/bin/python -m pytest tests/python
