#!/usr/bin/env bash
# Fuzzes readers one after another, under AddressSanitizer and UBSan.
#
#     scripts/fuzz.sh [SECONDS] [graph] [torchscript] [pickle] [pt2] [onnx] [npy] [npz]
#                     [safetensors] [bundle]
#
# The default is all of them, for 600 seconds each. $BUILD/fuzz/runs has each reader's log and
# findings, and the inputs from which its next run goes on. To repeat a finding, give its file to
# $BUILD/fuzz/tests/fuzz/fuzz_READER.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

seconds=600
readers=()
for word in "$@"; do
    if [[ $word =~ ^[1-9][0-9]*$ ]]; then
        seconds=$word
    elif [[ -f tests/fuzz/fuzz_$word.c ]]; then
        readers+=("$word")
    else
        echo "$0: '$word' is neither a reader nor a number of seconds" >&2 && exit 2
    fi
done
((${#readers[@]})) || readers=(graph torchscript pickle pt2 onnx npy npz safetensors bundle)

# Debug keeps the asserts.
build=$BUILD/fuzz
scripts/build.sh "$build" all -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_FLAGS=-O1 -DTENON_FUZZ=ON -DTENON_SANITIZE=address,undefined

export TENON_CACHE_MIB=0 UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
runs=$build/runs
.venv/bin/python tests/fuzz/seeds.py "$runs" "$build/tenon" "${readers[@]}"

# No input is larger than 32 KiB, so one that takes a minute or 2 GiB is a finding too. Reaching the
# limit on inlined calls takes a third of a second, and ten under these instruments.
status=0
for reader in "${readers[@]}"; do
    heading "Fuzzing $reader for $seconds seconds"
    if "$build/tests/fuzz/fuzz_$reader" "$runs/$reader" -dict="$runs/$reader.dict" \
        -max_total_time="$seconds" -max_len=32768 -timeout=60 -rss_limit_mb=2048 \
        -entropic_scale_per_exec_time=1 -artifact_prefix="$runs/$reader-" &>"$runs/$reader.log"; then
        grep -E '^#[0-9]+\s+DONE|^Done' "$runs/$reader.log"
    else
        tail -n 80 "$runs/$reader.log" | grep -vE '^#[0-9]+\s'
        status=1
    fi
done
exit "$status"
