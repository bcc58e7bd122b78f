// Reads a weight that torchao has quantised. Its entry is a whole zip file, as torch.save writes
// one: a pickle of the object's attributes, and an entry for each inner tensor. Those tensors point
// into the outer file's memory, like any other weight.
#include "format/pt2/subclasses.h"

#include "format/pickle.h"
#include "graph/names.h"

#include <string.h>

const char *const INNER_NAMES[INNER_COUNT] = {
    "qdata", "scale", "zero_point", "act_quant_scale", "act_quant_zero_point", "act_pre_scale"};

#define INT8_CLASS "torchao.quantization.Int8Tensor"
#define INTX_CLASS "torchao.quantization.IntxUnpackedToInt8Tensor"
#define WORKFLOWS "torchao.quantization.quantize_.workflows."
#define GRANULARITY "torchao.quantization.granularity."

// All that such a pickle may name, beside what makes a plain tensor. Some releases of Python pickle
// a member of an Enum as a call of getattr.
static const char KNOWN_NAMES[] =
    " " INT8_CLASS " " INTX_CLASS " " WORKFLOWS "int8.int8_tensor.QuantizeTensorToInt8Kwargs"
    " " WORKFLOWS "intx.intx_unpacked_to_int8_tensor.IntxUnpackedToInt8TensorActivationQuantization"
    " " GRANULARITY "PerRow " GRANULARITY "PerTensor"
    " torchao.quantization.quant_primitives.MappingType __builtin__.getattr"
    " torch._utils._rebuild_wrapper_subclass torch.serialization._get_layout torch.Tensor"
    " torch.float32 torch.float16 torch.bfloat16 torch.float64"
    " torch.int1 torch.int2 torch.int3 torch.int4 torch.int5 torch.int6 torch.int7 torch.int8 ";

// ---- Attributes ----

static _Noreturn PRINTF_LIKE(3) void refuse(const Reader *r, const Subclass *weight,
                                            const char *format, ...) {
    Text text = {.arena = r->arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&text, format, arguments);
    va_end(arguments);
    fail(TENON_ERROR_SYNTAX,
         "%s: the quantised weight '%.200s' %.400s; quantise and export the model again",
         r->module->name, weight->name, text_string(&text));
}

// NULL if the object lacks it, or if it is None.
static const Pickled *attribute(const Pickled *object, const char *name) {
    const Pickled *state = object->state;
    if (!state || state->kind != TENON_KIND_DICT)
        return NULL;
    for (int i = 0; i < state->items.count; i += 2) {
        const char *key = tenon_value_string(&state->items.items[i]->datum);
        const Pickled *value = state->items.items[i + 1];
        if (key && !strcmp(key, name))
            return value->kind == TENON_KIND_NONE ? NULL : value;
    }
    return NULL;
}

static bool is_of_class(const Pickled *value, const char *name) {
    return value && value->kind == TENON_KIND_OPAQUE && value->class_name &&
           !strcmp(value->class_name, name);
}

// A string, an int, or a member of an Enum, as text. A member gives its value or else its name.
static const char *spelling(const Reader *r, const Pickled *value) {
    const Pickled *arguments = value ? value->state : NULL;
    if (arguments && arguments->kind == TENON_KIND_TUPLE && arguments->items.count)
        value = arguments->items.items[arguments->items.count - 1];
    if (value && value->kind == TENON_KIND_INT)
        return arena_print(r->arena, "%lld", (long long)value->datum.scalar.i64);
    return value && value->kind == TENON_KIND_STRING ? value->datum.string->text : "?";
}

// ---- Schemes ----

static const char *read_mapping(const Reader *r, const Subclass *weight, const Pickled *member) {
    // The Enum's values count from 1.
    static const char *const MAPPINGS[] = {"SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC"};
    const char *given = spelling(r, member);
    for (int i = 0; i < COUNT_OF(MAPPINGS); i++)
        if (!strcmp(given, MAPPINGS[i]) || (given[0] == '1' + i && !given[1]))
            return MAPPINGS[i];
    refuse(r, weight, "quantises its input by the unknown mapping '%.100s'", given);
}

