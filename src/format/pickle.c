// Reads pickles. A pickle is a program for a stack machine, which in Python may call anything. Here
// a global is only a name from a closed list, and "calling" one builds data.
#include "format/pickle.h"

#include "graph/names.h"
#include "graph/text/parse.h"

#include <string.h>

// A tensor takes about 25 instructions and a word of a vocabulary 3, so this is ample for any
// model, and bounds the memory that a pickle can ask for.
enum { MAX_INSTRUCTIONS = 1 << 22 };

// The part of protocol 2 that PyTorch's C++ pickler writes, by Python's names.
typedef enum Opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    PUSH_NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a
} Opcode;

// What an item of the stack is. Only data may reach the result.
typedef enum Role {
    ROLE_DATA,
    ROLE_ARGUMENTS, // a container of something that is not data
    ROLE_STORAGE,
    ROLE_STORAGE_TYPE,
    ROLE_CLASS,
    ROLE_MAKE_TENSOR,
    ROLE_MAKE_QUANTISED,
    ROLE_MAKE_DICT,
    ROLE_MAKE_COMPLEX,
    ROLE_MAKE_SUBCLASS,
    ROLE_FIRST_ARGUMENT // a function that only says what type its argument has
} Role;

typedef struct Item {
    Pickled pickled; // first, so that each Pickled is an Item
    Role role;
    DType dtype; // of a storage or its type, which may also have `pickled.quantised_dtype`
    short depth;
    // It is inside another item. Nothing may be added to it then, which rules out cycles, and keeps
    // every depth true.
    bool sealed;
} Item;

typedef struct Unpickler {
    Module *module;
    Archive *archive;
    Arena *arena;
    const char *name;
    Bytes bytes;
    size_t position;
    const SavedObject *saved; // NULL for TorchScript's pickles

    ARRAY(Item *) stack;
    IntArray marks;
    ARRAY(Item *) memo;
    Table memo_places;
} Unpickler;

static void expect(const Unpickler *u, bool truth, const char *what) {
    if (truth)
        return;
    const char *pickle = u->saved ? arena_print(u->arena, "the pickle of '%.200s'", u->saved->name)
                                  : arena_print(u->arena, "%s.pkl", u->name);
    fail(TENON_ERROR_SYNTAX,
         "%s: the file is damaged: at byte %zu of %s, expected %s; download, copy or save it again",
         u->module->name, u->position, pickle, what);
}

// ---- Bytes ----

static const char *take(Unpickler *u, size_t count) {
    expect(u, count <= u->bytes.length - u->position, "more bytes");
    u->position += count;
    return u->bytes.data + u->position - count;
}

// Little-endian.
static uint64_t take_unsigned(Unpickler *u, size_t count) {
    const char *bytes = take(u, count);
    uint64_t number = 0;
    while (count--)
        number = number << 8 | (unsigned char)bytes[count];
    return number;
}

static int64_t take_signed(Unpickler *u, size_t count) {
    expect(u, count <= sizeof(int64_t), "an integer of at most 64 bits");
    uint64_t sign = count ? (uint64_t)1 << (8 * count - 1) : 0;
    return (int64_t)((take_unsigned(u, count) ^ sign) - sign);
}

static const char *take_line(Unpickler *u) {
    const char *start = u->bytes.data + u->position;
    const char *end = memchr(start, '\n', u->bytes.length - u->position);
    expect(u, end, "a name");
    size_t length = (size_t)(end - start);
    return arena_string(u->arena, take(u, length + 1), length);
}

// ---- The stack ----

static Item *new_item(Unpickler *u, Kind kind) {
    Item *item = NEW(u->arena, Item, 1);
    item->pickled.kind = kind;
    return item;
}

static Item *push(Unpickler *u, Item *item) {
    PUSH(u->arena, u->stack, item);
    return item;
}

static Item *push_datum(Unpickler *u, Datum datum) {
    Item *item = push(u, new_item(u, datum.kind));
    item->pickled.datum = datum;
    return item;
}

static void push_int(Unpickler *u, int64_t number) {
    push_datum(u, (Datum){TENON_KIND_INT, .scalar.i64 = number});
}

