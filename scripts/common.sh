# Sourced by the other scripts: strict mode, the repository's root as the working directory, and
# what more than one of them needs.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

: "${BUILD:=build}" "${WERROR:=OFF}" "${PYTHON:=python3}"

# The versions of LLVM that the C tests run against, where they are installed.
# shellcheck disable=SC2034
TESTED_LLVM=(15 19)
OLDEST_LLVM=15

# Where scripts/install.sh puts cmocka's library for aarch64.
# shellcheck disable=SC2034
ARM_CMOCKA=$BUILD/aarch64/lib/libcmocka.so.0

# The Python tests that need the stand-in for CUDA's libraries.
# shellcheck disable=SC2034
CUDA_PYTHON_TESTS=(tests/python/cuda/test_cuda_emulated.py tests/python/cuda/test_cuda_glue.py
    tests/python/cuda/test_gpu_check.py)

# The AddressSanitizer of GCC 12 takes a thread-local block that starts 16 bytes into a page for one
# with an old glibc's header, and its leak check then crashes. Any library that is opened at run
# time may get such a block. Leaks are found without this guess too.
export ASAN_OPTIONS="intercept_tls_get_addr=0 ${ASAN_OPTIONS:-}"

# Where the tests find CUDA's headers and NVRTC: in a toolkit, or else in the wheels that PyTorch
# brought. It is empty if there are none.
find_cuda_home() {
    for home in "${CUDA_HOME:-}" /usr/local/cuda "$PWD"/.venv/lib/*/site-packages/nvidia/cu[0-9]*; do
        if [[ -n $home && -f $home/include/cublasLt.h ]]; then echo "$home" && return; fi
    done
}
export TENON_CUDA_HOME=${TENON_CUDA_HOME:-$(find_cuda_home)}

is_aarch64() {
    [[ $(uname -m) == aarch64 ]]
}

heading() {
    printf '\n== %s\n' "$*"
}

# Runs pytest in .venv, or in $TEST_VENV. Offline, so that a test cannot come to depend on a model hub.
# Other tests share the cores, so OpenMP's idle threads must not spin. Bytecode is kept, or each of
# the hundreds of child processes would compile the package again.
run_pytest() {
    TENON_COMMAND=$(realpath "$BUILD/tenon") HF_HUB_OFFLINE=1 \
        OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE='' \
        "${TEST_VENV:-.venv}/bin/python" -m pytest "$@"
}

# Tells the tests where the stand-in for CUDA's libraries is, if it was built.
find_stand_in() {
    local stand_in=$BUILD/tests/cuda/libstand_in.so
    if [[ -f $stand_in ]]; then
        TENON_STAND_IN=$(realpath "$stand_in")
        export TENON_STAND_IN
    else
        heading "The CUDA tests will be skipped: they need CUDA's headers, NVRTC and g++. Set CUDA_HOME."
    fi
}

# Prints "VERSION FILE" for each libLLVM that Tenon can use, newest first. Its name is
# libLLVM-15.so.1 up to version 17, and libLLVM.so.19.1 after.
installed_llvm() {
    PATH=$PATH:/sbin:/usr/sbin ldconfig -p |
        sed -nE 's/^\s*(libLLVM(-|\.so\.)([0-9]+)\S*) .*/\3 \1/p' |
        sort -k1,1nr -u |
        while read -r version file; do
            if ((version >= OLDEST_LLVM)); then echo "$version $file"; fi
        done
}

# Prints the file of one version, or nothing.
llvm_file() {
    installed_llvm | sed -n "s/^$1 //p"
}

# with_each_other_llvm TITLE COMMAND... runs the command with each tested version but the one that
# Tenon picks, which is the newest.
with_each_other_llvm() {
    local picked file
    picked=${TENON_LLVM:-$(installed_llvm | sed -n '1s/^[0-9]* //p')}
    for version in "${TESTED_LLVM[@]}"; do
        file=$(llvm_file "$version")
        if [[ -z $file ]]; then
            heading "$1 with LLVM $version: skipped, because libllvm$version is not installed"
        elif [[ $file != "$picked" ]]; then
            heading "$1, with $file"
            TENON_LLVM=$file "${@:2}"
        fi
    done
}
