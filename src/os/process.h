// Small services of the system: a clock, random numbers, who is running, and the locale.
#pragma once

#include <locale.h>
#include <stdint.h>

// Seconds since some fixed moment. Setting the date does not move it.
double monotonic_seconds(void);

// Returns 0 or an errno.
int system_random(uint64_t *bits);

long process_number(void);
int64_t process_user(void);

typedef locale_t Locale;

// Switches this thread alone to the "C" locale, and returns the one to restore. NULL for want of
// memory.
Locale locale_enter_plain(void);
void locale_restore(Locale previous);
