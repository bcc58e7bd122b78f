// The clock and the locale.
#pragma once

#include <locale.h>

// Seconds since some fixed moment. Setting the date does not move it.
double monotonic_seconds(void);

typedef locale_t Locale;

// Switches this thread alone to the "C" locale, and returns the one to restore. NULL for want of
// memory.
Locale locale_enter_plain(void);
void locale_restore(Locale previous);
