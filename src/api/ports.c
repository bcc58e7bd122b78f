// What an ONNX file says of its inputs, its outputs and itself.
#include "api/api.h"

#include "ops/onnx/dtypes.h"

const tenon_port *tenon_model_input_port(const tenon_model *model, size_t input) {
    const Method *method = model->method;
    return input < (size_t)method->inputs.count ? &method->inputs.items[input] : NULL;
}

const tenon_port *tenon_model_output_port(const tenon_model *model, size_t output) {
    const Method *method = model->method;
    return output < (size_t)method->outputs.count ? &method->outputs.items[output] : NULL;
}

const char *tenon_port_name(const tenon_port *port) {
    return port->name;
}

const char *tenon_port_type(const tenon_port *port) {
    return port->type;
}

bool tenon_port_dtype(const tenon_port *port, tenon_dtype *dtype) {
    return onnx_find_dtype(port->element_type, dtype);
}

int tenon_port_rank(const tenon_port *port) {
    return port->rank;
}

int64_t tenon_port_size(const tenon_port *port, int dim) {
    return dim >= 0 && dim < port->rank ? port->sizes[dim] : -1;
}

const char *tenon_port_size_name(const tenon_port *port, int dim) {
    return dim >= 0 && dim < port->rank ? port->size_names[dim] : NULL;
}

const char *tenon_model_metadata(const tenon_model *model, tenon_metadata kind, size_t index,
                                 const char **key) {
    const Module *module = &model->main->module;
    Remarks remarks = kind == TENON_METADATA_CUSTOM ? module->custom_metadata : module->metadata;
    if (index >= (size_t)remarks.count)
        return NULL;
    *key = remarks.items[index].key;
    return remarks.items[index].value;
}

const char *tenon_model_data_file(const tenon_model *model, size_t index) {
    const DataFiles *all = &model->main->data_files;
    return index < (size_t)all->files.count ? all->files.items[index]->path : NULL;
}
