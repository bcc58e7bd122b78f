// Decomposing an export replaces some operators by the kernels that PyTorch chose for the example's
// device, which other devices lack. Where only a kernel's first result is used, this puts the plain
// operator back. The other results are for a backward pass.
#include "format/pt2/pt2.h"

#include "graph/names.h"

#include <string.h>

typedef struct DeviceKernel {
    const char *path;
    const char *plain;
    const char *dropped; // its parameters that the plain operator lacks
} DeviceKernel;

#define ATTENTION "aten.scaled_dot_product_attention.default"
#define FLASH_ATTENTION "aten._scaled_dot_product_flash_attention.default"

static const DeviceKernel KERNELS[] = {
    {FLASH_ATTENTION, ATTENTION, " return_debug_mask "},
    {"aten._scaled_dot_product_flash_attention_for_cpu.default", ATTENTION, ""},
    {"aten._scaled_dot_product_efficient_attention.default", ATTENTION, " compute_log_sumexp "},
    {"aten._scaled_dot_product_cudnn_attention.default", ATTENTION,
     " compute_log_sumexp return_debug_mask "},
    {"aten._fused_rms_norm.default", "aten.rms_norm.default", ""},
};

static const DeviceKernel *find_kernel(const char *path) {
    for (int i = 0; i < COUNT_OF(KERNELS); i++)
        if (path && !strcmp(path, KERNELS[i].path))
            return &KERNELS[i];
    return NULL;
}

// Arguments are nested in many ways, so every string in one counts as a name. A nested graph has
// names of its own.
static void note_names(Reader *r, Table *names, const json_t *argument) {
    if (json_is_string(argument))
        *name_place(r->arena, names, json_string_value(argument)) = 0;
    EACH_JSON (item, argument)
        note_names(r, names, item);
    json_t *object = (json_t *)argument;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (strcmp(json_object_iter_key(at), "as_graph") != 0)
            note_names(r, names, json_object_iter_value(at));
}

void pt2_find_names_read(Reader *r, Scope *scope, const json_t *graph) {
    bool has_kernel = false;
    EACH_JSON (node, pt2_array(r, graph, "nodes"))
        has_kernel |= !!find_kernel(after_prefix(pt2_string(r, node, "target"), "torch.ops."));
    if (!has_kernel)
        return;
    EACH_JSON (node, pt2_array(r, graph, "nodes"))
        note_names(r, &scope->names_read, pt2_array(r, node, "inputs"));
    note_names(r, &scope->names_read, pt2_array(r, graph, "outputs"));
}

static bool uses_only_first(const Reader *r, const Scope *scope, const json_t *node) {
    EACH_JSON (output, pt2_array(r, node, "outputs")) {
        Choice given = pt2_choice(r, output);
        const char *field = choice_is(given, "as_tensor") ? "name" : "as_name";
        const char *name = json_string_value(json_object_get(given.value, field));
        if (output_index && name && name_find(&scope->names_read, name) != NONE)
            return false;
    }
    return json_array_size(pt2_array(r, node, "outputs")) > 0;
}

// With more keys than queries, this kernel's causal mask ends at the last key, where the plain
// operator's starts at the first. PyTorch chooses the kernel only where the two are the same.
static void require_square_mask(Reader *r, const Operands *operands, int is_causal) {
    int along = method_int(r->m, -2);
    int queries = APPLY(r, "aten::size", operands->variables.items[0], along);
    int keys = APPLY(r, "aten::size", operands->variables.items[1], along);
    pt2_require(r,
                APPLY(r, "aten::__or__", APPLY(r, "aten::__not__", is_causal),
                      APPLY(r, "aten::eq", queries, keys)),
                "the model calls CUDA's flash attention with a mask that ends at the last key; "
                "give scaled_dot_product_attention that mask as a tensor, and export it again",
                (IntArray){0});
}

static Operands read_operands(Reader *r, const Scope *scope, const json_t *node,
                              const DeviceKernel *kernel) {
    Operands operands = {.keywords.arena = r->arena};
    EACH_JSON (input, pt2_array(r, node, "inputs")) {
        const char *name = pt2_string(r, input, "name");
        if (is_listed(kernel->dropped, name))
            continue;
        int variable = pt2_read_value(r, scope, pt2_argument(r, node, input_index));
        if (!strcmp(name, "is_causal") && !strcmp(kernel->path, FLASH_ATTENTION) &&
            operands.variables.count >= 2)
            require_square_mask(r, &operands, variable);
        pt2_add_operand(r, &operands, strcmp(name, "attn_bias") ? name : "attn_mask", variable);
    }
    // The kernels let several heads share keys without being told.
    if (!strcmp(kernel->plain, ATTENTION))
        pt2_add_operand(r, &operands, "enable_gqa", method_bool(r->m, true));
    return operands;
}

IntArray pt2_read_device_kernel(Reader *r, const Scope *scope, const json_t *node,
                                const char *path) {
    IntArray results = {0};
    const DeviceKernel *kernel = find_kernel(path);
    if (!kernel || !uses_only_first(r, scope, node))
        return results;
    Operands operands = read_operands(r, scope, node, kernel);
    PUSH(r->arena, results, pt2_call(r, kernel->plain, operands, 1).items[0]);
    while ((size_t)results.count < json_array_size(pt2_array(r, node, "outputs")))
        PUSH(r->arena, results, method_none(r->m));
    return results;
}
