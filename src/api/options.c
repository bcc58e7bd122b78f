// Options, as tenon.h sets them and as the environment does.
#include "api/api.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { EXACT_SHAPES = 2, PLAN_LIMIT = 512 };

const tenon_options DEFAULT_OPTIONS = {.fuse = true,
                                       .freeze = true,
                                       .device = NONE,
                                       .default_float = TENON_FLOAT32,
                                       .exact_shapes = NONE,
                                       .plan_limit = PLAN_LIMIT};

tenon_status tenon_options_create(tenon_options **options) {
    NOT_NULL(options);
    *options = malloc(sizeof **options);
    if (!*options)
        return set_out_of_memory(sizeof **options);
    **options = DEFAULT_OPTIONS;
    return TENON_OK;
}

void tenon_options_destroy(tenon_options *options) {
    free(options);
}

static Status set_count(int *count, int64_t value, int least, const char *what) {
    if (value < least)
        return set_error(TENON_ERROR_INVALID, "%s must be at least %d", what, least);
    *count = (int)min_int(value, INT32_MAX);
    return TENON_OK;
}

static Status set_precision(Modes *modes, int64_t precision) {
    enum { BOTH = TF32_MODES | BFLOAT16_MODES };
    static const Modes MODES[] = {[TENON_PRECISION_BY_MODES] = {0, 0},
                                  [TENON_PRECISION_HIGHEST] = {BOTH, 0},
                                  [TENON_PRECISION_HIGH] = {BOTH, TF32_MODES},
                                  [TENON_PRECISION_MEDIUM] = {BOTH, BOTH}};
    if (precision < 0 || precision >= COUNT_OF(MODES))
        return set_error(TENON_ERROR_INVALID, "Tenon has no precision number %" PRId64, precision);
    *modes = MODES[precision];
    return TENON_OK;
}

tenon_status tenon_options_set(tenon_options *options, tenon_option option, int64_t value) {
    NOT_NULL(options);
    switch (option) {
    case TENON_OPTION_STRICT: options->strict = value; return TENON_OK;
    case TENON_OPTION_FUSE: options->fuse = value; return TENON_OK;
    case TENON_OPTION_FREEZE: options->freeze = value; return TENON_OK;
    case TENON_OPTION_MAP_FILE: options->map_file = value; return TENON_OK;
    case TENON_OPTION_INTERPRET: options->interpret = value; return TENON_OK;
    case TENON_OPTION_EVAL: options->eval = value; return TENON_OK;
    case TENON_OPTION_DEVICE:
        if (!device_exists(value))
            return set_error(TENON_ERROR_UNSUPPORTED, "Tenon has no device number %" PRId64, value);
        options->device = (Device)value;
        return TENON_OK;
    case TENON_OPTION_DEFAULT_DTYPE:
        if (!dtype_exists(value) || !dtype_is_float((DType)value))
            return set_error(TENON_ERROR_INVALID, "the default dtype must be a floating point one");
        options->default_float = (DType)value;
        return TENON_OK;
    case TENON_OPTION_EXACT_SHAPES:
        return set_count(&options->exact_shapes, value, 0, "the number of exact shapes");
    case TENON_OPTION_PLAN_LIMIT:
        return set_count(&options->plan_limit, value, 1, "the plan limit");
    case TENON_OPTION_THREADS:
        return set_count(&options->threads, value, 0, "the number of threads");
    case TENON_OPTION_PRECISION: return set_precision(&options->modes, value);
    }
    return set_error(TENON_ERROR_UNSUPPORTED, "this version of Tenon has no option number %d",
                     (int)option);
}

void tenon_options_set_only_reads(tenon_options *options, tenon_reads_fn only_reads,
                                  void *context) {
    options->only_reads = only_reads;
    options->only_reads_context = context;
}

void tenon_options_set_allocator(tenon_options *options, tenon_allocate_fn allocate,
                                 void *context) {
    options->allocate_weights = allocate;
    options->weights_context = context;
}

static void read_exact_shapes(tenon_options *options) {
    const char *asked = getenv("TENON_EXACT_SHAPES");
    char *end = NULL;
    int64_t count = asked && *asked ? strtoll(asked, &end, 10) : EXACT_SHAPES;
    if ((end && *end) || tenon_options_set(options, TENON_OPTION_EXACT_SHAPES, count) != TENON_OK)
        fail(TENON_ERROR_INVALID, "TENON_EXACT_SHAPES is \"%s\", but must be 0, 1, 2, ...", asked);
}

void options_read_environment(tenon_options *options) {
    const char *target = getenv("TENON_TARGET");
    const char *cpu = getenv("TENON_CPU");
    if (target && *target && strcmp(target, "cpu") != 0 && strcmp(target, "interpreter") != 0)
        fail(TENON_ERROR_INVALID, "TENON_TARGET is \"%s\", but must be cpu or interpreter", target);
    if (cpu && *cpu && machine_named(cpu) != machine_native())
        fail(TENON_ERROR_INVALID, "TENON_CPU is \"%s\", which is not a level that this %s CPU runs",
             cpu, machine_native()->name);
    options->interpret |= target && !strcmp(target, "interpreter");
    if (options->exact_shapes == NONE)
        read_exact_shapes(options);
}
