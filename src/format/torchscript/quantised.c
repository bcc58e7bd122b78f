// Turns a file's quantised tensors and packed weights into the tuples of
// ops/quantised/qtensor_tuples.h, which point into the file like any weight. Everything is checked
// here, where the weight's name is known.
//
// A packed object is saved in one of two ways. Its C++ class pickles a state, whose layout has a
// version; or else the module that holds it saves the parts, and its __setstate__ calls an operator
// such as `conv2d_prepack`, which is therefore run while loading.
#include "format/torchscript/script.h"

#include "graph/names.h"
#include "ops/quantised/qtensor_tuples.h"

#include <math.h>
#include <string.h>

// ---- Checked reading ----

static _Noreturn PRINTF_LIKE(3) void refuse(const Script *s, Status status, const char *format,
                                            ...) {
    Text why = {.arena = s->arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&why, format, arguments);
    va_end(arguments);
    fail(status, "%s: the quantised weight '%s' %s; quantise the model to qint8 again, and save it",
         s->module->name, s->reading, text_string(&why));
}

#define damaged(s, ...) refuse(s, TENON_ERROR_SYNTAX, __VA_ARGS__)
#define unknown(s, ...) refuse(s, TENON_ERROR_UNSUPPORTED, __VA_ARGS__)

static Datum of_kind(const Script *s, Datum datum, Kind kind) {
    if (datum.kind != kind)
        damaged(s, "has %s in the place of %s", kind_name(datum.kind), kind_name(kind));
    return datum;
}

static int item_count(const Script *s, Datum sequence) {
    return kind_is_sequence(sequence.kind) ? sequence.list->count
                                           : of_kind(s, sequence, TENON_KIND_TUPLE).list->count;
}

static Datum item(const Script *s, Datum sequence, int index) {
    if (index >= item_count(s, sequence))
        damaged(s, "lacks some of its parts");
    return sequence.list->items[index];
}

static int64_t int_item(const Script *s, Datum sequence, int index) {
    return of_kind(s, item(s, sequence, index), TENON_KIND_INT).scalar.i64;
}

static bool is_text(Datum datum, const char *text) {
    return datum.kind == TENON_KIND_STRING && !strcmp(datum.string->text, text);
}

// The tensor has one dimension.
static double element(const TensorObject *vector, int64_t index) {
    Scalar scalar = scalar_load(vector->dtype, vector->data, index * vector->layout.strides[0]);
    return scalar_to_double(vector->dtype, scalar);
}

static Datum tuple_of(Script *s, const Datum *items, int count) {
    Datum tuple = datum_constant_sequence(s->arena, TENON_KIND_TUPLE, count);
    memcpy(tuple.list->items, items, (size_t)count * sizeof *items);
    return tuple;
}

#define TUPLE(s, ...) tuple_of(s, (Datum[]){__VA_ARGS__}, COUNT_OF(((Datum[]){__VA_ARGS__})))

// ---- Quantised tensors ----

static void check_coding(const Script *s, DType dtype, double scale, double zero) {
    if (!(scale > 0) || isinf(scale))
        damaged(s, "has the scale %g, which must be positive and finite", scale);
    if (!(zero >= dtype_lowest(dtype) && zero <= dtype_highest(dtype)))
        damaged(s, "has the zero point %g, which is out of the range of %s", zero,
                dtype_name(dtype));
}

static Datum qtensor(Script *s, Datum codes, Datum scale, Datum zero) {
    return TUPLE(s, term_string(s, QTENSOR_MARK).known, codes, scale, zero);
}

// A number would be compiled in. As a tensor, the scale lets layers of one shape share kernels.
static Datum with_one_scale(Script *s, Datum codes, Datum scale, Datum zero) {
    Datum tensor = datum_constant_tensor(s->arena, TENON_FLOAT64, &(Layout){0});
    scalar_store(TENON_FLOAT64, tensor.tensor->data, 0, of_kind(s, scale, TENON_KIND_FLOAT).scalar);
    check_coding(s, codes.tensor->dtype, scale.scalar.f64,
                 (double)of_kind(s, zero, TENON_KIND_INT).scalar.i64);
    return qtensor(s, codes, tensor, zero);
}

