// `tenon run`: runs a model once, then summarises its results or saves them.
//
// Results are numbered in the order in which they are returned, with tuples, lists and dicts
// opened, so that `return (%a, %b)` and a returned tuple of the two give the same files. A key
// comes from the model, so it is only ever printed, and is no part of a file's name.
#include "commands/commands.h"
#include "errors.h"
#include "inputs/inputs.h"
#include "program.h"
#include "progress.h"
#include "system.h"
#include "text.h"
#include "values.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

// Scripted code can nest lists without end.
enum { ELEMENTS_SHOWN = 8, DEEPEST_RESULT = 1000 };

// Where a value is among the results.
typedef struct Place {
    const struct Place *outer; // NULL for the whole result
    size_t index;
    const tenon_value *key; // or NULL
    int depth;
    const char *name; // of an ONNX file's output, or NULL
} Place;

typedef struct Destination {
    const char *directory; // NULL for summaries
    size_t next;           // the number of the next result
} Destination;

static void print_element(const tenon_value *tensor, size_t position) {
    if (tensor_is_complex(tensor))
        printf("%.7g%+.7gj", tensor_number(tensor, 2 * position),
               tensor_number(tensor, 2 * position + 1));
    else if (tensor_is_floating(tensor))
        printf("%.7g", tensor_number(tensor, position));
    else if (tenon_value_dtype(tensor) == TENON_BOOL)
        fputs(tensor_integer(tensor, position) ? "true" : "false", stdout);
    else
        printf("%" PRId64, tensor_integer(tensor, position));
}

// Complex numbers have no order, so their statistics are those of their magnitudes.
static double ordered_element(const tenon_value *tensor, size_t position) {
    return tensor_is_complex(tensor)
               ? hypot(tensor_number(tensor, 2 * position), tensor_number(tensor, 2 * position + 1))
               : tensor_number(tensor, position);
}

// NaNs are counted apart, because one would otherwise hide all the rest.
static void print_statistics(const tenon_value *tensor) {
    size_t count = tenon_value_count(tensor);
    size_t nans = 0;
    double lowest = INFINITY;
    double highest = -INFINITY;
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        double number = ordered_element(tensor, i);
        nans += isnan(number) != 0;
        lowest = fmin(lowest, number);
        highest = fmax(highest, number);
        sum += isnan(number) ? 0 : number;
    }
    if (nans < count)
        printf("%s  min %.7g  max %.7g  mean %.7g",
               tensor_is_complex(tensor) ? "  magnitudes:" : "", lowest, highest,
               sum / (double)(count - nans));
    if (nans)
        printf("  %zu NaN", nans);
}

static void print_contents(const tenon_value *tensor) {
    size_t count = tenon_value_count(tensor);
    if (count > ELEMENTS_SHOWN)
        print_statistics(tensor);
    size_t shown = count < ELEMENTS_SHOWN ? count : ELEMENTS_SHOWN;
    for (size_t i = 0; i < shown; i++) {
        fputs(i ? " " : "\n   ", stdout);
        print_element(tensor, i);
    }
    if (count > ELEMENTS_SHOWN)
        fputs(" ...", stdout);
}

// Such a list, a shape for instance, is one result rather than one for each number.
static bool is_list_of_numbers(const tenon_value *value) {
    if (tenon_value_kind(value) != TENON_KIND_LIST || tenon_value_count(value) == 0)
        return false;
    const tenon_value *first = tenon_value_item(value, 0);
    for (size_t i = 1; i < tenon_value_count(value); i++)
        if (tenon_value_kind(tenon_value_item(value, i)) != tenon_value_kind(first))
            return false;
    return is_number(first);
}

// A number becomes a 0-dim array, and a list of them a 1-dim one, as with numpy.array.
static void save_numbers(const tenon_value *value, const char *path) {
    bool is_list = tenon_value_kind(value) == TENON_KIND_LIST;
    int64_t count = is_list ? (int64_t)tenon_value_count(value) : 1;
    tenon_kind kind = tenon_value_kind(is_list ? tenon_value_item(value, 0) : value);
    static const tenon_dtype DTYPES[] = {[TENON_KIND_BOOL] = TENON_BOOL,
                                         [TENON_KIND_INT] = TENON_INT64,
                                         [TENON_KIND_FLOAT] = TENON_FLOAT64,
                                         [TENON_KIND_COMPLEX] = TENON_COMPLEX128};
    tenon_value *array = value_new();
    check(tenon_value_set_empty(array, DTYPES[kind], is_list ? 1 : 0, &count, NULL));
    void *data = tenon_value_data(array);
    for (size_t i = 0; i < (size_t)count; i++) {
        const tenon_value *number = is_list ? tenon_value_item(value, i) : value;
        if (kind == TENON_KIND_COMPLEX)
            for (size_t part = 0; part < 2; part++)
                ((double *)data)[2 * i + part] = tenon_value_float(tenon_value_item(number, part));
        else if (kind == TENON_KIND_FLOAT)
            ((double *)data)[i] = tenon_value_float(number);
        else if (kind == TENON_KIND_INT)
            ((int64_t *)data)[i] = tenon_value_int(number);
        else
            ((bool *)data)[i] = tenon_value_bool(number);
    }
    check(tenon_value_save_npy(array, path));
    tenon_value_destroy(array);
}

