// Makes the values of a call's inputs: those that were given, defaults, and made-up ones.
#include "inputs/inputs.h"

#include "errors.h"
#include "inputs/fit.h"
#include "inputs/match.h"
#include "inputs/notation.h"
#include "ports.h"
#include "text.h"
#include "values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The ranges of made-up integers, tried in order. Those of the first are safe as divisors, and as
// indices into all but the shortest dimensions. Zero, the last, is an index into any.
static const Integers INTEGERS[] = {{1, 3}, {0, 1}, {0, 0}};

// ---- Making up ----

static void fill_in_tensors(Reader *reader, tenon_value *value, const tenon_value *outline) {
    if (tenon_value_kind(outline) == TENON_KIND_TENSOR)
        make_up_tensor(reader, value, tenon_value_dtype(outline), tenon_value_rank(outline),
                       tenon_value_sizes(outline));
    else
        value_copy_outside(value, outline);
    for (size_t i = 0; tenon_value_item(outline, i); i++)
        fill_in_tensors(reader, tenon_value_item(value, i), tenon_value_item(outline, i));
}

// An open size becomes 1, or the lowest that is allowed if that is more.
static bool make_up_for_shape(Reader *reader, tenon_value *value, const tenon_port *port) {
    tenon_dtype dtype;
    int rank = tenon_port_rank(port);
    if (tenon_port_kind(port) != TENON_KIND_TENSOR || rank < 0 || !tenon_port_dtype(port, &dtype))
        return false;
    int64_t *sizes = resize(NULL, (size_t)rank, sizeof *sizes);
    for (int d = 0; d < rank; d++) {
        bool is_open = tenon_port_size(port, d) < 0;
        int64_t least = tenon_port_least_size(port, d) ? tenon_port_least_size(port, d) : 1;
        sizes[d] = is_open ? least : tenon_port_size(port, d);
        reader->chose_sizes |= is_open;
    }
    make_up_tensor(reader, value, dtype, rank, sizes);
    free(sizes);
    return true;
}

static void make_up(Reader *reader, tenon_value *value, const tenon_port *port) {
    const char *type = reader->type;
    if (make_up_for_shape(reader, value, port))
        return;
    if (equal(type, "float") || equal(type, "Scalar"))
        tenon_value_set_float(value, 0.5);
    else if (equal(type, "complex"))
        check(tenon_value_set_complex(value, 0.5, 0.5));
    else if (equal(type, "int"))
        tenon_value_set_int(value, 1);
    else if (equal(type, "bool"))
        tenon_value_set_bool(value, true);
    else if (*type && type[strlen(type) - 1] == '?')
        tenon_value_set_none(value);
    else
        die("cannot make up input '%s', because its type, %s, gives no example; give each input "
            "with --input, such as --input f32:4x8",
            reader->name, type);
}

// ---- Collecting ----

// The instance makes the containers around a place. The reader learns whose place it is.
static tenon_value *place_for(const Program *program, Target target, Reader *reader) {
    const tenon_port *port = tenon_model_input_port(program->model, target.first);
    size_t input = tenon_port_position(port);
    reader->name =
        target.count > 1 ? tenon_model_input_name(program->model, input) : tenon_port_name(port);
    reader->type = type_of_target(program->model, target);
    tenon_value *place = target.is_whole ? tenon_instance_argument(program->instance, input)
                                         : tenon_instance_input(program->instance, reader->name);
    if (!place)
        die("%s", tenon_last_error());
    return place;
}

static void set_given(const Program *program, Given given, Reader *reader) {
    tenon_value *place = place_for(program, given.target, reader);
    if (given.text)
        read_value(reader, place, given.text);
    else
        check(tenon_value_copy(place, given.value, TENON_CPU));
    if (given.target.count == 1)
        fit_to_port(place, tenon_model_input_port(program->model, given.target.first));
    else if (!tenon_value_item(place, 0))
        die("input '%s' is a container, so give its items in brackets, by name or in one file; "
            "%s takes:%s",
            reader->name, program->path, list_inputs(program->model));
}

// Starts an input from its default, or if it may be made up, from the file's example. Gives whether
// it has a value then.
static bool start_input(const Program *program, size_t input, bool makes_up, Reader *reader) {
    tenon_value *place = place_for(program, ports_of_input(program->model, input), reader);
    const tenon_value *standard = tenon_model_input_default(program->model, input);
    const tenon_value *outline = tenon_model_input_outline(program->model, input);
    if (standard)
        check(tenon_value_copy(place, standard, TENON_CPU));
    else if (makes_up && outline)
        fill_in_tensors(reader, place, outline);
    else
        tenon_value_set_none(place);
    return standard || (makes_up && outline);
}

static void set_input(const Matching *matching, size_t input, bool makes_up, Reader *reader) {
    const Program *program = matching->program;
    Target all = ports_of_input(program->model, input);
    if (matching->given[all.first].target.is_whole) {
        set_given(program, matching->given[all.first], reader);
        return;
    }
    bool has_value = start_input(program, input, makes_up, reader);
    for (size_t i = all.first; i < all.first + all.count; i++) {
        const tenon_port *port = tenon_model_input_port(program->model, i);
        Target one = {i, 1, false};
        if (matching->given[i].target.count)
            set_given(program, matching->given[i], reader);
        else if (has_value)
            continue;
        else if (tenon_port_default(port))
            check(tenon_value_copy(place_for(program, one, reader), tenon_port_default(port),
                                   TENON_CPU));
        else if (makes_up)
            make_up(reader, place_for(program, one, reader), port);
        else
            refuse_missing(matching, port);
    }
}

