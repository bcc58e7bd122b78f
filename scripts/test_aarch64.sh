#!/usr/bin/env bash
# Cross-builds tests/aarch64, and runs the C tests, the example graphs and bundles under qemu-user.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if is_aarch64; then
    echo "This machine is aarch64, so make test covers it."
    exit
fi

# It writes the bundles.
scripts/build.sh "$BUILD" tenon -DCMAKE_BUILD_TYPE=Release

directory=$BUILD/aarch64
# Debug keeps the asserts and the verifiers; -O1 makes up for the emulator.
cmake -S tests/aarch64 -B "$directory" -G Ninja "-DTENON_WERROR=$WERROR" \
    "-DCMAKE_TOOLCHAIN_FILE=$PWD/cmake/aarch64-linux-gnu.cmake" "-DNATIVE_CC=${CC:-cc}" \
    "-DNATIVE_TENON=$(realpath "$BUILD/tenon")" \
    "-DCMOCKA=$(realpath "$ARM_CMOCKA")" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O1 >/dev/null
cmake --build "$directory"

TENON_LLVM_SERVER=$(realpath "$directory/llvm_server")
export TENON_LLVM_SERVER

run_tests() {
    ctest --test-dir "$directory" --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"
}

# These three are slow to emulate, and say nothing of the generated code. test_levels covers aarch64
# on any CPU.
heading "C tests, example graphs and bundles on aarch64, with the LLVM that Tenon picks"
run_tests --exclude-regex '^test_(levels|out_of_memory|rewrite)$'

with_each_other_llvm "Kernel tests on aarch64" \
    run_tests --tests-regex '^test_(catalogue|targets|tiles)$'
