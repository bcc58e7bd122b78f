// For a function that must be compiled anew in each caller: for a constant that it is given, such
// as a dtype or the length of its loops, or for that caller's vector instructions.
#pragma once

#define INLINED static inline __attribute__((always_inline))
