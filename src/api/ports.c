// How a model describes itself: its ports, the values that they name, and its metadata.
#include "api/api.h"

#include <string.h>

// ---- Finding ports ----

static const Port *leaf(const Ports *ports, size_t index) {
    return index < (size_t)ports->leaves.count ? ports->leaves.items[index] : NULL;
}

static const Port *find_leaf(const Ports *ports, const char *name) {
    const Port *port = ports_find(ports, name);
    return port && !port->items.count ? port : NULL;
}

// Where the file gives only an example of the inputs, a rehearsal tells the rest.
static const Ports *described_outputs(const tenon_model *model) {
    describe_outputs_by_example((tenon_model *)model);
    return &model->method->outputs;
}

const tenon_port *tenon_model_input_port(const tenon_model *model, size_t index) {
    return leaf(&model->method->inputs, index);
}

const tenon_port *tenon_model_output_port(const tenon_model *model, size_t index) {
    return leaf(described_outputs(model), index);
}

const tenon_port *tenon_model_find_input(const tenon_model *model, const char *name) {
    return find_leaf(&model->method->inputs, name);
}

const tenon_port *tenon_model_find_output(const tenon_model *model, const char *name) {
    return find_leaf(described_outputs(model), name);
}

// ---- Reading one ----

static const Port *or_unknown(const Port *port) {
    static const Port UNKNOWN = {.rank = NONE, .index = NONE};
    return port ? port : &UNKNOWN;
}

static SizeRange range_of(const Port *port, int dim) {
    return dim >= 0 && dim < or_unknown(port)->rank ? port->ranges[dim] : ANY_SIZE;
}

const char *tenon_port_name(const tenon_port *port) {
    return or_unknown(port)->name;
}

size_t tenon_port_position(const tenon_port *port) {
    port = or_unknown(port);
    return port->container ? tenon_port_position(port->container) : (size_t)port->index;
}

tenon_kind tenon_port_kind(const tenon_port *port) {
    return or_unknown(port)->kind;
}

const char *tenon_port_type(const tenon_port *port) {
    return or_unknown(port)->type;
}

const tenon_value *tenon_port_default(const tenon_port *port) {
    return or_unknown(port)->default_value;
}

bool tenon_port_dtype(const tenon_port *port, tenon_dtype *dtype) {
    if (or_unknown(port)->has_dtype)
        *dtype = port->dtype;
    return or_unknown(port)->has_dtype;
}

int tenon_port_rank(const tenon_port *port) {
    return or_unknown(port)->rank;
}

int64_t tenon_port_size(const tenon_port *port, int dim) {
    SizeRange range = range_of(port, dim);
    return range.least == range.most ? range.least : -1;
}

const char *tenon_port_size_name(const tenon_port *port, int dim) {
    return range_of(port, dim).name;
}

int64_t tenon_port_least_size(const tenon_port *port, int dim) {
    return tenon_port_is_example(port) ? ANY_SIZE.least : range_of(port, dim).least;
}

int64_t tenon_port_most_size(const tenon_port *port, int dim) {
    return tenon_port_is_example(port) ? ANY_SIZE.most : range_of(port, dim).most;
}

bool tenon_port_is_example(const tenon_port *port) {
    return or_unknown(port)->is_example;
}

static void print_port(Text *text, const void *port) {
    text_print(text, "%s : ", tenon_port_name(port));
    port_print_type(text, port);
}

tenon_status tenon_port_print(const tenon_port *port, char **text) {
    NOT_NULL(port, text);
    return text_produce(print_port, port, text);
}

// ---- Values by name ----

// The message stays, so that the setter which is given the NULL can show it.
static Datum *refuse_name(const tenon_model *model, const Ports *ports, const char *role,
                          const char *name) {
    set_error(TENON_ERROR_INDEX, "%s has no %s \"%.200s\"; it has%s", model->graph->name, role,
              name, ports->leaves.count ? "" : " none");
    for (int i = 0; i < min_int(ports->leaves.count, MOST_PORTS_SHOWN); i++)
        set_error(TENON_ERROR_INDEX, "%s%s %s", tenon_last_error(), i ? "," : "",
                  ports->leaves.items[i]->name);
    if (ports->leaves.count > MOST_PORTS_SHOWN)
        set_error(TENON_ERROR_INDEX, "%s and more", tenon_last_error());
    note_failed_lookup(true);
    return NULL;
}

