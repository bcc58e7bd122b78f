// `tenon explain` and `tenon info`: what Tenon makes of a model, and of this machine.
#include "commands.h"
#include "errors.h"
#include "inputs.h"
#include "program.h"

#include <stdio.h>

void command_explain(const Request *request) {
    Program program = program_open(request, request->no_fuse ? MODE_UNFUSED : MODE_FUSED);
    tenon_value *inputs = inputs_read_or_make_up(program.model, request);
    inputs_print(program.model, inputs);
    program_bind(&program, inputs);
    tenon_value_destroy(inputs);
    char *text;
    tenon_detail detail = request->kernels ? TENON_DETAIL_KERNELS : TENON_DETAIL_GROUPS;
    check(tenon_instance_explain(program.instance, detail, &text));
    fputs(text, stdout);
    tenon_text_free(text);
    program_close(&program);
}

// Lists either the operators that Tenon has, or those that it lacks.
static void print_operators(const tenon_model *model, const char *heading, bool has) {
    size_t count = 0;
    for (size_t i = 0; i < tenon_model_operator_count(model); i++)
        count += tenon_has_operator(tenon_model_operator_name(model, i)) == has;
    printf("%s: %zu\n", heading, count);
    for (size_t i = 0; i < tenon_model_operator_count(model); i++)
        if (tenon_has_operator(tenon_model_operator_name(model, i)) == has)
            printf("  %s\n", tenon_model_operator_name(model, i));
}

static void describe_model(const char *path) {
    tenon_model *model;
    check(tenon_model_load(path, NULL, &model));
    printf("inputs: %zu\n", tenon_model_input_count(model));
    for (size_t i = 0; i < tenon_model_input_count(model); i++)
        printf("  %%%s : %s\n", tenon_model_input_name(model, i), tenon_model_input_type(model, i));
    printf("outputs: %zu\n", tenon_model_output_count(model));
    print_operators(model, "operators that Tenon has", true);
    print_operators(model, "operators that Tenon lacks", false);
    tenon_model_destroy(model);
}

static void describe_system(void) {
    char *text;
    check(tenon_describe_system(&text));
    fputs(text, stdout);
    tenon_text_free(text);
}

void command_info(const Request *request) {
    if (request->file)
        describe_model(request->file);
    else
        describe_system();
}