static void read_int8_scheme(const Reader *r, Subclass *weight, const Pickled *object) {
    weight->bits = 8;
    const Pickled *options = attribute(object, "act_quant_kwargs");
    if (!options)
        return;
    const Pickled *granularity = attribute(options, "granularity");
    const Pickled *halves_range = attribute(options, "reduce_range");
    weight->input.mapping = read_mapping(r, weight, attribute(options, "mapping_type"));
    weight->input.is_per_tensor = is_of_class(granularity, GRANULARITY "PerTensor");
    weight->input.bits = halves_range && tenon_value_bool(&halves_range->datum) ? 7 : 8;
    if (weight->input.is_per_tensor)
        return;
    bool is_per_row = is_of_class(granularity, GRANULARITY "PerRow");
    const Pickled *dim = is_per_row ? attribute(granularity, "dim") : NULL;
    if (!is_per_row || (dim && strcmp(spelling(r, dim), "-1") != 0))
        refuse(r, weight, "quantises its input neither per tensor nor per token");
}

static void read_intx_scheme(const Reader *r, Subclass *weight, const Pickled *object) {
    const char *dtype = spelling(r, attribute(object, "target_dtype"));
    const char *bits = after_prefix(dtype, "torch.int");
    if (!bits || *bits < '1' || *bits > '8' || bits[1])
        refuse(r, weight, "has codes of the unknown dtype '%.100s'", dtype);
    weight->bits = *bits - '0';
    const Pickled *scheme = attribute(object, "activation_quantization");
    if (scheme && strcmp(spelling(r, scheme), "int8_asym_per_token") != 0)
        refuse(r, weight, "quantises its input by the unknown scheme '%.100s'",
               spelling(r, scheme));
    if (scheme)
        weight->input = (InputScheme){"ASYMMETRIC", .bits = 8};
}

// ---- Codes, scales and zero points ----

static const TensorObject *inner_tensor(const Reader *r, const Subclass *weight, Inner inner) {
    int place = weight->inner[inner];
    return place == NONE ? NULL : r->weights.items[place].weight.tensor.tensor;
}

static void read_inner_tensors(Reader *r, Subclass *weight, const Pickled *object,
                               const json_t *meta) {
    for (int i = 0; i < INNER_COUNT; i++) {
        const Pickled *inner = attribute(object, INNER_NAMES[i]);
        bool is_needed = i <= (weight->multiplies_codes ? INNER_SCALE : INNER_ZERO_POINT);
        if (inner ? inner->kind != TENON_KIND_TENSOR : is_needed)
            refuse(r, weight, "has no tensor as its %s", INNER_NAMES[i]);
        weight->inner[i] = inner ? r->weights.count : NONE;
        if (!inner)
            continue;
        const char *name = arena_print(r->arena, "%s.%s", weight->name, INNER_NAMES[i]);
        const char *memory = arena_print(r->arena, "%p", (void *)inner->datum.tensor->base);
        pt2_add_weight(r, name, inner->datum, memory, meta);
    }
}

static void check_codes(const Reader *r, Subclass *weight, const json_t *meta) {
    const TensorObject *codes = inner_tensor(r, weight, INNER_CODES);
    if (codes->dtype != TENON_INT8)
        refuse(r, weight, "has %s codes, where int8 ones belong", dtype_name(codes->dtype));
    weight->sizes = codes->layout;
    const json_t *declared = pt2_array(r, meta, "sizes");
    bool fits = json_array_size(declared) == (size_t)codes->layout.rank;
    EACH_JSON (size, declared)
        fits = fits && pt2_int(r, size, "as_int") == codes->layout.sizes[size_index];
    if (!fits)
        refuse(r, weight, "has codes of sizes %s, which are not its own",
               arena_print_ints(r->arena, codes->layout.sizes, codes->layout.rank));
}

// Gives how many blocks there are along each dimension.
static Layout read_blocks(const Reader *r, Subclass *weight, const Pickled *block) {
    Layout grid = {.rank = weight->sizes.rank};
    if (!block || !kind_is_sequence(block->kind) || block->items.count != grid.rank)
        refuse(r, weight, "has no block size for each of its %d dimensions", grid.rank);
    bool fits = true;
    for (int d = 0; d < grid.rank; d++) {
        const Pickled *side = block->items.items[d];
        int64_t size = weight->sizes.sizes[d];
        weight->block[d] = side->kind == TENON_KIND_INT ? side->datum.scalar.i64 : -1;
        fits &= weight->block[d] > 0 ? !(size % weight->block[d]) : !weight->block[d] && !size;
        grid.sizes[d] = weight->block[d] > 0 ? size / weight->block[d] : 1;
    }
    if (!fits)
        refuse(r, weight, "of sizes %s cannot be cut into blocks of sizes %s",
               arena_print_ints(r->arena, weight->sizes.sizes, grid.rank),
               arena_print_ints(r->arena, weight->block, grid.rank));
    return grid;
}

