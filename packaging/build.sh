#!/usr/bin/env bash
# Builds a self-contained package in dist/, for ARCH:  packaging/build.sh wheel|archive
#
# Both are built from the sdist, which shows that it is complete.
# shellcheck source=packaging/common.sh
source "$(dirname "$0")/common.sh"

packaging/parts.sh

mkdir -p dist
sdist=$("$TOOLS/bin/python" -c 'import scikit_build_core.build as b; print(b.build_sdist("dist"))' |
    tail -n 1)
version=${sdist#*-} version=${version%.tar.gz}
rm -rf "${WORK:?}/$1"
mkdir "$WORK/$1"
tar --extract --file "dist/$sdist" --directory "$WORK/$1" --strip-components 1
dist=$PWD/dist
cd "$WORK/$1"

build_wheel() {
    package=$dist/tenon_jit-$version-cp311-abi3-$PLATFORM.whl
    "$TOOLS/bin/pip" wheel --quiet --no-build-isolation --no-deps --no-cache-dir \
        --wheel-dir "$dist" --config-settings build-dir=build \
        --config-settings "wheel.tags=cp311-abi3-$PLATFORM" \
        --config-settings "cmake.define.TENON_WERROR=$WERROR" \
        --config-settings "cmake.define.TENON_PARTS=$PARTS" \
        --config-settings "cmake.define.Python_INCLUDE_DIR=$DEBIAN/usr/include/python3.11" .
}

build_archive() {
    local name=tenon-$version-linux-$ARCH
    package=$dist/$name.tar.gz
    cmake -B build -G Ninja "-DTENON_WERROR=$WERROR" "-DTENON_PARTS=$PARTS" \
        -DCMAKE_INSTALL_LIBDIR=lib >/dev/null
    cmake --build build --target tenon tenon_shared tenon_static
    cmake --install build --strip --prefix "$name" >/dev/null
    tar --create --gzip --file "$package" --owner 0 --group 0 --sort name "$name"
}

echo "Building the $1 for $ARCH"
"build_$1"
du --human-readable --apparent-size "$package"