// A vector with an element for each channel, as a view that broadcasts to the codes.
static Datum along_axis(Script *s, Datum vector, const Layout *codes, int axis, const char *what) {
    const Layout *given = &of_kind(s, vector, TENON_KIND_TENSOR).tensor->layout;
    if (dtype_is_complex(vector.tensor->dtype))
        damaged(s, "has complex %s", what);
    if (given->rank != 1)
        damaged(s, "has %s with %d dimensions, which must be a vector", what, given->rank);
    if (given->sizes[0] != codes->sizes[axis])
        damaged(s, "has %lld %s for %lld channels", (long long)given->sizes[0], what,
                (long long)codes->sizes[axis]);
    vector.tensor = arena_copy(s->arena, vector.tensor, sizeof(TensorObject));
    vector.tensor->layout.rank = codes->rank;
    for (int d = 0; d < codes->rank; d++) {
        vector.tensor->layout.sizes[d] = d == axis ? given->sizes[0] : 1;
        vector.tensor->layout.strides[d] = given->strides[0];
    }
    return vector;
}

// (scheme, scales, zero points, axis). An embedding's zero points are floats, which may be
// anything. Those of other weights are usually all 0, and then become that one number.
static Datum with_channel_scales(Script *s, Datum codes, Datum coding, bool has_float_zeros) {
    enum { CHANNELS_IN_A_STEP = 16 };
    const Layout *layout = &codes.tensor->layout;
    int64_t axis = int_item(s, coding, 3);
    if (axis < 0 || axis >= layout->rank)
        damaged(s, "has scales along dimension %lld of %d", (long long)axis, layout->rank);
    Datum scales = along_axis(s, item(s, coding, 1), layout, (int)axis, "scales");
    Datum zeros = along_axis(s, item(s, coding, 2), layout, (int)axis, "zero points");
    if (has_float_zeros)
        return qtensor(s, codes, scales, zeros);
    script_spend(s, layout->sizes[axis] / CHANNELS_IN_A_STEP);
    bool is_symmetric = true;
    for (int64_t i = 0; i < layout->sizes[axis]; i++) {
        check_coding(s, codes.tensor->dtype, element(scales.tensor, i), element(zeros.tensor, i));
        is_symmetric &= element(zeros.tensor, i) == 0;
    }
    return qtensor(s, codes, scales, is_symmetric ? term_int(0).known : zeros);
}

static Datum read_qtensor(Script *s, Datum codes, Datum coding) {
    Datum scheme = of_kind(s, item(s, coding, 0), TENON_KIND_STRING);
    bool has_float_zeros = is_text(scheme, "torch.per_channel_affine_float_qparams");
    if (is_text(scheme, "torch.per_tensor_affine"))
        return with_one_scale(s, codes, item(s, coding, 1), item(s, coding, 2));
    if (!has_float_zeros && !is_text(scheme, "torch.per_channel_affine"))
        unknown(s, "has the scheme %.100s, which Tenon does not know", scheme.string->text);
    return with_channel_scales(s, codes, coding, has_float_zeros);
}

// The origin of the codes becomes that of the whole, so writes to their memory are followed.
Term quantised_tensor(Script *s, const char *dtype, Term codes, Term coding, bool is_embedding) {
    if (!is_listed(" QInt8 QUInt8 ", dtype) && !(is_embedding && !strcmp(dtype, "QUInt4x2")))
        unknown(s, "has the dtype %s, which Tenon lacks there", dtype);
    s->has_qtensors = true;
    codes.saved->datum = read_qtensor(s, codes.saved->datum, term_datum(s, coding));
    return codes;
}

// ---- Packed weights ----

static const TensorObject *codes_of(const Script *s, Datum weight, DType dtype) {
    Datum codes = datum_is_qtensor(&weight) ? item(s, weight, QTENSOR_CODES) : (Datum){0};
    if (codes.kind != TENON_KIND_TENSOR || codes.tensor->dtype != dtype)
        damaged(s, "is not of the dtype q%s", dtype_name(dtype));
    return codes.tensor;
}

