// Loads a model with the options that the command line asks for.
#include "program.h"

#include "errors.h"
#include "text.h"

tenon_model *choose_method(tenon_model *file, const char *path, const Call *call) {
    tenon_model *model = call->method ? tenon_model_find_method(file, call->method) : file;
    if (model)
        return model;
    char *names = copy_text("");
    for (size_t i = 0; i < tenon_model_method_count(file); i++)
        text_append(&names, "%s%s", i ? ", " : "",
                    tenon_model_method_name(tenon_model_method(file, i)));
    die("%s has no method '%s'; it has %s", path, call->method, names);
}

Mode requested_mode(const Request *request) {
    return request->no_fuse ? MODE_UNFUSED : MODE_FUSED;
}

Program program_open(const Request *request, Mode mode) {
    tenon_options *options;
    check(tenon_options_create(&options));
    check(tenon_options_set(options, TENON_OPTION_STRICT, request->strict));
    check(tenon_options_set(options, TENON_OPTION_FUSE, mode == MODE_FUSED));
    check(tenon_options_set(options, TENON_OPTION_FREEZE, !request->no_freeze));
    check(tenon_options_set(options, TENON_OPTION_MAP_FILE, request->mmap));
    if (mode == MODE_UNFUSED_INTERPRETED)
        check(tenon_options_set(options, TENON_OPTION_INTERPRET, 1));
    if (request->exact_shapes >= 0)
        check(tenon_options_set(options, TENON_OPTION_EXACT_SHAPES, request->exact_shapes));
    Program program = {request->file, .call = request->calls,
                       .remark = request->picture ? "// " : ""};
    check(tenon_model_load(request->file, options, &program.file));
    tenon_options_destroy(options);
    program.model = choose_method(program.file, program.path, program.call);
    if (request->bundle && mode == requested_mode(request))
        check(tenon_model_use_bundle(program.file, request->bundle));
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

void program_restore_state(Program *program) {
    if (program->saved)
        check(tenon_instance_copy_state(program->instance, program->saved));
}

void program_bind(Program *program, const tenon_value *inputs) {
    for (size_t i = 0; i < tenon_value_count(inputs); i++)
        tenon_value_assign(tenon_instance_argument(program->instance, i),
                           tenon_value_item(inputs, i));
}
