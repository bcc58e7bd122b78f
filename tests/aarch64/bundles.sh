#!/usr/bin/env bash
# This machine's `tenon` writes bundles for aarch64, and the aarch64 one must run from them alone
# and give this machine's results:  bundles.sh NATIVE_TENON AARCH64_COMMAND...
set -euo pipefail
here=$(dirname "$0")
native=$1
aarch64=("${@:2}")

# Without its server, the aarch64 command aborts if it so much as looks for LLVM.
unset TENON_LLVM_SERVER
export TENON_CACHE_MIB=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# compile GRAPH [INPUT...]
compile() {
    local inputs=("${@:2}")
    "$native" compile "$1" "${inputs[@]/#/--input=}" --cpu aarch64 -o "$work/bundle"
}

# compare GRAPH INPUT... Made-up tensors are the same on every machine.
compare() {
    local inputs=("${@:2}") file verdict
    local call=(run "$1" "${inputs[@]/#/--input=}" --strict)
    rm -rf "$work/native" "$work/aarch64"
    "$native" "${call[@]}" --output "$work/native" >/dev/null
    "${aarch64[@]}" "${call[@]}" --bundle "$work/bundle" --output "$work/aarch64" >/dev/null
    for file in "$work"/native/*.npy; do
        verdict=$("$native" run "$here/mismatches.ir" \
            --input "$work/aarch64/${file##*/}" --input "$file")
        if [[ $verdict != "0: 0" ]]; then
            echo "$1 with ${inputs[*]}: ${verdict#0: } elements of ${file##*/} differ on aarch64" >&2
            exit 1
        fi
    done
    echo "${1##*/} with ${inputs[*]}: the same on aarch64"
}

# `run` makes no inputs up, so those that `compile` lists go from "x = float32[4, 8]" to "f32:4x8".
for graph in "$here"/../../examples/graphs/*.ir; do
    listing=$(compile "$graph")
    mapfile -t examples < <(grep -oE '\w+\[[0-9, ]*\]' <<<"$listing" |
        sed -E 's/^float/f/; s/\[/:/; s/, /x/g; s/]//')
    compare "$graph" "${examples[@]}"
done

compile "$here/product.ir" f32:1..40x48 f32:48x70 >/dev/null
for rows in 1 2 7 16 33 40; do
    compare "$here/product.ir" "f32:${rows}x48" f32:48x70
done

# The two builds evaluate a call's arguments in opposite orders, and must still make one kernel.
compile "$here/padded.ir" f32:1x16x40 f32:4x16x3 >/dev/null
compare "$here/padded.ir" f32:1x16x40 f32:4x16x3
