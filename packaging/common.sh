# Sourced by the other scripts here: the architecture to build for, and where its tools are kept.
# shellcheck shell=bash disable=SC2034
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/common.sh"

: "${ARCH:=x86_64}" "${DOWNLOADS:=$BUILD/downloads}"
case $ARCH in
x86_64) CONDA_ARCH=64 DEBIAN_ARCH=amd64 ;;
aarch64) CONDA_ARCH=aarch64 DEBIAN_ARCH=arm64 ;;
*) echo "ARCH is '$ARCH', but it must be x86_64 or aarch64." >&2 && exit 2 ;;
esac

# The oldest C library that the packages run on.
GLIBC=2.28
PLATFORM=manylinux_${GLIBC/./_}_$ARCH

DOWNLOADS=$(realpath --canonicalize-missing "$DOWNLOADS")
TOOLS=$DOWNLOADS/python
COMPILER=$DOWNLOADS/$ARCH/compiler
DEBIAN=$DOWNLOADS/$ARCH/debian
WORK=$(realpath --canonicalize-missing "$BUILD/packaging/$ARCH")
PARTS=$WORK/parts

# For toolchain.cmake.
export TENON_TOOLCHAIN=$COMPILER/bin/$ARCH-conda-linux-gnu
export CMAKE_TOOLCHAIN_FILE=$PWD/packaging/toolchain.cmake

# fetch FOLDER FUNCTION ITEM... calls the function to fill the folder, unless it has these items
# already. The list is written last, so a download that was interrupted is tried again.
fetch() {
    local folder=$1 items="${*:3}"
    if [[ $(cat "$folder/fetched" 2>/dev/null) == "$items" ]]; then return; fi
    echo "Downloading into $folder: $items"
    rm -rf "$folder"
    mkdir -p "$(dirname "$folder")"
    "$2" "$folder" "${@:3}"
    echo "$items" >"$folder/fetched"
}

from_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "This needs micromamba on the PATH. It is a single file, which is described at" \
            "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

from_pypi() {
    "$PYTHON" -m venv "$1"
    "$1/bin/pip" install --quiet "${@:2}"
}

# Unpacks packages of Debian 12, whatever this machine's release and architecture, and installs
# none. An item source:NAME is unpacked as source code, into src.
from_debian() (
    mkdir -p "$1/src" "$1/apt/lists/partial"
    cd "$1/apt"
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
    if [[ -z $mirror ]]; then
        echo "apt knows no mirror of Debian. Run apt-get update, or set DEBIAN_MIRROR." >&2
        exit 1
    fi
    for kind in deb deb-src; do
        echo "$kind [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
            "$mirror bookworm main"
    done >sources.list
    apt=(apt-get -qq -o "APT::Architecture=$DEBIAN_ARCH" -o "APT::Architectures=$DEBIAN_ARCH"
        -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)" -o "Dir::Cache=$PWD"
        -o "Dir::State::Lists=$PWD/lists" -o Dir::State::Status=/dev/null
        -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null)
    "${apt[@]}" update
    for item in "${@:2}"; do
        case $item in
        source:*) (cd ../src && "${apt[@]}" source "${item#source:}" >/dev/null) ;;
        *) "${apt[@]}" download "$item" ;;
        esac
    done
    for package in *.deb; do dpkg-deb --extract "$package" ..; done
    rm -r "$1/apt"
)
