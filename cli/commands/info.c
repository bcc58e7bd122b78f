// `tenon info`: what this machine has, or what a model is and whether it will run.
#include "commands/commands.h"
#include "errors.h"
#include "inputs/inputs.h"
#include "ports.h"
#include "program.h"
#include "text.h"
#include "values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- What the file holds ----

static void print_line(const char *before, const char *name, const char *after) {
    fputs(before, stdout);
    print_escaped("%s", name);
    puts(after);
}

static void print_ports(const tenon_model *model, const char *heading,
                        const tenon_port *(*port_at)(const tenon_model *, size_t)) {
    size_t count = 0;
    while (port_at(model, count))
        count++;
    printf("%s: %zu\n", heading, count);
    for (size_t i = 0; i < count; i++) {
        char *line = NULL;
        describe_port(&line, port_at(model, i));
        print_escaped("  %s", line);
        free(line);
        if (tenon_port_default(port_at(model, i))) {
            fputs(" = ", stdout);
            value_print(tenon_port_default(port_at(model, i)));
        }
        putchar('\n');
    }
}

static void print_extra_files(const tenon_model *file) {
    const char *name, *data;
    size_t length;
    for (size_t i = 0; (name = tenon_model_extra_file_name(file, i)); i++) {
        if (tenon_model_extra_file(file, name, &data, &length) == TENON_OK)
            print_escaped("extra file: %s, %zu byte%s", name, length, plural(length));
        else
            print_escaped("extra file: %s, which cannot be read: %s", name, tenon_last_error());
        putchar('\n');
    }
}

// A value may be a whole vocabulary, so only the start of its first line is shown.
static void print_metadata(const tenon_model *file, tenon_metadata kind) {
    enum { MOST_SHOWN = 80 };
    const char *key, *value;
    for (size_t i = 0; (value = tenon_model_metadata(file, kind, i, &key)); i++) {
        size_t shown = strcspn(value, "\n");
        shown = shown < MOST_SHOWN ? shown : MOST_SHOWN;
        print_escaped("  %s: %.*s%s", key, (int)shown, value, value[shown] ? " ..." : "");
        putchar('\n');
    }
}

// The reader of ONNX adds operators of its own, for inputs, outputs and the workings of loops.
static bool is_in_file(const tenon_model *model, const char *name) {
    bool is_onnx = text_after(tenon_model_format(model), "ONNX");
    bool is_added = strstr(name, "::_") || text_after(name, "prim::") || text_after(name, "aten::");
    return !is_onnx || !is_added;
}

static bool is_shown(const tenon_model *model, size_t index, bool has) {
    const char *name = tenon_model_operator_name(model, index);
    return tenon_has_operator(name) == has && is_in_file(model, name);
}

// Lists either the operators that Tenon has, or those that it lacks.
static void print_operators(const tenon_model *model, const char *heading, bool has) {
    size_t count = 0;
    for (size_t i = 0; i < tenon_model_operator_count(model); i++)
        count += is_shown(model, i, has);
    printf("%s: %zu\n", heading, count);
    for (size_t i = 0; i < tenon_model_operator_count(model); i++)
        if (is_shown(model, i, has))
            print_line("  ", tenon_model_operator_name(model, i), "");
}

static void print_weights(const tenon_model *file) {
    size_t count = tenon_model_weight_count(file);
    size_t elements = tenon_model_weight_elements(file);
    printf("weights: %zu, with %zu element%s\n", count, elements, plural(elements));
    for (size_t i = 0; i < count; i++) {
        print_escaped("  %s : ", tenon_model_weight_name(file, i));
        value_print(tenon_model_weight(file, i));
        putchar('\n');
    }
}

static const char *describe_mode(const tenon_model *file) {
    tenon_training training;
    check(tenon_model_training(file, &training));
    switch (training) {
    case TENON_TRAINING_SAVED: return "training, as it was saved; --eval turns that off";
    case TENON_TRAINING_FIXED:
        return "training, which is written into the program, so --eval cannot turn it off";
    default: return "eval";
    }
}

// ---- Whether a method will run ----

static void print_indented(char *lines) {
    for (char *line = strtok(lines, "\n"); line; line = strtok(NULL, "\n"))
        print_line("  ", line, "");
}

static const char *describe_verdict(tenon_verdict verdict) {
    switch (verdict) {
    case TENON_VERDICT_RUNS: return "yes";
    case TENON_VERDICT_FAILS: return "no";
    case TENON_VERDICT_PROBABLY_RUNS: return "probably";
    case TENON_VERDICT_PROBABLY_FAILS: return "probably not";
    default: return "unknown";
    }
}