static Item *top(Unpickler *u) {
    expect(u, u->stack.count > 0, "a value");
    return u->stack.items[u->stack.count - 1];
}

static Item *pop(Unpickler *u) {
    Item *item = top(u);
    u->stack.count--;
    return item;
}

// The number of items since the latest mark.
static int pop_mark(Unpickler *u) {
    expect(u, u->marks.count > 0, "a mark");
    return u->stack.count - u->marks.items[--u->marks.count];
}

// Pops the items and returns where they lie, which is valid until the next push.
static Item **pop_many(Unpickler *u, int count) {
    expect(u, count >= 0 && count <= u->stack.count, "more values");
    u->stack.count -= count;
    return count ? u->stack.items + u->stack.count : NULL;
}

static void remember(Unpickler *u, uint64_t key) {
    *table_place(u->arena, &u->memo_places, &key, sizeof key) = u->memo.count;
    PUSH(u->arena, u->memo, top(u));
}

static void recall(Unpickler *u, uint64_t key) {
    int place = table_find(&u->memo_places, &key, sizeof key);
    expect(u, u->memo.items && place != NONE, "a reference to an earlier value");
    push(u, u->memo.items[place]);
}

// ---- Containers ----

static const Pickled *put_inside(Unpickler *u, Item *outer, Item *inner) {
    inner->sealed = true;
    if (outer->sealed)
        module_refuse(u->module,
                      "a value in %s.pkl contains itself; save the model without the cycle",
                      u->name);
    if (inner->depth >= MAX_NESTING)
        module_refuse(
            u->module,
            "values in %s.pkl are nested more than %d deep, which is Tenon's limit; if the "
            "file is not damaged, save a flatter model",
            u->name, MAX_NESTING);
    outer->depth = (short)max_int(outer->depth, inner->depth + 1);
    if (inner->role != ROLE_DATA)
        outer->role = ROLE_ARGUMENTS;
    return &inner->pickled;
}

static void fill(Unpickler *u, Item *container, Item **items, int count) {
    for (int i = 0; i < count; i++)
        PUSH(u->arena, container->pickled.items, put_inside(u, container, items[i]));
}

static void make_tuple(Unpickler *u, int count) {
    Item *tuple = new_item(u, TENON_KIND_TUPLE);
    fill(u, tuple, pop_many(u, count), count);
    push(u, tuple);
}

static void extend(Unpickler *u, Kind kind, int count) {
    Item **items = pop_many(u, count);
    expect(u, top(u)->pickled.kind == kind, kind == TENON_KIND_LIST ? "a list" : "a dict");
    expect(u, kind == TENON_KIND_LIST || count % 2 == 0, "a value for each key");
    fill(u, top(u), items, count);
}

static Item *element(Unpickler *u, const Item *tuple, int index) {
    expect(u, tuple->pickled.kind == TENON_KIND_TUPLE && index < tuple->pickled.items.count,
           "a longer tuple");
    return (Item *)tuple->pickled.items.items[index];
}

static const Datum *element_datum(Unpickler *u, const Item *tuple, int index, Kind kind) {
    const Item *item = element(u, tuple, index);
    expect(u, item->role == ROLE_DATA && item->pickled.kind == kind, kind_name(kind));
    return &item->pickled.datum;
}

// ---- Globals ----

static const struct {
    const char *name;
    Role role;
} FUNCTIONS[] = {{"torch._utils._rebuild_tensor_v2", ROLE_MAKE_TENSOR},
                 {"torch._utils._rebuild_qtensor", ROLE_MAKE_QUANTISED},
                 {CPP_CLASSES "quantized.Conv2dPackedParamsBase", ROLE_CLASS},
                 {CPP_CLASSES "quantized.Conv3dPackedParamsBase", ROLE_CLASS},
                 {CPP_CLASSES "quantized.EmbeddingPackedParamsBase", ROLE_CLASS},
                 {CPP_CLASSES "quantized.LinearPackedParamsBase", ROLE_CLASS},
                 {CPP_CLASSES "rnn.CellParamsBase", ROLE_CLASS},
                 {CPP_CLASSES "xnnpack.Conv2dOpContext", ROLE_CLASS},
                 {CPP_CLASSES "xnnpack.LinearOpContext", ROLE_CLASS},
                 {CPP_CLASSES "xnnpack.TransposeConv2dOpContext", ROLE_CLASS},
                 {"collections.OrderedDict", ROLE_MAKE_DICT},
                 {"builtins.complex", ROLE_MAKE_COMPLEX},
                 {"torch.device", ROLE_FIRST_ARGUMENT},
                 {"torch.jit._pickle.build_boollist", ROLE_FIRST_ARGUMENT},
                 {"torch.jit._pickle.build_doublelist", ROLE_FIRST_ARGUMENT},
                 {"torch.jit._pickle.build_intlist", ROLE_FIRST_ARGUMENT},
                 {"torch.jit._pickle.build_tensorlist", ROLE_FIRST_ARGUMENT},
                 {"torch.jit._pickle.restore_type_tag", ROLE_FIRST_ARGUMENT}};

