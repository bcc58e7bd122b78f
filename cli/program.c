// Loads a model with the options that the command line asks for.
#include "program.h"

#include "errors.h"

Program program_open(const Request *request, Mode mode) {
    tenon_options *options;
    check(tenon_options_create(&options));
    check(tenon_options_set(options, TENON_OPTION_STRICT, request->strict));
    check(tenon_options_set(options, TENON_OPTION_FUSE, mode == MODE_FUSED));
    if (mode == MODE_UNFUSED_INTERPRETED)
        check(tenon_options_set(options, TENON_OPTION_INTERPRET, 1));
    Program program;
    check(tenon_model_load(request->file, options, &program.model));
    tenon_options_destroy(options);
    check(tenon_instance_create(program.model, &program.instance));
    return program;
}

void program_close(Program *program) {
    tenon_instance_destroy(program->instance);
    tenon_model_destroy(program->model);
}

void program_bind(Program *program, const tenon_value *inputs) {
    for (size_t i = 0; i < tenon_value_count(inputs); i++)
        tenon_value_assign(tenon_instance_argument(program->instance, i),
                           tenon_value_item(inputs, i));
}
