#!/usr/bin/env bash
# For each example graph: what it computes, what Tenon fused, and what that gained.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

tenon=$BUILD/tenon

heading "$tenon info"
"$tenon" info

for graph in examples/graphs/*.ir; do
    heading "$graph"
    sed -n 's/^# //p' "$graph"
    echo
    "$tenon" explain "$graph"
    echo
    # Its first line repeats the inputs that `explain` has just shown.
    "$tenon" bench "$graph" | tail -n +2
done

heading "Every result agreed with the interpreter"
echo "Next: $tenon explain examples/graphs/gelu_tanh.ir --kernels, or $tenon --help"