// Returns whether every call reaches one of them.
static bool print_obstacles(const tenon_model *method) {
    tenon_verdict verdict;
    char *text;
    check(tenon_model_check(method, &verdict, &text));
    if (*text)
        puts("what Tenon cannot run:");
    print_indented(text);
    tenon_text_free(text);
    return verdict == TENON_VERDICT_FAILS;
}

// Sizes that are only a guess may be the cause of a failure.
static void print_check_of_call(Program program, bool guesses_sizes) {
    tenon_verdict verdict;
    char *text;
    check(tenon_instance_create(program.model, &program.instance));
    tenon_value *inputs = inputs_choose(&program, "checked with");
    program_bind(&program, inputs);
    check(tenon_instance_check(program.instance, &verdict, &text));
    bool fails = verdict == TENON_VERDICT_FAILS || verdict == TENON_VERDICT_PROBABLY_FAILS;
    printf("runs: %s\n",
           describe_verdict(fails && guesses_sizes ? TENON_VERDICT_UNKNOWN : verdict));
    print_indented(text);
    tenon_text_free(text);
    tenon_value_destroy(inputs);
    tenon_instance_destroy(program.instance);
}

static void describe_method(Program program) {
    const tenon_model *method = program.model;
    print_ports(method, "inputs", tenon_model_input_port);
    print_ports(method, "outputs", tenon_model_output_port);
    print_operators(method, "operators that Tenon has", true);
    print_operators(method, "operators that Tenon lacks", false);
    if (print_obstacles(method))
        puts("runs: no");
    else if (program.call->inputs.count || inputs_are_known(method))
        print_check_of_call(program, false);
    else if (inputs_have_shapes(method))
        print_check_of_call(program, true);
    else
        puts("runs: unknown\n  the file has no example of its inputs; give them with --input");
}

// ---- The whole file ----

// To be safe, a loader takes a weight for state if it goes to an operator that nobody knows. That
// is no fact about the model, so here such operators are taken to write nothing.
static bool only_reads(void *context, const char *name, size_t position, const char *keyword) {
    (void)context, (void)name, (void)position, (void)keyword;
    return true;
}

static tenon_model *load(const Request *request) {
    tenon_options *options;
    tenon_model *file;
    check(tenon_options_create(&options));
    check(tenon_options_set(options, TENON_OPTION_EVAL, request->eval));
    tenon_options_set_only_reads(options, only_reads, NULL);
    check(tenon_model_load(request->file, options, &file));
    tenon_options_destroy(options);
    return file;
}

// Weights come first, because they are many, and the end is what stays on the screen. The inputs on
// the command line are for the chosen method.
static void describe_module(Program chosen) {
    print_line("format: ", tenon_model_format(chosen.file), "");
    print_metadata(chosen.file, TENON_METADATA_STANDARD);
    print_metadata(chosen.file, TENON_METADATA_CUSTOM);
    for (size_t i = 0; tenon_model_data_file(chosen.file, i); i++)
        print_line("external data: ", tenon_model_data_file(chosen.file, i), "");
    print_extra_files(chosen.file);
    print_weights(chosen.file);
    printf("mode: %s\n", describe_mode(chosen.file));
    for (size_t i = 0; i < tenon_model_method_count(chosen.file); i++) {
        Program program = chosen;
        program.model = tenon_model_method(chosen.file, i);
        program.call = program.model == chosen.model ? chosen.call : &(Call){0};
        if (chosen.call->method && program.model != chosen.model)
            continue;
        print_line("\nmethod: ", tenon_model_method_name(program.model),
                   tenon_model_uses_state(program.model) ? " (uses state)" : "");
        describe_method(program);
    }
}

static void describe_file(const Request *request) {
    Program program = {request->file, request->calls, .remark = "", .file = load(request)};
    program.model = choose_method(program.file, request->file, request->calls);
    if (equal(tenon_model_format(program.file), "Graph text"))
        describe_method(program);
    else
        describe_module(program);
    tenon_model_destroy(program.file);
}

void command_info(const Request *request) {
    if (request->calls->method && !request->file)
        die_of_usage("--method needs a MODEL file");
    if ((request->calls->inputs.count || request->eval) && !request->file)
        die_of_usage("--%s needs a MODEL file", request->eval ? "eval" : "input");
    if (request->file) {
        describe_file(request);
        return;
    }
    char *text;
    check(tenon_describe_system(&text));
    fputs(text, stdout);
    tenon_text_free(text);
}
