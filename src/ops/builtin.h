// Operators that are plain C, for work whose size a plan should not depend on. The region ends at
// one, as it does at a host operator, and the function gets the values of the running call.
#ifndef TENON_OPS_BUILTIN_H
#define TENON_OPS_BUILTIN_H

#include "value/builder.h"

enum { MAX_BUILTIN_ARGUMENTS = 4 };

// The node has one output. The function reports errors with `fail`.
typedef struct BuiltinCall {
    const Datum *arguments[MAX_BUILTIN_ARGUMENTS]; // NULL after the last
    Datum *result;
    tenon_allocate_fn allocate;
    void *allocate_context;
} BuiltinCall;

// Gives up on lowering the operator, in favour of the function.
static inline _Noreturn void use_builtin(Builder *b, Builtin builtin, const char *reason) {
    b->builtin = builtin;
    unsupported("%s", reason);
}

// long_lists.c: `(list, dim=0)`
void builtin_cat(const BuiltinCall *call);
void builtin_stack(const BuiltinCall *call);

#endif
