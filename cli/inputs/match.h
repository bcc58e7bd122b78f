// Which --input is for which of the model's inputs. An input has one port, or if it is a container
// of known form, one for each tensor or number within it.
#pragma once

#include "program.h"

// Ports that follow each other.
typedef struct Target {
    size_t first;
    size_t count;  // 0 for none
    bool is_whole; // they are all the ports of one input, which gets one value
} Target;

// What one port has been given: a text, a value from a file, or neither.
typedef struct Given {
    Target target;
    const char *text;
    const tenon_value *value;
} Given;

typedef struct Matching {
    const Program *program;
    size_t port_count;
    Given *given; // for each port
    // Whether each --input had a name. If not, one that is missing is more likely a slip.
    bool is_all_by_name;
    char *files; // what those with named tensors hold, for messages
} Matching;

// Dies if something is given twice, or is for no input.
Matching match_inputs(const Program *program);
void matching_free(Matching *matching);

// All the ports of one input.
Target ports_of_input(const tenon_model *model, size_t input);
// As Graph text spells it.
const char *type_of_target(const tenon_model *model, Target target);

// Dies, and shows what was given beside what the model takes.
_Noreturn void refuse_missing(const Matching *matching, const tenon_port *port);
