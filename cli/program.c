// Loads a model with the options that the command line asks for.
#include "program.h"

#include "errors.h"
#include "progress.h"
#include "text.h"

#include <stdio.h>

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

static tenon_device parse_device(const char *name) {
    enum { MOST_GPUS = 64 };
    if (equal(name, "cpu") || equal(name, "cuda"))
        return equal(name, "cpu") ? TENON_CPU : TENON_CUDA(0);
    for (int index = 0; index < MOST_GPUS; index++) {
        char numbered[sizeof "cuda:63"];
        snprintf(numbered, sizeof numbered, "cuda:%d", index);
        if (equal(name, numbered))
            return TENON_CUDA(index);
    }
    die_of_usage("--device takes cpu, cuda, or cuda:0 to cuda:%d, not '%s'", MOST_GPUS - 1, name);
}

static tenon_precision parse_precision(const char *name) {
    if (equal(name, "highest"))
        return TENON_PRECISION_HIGHEST;
    if (equal(name, "high"))
        return TENON_PRECISION_HIGH;
    if (equal(name, "medium"))
        return TENON_PRECISION_MEDIUM;
    die_of_usage("--precision takes highest, high or medium, not '%s'", name);
}

Program program_open(const Request *request, Mode mode) {
    tenon_options *options;
    check(tenon_options_create(&options));
    check(tenon_options_set(options, TENON_OPTION_STRICT, request->strict));
    check(tenon_options_set(options, TENON_OPTION_FUSE, mode == MODE_FUSED));
    check(tenon_options_set(options, TENON_OPTION_FREEZE, !request->no_freeze));
    check(tenon_options_set(options, TENON_OPTION_MAP_FILE, request->mmap));
    check(tenon_options_set(options, TENON_OPTION_EVAL, request->eval));
    if (mode == MODE_UNFUSED_INTERPRETED)
        check(tenon_options_set(options, TENON_OPTION_INTERPRET, 1));
    if (request->exact_shapes >= 0)
        check(tenon_options_set(options, TENON_OPTION_EXACT_SHAPES, request->exact_shapes));
    if (request->precision)
        check(tenon_options_set(options, TENON_OPTION_PRECISION,
                                parse_precision(request->precision)));
    Program program = {request->file, .call = request->calls,
                       .remark = request->picture ? "// " : ""};
    if (request->device) {
        program.device = parse_device(request->device);
        check(tenon_options_set(options, TENON_OPTION_DEVICE, program.device));
    }
    progress_begin("loading the model", 1);
    check(tenon_model_load(request->file, options, &program.file));
    progress_end();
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
    for (size_t i = 0; i < tenon_value_count(inputs); i++) {
        tenon_value *argument = tenon_instance_argument(program->instance, i);
        tenon_value_assign(argument, tenon_value_item(inputs, i));
        if (program->device != TENON_CPU)
            check(tenon_value_copy(argument, argument, program->device));
    }
}

tenon_status when_finished(tenon_status of_run) {
    return of_run == TENON_OK ? tenon_synchronize() : of_run;
}
