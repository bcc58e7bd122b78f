// What the command line asks for.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The values of a flag that may be repeated.
typedef struct Words {
    const char **items;
    size_t count;
} Words;

// A method, and its arguments as they were written.
typedef struct Call {
    const char *method;
    Words inputs;
} Call;

// Strings point into argv. What was not given is zero.
typedef struct Request {
    const char *file;
    Call *calls; // one, and one more for each --and
    size_t call_count;
    const char *output;
    bool strict;
    bool no_fuse;
    bool no_freeze;
    bool mmap;
    bool eval;
    const char *device;
    const char *precision;
    int threads;
    const char *bundle;
    int exact_shapes; // -1 if it was not given
    Words cpus;
    bool kernels;
    bool code;
    bool picture;
    int rounds;
    const char *pattern;
    const char *replacement;
    Words constants;
    bool help;
} Request;

// words[0] is the command's name. Dies at a flag that the command does not take. Call it only once.
const Request *request_parse(int count, char **words);
