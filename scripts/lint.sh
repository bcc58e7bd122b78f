#!/usr/bin/env bash
# Runs every check, even after one has failed. With --format, rewrites the sources instead.
# The tools come from .venv, where their versions are pinned.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
PATH=$PWD/.venv/bin:$PATH

# Hidden folders, such as .venv, do not match the *.
mapfile -t c_files < <(find -- * -path 'build*' -prune -o \
    \( -name '*.[ch]' -o -name '*.[ch]pp' \) -print | sort)

if [[ ${1:-} == --format ]]; then
    clang-format -i "${c_files[@]}"
    ruff check --quiet --select I --fix .
    ruff format .
    exit
fi

# The clang-tidy in .venv/bin is a Python script that starts this one, once for each file.
PATH=$(python -c 'import clang_tidy; print(clang_tidy.__path__[0])')/data/bin:$PATH

# tidy PATTERN [FLAG...] checks the files that match. One set of compiler flags serves them all, so
# nothing has to be built first. Asserts stay on, because they tell the analyser what cannot happen.
# Headers are checked where they are included. The analyser has a tenth of its default budget for
# each function; with all of it, it alone would take most of the time that .ci/run has.
tidy() {
    local python_headers
    python_headers=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
    printf '%s\n' "${c_files[@]}" | grep -P "$1" |
        xargs -P "$(nproc)" -I FILE clang-tidy --quiet "${@:2}" FILE -- \
            -std=c11 -D_GNU_SOURCE -DTENON_MODEL_FILES -DTENON_KERNEL_FILES -Iinclude -Isrc -Icli \
            -Itests/c/support -isystem "$python_headers" -fno-caret-diagnostics \
            -Xclang -analyzer-config -Xclang max-nodes=20000 "${more_flags[@]}"
}
more_flags=()

# The definitions stand for the paths that CMake finds.
tidy_with_cuda() {
    local more_flags=(-isystem "$TENON_CUDA_HOME/include" -idirafter tests/cuda/wheel_headers
        -Itests/cuda/stand_in)
    for name in REAL_NVRTC REAL_DRIVER REAL_CUBLASLT STAND_IN HOST_COMPILER HARNESS_DIRECTORY \
        DEFAULT_CACHE WHEEL; do
        more_flags+=("-D$name=\"path\"")
    done
    tidy "$@"
}

failed=()
check() {
    heading "$1"
    "${@:2}" || failed+=("$1")
}

check "clang-format" clang-format --dry-run --Werror "${c_files[@]}"
check "includes" python scripts/check_includes.py
check "imports" python scripts/check_imports.py
check "loop headers" python scripts/check_loops.py
check "ruff check" ruff check .
check "ruff format" ruff format --check .
check "mypy on the package" mypy python/tenon
check "mypy on the benchmark" mypy --config-file bench/mypy.ini bench scripts
check "clang-tidy" tidy '^(?!tests/).*\.c$' --checks=readability-avoid-nested-conditional-operator
# The analyser does not know that a failed cmocka assertion never returns, and reports what would
# follow if it did. The sanitizers cover the tests instead.
check "clang-tidy on the tests" tidy '^tests/(?!cuda/).*\.c$' '--checks=-clang-analyzer-*'
if [[ -n $TENON_CUDA_HOME ]]; then
    check "clang-tidy on the CUDA tests" \
        tidy_with_cuda '^tests/cuda/.*\.c$' '--checks=-clang-analyzer-*'
else
    heading "clang-tidy on the CUDA tests: skipped, because CUDA's headers were not found"
fi

if ((${#failed[@]})); then
    heading "Failed (make format mends the formatting):"
    printf '   %s\n' "${failed[@]}"
    exit 1
fi
heading "Every check passed"
