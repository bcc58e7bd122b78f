#!/usr/bin/env bash
# Installs the Debian packages that are missing for each need named, and is silent if none is.
#
#     scripts/install.sh [build] [c-tests] [python] [tested-llvm] [aarch64] [fuzz]
#                        [packages] [bare-root]
#
# It looks for the tools rather than for their packages, so any system that has them passes.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

missing=()       # packages by name
needs_llvm=false # any libllvm will do; which, only apt can say
optional=()      # packages to install if this release has them
needs_arm_cmocka=false

have() {
    command -v "$1" >/dev/null
}

have_header() {
    have "${CC:-cc}" && echo "#include <$1>" | "${CC:-cc}" -E - &>/dev/null
}

have_package() {
    pkg-config --exists "$1" &>/dev/null
}

have_venv() {
    "$PYTHON" -c 'import venv, ensurepip' &>/dev/null
}

have_python_headers() {
    local include
    include=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))' 2>/dev/null) &&
        [[ -f $include/Python.h ]]
}

check_build() {
    have "${CC:-cc}" || missing+=(gcc)
    have_header stdio.h || missing+=(libc6-dev)
    have cmake || missing+=(cmake)
    have ninja || missing+=(ninja-build)
    have make || missing+=(make)
    have pkg-config || missing+=(pkg-config)
    have_package minizip || missing+=(libminizip-dev)
    have_package zlib || missing+=(zlib1g-dev)
    have_package libdeflate || missing+=(libdeflate-dev)
    have_package jansson || missing+=(libjansson-dev)
    have_header pb_decode.h || missing+=(libnanopb-dev)
    have_header xxhash.h || missing+=(libxxhash-dev)
    [[ -n ${TENON_LLVM:-} || -n $(installed_llvm) ]] || needs_llvm=true
}

check_python() {
    have_venv || missing+=(python3-venv ca-certificates)
    have_python_headers || missing+=(python3-dev)
    # Inductor, which the tests and the benchmark compare with, compiles C++. So does the stand-in
    # for CUDA's libraries.
    have g++ || missing+=(g++)
    # It speaks to the voice detector that the tests and the benchmark run.
    have espeak-ng || missing+=(espeak-ng)
    # It draws the pictures of `explain`.
    have dot || missing+=(graphviz)
    # It stands in for old CPUs.
    is_aarch64 || have qemu-x86_64 || missing+=(qemu-user)
}

# packaging/parts.sh downloads the compiler and the libraries, and installs none of them.
check_packages() {
    have cmake || missing+=(cmake)
    have ninja || missing+=(ninja-build)
    have dpkg-source || missing+=(dpkg-dev)
    [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || missing+=(debian-archive-keyring)
    have_venv || missing+=(python3-venv ca-certificates)
}

check_tested_llvm() {
    for version in "${TESTED_LLVM[@]}"; do
        [[ -n $(llvm_file "$version") ]] || optional+=("libllvm$version")
    done
}

check_aarch64() {
    if is_aarch64; then return; fi
    have aarch64-linux-gnu-gcc || missing+=(gcc-aarch64-linux-gnu)
    CC=aarch64-linux-gnu-gcc have_header stdio.h || missing+=(libc6-dev-arm64-cross)
    have qemu-aarch64 || missing+=(qemu-user)
    [[ -e $ARM_CMOCKA ]] || needs_arm_cmocka=true
}

# libFuzzer and clang's sanitizers are packaged apart from it. The symbolizer puts names in reports.
check_fuzz() {
    have clang || missing+=(clang)
    have clang && echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize=fuzzer,address,undefined -x c - -o /dev/null &>/dev/null ||
        missing+=(libclang-rt-dev)
    have llvm-symbolizer || missing+=(llvm)
}

# Debian has no cross package of cmocka. Installing arm64's would add that architecture to the whole
# system, and tie the host's C library to its version. So it is only unpacked, by way of package
# lists that are thrown away.
unpack_arm_cmocka() (
    if ! have apt-get; then
        echo "This system has no apt-get. Put cmocka's library for aarch64 at $ARM_CMOCKA." >&2
        exit 1
    fi
    echo "Unpacking libcmocka0 for arm64 into $(dirname "$ARM_CMOCKA")"
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work/lists/partial" "$(dirname "$ARM_CMOCKA")"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$work"
        -o "Dir::State::Lists=$work/lists" -o Dir::State::Status=/dev/null)
    "${apt[@]}" update || true
    (cd "$work" && "${apt[@]}" download libcmocka0)
    dpkg-deb --extract "$work"/libcmocka0_*.deb "$work/files"
    cp "$work/files/usr/lib/aarch64-linux-gnu/libcmocka.so.0" "$ARM_CMOCKA"
)

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# The usable libllvm packages of this release, newest first.
available_llvm() {
    apt-cache search --names-only '^libllvm[0-9]+$' | sed -E 's/^libllvm([0-9]+).*/\1/' |
        sort -nr | while read -r version; do
            if ((version >= OLDEST_LLVM)); then echo "libllvm$version"; fi
        done
}

add_llvm_packages() {
    local available preferred=libllvm${TESTED_LLVM[-1]}
    available=$(available_llvm)
    for package in "${optional[@]}"; do
        if grep -qx "$package" <<<"$available"; then missing+=("$package"); fi
    done
    if ! $needs_llvm || [[ ${missing[*]} == *libllvm* ]]; then
        return
    elif [[ -z $available ]]; then
        echo "This release has no libllvm from $OLDEST_LLVM on; Tenon will use its interpreter." >&2
    else
        missing+=("$(grep -x "$preferred" <<<"$available" || head -n 1 <<<"$available")")
    fi
}

give_up() {
    if $needs_llvm; then missing+=("libllvm${TESTED_LLVM[-1]} (or any from $OLDEST_LLVM on)"); fi
    echo "Tenon needs these Debian packages, or their equivalents: ${missing[*]}" >&2
    echo "$1 Install them, then run this again." >&2
    exit 1
}

# Why nothing can be installed, or else nothing.
obstacle() {
    if ! have apt-get; then
        echo "This system has no apt-get."
    elif ((EUID != 0)) && ! have sudo; then
        echo "You are not root, and there is no sudo."
    fi
}

for need in "$@"; do
    case $need in
    build) check_build ;;
    c-tests) have_header cmocka.h || missing+=(libcmocka-dev) ;;
    python) check_python ;;
    tested-llvm) check_tested_llvm ;;
    aarch64) check_aarch64 ;;
    fuzz) check_fuzz ;;
    packages) check_packages ;;
    bare-root) have bwrap || missing+=(bubblewrap) ;;
    *) echo "$0: unknown need '$need'" >&2 && exit 2 ;;
    esac
done

if $needs_arm_cmocka; then unpack_arm_cmocka; fi

if ((${#missing[@]} == 0)) && ! $needs_llvm; then
    [[ ${#optional[@]} -gt 0 && -z $(obstacle) ]] || exit 0
fi
[[ -z $(obstacle) ]] || give_up "$(obstacle)"

echo "Something is missing; updating apt's lists of packages"
# One broken source need not stop the rest: the install below fails if it matters.
as_root apt-get update -qq || true
add_llvm_packages
((${#missing[@]})) || exit 0
echo "Installing with apt-get: ${missing[*]}"
as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
