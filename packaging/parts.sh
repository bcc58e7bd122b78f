#!/usr/bin/env bash
# Gathers what a self-contained package is made with, beyond Tenon's own source, in $PARTS:
#
#     include/, lib/    the static libraries that read model files
#     generator/        libtenon-llvm.so
#     licences/         of all those
#
# The compiler and an old glibc are conda-forge's. The libraries are Debian's, which has them static
# for both architectures. A static library names no version of glibc, so it links with the old one.
# shellcheck source=packaging/common.sh
source "$(dirname "$0")/common.sh"

if [[ $(uname -m) != x86_64 ]]; then
    echo "The packages for both architectures are built on x86-64." >&2
    exit 1
fi

# Its own specs would write this folder into every program, as a place to search for libraries.
compiler_from_conda() {
    from_conda "$@"
    rm "$1"/lib/gcc/*/*/specs
}

fetch "$COMPILER" compiler_from_conda "gxx_impl_linux-$CONDA_ARCH=14.3.0" \
    "sysroot_linux-$CONDA_ARCH=$GLIBC"
# Debian's own revisions are left open, since it withdraws one as soon as it has mended it.
fetch "$DEBIAN" from_debian 'llvm-19-dev=1:19.1.7-*' 'libzstd-dev=1.5.4+*' \
    'libminizip-dev=1.1-*' 'zlib1g-dev=1:1.2.13.*' 'libdeflate-dev=1.14-*' \
    'libnanopb-dev=0.4.7-*' 'libxxhash-dev=0.8.1-*' 'libpython3.11-dev=3.11.2-*' source:jansson
fetch "$TOOLS" from_pypi "$(grep '^scikit-build-core==' requirements-dev.txt)" auditwheel==6.8.2

# build SOURCE DIRECTORY [CMAKE_FLAG...]
build() {
    cmake -S "$1" -B "$2" -G Ninja --log-level ERROR "${@:3}" >/dev/null
    cmake --build "$2"
}

mkdir -p "$PARTS"/{include,lib,licences}
libraries=$DEBIAN/usr/lib/$ARCH-linux-gnu
cp --archive "$libraries"/lib{minizip,z,deflate,protobuf-nanopb}.a "$PARTS/lib"
cp --archive "$DEBIAN"/usr/include/{minizip,z{lib,conf}.h,libdeflate.h,pb*.h,xxhash.h} \
    "$DEBIAN/usr/include/$ARCH-linux-gnu" "$PARTS/include"

# Debian's static Jansson is not position-independent enough for a shared library.
build "$DEBIAN/src/jansson-2.14" "$WORK/jansson" -Wno-deprecated \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DJANSSON_BUILD_DOCS=OFF \
    -DJANSSON_EXAMPLES=OFF -DJANSSON_WITHOUT_TESTS=ON -DCMAKE_C_FLAGS=-w
cp --archive "$WORK/jansson/lib/libjansson.a" "$PARTS/lib"
cp --archive "$WORK"/jansson/include/jansson*.h "$PARTS/include"

build packaging/generator "$PARTS/generator" "-DDEBIAN=$DEBIAN" "-DTENON_WERROR=$WERROR"

for entry in LLVM:llvm-19 zstd:libzstd minizip:libminizip zlib:zlib1g libdeflate:libdeflate \
    nanopb:libnanopb xxHash:libxxhash; do
    cp "$DEBIAN/usr/share/doc/${entry#*:}-dev/copyright" "$PARTS/licences/LICENSE.${entry%:*}"
done
cp "$DEBIAN/src/jansson-2.14/debian/copyright" "$PARTS/licences/LICENSE.Jansson"
# For libstdc++ and libgcc.
cp "$COMPILER/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION" "$PARTS/licences/LICENSE.GCC-runtime"
