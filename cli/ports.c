// Ports as text.
#include "ports.h"

#include "errors.h"
#include "text.h"

void describe_port(char **text, const tenon_port *port) {
    char *line;
    check(tenon_port_print(port, &line));
    text_append(text, "%s", line);
    tenon_text_free(line);
}

char *list_inputs(const tenon_model *model) {
    char *lines = copy_text("");
    for (size_t i = 0; tenon_model_input_port(model, i); i++) {
        text_append(&lines, "\n  ");
        describe_port(&lines, tenon_model_input_port(model, i));
    }
    return lines;
}