// Makes a tuple of all the inputs.
static tenon_value *collect(const Program *program, Missing missing, Reader *reader) {
    size_t count = tenon_model_input_count(program->model);
    Matching matching = match_inputs(program);
    bool makes_up = matching.is_all_by_name && missing == MISSING_IS_MADE_UP;
    tenon_value *inputs = value_new();
    check(tenon_value_set_tuple(inputs, count));
    for (size_t i = 0; i < count; i++) {
        set_input(&matching, i, makes_up, reader);
        tenon_value_assign(tenon_value_item(inputs, i),
                           tenon_instance_argument(program->instance, i));
    }
    matching_free(&matching);
    return inputs;
}

static void inputs_print(const Program *program, const char *heading, const tenon_value *inputs,
                         const Reader *reader) {
    printf("%s%s:%s", program->remark, heading, tenon_value_count(inputs) ? "" : " none");
    for (size_t i = 0; i < tenon_value_count(inputs); i++) {
        print_escaped("%s %s = ", i ? "," : "", tenon_model_input_name(program->model, i));
        value_print(tenon_value_item(inputs, i));
    }
    putchar('\n');
    if (reader->chose_sizes)
        warn("the file leaves sizes open, so the smallest were taken; choose others with --input, "
             "such as --input f32:4x8");
}

// ---- Trying ----

static Reader reader_for(Integers integers, Ranges *ranges) {
    return (Reader){.seed = {1, 2, 3}, .integers = integers, .ranges = ranges};
}

// Runs the trial with each range of INTEGERS in turn, until it succeeds. With ranges of sizes there
// are many trials, so nothing is printed about each.
static Outcome try_integers(Program *program, Missing missing, Ranges *ranges, Trial trial,
                            void *context) {
    Outcome failure = {0};
    for (size_t i = 0; i < sizeof INTEGERS / sizeof *INTEGERS; i++) {
        Reader reader = reader_for(INTEGERS[i], ranges);
        tenon_value *inputs = collect(program, missing, &reader);
        if (i == 0 && missing == MISSING_IS_MADE_UP && !ranges)
            inputs_print(program, "inputs", inputs, &reader);
        tenon_status status = trial(context, inputs);
        if (status == TENON_OK) {
            if (i > 0 && !ranges)
                warn("made-up integers are at most %d, because the model refused larger ones",
                     INTEGERS[i].last);
            free(failure.error);
            return (Outcome){TENON_OK, .inputs = inputs};
        }
        // The first error is normally the one to show. But `compile` skips sizes that the model
        // refuses, so a later failure of another kind must replace it, or it would be skipped too.
        bool may_be_integers = status == TENON_ERROR_INDEX || status == TENON_ERROR_INVALID;
        if (i == 0 || (ranges && !may_be_integers)) {
            free(failure.error);
            failure = (Outcome){status, .error = copy_text(tenon_last_error())};
        }
        tenon_value_destroy(inputs);
        if (!reader.made_up_integers || !may_be_integers)
            break;
        program_restore_state(program);
    }
    return failure;
}

tenon_value *inputs_try(Program *program, Missing missing, Trial trial, void *context) {
    Outcome outcome = try_integers(program, missing, NULL, trial, context);
    if (outcome.status != TENON_OK)
        die("%s", outcome.error);
    return outcome.inputs;
}

bool inputs_are_known(const tenon_model *model) {
    for (size_t i = 0; i < tenon_model_input_count(model); i++) {
        tenon_dtype dtype;
        const int64_t *sizes;
        if (!tenon_model_input_default(model, i) && !tenon_model_input_outline(model, i) &&
            tenon_model_input_example(model, i, &dtype, &sizes) < 0 &&
            !equal(tenon_model_input_type(model, i), "float"))
            return false;
    }
    return true;
}

bool inputs_have_shapes(const tenon_model *model) {
    const tenon_port *port;
    for (size_t i = 0; (port = tenon_model_input_port(model, i)); i++)
        if (!tenon_port_default(port) &&
            (tenon_port_kind(port) != TENON_KIND_TENSOR || tenon_port_rank(port) < 0))
            return false;
    return true;
}

tenon_value *inputs_choose(const Program *program, const char *heading) {
    Reader reader = reader_for(INTEGERS[0], NULL);
    tenon_value *inputs = collect(program, MISSING_IS_MADE_UP, &reader);
    inputs_print(program, heading, inputs, &reader);
    return inputs;
}

Ranges inputs_find_ranges(const Program *program) {
    Ranges ranges = {0};
    Reader reader = reader_for(INTEGERS[0], &ranges);
    tenon_value *inputs = collect(program, MISSING_IS_MADE_UP, &reader);
    if (!ranges.count)
        inputs_print(program, "inputs", inputs, &reader);
    tenon_value_destroy(inputs);
    return ranges;
}

Outcome inputs_try_sizes(Program *program, Ranges *ranges, Trial trial, void *context) {
    return try_integers(program, MISSING_IS_MADE_UP, ranges, trial, context);
}