// Those that Tenon lacks are read too, so that their refusal can name the weight.
static const char QUANTISED_DTYPES[] = " QInt8 QUInt8 QInt32 QUInt4x2 QUInt2x4 ";

#define UNSIGNED ", which Tenon lacks; convert it to a signed integer, and save the model again"

// What PyTorch writes and Tenon lacks, by the start of its name. The first that fits counts.
static const struct {
    const char *start;
    const char *why;
} REFUSED[] = {
    {CPP_CLASSES,
     "the model holds an object of a C++ class, which only libtorch can run; save it without that"},
    {"torch.ComplexHalf", "the model holds a tensor of the dtype complex32, which Tenon lacks; "
                          "convert it to complex64, and save the model again"},
    {"torch._utils._rebuild_sparse",
     "the model holds a sparse tensor, which Tenon lacks; save it after to_dense()"},
    {"torch.Float8",
     "the model holds 8-bit floats, which Tenon lacks; save it with float16 or wider"},
    {"torch.Float4",
     "the model holds 4-bit floats, which Tenon lacks; save it with float16 or wider"},
    {"torch.UInt16", "the model holds a tensor of the dtype uint16" UNSIGNED},
    {"torch.UInt32", "the model holds a tensor of the dtype uint32" UNSIGNED},
    {"torch.UInt64", "the model holds a tensor of the dtype uint64" UNSIGNED},
    {"torch.Bits", "the model holds a tensor of raw bits" UNSIGNED}};

static bool find_storage_type(const Unpickler *u, const char *name, Item *global) {
    const char *dtype = name_between(u->arena, name, "torch.", "Storage");
    if (!dtype || strchr(dtype, ' ') || !is_listed(QUANTISED_DTYPES, dtype))
        return type_find_dtype(dtype, &global->dtype);
    global->pickled.quantised_dtype = dtype;
    global->dtype = strchr(dtype, 'U') ? TENON_UINT8 : TENON_INT8;
    return true;
}

static Role find_global(const Unpickler *u, const char *name, Item *global) {
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++)
        if (!strcmp(name, FUNCTIONS[i].name))
            return FUNCTIONS[i].role;
    for (int i = 0; i < COUNT_OF(REFUSED); i++)
        if (starts_with(name, REFUSED[i].start))
            module_refuse(u->module, "%s (found %s)", REFUSED[i].why, name);
    if (starts_with(name, "__torch__."))
        return ROLE_CLASS;
    if (find_storage_type(u, name, global))
        return ROLE_STORAGE_TYPE;
    module_refuse(
        u->module,
        "%s.pkl names %.200s, which is not among the globals that Tenon reads, and Tenon runs "
        "no code from a pickle; save the model again with torch.jit.save or torch.export.save",
        u->name, name);
}

