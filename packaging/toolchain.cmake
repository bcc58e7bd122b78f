# Compiles with the GCC that parts.sh downloads, whose headers and libraries are an old glibc's.
# TENON_TOOLCHAIN is the path of its programs, up to the last dash: .../aarch64-conda-linux-gnu.
set(CMAKE_SYSTEM_NAME Linux)
string(REGEX REPLACE ".*/([^-]+)[^/]*$" "\\1" CMAKE_SYSTEM_PROCESSOR "$ENV{TENON_TOOLCHAIN}")
set(CMAKE_C_COMPILER "$ENV{TENON_TOOLCHAIN}-gcc")
set(CMAKE_CXX_COMPILER "$ENV{TENON_TOOLCHAIN}-g++")