// The weight has its output channels along `axis`, and the layer has `groups` times as many.
static void check_layer(const Script *s, Datum weight, Datum bias, int rank, int axis,
                        int64_t groups) {
    bool is_plain = rank == 2 && weight.kind == TENON_KIND_TENSOR;
    const TensorObject *codes = is_plain ? weight.tensor : codes_of(s, weight, TENON_INT8);
    if (is_plain && codes->dtype != TENON_FLOAT32)
        damaged(s, "is of the dtype %s", dtype_name(codes->dtype));
    if (codes->layout.rank != rank)
        damaged(s, "has %d dimensions, and must have %d", codes->layout.rank, rank);
    double outputs = (double)codes->layout.sizes[axis] * (double)groups;
    const Layout *scales =
        is_plain ? NULL
                 : &of_kind(s, item(s, weight, QTENSOR_SCALE), TENON_KIND_TENSOR).tensor->layout;
    if (scales && scales->rank && (double)scales->sizes[axis] != outputs)
        damaged(s, "must have one scale, or one for each of its %.0f output channels", outputs);
    if (bias.kind == TENON_KIND_NONE)
        return;
    const TensorObject *vector = of_kind(s, bias, TENON_KIND_TENSOR).tensor;
    if (vector->dtype != TENON_FLOAT32 || vector->layout.rank != 1 ||
        (double)vector->layout.sizes[0] != outputs)
        damaged(s, "must have a bias of %.0f float32 elements", outputs);
}

static Datum pack_linear(Script *s, Datum weight, Datum bias) {
    check_layer(s, weight, bias, 2, 0, 1);
    return TUPLE(s, weight, bias);
}

// The parts are in the order of the result. The convolution checks its strides and so on.
static Datum pack_convolution(Script *s, int dims, const Datum *parts) {
    bool is_transposed = parts[PACKED_TRANSPOSED].scalar.truth;
    int64_t groups = of_kind(s, parts[PACKED_GROUPS], TENON_KIND_INT).scalar.i64;
    check_layer(s, parts[PACKED_WEIGHT], parts[PACKED_BIAS], dims + 2, is_transposed,
                is_transposed ? groups : 1);
    return tuple_of(s, parts, CONVOLUTION_ITEMS);
}

// ---- The saved states of convolutions ----

enum { MOST_DIMS = 3, LISTS = 4, MOST_SETTINGS = 1 + LISTS * MOST_DIMS + 2 };

// The number of dimensions; the stride, padding, dilation and output padding along each; the
// groups; and whether it is transposed.
typedef struct Settings {
    int64_t numbers[MOST_SETTINGS];
    int count;
} Settings;

static void add_setting(const Script *s, Settings *settings, int64_t number) {
    if (settings->count == MOST_SETTINGS)
        damaged(s, "has too many settings");
    settings->numbers[settings->count++] = number;
}

static void add_elements(const Script *s, Settings *settings, Datum vector) {
    const TensorObject *tensor = of_kind(s, vector, TENON_KIND_TENSOR).tensor;
    if (tensor->layout.rank != 1 || !dtype_is_integer(tensor->dtype))
        damaged(s, "has settings that are not a vector of integers");
    for (int64_t i = 0; i < tensor->layout.sizes[0]; i++)
        add_setting(s, settings, (int64_t)fmin(element(tensor, i), INT32_MAX));
}

static Datum convolution_with(Script *s, int dims, Datum weight, Datum bias, Settings settings) {
    static const int PLACES[LISTS] = {PACKED_STRIDE, PACKED_PADDING, PACKED_DILATION,
                                      PACKED_OUTPUT_PADDING};
    if (settings.count != 1 + LISTS * dims + 2)
        damaged(s, "has %d settings, which do not suit %d dimensions", settings.count, dims);
    Datum parts[CONVOLUTION_ITEMS] = {weight, bias};
    const int64_t *next = &settings.numbers[1];
    for (int i = 0; i < LISTS; i++) {
        parts[PLACES[i]] = datum_constant_sequence(s->arena, TENON_KIND_LIST, dims);
        for (int d = 0; d < dims; d++)
            parts[PLACES[i]].list->items[d] = term_int(*next++).known;
    }
    if (next[1] != 0 && next[1] != 1)
        unknown(s, "has the flags %lld, which Tenon does not know", (long long)next[1]);
    parts[PACKED_GROUPS] = term_int(next[0]).known;
    parts[PACKED_TRANSPOSED] = term_bool(next[1]).known;
    return pack_convolution(s, dims, parts);
}

// (weight, bias, strides, paddings, dilations, groups), where each number is a tensor.
static Datum first_convolution_state(Script *s, int dims, Datum state) {
    enum { STRIDES = 2, GROUPS = 5 };
    Settings settings = {{dims}, 1};
    for (int i = STRIDES; i < GROUPS; i++)
        for (int d = 0; d < dims; d++)
            add_elements(s, &settings, item(s, item(s, state, i), d));
    settings.count = (int)min_int(settings.count + dims, MOST_SETTINGS); // no output padding
    add_elements(s, &settings, item(s, state, GROUPS));
    add_setting(s, &settings, false);
    return convolution_with(s, dims, item(s, state, 0), item(s, state, 1), settings);
}

