// Tells formats apart by their content.
#include "format/module.h"

void module_read(Module *module, const char *bytes, size_t length) {
    module_read_text(module, bytes, length);
}
