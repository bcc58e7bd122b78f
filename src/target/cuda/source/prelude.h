// The functions that every generated kernel starts with.
#ifndef TENON_TARGET_CUDA_SOURCE_PRELUDE_H
#define TENON_TARGET_CUDA_SOURCE_PRELUDE_H

#include "target/cuda/source/scheme.h"

void write_prelude(Text *text, const Scheme *scheme);

#endif
