#!/usr/bin/env bash
# Runs the C tests with each tested LLVM that scripts/test.sh does not use.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/build.sh "$BUILD" all -DCMAKE_BUILD_TYPE=Release -DTENON_TESTS=ON
with_each_other_llvm "C tests" scripts/ctest.sh "$BUILD" --label-exclude cuda