// A parameter is its tensor, and a torch.Size its tuple.
static void push_saved_global(Unpickler *u, const char *name) {
    static const char WRAPPERS[] = " torch.device torch.Size torch._utils._rebuild_parameter "
                                   "torch._utils._rebuild_parameter_with_state ";
    Item *global = push_datum(u, datum_constant_string(u->arena, name, strlen(name)));
    if (!strcmp(name, "torch._utils._rebuild_tensor_v2"))
        global->role = ROLE_MAKE_TENSOR;
    else if (!strcmp(name, "torch._tensor._rebuild_from_type_v2"))
        global->role = ROLE_MAKE_SUBCLASS;
    else if (!strcmp(name, "collections.OrderedDict"))
        global->role = ROLE_MAKE_DICT;
    else if (is_listed(WRAPPERS, name))
        global->role = ROLE_FIRST_ARGUMENT;
    else if (type_find_dtype(name_between(u->arena, name, "torch.", "Storage"), &global->dtype))
        global->role = ROLE_STORAGE_TYPE;
    else if (is_listed(u->saved->globals, name))
        global->pickled.class_name = name;
    else
        module_refuse(u->module, "'%.200s' is pickled, and names %.200s. %s", u->saved->name, name,
                      u->saved->remedy);
}

static void push_global(Unpickler *u) {
    const char *module = take_line(u);
    const char *name = arena_print(u->arena, "%s.%s", module, take_line(u));
    if (u->saved) {
        push_saved_global(u, name);
        return;
    }
    // A scheme of quantisation is only a name, which is read as a string.
    if (starts_with(name, "torch.per_")) {
        push_datum(u, datum_constant_string(u->arena, name, strlen(name)));
        return;
    }
    Item *global = push_datum(u, (Datum){0});
    global->role = find_global(u, name, global);
    global->pickled.class_name = name;
}

// ---- Tensors ----

// ("storage", type, key, device, count). What was on another device is read like the rest.
static void push_storage(Unpickler *u, const Item *id) {
    const Item *type = element(u, id, 1);
    expect(u, type->role == ROLE_STORAGE_TYPE, "a storage type");
    Item *storage = push_datum(u, *element_datum(u, id, 2, TENON_KIND_STRING));
    storage->role = ROLE_STORAGE;
    storage->dtype = type->dtype;
    storage->pickled.quantised_dtype = type->pickled.quantised_dtype;
}

// A rank beyond the limit is left for archive_tensor to refuse.
static int read_extents(Unpickler *u, const Item *tuple, int64_t *extents) {
    expect(u, tuple->pickled.kind == TENON_KIND_TUPLE, "a tuple of ints");
    for (int d = 0; d < min_int(tuple->pickled.items.count, MAX_RANK); d++)
        extents[d] = element_datum(u, tuple, d, TENON_KIND_INT)->scalar.i64;
    return tuple->pickled.items.count;
}

// Names a tensor for messages. If it is an attribute, its name is on top of the stack.
static const char *label_tensor(Unpickler *u, const char *entry) {
    bool is_data = u->stack.count && top(u)->role == ROLE_DATA;
    const char *key = is_data ? tenon_value_string(&top(u)->pickled.datum) : NULL;
    return key ? arena_print(u->arena, "'%.100s' in %s", key, entry) : entry;
}

// Where a byte holds several codes, sizes and strides count the codes. This makes them count bytes,
// which suits a row-major tensor whose rows fill their last byte.
static void count_bytes(Unpickler *u, const char *dtype, int rank, int64_t *sizes,
                        int64_t *strides) {
    const char *times = dtype ? strchr(dtype, 'x') : NULL;
    if (!times || rank < 1 || rank > MAX_RANK)
        return;
    int per_byte = times[1] - '0';
    expect(u, sizes[rank - 1] % per_byte == 0 && strides[rank - 1] == 1, "rows of whole bytes");
    sizes[rank - 1] /= per_byte;
    for (int d = 0; d < rank - 1; d++)
        strides[d] /= per_byte;
}