// Later versions are ("2", [settings, weight], [bias]) and (3, settings, [None, weight, bias]).
static Datum convolution_state(Script *s, int dims, Datum state) {
    Datum version = item(s, state, 0);
    if (datum_is_qtensor(&version))
        return first_convolution_state(s, dims, state);
    Datum needed = item(s, state, 1), optional = item(s, state, 2);
    Settings settings = {0};
    if (is_text(version, "2")) {
        add_elements(s, &settings, item(s, needed, 0));
        Datum bias = item_count(s, optional) ? item(s, optional, 0) : (Datum){0};
        return convolution_with(s, dims, item(s, needed, 1), bias, settings);
    }
    if (version.kind != TENON_KIND_INT || version.scalar.i64 != 3)
        unknown(s, "is packed in a version that Tenon does not know");
    for (int i = 0; i < item_count(s, needed); i++)
        add_setting(s, &settings, int_item(s, needed, i));
    return convolution_with(s, dims, item(s, optional, 1), item(s, optional, 2), settings);
}

// ---- Other saved states ----

// (1, [weight], [], [bits])
static Datum embedding_state(Script *s, Datum state) {
    int64_t bits = int_item(s, item(s, state, 3), 0);
    if (int_item(s, state, 0) != 1 || (bits != 4 && bits != 8))
        unknown(s, "is packed in a version that Tenon does not know");
    Datum weight = item(s, item(s, state, 1), 0);
    const Layout *codes = &codes_of(s, weight, TENON_UINT8)->layout;
    const Layout *scales =
        &of_kind(s, item(s, weight, QTENSOR_SCALE), TENON_KIND_TENSOR).tensor->layout;
    if (codes->rank != 2 || scales->rank != 2 || scales->sizes[0] != codes->sizes[0] ||
        scales->sizes[1] != 1)
        damaged(s, "must be a matrix with a scale for each row");
    return TUPLE(s, weight, term_int(bits).known);
}

// The oldest cell has ([codes, codes, bias, bias, ...], [scale, scale], [zero, zero]).
static Datum linear_of_old_cell(Script *s, Datum state, int side) {
    Datum tensors = item(s, state, 1);
    Datum weight =
        with_one_scale(s, of_kind(s, item(s, tensors, side), TENON_KIND_TENSOR),
                       item(s, item(s, state, 2), side), item(s, item(s, state, 3), side));
    return pack_linear(s, weight, item(s, tensors, 2 + side));
}

// (kind, tensors, floats, ints, packed linear layers). The one int, if any, is reduce_range.
static Datum cell_state(Script *s, Datum state) {
    Datum kind = of_kind(s, item(s, state, 0), TENON_KIND_STRING);
    if (is_text(kind, "quantized"))
        return TUPLE(s, linear_of_old_cell(s, state, 0), linear_of_old_cell(s, state, 1),
                     term_bool(false).known);
    if (!is_text(kind, "quantized_dynamic") && !is_text(kind, "quantized_fp16"))
        unknown(s, "has the scheme %.100s, which Tenon does not know", kind.string->text);
    Datum ints = item(s, state, 3), layers = item(s, state, 4);
    bool reduces_range = item_count(s, ints) && int_item(s, ints, 0);
    return TUPLE(s, item(s, layers, 0), item(s, layers, 1), term_bool(reduces_range).known);
}

static Term packed_term(Script *s, Datum packed) {
    Origin *origin = origin_create(s, ORIGIN_TENSOR, NULL);
    origin->datum = packed;
    s->has_qtensors = true;
    return term_saved(s, origin);
}

Term packed_object(Script *s, const char *class_name, Term saved_state) {
    Datum state = term_datum(s, saved_state);
    if (strstr(class_name, ".Conv"))
        return packed_term(s, convolution_state(s, strstr(class_name, "2d") ? 2 : 3, state));
    if (strstr(class_name, ".Embedding"))
        return packed_term(s, embedding_state(s, state));
    if (strstr(class_name, ".Cell"))
        return packed_term(s, cell_state(s, state));
    return packed_term(s, pack_linear(s, item(s, state, 0), item(s, state, 1)));
}