// A container has the keys and the defaults of its ports, and otherwise holds None.
static Status make_container(Datum *place, const Port *port) {
    size_t count = (size_t)port->items.count;
    bool is_dict = port->kind == TENON_KIND_DICT;
    Status status = datum_set_container(place, port->kind, is_dict ? 2 * count : count);
    if (status != TENON_OK)
        return status;
    for (size_t i = 0; i < count; i++) {
        const Port *item = port->items.items[i];
        if (is_dict)
            datum_assign(tenon_value_key(place, i), &item->key);
        if (item->default_value)
            datum_assign(tenon_value_item(place, i), item->default_value);
    }
    return TENON_OK;
}

// An argument that starts as its default is the model's, and so are the containers within it.
static Status make_own(Datum *container) {
    Datum constant = *container;
    Status status = datum_set_container(container, constant.kind, (size_t)constant.list->count);
    if (status == TENON_OK)
        for (int i = 0; i < constant.list->count; i++)
            datum_assign(&container->list->items[i], &constant.list->items[i]);
    return status;
}

Datum *instance_make_place(tenon_instance *instance, const Port *port) {
    if (!port->container)
        return &instance->arguments[port->index];
    Datum *container = instance_make_place(instance, port->container);
    Status status = container ? TENON_OK : TENON_ERROR_MEMORY;
    if (container && !port_within(port, container))
        status = make_container(container, port->container);
    else if (container && datum_is_constant(container))
        status = make_own(container);
    return status == TENON_OK ? port_within(port, container) : NULL;
}

tenon_value *tenon_instance_input(tenon_instance *instance, const char *name) {
    if (!instance || !name)
        return NULL;
    const Ports *inputs = &instance->model->method->inputs;
    const Port *port = ports_find(inputs, name);
    if (!port)
        return refuse_name(instance->model, inputs, "input", name);
    Datum *place = instance_make_place(instance, port);
    if (!place)
        note_failed_lookup(true);
    return place;
}

tenon_value *tenon_instance_output(tenon_instance *instance, const char *name) {
    if (!instance || !name)
        return NULL;
    const Ports *outputs = &instance->model->method->outputs;
    const Port *port = ports_find(outputs, name);
    return port ? port_among(port, instance->results)
                : refuse_name(instance->model, outputs, "output", name);
}

// ---- The file ----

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

const char *tenon_model_extra_file_name(const tenon_model *model, size_t index) {
    const Module *module = &model->main->module;
    return index < (size_t)module->extra_files.count ? module->extra_files.items[index].name : NULL;
}

typedef struct Reading {
    const Module *module;
    ExtraFile *file;
} Reading;

// A copy, since that can end in a NUL, and outlasts a mapped file's being rewritten.
static void read_extra_file(void *context) {
    const Reading *r = context;
    if (r->file->content.data)
        return;
    Bytes bytes = r->module->read_entry(r->module->archive, r->file->entry);
    r->file->content =
        (Bytes){arena_string(r->module->arena, bytes.data, bytes.length), bytes.length};
}

tenon_status tenon_model_extra_file(const tenon_model *model, const char *name, const char **data,
                                    size_t *length) {
    NOT_NULL(model, name, data, length);
    const Module *module = &model->main->module;
    *data = NULL;
    *length = 0;
    EACH (ExtraFile, file, module->extra_files) {
        if (strcmp(file->name, name) != 0)
            continue;
        Status status = tenon_model_check_file(model);
        if (status == TENON_OK)
            status = shared_attempt(model->main->shared, read_extra_file, &(Reading){module, file});
        if (status == TENON_OK) {
            *data = file->content.data;
            *length = file->content.length;
        }
        return status;
    }
    return set_error(TENON_ERROR_INDEX, "%s has no extra file \"%.200s\"", module->name, name);
}
