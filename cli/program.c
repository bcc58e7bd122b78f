// Loads a model with the options that the command line asks for.
#include "program.h"

#include "errors.h"

#include <stdio.h>

tenon_model *choose_method(tenon_model *file, const Request *request) {
    tenon_model *model = request->method ? tenon_model_find_method(file, request->method) : file;
    if (model)
        return model;
    char *names = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&names, &length);
    for (size_t i = 0; stream && i < tenon_model_method_count(file); i++)
        fprintf(stream, "%s%s", i ? ", " : "",
                tenon_model_method_name(tenon_model_method(file, i)));
    die("%s has no method '%s'; it has %s", request->file, request->method,
        stream && fclose(stream) == 0 ? names : "others");
}

Program program_open(const Request *request, Mode mode) {
    tenon_options *options;
    check(tenon_options_create(&options));
    check(tenon_options_set(options, TENON_OPTION_STRICT, request->strict));
    check(tenon_options_set(options, TENON_OPTION_FUSE, mode == MODE_FUSED));
    if (mode == MODE_UNFUSED_INTERPRETED)
        check(tenon_options_set(options, TENON_OPTION_INTERPRET, 1));
    Program program = {0};
    check(tenon_model_load(request->file, options, &program.file));
    tenon_options_destroy(options);
    program.model = choose_method(program.file, request);
    check(tenon_instance_create(program.model, &program.instance));
    if (tenon_model_uses_state(program.model))
        check(tenon_instance_create(program.model, &program.saved));
    return program;
}

void program_close(Program *program) {
    tenon_instance_destroy(program->instance);
    tenon_instance_destroy(program->saved);
    tenon_model_destroy(program->file);
}

void program_save_state(Program *program) {
    if (program->saved)
        check(tenon_instance_copy_state(program->saved, program->instance));
}

void program_restore_state(Program *program) {
    if (program->saved)
        check(tenon_instance_copy_state(program->instance, program->saved));
}

void program_bind(Program *program, const tenon_value *inputs) {
    for (size_t i = 0; i < tenon_value_count(inputs); i++)
        tenon_value_assign(tenon_instance_argument(program->instance, i),
                           tenon_value_item(inputs, i));
}