// (storage, offset, sizes, strides, requires_grad, hooks), and perhaps the bits of a lazy negation
// or conjugation. A quantised tensor has its scheme after the strides, and this gives only its
// codes.
static void push_tensor(Unpickler *u, const Item *arguments, bool is_quantised) {
    enum { REQUIRES_GRAD = 4, LAZY_BITS = 6 };
    const Item *storage = element(u, arguments, 0);
    expect(u, storage->role == ROLE_STORAGE && is_quantised == !!storage->pickled.quantised_dtype,
           is_quantised ? "a quantised storage" : "a storage");
    int64_t offset = element_datum(u, arguments, 1, TENON_KIND_INT)->scalar.i64;
    int64_t sizes[MAX_RANK] = {0}, strides[MAX_RANK] = {0};
    int rank = read_extents(u, element(u, arguments, 2), sizes);
    expect(u, read_extents(u, element(u, arguments, 3), strides) == rank, "a stride for each size");
    count_bytes(u, storage->pickled.quantised_dtype, rank, sizes, strides);
    if (!strcmp(u->name, "traced_inputs")) {
        expect(u, layout_is_possible(rank, sizes, NULL), "a tensor's sizes");
        push_datum(u, tensor_outline(u->arena, storage->dtype, rank, sizes));
        return;
    }
    const char *entry =
        arena_print(u->arena, "%s/%.100s", u->name, storage->pickled.datum.string->text);
    const char *label = label_tensor(u, entry);
    if (!is_quantised && arguments->pickled.items.count > LAZY_BITS &&
        element(u, arguments, LAZY_BITS)->pickled.items.count)
        module_refuse(u->module,
                      "the tensor %s is a conjugated or negated view; save it after "
                      "resolve_conj().resolve_neg()",
                      label);
    Item *tensor = push_datum(
        u, archive_tensor(u->archive, entry, storage->dtype, rank, sizes, strides, offset, label));
    tensor->pickled.requires_grad =
        tenon_value_bool(&element(u, arguments, REQUIRES_GRAD)->pickled.datum);
}

static void push_quantised(Unpickler *u, const Item *arguments) {
    enum { SCHEME = 4 };
    push_tensor(u, arguments, true);
    Item *parts[] = {pop(u), element(u, arguments, SCHEME)};
    Item *tensor = push(u, new_item(u, TENON_KIND_OPAQUE));
    tensor->pickled.quantised_dtype = element(u, arguments, 0)->pickled.quantised_dtype;
    fill(u, tensor, parts, COUNT_OF(parts));
}

// ---- Objects and calls ----

static void push_object(Unpickler *u, const Item *class, Item *state) {
    bool is_listed_name = class->pickled.kind == TENON_KIND_STRING && class->pickled.class_name;
    expect(u, class->role == ROLE_CLASS || is_listed_name, "a class of the file's code");
    Item *object = push(u, new_item(u, TENON_KIND_OPAQUE));
    object->pickled.class_name = class->pickled.class_name;
    object->pickled.state = put_inside(u, object, state);
}

// The attributes of an OrderedDict are dropped. A state_dict has its modules' versions there.
static void set_state(Unpickler *u) {
    Item *state = pop(u), *object = top(u);
    if (u->saved && object->pickled.kind == TENON_KIND_DICT)
        return;
    expect(u, object->pickled.kind == TENON_KIND_OPAQUE, "an object");
    object->pickled.state = put_inside(u, object, state);
}

// (function, class, its arguments, attributes). A plain tensor is pickled so too if it has
// attributes, which are then only marks that PyTorch's compilers have left.
static void push_subclass(Unpickler *u, const Item *arguments) {
    const Item *class = element(u, arguments, 1);
    const char *name = tenon_value_string(&class->pickled.datum);
    if (element(u, arguments, 0)->role == ROLE_MAKE_TENSOR && name && !strcmp(name, "torch.Tensor"))
        push_tensor(u, element(u, arguments, 2), false);
    else
        push_object(u, class, element(u, arguments, 3));
}

static void push_complex(Unpickler *u, const Item *arguments) {
    Item *parts[] = {element(u, arguments, 0), element(u, arguments, 1)};
    for (int i = 0; i < COUNT_OF(parts); i++)
        element_datum(u, arguments, i, TENON_KIND_FLOAT);
    fill(u, push(u, new_item(u, TENON_KIND_COMPLEX)), parts, COUNT_OF(parts));
}

// Calling a class gives a member of an Enum. PyTorch passes its value bare, not in a tuple.
static void call(Unpickler *u) {
    Item *arguments = pop(u), *function = pop(u);
    if (function->role == ROLE_MAKE_TENSOR)
        push_tensor(u, arguments, false);
    else if (function->role == ROLE_MAKE_QUANTISED)
        push_quantised(u, arguments);
    else if (function->role == ROLE_FIRST_ARGUMENT)
        push(u, element(u, arguments, 0));
    else if (function->role == ROLE_MAKE_SUBCLASS)
        push_subclass(u, arguments);
    else if (function->role == ROLE_MAKE_COMPLEX)
        push_complex(u, arguments);
    else if (function->role == ROLE_MAKE_DICT)
        push(u, new_item(u, TENON_KIND_DICT));
    else
        push_object(u, function, arguments);
}

