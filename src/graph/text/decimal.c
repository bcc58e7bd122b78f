// The C library does the conversions, while this thread alone is switched to the "C" locale.
#include "graph/text/decimal.h"

#include "os/process.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Returns the locale to restore. Nothing may fail until it is restored.
static Locale enter_plain_locale(void) {
    Locale previous = locale_enter_plain();
    if (!previous)
        fail(TENON_ERROR_MEMORY, "out of memory: cannot create the C locale");
    return previous;
}

double decimal_read(const char *digits) {
    Locale previous = enter_plain_locale();
    double number = strtod(digits, NULL);
    locale_restore(previous);
    return number;
}

void decimal_print(Text *text, DType dtype, Scalar number) {
    double wide = scalar_to_double(dtype, number);
    char digits[40];
    Locale previous = enter_plain_locale();
    // %g drops trailing zeros, so there is no need to try fewer digits than always survive.
    for (int precision = dtype == TENON_FLOAT64 ? DBL_DIG : FLT_DIG;; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, wide);
        if (precision == DBL_DECIMAL_DIG ||
            scalar_from_double(dtype, strtod(digits, NULL)).bits == number.bits)
            break;
    }
    locale_restore(previous);
    text_print(text, "%s%s", digits, isfinite(wide) && !strpbrk(digits, ".e") ? "." : "");
}
