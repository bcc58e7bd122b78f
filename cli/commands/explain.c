// `tenon explain`: what Tenon makes of a model.
#include "commands/commands.h"
#include "errors.h"
#include "inputs/inputs.h"
#include "program.h"
#include "progress.h"
#include "text.h"
#include "values.h"

#include <stdio.h>

typedef struct Explanation {
    Program program;
    tenon_detail detail;
    char *text;
} Explanation;

static tenon_status explain(void *context, const tenon_value *inputs) {
    Explanation *e = context;
    program_bind(&e->program, inputs);
    tenon_text_free(e->text);
    e->text = NULL;
    progress_begin("compiling and running", 1);
    tenon_status status =
        when_finished(tenon_instance_explain(e->program.instance, e->detail, &e->text));
    progress_end();
    return status;
}

void command_explain(const Request *request) {
    tenon_detail detail = (request->kernels ? TENON_DETAIL_KERNELS : 0) |
                          (request->code ? TENON_DETAIL_CODE : 0) |
                          (request->picture ? TENON_DETAIL_PICTURE : 0);
    Explanation e = {program_open(request, requested_mode(request)), detail, NULL};
    tenon_value_destroy(inputs_try(&e.program, MISSING_IS_MADE_UP, explain, &e));
    text_print_lines(stdout, e.text);
    tenon_text_free(e.text);
    program_close(&e.program);
}
