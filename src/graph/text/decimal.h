// Floats to and from decimal text. The host may have chosen a locale that writes "0,5";
// these functions ignore it.
#pragma once

#include "base/element/dtype.h"
#include "base/text.h"

// As strtod.
double decimal_read(const char *digits);

// Few digits, but enough to read back as the same value of the float `dtype`. The text never looks
// like an int: "1.", "1e-05", "-inf", "nan".
void decimal_print(Text *text, DType dtype, Scalar number);
