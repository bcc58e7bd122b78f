// A model and its one instance: all that a command needs to run it.
#ifndef TENON_CLI_PROGRAM_H
#define TENON_CLI_PROGRAM_H

#include "request.h"
#include "tenon.h"

typedef enum Mode { MODE_FUSED, MODE_UNFUSED, MODE_UNFUSED_INTERPRETED } Mode;

typedef struct Program {
    tenon_model *model;
    tenon_instance *instance;
} Program;

Program program_open(const Request *request, Mode mode);
void program_close(Program *program);

// Sets the arguments to the items of a tuple, which a run may then write to.
void program_bind(Program *program, const tenon_value *inputs);

#endif
