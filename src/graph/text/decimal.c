// The C library does the conversions, while this thread alone is switched to the "C" locale.
#include "graph/text/decimal.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Returns the locale to restore. Nothing may fail until it is restored.
static locale_t enter_plain_locale(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        fail(TENON_ERROR_MEMORY, "out of memory: cannot create the C locale");
    return uselocale(plain);
}

static void restore_locale(locale_t previous) {
    freelocale(uselocale(previous));
}

double decimal_read(const char *digits) {
    locale_t previous = enter_plain_locale();
    double number = strtod(digits, NULL);
    restore_locale(previous);
    return number;
}

void decimal_print(Text *text, DType dtype, Scalar number) {
    double wide = scalar_to_double(dtype, number);
    char digits[40];
    locale_t previous = enter_plain_locale();
    // %g drops trailing zeros, so there is no need to try fewer digits than always survive.
    for (int precision = dtype == TENON_FLOAT64 ? DBL_DIG : FLT_DIG;; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, wide);
        if (precision == DBL_DECIMAL_DIG ||
            scalar_from_double(dtype, strtod(digits, NULL)).bits == number.bits)
            break;
    }
    restore_locale(previous);
    text_print(text, "%s%s", digits, isfinite(wide) && !strpbrk(digits, ".e") ? "." : "");
}
