// Matches each --input to an input of the model, by position or by name, and fills in the rest.
#include "inputs/inputs.h"

#include "errors.h"
#include "inputs/notation.h"
#include "ports.h"
#include "system.h"
#include "text.h"
#include "values.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The ranges of made-up integers, tried in order. Those of the first are safe as divisors, and as
// indices into all but the shortest dimensions. Zero, the last, is an index into any.
static const Integers INTEGERS[] = {{1, 3}, {0, 1}, {0, 0}};

// ---- Matching ----

static const char *list_inputs(const tenon_model *model) {
    char *names = copy_text("");
    for (size_t i = 0; tenon_model_input_port(model, i); i++) {
        text_append(&names, "\n  ");
        describe_port(&names, tenon_model_input_port(model, i));
    }
    return names;
}

static _Noreturn void refuse_count(const Program *program) {
    size_t wanted = tenon_model_input_count(program->model);
    size_t given = program->call->inputs.count;
    die("%s takes %zu input%s, but --input was given %zu time%s%s", program->path, wanted,
        plural(wanted), given, plural(given), list_inputs(program->model));
}

// The length of NAME in "NAME=VALUE", or 0. If a file has that whole name, the word means the file.
// An ONNX file's names may hold any character.
static size_t name_length(const tenon_model *model, const char *word) {
    size_t length = 0;
    for (size_t i = 0; i < tenon_model_input_count(model); i++) {
        const char *known = tenon_model_input_name(model, i);
        if (!strncmp(word, known, strlen(known)) && word[strlen(known)] == '=')
            length = strlen(known);
    }
    for (unsigned char next; (next = (unsigned char)word[length]); length++)
        if (next < 0x80 && !isalnum(next) && !strchr("_.-", next))
            break;
    return word[length] == '=' && !file_exists(word) ? length : 0;
}

// "x" also names %x.1, where there is no %x. Gives the count of inputs if none has the name.
static size_t find_input(const tenon_model *model, const char *name, size_t length) {
    size_t count = tenon_model_input_count(model);
    size_t found = count;
    if (!length)
        return count;
    for (size_t i = 0; i < count; i++) {
        const char *known = tenon_model_input_name(model, i);
        if (strncmp(known, name, length) == 0 &&
            (!known[length] || (known[length] == '.' && found == count)))
            found = i;
    }
    return found;
}

// Sets the text of each input that was given. Gives the number that were given by position.
static size_t match(const Program *program, const char **texts) {
    const tenon_model *model = program->model;
    size_t count = tenon_model_input_count(model);
    size_t next = 0;
    for (size_t i = 0; i < program->call->inputs.count; i++) {
        const char *word = program->call->inputs.items[i];
        size_t length = name_length(model, word);
        size_t input = find_input(model, word, length);
        bool is_named = input < count;
        if (!is_named && length &&
            !(next < count && wants_strings(tenon_model_input_type(model, next))))
            die("%s has no input called '%.*s'; it takes:%s", program->path, (int)length, word,
                list_inputs(model));
        input = is_named ? input : next++;
        if (input >= count)
            refuse_count(program);
        if (texts[input])
            die("input %%%s was given twice", tenon_model_input_name(model, input));
        texts[input] = is_named ? word + length + 1 : word;
    }
    return next;
}

// ---- Filling in ----

static void fill_in_tensors(Reader *reader, tenon_value *value, const tenon_value *outline) {
    if (tenon_value_kind(outline) == TENON_KIND_TENSOR)
        make_up_tensor(reader, value, tenon_value_dtype(outline), tenon_value_rank(outline),
                       tenon_value_sizes(outline));
    else
        value_copy_outside(value, outline);
    for (size_t i = 0; tenon_value_item(outline, i); i++)
        fill_in_tensors(reader, tenon_value_item(value, i), tenon_value_item(outline, i));
}

