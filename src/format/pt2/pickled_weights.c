// The weights of a file from PyTorch 2.8 or older, which are in two pickles: one of the parameters
// and buffers, and one of the constants. Both are read as data.
#include "format/pt2/pt2.h"

#include "format/pickle.h"
#include "graph/names.h"

#include <string.h>

typedef struct Checkpoint {
    ARRAY(const Pickled *) values;
    Table places; // by name
} Checkpoint;

// The entry is a whole zip file, which torch.save has made of a dict. The tensors are in the outer
// file's memory, like any other weights.
static void read_checkpoint(Reader *r, const char *entry, Checkpoint *checkpoint) {
    // A tensor may have attributes, in which PyTorch's compilers leave sets of dimensions.
    static const char KNOWN_NAMES[] = " torch.Tensor __builtin__.set ";
    static const char REMEDY[] =
        "Tenon runs no pickles, and reads only plain tensors from this one; export the model again "
        "with PyTorch 2.9 or later, and with real weights, not fake ones";
    Bytes bytes = archive_read(r->archive, entry);
    if (!bytes.length)
        return;
    if (bytes.length < 2 || memcmp(bytes.data, "PK", 2) != 0)
        pt2_malformed(r, "%s is not what torch.save writes", entry);
    const Pickled *dict = pickle_read_saved(r->module, archive_open_entry(r->archive, entry),
                                            &(SavedObject){r->arena, entry, KNOWN_NAMES, REMEDY});
    if (dict->kind != TENON_KIND_DICT)
        pt2_malformed(r, "%s does not hold a dict", entry);
    for (int i = 0; i < dict->items.count; i += 2) {
        const char *name = tenon_value_string(&dict->items.items[i]->datum);
        if (!name)
            pt2_malformed(r, "%s has a key that is not a name", entry);
        *name_place(r->arena, &checkpoint->places, name) = checkpoint->values.count;
        PUSH(r->arena, checkpoint->values, dict->items.items[i + 1]);
    }
}

// The TensorMeta of the graph's input for a weight.
static const json_t *meta_of(const Reader *r, Choice spec) {
    return pt2_object(r, pt2_object(r, r->graph, "tensor_values"),
                      pt2_string(r, pt2_object(r, spec.value, "arg"), "name"));
}

void pt2_read_pickled_weights(Reader *r, const json_t *input_specs) {
    // One sparse weight would stop the whole pickle, with a message that cannot name it.
    EACH_JSON (item, input_specs) {
        Choice spec = pt2_choice(r, item);
        const char *name = pt2_weight_name(r, spec);
        if (name)
            pt2_tensor_dtype(r, meta_of(r, spec), arena_print(r->arena, "the weight '%s'", name));
    }
    Checkpoint saved = {0};
    read_checkpoint(r, r->pickled_weights, &saved);
    read_checkpoint(r, r->pickled_constants, &saved);
    EACH_JSON (item, input_specs) {
        Choice spec = pt2_choice(r, item);
        const char *name = pt2_weight_name(r, spec);
        int place = name ? name_find(&saved.places, name) : NONE;
        if (!saved.values.items || place == NONE)
            continue;
        const Pickled *weight = saved.values.items[place];
        if (weight->kind != TENON_KIND_TENSOR)
            pt2_malformed(r, "the weight '%s' is not a tensor", name);
        const char *memory = arena_print(r->arena, "%p", (void *)weight->datum.tensor->base);
        pt2_add_weight(r, name, weight->datum, memory, meta_of(r, spec));
    }
}
