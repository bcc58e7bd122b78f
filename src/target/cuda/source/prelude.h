// The functions that every generated kernel starts with.
#pragma once

#include "target/cuda/source/scheme.h"

void write_prelude(Text *text, const Scheme *scheme);