static void make_up_input(Reader *reader, tenon_value *value, const tenon_model *model,
                          size_t input) {
    tenon_dtype dtype;
    const int64_t *sizes;
    int rank = tenon_model_input_example(model, input, &dtype, &sizes);
    if (tenon_model_input_outline(model, input))
        fill_in_tensors(reader, value, tenon_model_input_outline(model, input));
    else if (rank >= 0)
        make_up_tensor(reader, value, dtype, rank, sizes);
    else if (equal(reader->type, "float") || equal(reader->type, "Scalar"))
        tenon_value_set_float(value, 0.5);
    else if (equal(reader->type, "complex"))
        check(tenon_value_set_complex(value, 0.5, 0.5));
    else if (equal(reader->type, "int"))
        tenon_value_set_int(value, 1);
    else if (equal(reader->type, "bool"))
        tenon_value_set_bool(value, true);
    else if (reader->type[strlen(reader->type) - 1] == '?')
        tenon_value_set_none(value);
    else if (!strncmp(tenon_model_format(model), "ONNX", strlen("ONNX")))
        die("cannot make up input '%s', because the file leaves sizes open; give each input with "
            "--input, such as --input f32:4x8. It takes:%s",
            reader->name, list_inputs(model));
    else
        die("cannot make up input %%%s, because its type, %s, gives no example; give each input "
            "with --input, such as --input f32:4x8",
            reader->name, reader->type);
}

// Makes a tuple of all the inputs. Missing ones are made up only if none was given by position,
// since too few of those are more likely a slip.
static tenon_value *collect(const Program *program, Missing missing, Reader *reader) {
    const tenon_model *model = program->model;
    size_t count = tenon_model_input_count(model);
    const char **texts = memset(resize(NULL, count, sizeof *texts), 0, count * sizeof *texts);
    bool makes_up = match(program, texts) == 0 && missing == MISSING_IS_MADE_UP;
    tenon_value *inputs = value_new();
    check(tenon_value_set_tuple(inputs, count));
    for (size_t i = 0; i < count; i++) {
        tenon_value *input = tenon_value_item(inputs, i);
        reader->name = tenon_model_input_name(model, i);
        reader->type = tenon_model_input_type(model, i);
        if (texts[i])
            read_value(reader, input, texts[i]);
        else if (tenon_model_input_default(model, i))
            check(tenon_value_copy(input, tenon_model_input_default(model, i), TENON_CPU));
        else if (makes_up)
            make_up_input(reader, input, model, i);
        else
            refuse_count(program);
        fit_to_port(input, tenon_model_input_port(model, i));
    }
    free(texts);
    return inputs;
}

static void inputs_print(const Program *program, const char *heading, const tenon_value *inputs) {
    printf("%s%s:%s", program->remark, heading, tenon_value_count(inputs) ? "" : " none");
    for (size_t i = 0; i < tenon_value_count(inputs); i++) {
        print_escaped("%s %s = ", i ? "," : "", tenon_model_input_name(program->model, i));
        value_print(tenon_value_item(inputs, i));
    }
    putchar('\n');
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
            inputs_print(program, "inputs", inputs);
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

tenon_value *inputs_choose(const Program *program, const char *heading) {
    Reader reader = reader_for(INTEGERS[0], NULL);
    tenon_value *inputs = collect(program, MISSING_IS_MADE_UP, &reader);
    inputs_print(program, heading, inputs);
    return inputs;
}

Ranges inputs_find_ranges(const Program *program) {
    Ranges ranges = {0};
    Reader reader = reader_for(INTEGERS[0], &ranges);
    tenon_value *inputs = collect(program, MISSING_IS_MADE_UP, &reader);
    if (!ranges.count)
        inputs_print(program, "inputs", inputs);
    tenon_value_destroy(inputs);
    return ranges;
}

Outcome inputs_try_sizes(Program *program, Ranges *ranges, Trial trial, void *context) {
    return try_integers(program, MISSING_IS_MADE_UP, ranges, trial, context);
}