static Layout without_ones(const Layout *layout) {
    Layout rest = {0};
    for (int d = 0; d < layout->rank; d++)
        if (layout->sizes[d] != 1)
            rest.sizes[rest.rank++] = layout->sizes[d];
    return rest;
}

// torchao takes the scales of rows as a column or as a vector, so sizes of 1 do not count.
static void check_one_for_each_block(const Reader *r, const Subclass *weight, Inner inner,
                                     const Layout *grid) {
    const TensorObject *numbers = inner_tensor(r, weight, inner);
    if (!numbers)
        return;
    Layout found = without_ones(&numbers->layout);
    Layout wanted = without_ones(grid);
    if (!layout_same_sizes(&found, &wanted))
        refuse(r, weight, "has a %s of sizes %s, but its blocks need %s", INNER_NAMES[inner],
               arena_print_ints(r->arena, numbers->layout.sizes, numbers->layout.rank),
               arena_print_ints(r->arena, grid->sizes, grid->rank));
}

// ---- The whole ----

static const Pickled *unpickle(Reader *r, const char *name, const char *entry) {
    static const char REMEDY[] =
        "Tenon runs no pickles, and reads only torchao's Int8Tensor and IntxUnpackedToInt8Tensor; "
        "for another tensor subclass, save what run_decompositions() gives instead";
    Bytes bytes = archive_read(r->archive, entry);
    if (bytes.length < 2 || memcmp(bytes.data, "PK", 2) != 0)
        pt2_refuse(r, "'%.200s' is pickled, and is not a tensor. %s", name, REMEDY);
    const Pickled *object = pickle_read_saved(r->module, archive_open_entry(r->archive, entry),
                                              &(SavedObject){r->arena, name, KNOWN_NAMES, REMEDY});
    if (!is_of_class(object, INT8_CLASS) && !is_of_class(object, INTX_CLASS))
        pt2_refuse(r, "'%.200s' is pickled, and is not a quantised tensor. %s", name, REMEDY);
    return object;
}

static Subclass *read_weight(Reader *r, const char *name, const char *entry, const json_t *meta) {
    const Pickled *object = unpickle(r, name, entry);
    Subclass *weight = NEW(r->arena, Subclass, 1);
    *weight = (Subclass){name, is_of_class(object, INT8_CLASS), .marker = NONE};
    weight->dtype = pt2_tensor_dtype(r, meta, arena_print(r->arena, "the weight '%s'", name));
    (weight->multiplies_codes ? read_int8_scheme : read_intx_scheme)(r, weight, object);
    read_inner_tensors(r, weight, object, meta);
    check_codes(r, weight, meta);
    Layout grid = read_blocks(r, weight, attribute(object, "block_size"));
    check_one_for_each_block(r, weight, INNER_SCALE, &grid);
    check_one_for_each_block(r, weight, INNER_ZERO_POINT, &grid);
    DType scale_dtype = inner_tensor(r, weight, INNER_SCALE)->dtype;
    if (!dtype_is_float(scale_dtype))
        refuse(r, weight, "has a scale of dtype %s, which is not a float", dtype_name(scale_dtype));
    return weight;
}

void pt2_read_subclass(Reader *r, const char *name, const char *entry, const json_t *meta) {
    int place = name_find(&r->subclass_entries, entry);
    if (place == NONE) {
        Subclass *weight = read_weight(r, name, entry, meta);
        place = *name_place(r->arena, &r->subclass_entries, entry) = r->subclasses.count;
        PUSH(r->arena, r->subclasses, weight);
    }
    *name_place(r->arena, &r->subclass_names, name) = place;
}

int pt2_subclass_marker(Reader *r, const char *name) {
    int place = name_find(&r->subclass_names, name);
    if (place == NONE)
        return NONE;
    Subclass *weight = r->subclasses.items[place];
    if (weight->marker == NONE) {
        weight->marker = method_string(r->m, weight->name);
        *table_place(r->arena, &r->markers, &weight->marker, sizeof weight->marker) = place;
    }
    return weight->marker;
}

const Subclass *pt2_subclass_of(const Reader *r, int variable) {
    int place = table_find(&r->markers, &variable, sizeof variable);
    return place == NONE ? NULL : r->subclasses.items[place];
}
