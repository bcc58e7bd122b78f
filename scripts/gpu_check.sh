#!/usr/bin/env bash
# Builds the package for the PyTorch that is installed, runs the Python tests with Tenon's side on
# a GPU, and benchmarks it. It downloads and installs nothing. Arguments go to the benchmark.
#
# PYTHON    the interpreter that has PyTorch, pytest and scikit-build-core
# DEVICE    cuda or cuda:N; stand-in, to emulate one; or cpu, to try the benchmark's code
# RESULTS   the folder in which results are kept as they come
# STAGES    which of `first short-bench rest bench` to run
# PART      such as 2/3: the share of stage `rest` to run
# RESUME    if 1, keeps what RESULTS has, and runs only what it lacks
# JOBS      how many tests run at once
# TESTS     what to give pytest in place of tests/python
if [[ ${DEVICE:-} == stand-in ]]; then : "${PYTHON:=.venv/bin/python}"; fi
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

folder=$(realpath -m "$BUILD/gpu-check")
: "${DEVICE:=cuda}" "${RESULTS:=$folder/results}" "${STAGES:=first short-bench rest bench}"
# Each process takes some 2 GiB of the CPU's memory, and a context on the GPU.
: "${JOBS:=$(($(nproc) < 16 ? $(nproc) : 16))}"

stop() {
    echo "make gpu-check: $*" >&2
    exit 1
}

has_module() {
    "$PYTHON" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))"
}

for module in torch pytest scikit_build_core; do
    has_module $module || stop "$PYTHON has no $module. Set PYTHON to an interpreter that has."
done

python=("$PYTHON")
options=("--results=$RESULTS" "--jobs=$JOBS" "--part=${PART:-1/1}" "--tests=${TESTS:-}")
if [[ ${RESUME:-} == 1 ]]; then options+=(--resume); fi
if [[ $DEVICE == stand-in ]]; then
    heading "Building the stand-in"
    scripts/build.sh "$BUILD" stand_in_runtime -DCMAKE_BUILD_TYPE=Release -DTENON_TESTS=ON ||
        stop "the stand-in needs CUDA's headers, NVRTC and g++. Set CUDA_HOME."
    python=(scripts/over_stand_in.sh "$PYTHON")
    # Emulating the largest kernels takes minutes.
    options+=(--device=cuda --stand-in --test-seconds=1800)
else
    options+=("--device=$DEVICE")
fi
if [[ $DEVICE != cpu ]] && ! "${python[@]}" -c 'import torch; exit(not torch.cuda.is_available())'; then
    stop "PyTorch finds no CUDA device. DEVICE=stand-in emulates one."
fi

model_files=ON kernel_files=ON
if ! pkg-config --exists minizip zlib libdeflate jansson 2>/dev/null ||
    ! "${CC:-cc}" -E - <<<'#include <pb_decode.h>' &>/dev/null; then
    model_files=OFF
    options+=("--fact=Model files: not built or tested, for want of minizip, zlib, libdeflate, Jansson or nanopb")
fi
if ! "${CC:-cc}" -E - <<<'#include <xxhash.h>' &>/dev/null; then
    kernel_files=OFF
    options+=("--fact=Disk cache and bundles: not built or tested, for want of xxhash.h")
fi

heading "Building in $folder, with model files $model_files and kernel files $kernel_files"
mkdir -p "$RESULTS"
rm -rf "$folder/package"
"$PYTHON" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    --no-index --no-build-isolation --no-deps --target "$folder/package" \
    --config-settings "build-dir=$folder/objects" \
    --config-settings "cmake.define.TENON_WERROR=$WERROR" \
    --config-settings "cmake.define.TENON_MODEL_FILES=$model_files" \
    --config-settings "cmake.define.TENON_KERNEL_FILES=$kernel_files" . 2>&1 |
    tee "$RESULTS/build.txt" || stop "the build failed"

# An editable install, such as `make package` leaves in .venv, comes before PYTHONPATH.
cat >"$folder/package/sitecustomize.py" <<'END'
import sys
sys.meta_path[:] = [x for x in sys.meta_path if "tenon" not in type(x).__module__]
END
export PYTHONPATH=$folder/package:$PWD/tests/python${PYTHONPATH:+:$PYTHONPATH}
export PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 TENON_COMMAND=$folder/package/bin/tenon
imported=$("$PYTHON" -c 'import tenon; print(tenon.__file__)')
[[ $imported == "$folder"/* ]] || stop "$PYTHON imports $imported, which hides this build."

# shellcheck disable=SC2086
exec "${python[@]}" -m gpu_check "${options[@]}" --stages $STAGES -- "$@"