// ---- Operators that pack ----

// (weight, bias, stride, padding, dilation, groups), with the output padding after the padding if
// it is transposed. `conv_prepack` is an old name of the one for images.
static Datum prepack_convolution(Script *s, const char *name, Datum given) {
    int is_transposed = strstr(name, "transpose") != NULL;
    const char *digit = strpbrk(name, "123");
    Datum parts[CONVOLUTION_ITEMS] = {item(s, given, 0),
                                      item(s, given, 1),
                                      item(s, given, 2),
                                      item(s, given, 3),
                                      item(s, given, 4 + is_transposed),
                                      term_bool(is_transposed).known,
                                      is_transposed ? item(s, given, 4)
                                                    : TUPLE(s, term_int(0).known),
                                      item(s, given, 5 + is_transposed)};
    return pack_convolution(s, digit ? *digit - '0' : 2, parts);
}

static Term prepack(Script *s, const char *name, const Arguments *arguments) {
    Term all = term_tuple(s, arguments->terms, arguments->site);
    if (!term_is_static(all))
        return (Term){0};
    Datum given = term_datum(s, all);
    int count = given.list->count;
    if (is_listed(" linear_prepack linear_prepack_fp16 ", name))
        return packed_term(
            s, pack_linear(s, item(s, given, 0), count > 1 ? item(s, given, 1) : (Datum){0}));
    if (name_between(s->arena, name, "conv", "_prepack"))
        return packed_term(s, prepack_convolution(s, name, given));
    if (!is_listed(" make_quantized_cell_params_dynamic make_quantized_cell_params_fp16 ", name))
        return (Term){0};
    Datum reduces_range = count > 4 ? item(s, given, 4) : term_bool(false).known;
    return packed_term(s, TUPLE(s, item(s, given, 0), item(s, given, 1), reduces_range));
}

// ---- Any operator ----

// A module may keep a scale or a zero point as a tensor with one element. As a number it is known
// while compiling, so that what follows from it and the weights is computed only once.
static Term number_in(Term x, bool must_be_integer) {
    const TensorObject *tensor = saved_tensor(x);
    if (!tensor || x.saved->is_written || dtype_is_complex(tensor->dtype) ||
        layout_count(&tensor->layout) != 1 || (must_be_integer && !dtype_is_integer(tensor->dtype)))
        return (Term){0};
    Kind kind = must_be_integer ? TENON_KIND_INT : TENON_KIND_FLOAT;
    Scalar element = scalar_load(tensor->dtype, tensor->data, 0);
    return term_known(
        (Datum){kind, .scalar = scalar_cast(kind_dtype(kind), tensor->dtype, element)});
}

Term quantisation_operator(Script *s, const char *kind, Arguments *arguments) {
    bool quantises = starts_with(kind, "aten::quantize_per_tensor");
    if (quantises)
        learn(s, &s->has_qtensors);
    if (!s->has_qtensors || arguments->keywords.count)
        return (Term){0};
    Term *x = arguments->terms.items;
    if (s->restoring && starts_with(kind, "quantized::"))
        return prepack(s, after_prefix(kind, "quantized::"), arguments);
    if (arguments->terms.count == 1 &&
        is_listed(" aten::Float aten::FloatImplicit aten::Int aten::IntImplicit ", kind))
        return number_in(x[0], strstr(kind, "Int"));
    if (quantises && arguments->terms.count == 4) {
        Term scale = number_in(x[1], false), zero = number_in(x[2], true);
        x[1] = scale.kind == TERM_UNSET ? x[1] : scale;
        x[2] = zero.kind == TERM_UNSET ? x[2] : zero;
    }
    return (Term){0};
}

// ---- Describing the file ----

// The tensors within packed weights are numbered, since PyTorch gives them no names.
void list_quantised_weights(Script *s, const char *name, Datum datum) {
    script_descend(s);
    if (datum_is_qtensor(&datum))
        datum = datum.list->items[QTENSOR_CODES];
    if (datum.kind == TENON_KIND_TENSOR)
        PUSH(s->arena, s->module->weights, (Weight){name, datum});
    int count = datum.kind == TENON_KIND_TUPLE ? (int)min_int(datum.list->count, LINEAR_ITEMS) : 0;
    for (int i = 0; i < count; i++)
        list_quantised_weights(s, arena_print(s->arena, "%.1000s.%d", name, i),
                               datum.list->items[i]);
    script_ascend(s);
}
