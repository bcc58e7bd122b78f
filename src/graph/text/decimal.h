// Floats to and from decimal text. The host may have chosen a locale that writes "0,5";
// these functions ignore it.
#ifndef TENON_GRAPH_DECIMAL_H
#define TENON_GRAPH_DECIMAL_H

#include "base/element/dtype.h"
#include "base/text.h"

// As strtod.
double decimal_read(const char *digits);

// Few digits, but enough to read back as the same value of the float `dtype`. The text never looks
// like an int: "1.", "1e-05", "-inf", "nan".
void decimal_print(Text *text, DType dtype, Scalar number);

#endif