// ---- The machine ----

static void push_float(Unpickler *u) {
    uint64_t bits = __builtin_bswap64(take_unsigned(u, sizeof bits));
    push_datum(u, (Datum){TENON_KIND_FLOAT, .scalar.bits = bits});
}

static void push_string(Unpickler *u) {
    size_t length = take_unsigned(u, 4);
    push_datum(u, datum_constant_string(u->arena, take(u, length), length));
}

static void execute(Unpickler *u, Opcode opcode) {
    switch (opcode) {
    case PROTO: take(u, 1); break;
    case MARK: PUSH(u->arena, u->marks, u->stack.count); break;
    case PUSH_NONE: push_datum(u, (Datum){0}); break;
    case NEWTRUE:
    case NEWFALSE: push_datum(u, (Datum){TENON_KIND_BOOL, .scalar.bits = opcode == NEWTRUE}); break;
    case BININT1: push_int(u, (int64_t)take_unsigned(u, 1)); break;
    case BININT2: push_int(u, (int64_t)take_unsigned(u, 2)); break;
    case BININT: push_int(u, take_signed(u, 4)); break;
    case LONG1: push_int(u, take_signed(u, take_unsigned(u, 1))); break;
    case BINFLOAT: push_float(u); break;
    case BINUNICODE: push_string(u); break;
    case EMPTY_TUPLE: make_tuple(u, 0); break;
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: make_tuple(u, (int)opcode - TUPLE1 + 1); break;
    case TUPLE: make_tuple(u, pop_mark(u)); break;
    case EMPTY_LIST: push(u, new_item(u, TENON_KIND_LIST)); break;
    case APPEND: extend(u, TENON_KIND_LIST, 1); break;
    case APPENDS: extend(u, TENON_KIND_LIST, pop_mark(u)); break;
    case EMPTY_DICT: push(u, new_item(u, TENON_KIND_DICT)); break;
    case SETITEM: extend(u, TENON_KIND_DICT, 2); break;
    case SETITEMS: extend(u, TENON_KIND_DICT, pop_mark(u)); break;
    case BINPUT: remember(u, take_unsigned(u, 1)); break;
    case LONG_BINPUT: remember(u, take_unsigned(u, 4)); break;
    case BINGET: recall(u, take_unsigned(u, 1)); break;
    case LONG_BINGET: recall(u, take_unsigned(u, 4)); break;
    case GLOBAL: push_global(u); break;
    case BINPERSID: push_storage(u, pop(u)); break;
    case NEWOBJ: push_object(u, pop_many(u, 2)[0], new_item(u, TENON_KIND_DICT)); break;
    case BUILD: set_state(u); break;
    case REDUCE: call(u); break;
    default: expect(u, false, "an instruction that torch.jit.save writes");
    }
}

static const Pickled *run(Unpickler *u) {
    u->bytes = archive_read(u->archive, arena_print(u->arena, "%s.pkl", u->name));
    for (int count = 0; count < MAX_INSTRUCTIONS; count++) {
        Opcode opcode = (Opcode)take_unsigned(u, 1);
        if (opcode == STOP) {
            expect(u, top(u)->role == ROLE_DATA, "plain data");
            return &top(u)->pickled;
        }
        execute(u, opcode);
    }
    module_refuse(
        u->module,
        "%s.pkl has more than %d instructions, which is Tenon's limit; if the file is not "
        "damaged, save its long lists as tensors",
        u->name, MAX_INSTRUCTIONS);
}

const Pickled *pickle_read(Module *module, Archive *archive, const char *name) {
    return run(&(Unpickler){module, archive, module->arena, .name = name});
}

const Pickled *pickle_read_saved(Module *module, Archive *archive, const SavedObject *object) {
    return run(&(Unpickler){module, archive, object->arena, "data", .saved = object});
}