static void print_place(const Place *place) {
    if (place->name || !place->outer) {
        print_escaped("%s", place->name ? place->name : "result");
        return;
    }
    print_place(place->outer);
    putchar('[');
    if (place->key)
        value_print(place->key);
    else
        printf("%zu", place->index);
    putchar(']');
}

// If the results are a flat tuple, as they usually are, a result's number is enough to identify it.
// Otherwise its place is added, as in `is result[1]["logits"]`.
static void print_heading(const tenon_value *value, const Place *place, size_t number) {
    value_print(value);
    bool is_named = place->name || (place->outer && place->outer->name);
    if (is_named || place->key || place->depth > 1 || (place->outer && place->index != number)) {
        fputs(" is ", stdout);
        print_place(place);
    }
}

static void summarise(const tenon_value *value, const Place *place, size_t number) {
    printf("%zu: ", number);
    print_heading(value, place, number);
    if (tenon_value_kind(value) == TENON_KIND_TENSOR) {
        tenon_value *tensor = tensor_on_cpu(value);
        print_contents(tensor);
        tenon_value_destroy(tensor);
    }
    putchar('\n');
}

static void save(const tenon_value *value, const Place *place, const char *directory,
                 size_t number) {
    char path[FILENAME_MAX];
    const char *slash = directory[strlen(directory) - 1] == '/' ? "" : "/";
    if (snprintf(path, sizeof path, "%s%s%zu.npy", directory, slash, number) >= (int)sizeof path)
        die("%s: %s", directory, strerror(ENAMETOOLONG));
    if (tenon_value_kind(value) == TENON_KIND_TENSOR) {
        tenon_value *tensor = tensor_on_cpu(value);
        check(tenon_value_save_npy(tensor, path));
        tenon_value_destroy(tensor);
    } else {
        save_numbers(value, path);
    }
    printf("%s: ", path);
    print_heading(value, place, number);
    putchar('\n');
}

// None and strings have no .npy form. They are printed, and keep their number, so that the names of
// the other files do not depend on whether an optional result is there.
static void deliver(Destination *destination, const tenon_value *value, const Place *place) {
    if (place->depth > DEEPEST_RESULT)
        die("the results nest more than %d deep", DEEPEST_RESULT);
    tenon_kind kind = tenon_value_kind(value);
    bool has_items = kind == TENON_KIND_LIST || kind == TENON_KIND_TUPLE || kind == TENON_KIND_DICT;
    bool is_array = kind == TENON_KIND_TENSOR || is_number(value) || is_list_of_numbers(value);
    if (has_items && !is_array)
        for (size_t i = 0; i < tenon_value_count(value); i++)
            deliver(destination, tenon_value_item(value, i),
                    &(Place){place, i, tenon_value_key(value, i), place->depth + 1, NULL});
    else if (destination->directory && is_array)
        save(value, place, destination->directory, destination->next++);
    else
        summarise(value, place, destination->next++);
}

static tenon_status run(void *program, const tenon_value *inputs) {
    program_bind(program, inputs);
    progress_begin("compiling and running", 1);
    tenon_status status = when_finished(tenon_instance_run(((Program *)program)->instance));
    progress_end();
    return status;
}

void command_run(const Request *request) {
    if (request->output && !request->output[0])
        die_of_usage("--output needs the name of a directory");
    Program program = program_open(request, requested_mode(request));
    tenon_value_destroy(inputs_try(&program, MISSING_IS_REFUSED, run, &program));
    if (request->output)
        make_directories(request->output);
    Destination destination = {request->output, 0};
    size_t count = tenon_model_output_count(program.model);
    Place whole = {0};
    for (size_t i = 0; i < count; i++) {
        Place place = count == 1 ? whole : (Place){&whole, i, .depth = 1};
        if (text_after(tenon_model_format(program.model), "ONNX"))
            place.name = tenon_port_name(tenon_model_output_port(program.model, i));
        deliver(&destination, tenon_instance_result(program.instance, i), &place);
    }
    program_close(&program);
}
