// The operator table. A row is a schema, a rule for dtypes and a lowering; each family of operators
// keeps its rows at the end of its own file.
//
// A schema is `name|alias(Type name=default, ...)`, in the namespace aten unless it says otherwise.
// Arguments go by position, except the last ones if the node's attribute "keywords" names them. The
// first row whose types fit is taken. The types are
//
//     Tensor   Operand (a tensor or a number)   Mask (a tensor that takes no part in promotion)
//     Scalar (any number)   float (any number)   Number (any, which no rule converts)
//     int   bool   str   Any   Device (the name of the one that the operator runs on)
//     Generator (which only None fits)
//     int[]   bool[]   Tensor[]   list (a list or a tuple)   dict   ... (any further arguments)
//     Ints   Floats (a number, a list or a tensor of them)
//     Quantised   Packed (the tuples of quantised/qtensor_tuples.h)
//
// and a `?` after one admits None. Names and defaults are PyTorch's, or ONNX's; where overloads
// differ, a parameter has several names. The parameters after a `*` are keyword-only: a model file
// always names them, while Graph text names nothing and passes every argument. So `prod(x, 1)`
// gives a dimension if it comes from a file, and a dtype if it comes from text.
//
// Marks before a type say what the operator may do to that operand besides reading it, as in
// `reshape(aliased Tensor self, int[] shape)`. effects.h explains them. The forms that end in `_`
// and `_copy` get theirs from the table.
#pragma once

#include "graph/graph.h"
#include "ops/algebra/algebra.h"

enum { MAX_PARAMETERS = 26 };

// A pointwise rule has the table do all but the arithmetic. It promotes the Tensor and Operand
// arguments to a common dtype, widens 16-bit floats, converts Scalar and float arguments to match,
// and afterwards rounds the result and gives it eager's strides. It also provides the in-place
// form.
typedef enum Rule {
    PLAIN,    // not pointwise: the lowering gets the arguments as they are
    PROMOTE,  // to the common dtype
    TO_FLOAT, // the same, but integers and bools become the default float
    TO_BOOL   // compares in the common dtype, and the result is bool
} Rule;

enum {
    // Common dtypes that eager refuses.
    NO_BOOL = 1 << 0,
    NO_INTEGER = 1 << 1,
    NO_FLOAT = 1 << 2,
    ONLY_FLOAT = NO_BOOL | NO_INTEGER,
    // A second operand that is a scalar (see is_scalar) is not rounded to a 16-bit common dtype.
    EXACT_SCALAR = 1 << 3,
    // A number that the working dtype (see below) cannot hold is an error.
    CHECKED = 1 << 4,
    // The first two operands change places: in choosing strides, and wherever the lowering says.
    REVERSED = 1 << 5,
    // The result is row-major, whatever the operands are. A PLAIN lowering must see to that itself.
    ROW_MAJOR = 1 << 6,
    // A PLAIN row has an in-place form too, which writes the result.
    IN_PLACE = 1 << 7,
    // The row is a view with an in-place form, which changes only sizes and strides.
    VIEW_IN_PLACE = 1 << 8,
    // The lowering returns a tuple with an item for each output.
    MANY = 1 << 9,
    // Only the tensors have a say in the result's strides, and not the numbers.
    BY_TENSORS = 1 << 10,
    // The lowering returns a tuple, which is the node's one output or has an item for each.
    MANY_OR_ONE = 1 << 11,
    // The row is used only where there is no host. A host does these better: it sorts faster, say,
    // and knows the state of its autograd.
    WITHOUT_HOST = 1 << 12,
    // A PLAIN row has an in-place form, in which the lowering itself writes: see Call.is_in_place.
    OWN_IN_PLACE = 1 << 13,

    // The lowering knows complex operands. Other rows get them only as ops/complex/rules.c says.
    TAKES_COMPLEX = 1 << 14,
    // As MANY, but the node may have fewer outputs than the tuple has items, and takes the first.
    SOME = 1 << 15,
    // The rest are ways in which many operators differ on CUDA: see follows_cuda.
    // The first operand must be a float.
    FLOATS_ON_CUDA = 1 << 16,
    // Every result is row-major, whatever the lowering gives.
    ROW_MAJOR_ON_CUDA = 1 << 17,
    // No scalar is rounded to a 16-bit common dtype, whichever operand it is.
    EXACT_ON_CUDA = 1 << 18
};

// One use of an operator. A lowering reads its arguments by name: see below.
typedef struct Call {
    const struct Operator *row;
    const struct Schema *schema;
    const Node *node;
    TypeKind declared; // the type that the Graph gives the node's first output

    Values args;                      // in the schema's order, with defaults filled in
    Tensor *operands[MAX_PARAMETERS]; // by position, what `operand` gives
    int places[MAX_PARAMETERS];       // by position, which of the node's inputs it is; or NONE
    DType dtype;                      // the common dtype, before widening
    bool is_complex;                  // an operand is, or the dtype that it asks for
    bool is_in_place;                 // the row was found under its name with `_` added
} Call;

// A row has at most one lowering. With none, it applies `op` to its operands. With one, `op` is
// there for the lowering to read, so that several rows can share it.
typedef struct Operator {
    const char *schema;
    Rule rule;
    int flags;
    Op op;
    // A lowering that needs only the row's first operands takes them as its parameters.
    Tensor *(*unary)(Builder *b, Tensor *x);
    Tensor *(*binary)(Builder *b, Tensor *x, Tensor *y);
    Tensor *(*ternary)(Builder *b, Tensor *x, Tensor *y, Tensor *z);
    // Any other takes the call. The second is for results that are neither a tensor nor a number.
    Tensor *(*lower)(Builder *b, const Call *c);
    Value (*lower_value)(Builder *b, const Call *c);
} Operator;

// The families of each folder. Each ends in a row without a schema.
// builtin/
extern const Operator SORT_OPERATORS[], SEARCH_OPERATORS[], UNIQUE_OPERATORS[];
// tensor/
extern const Operator HISTOGRAM_OPERATORS[], REDUCTION_OPERATORS[], VIEW_OPERATORS[],
    SLICE_OPERATORS[], COPY_OPERATORS[], JOINING_OPERATORS[], CREATION_OPERATORS[],
    INDEXING_OPERATORS[], SCATTER_OPERATORS[], CUMULATIVE_OPERATORS[], MATRIX_OPERATORS[],
    EINSUM_OPERATORS[], COMPOSITE_OPERATORS[], RANDOM_OPERATORS[], ARRANGING_OPERATORS[],
    PRODUCT_OPERATORS[], DISTRIBUTION_OPERATORS[], RANK_OPERATORS[];
// pointwise/
extern const Operator ARITHMETIC_OPERATORS[], LOGIC_OPERATORS[], ACTIVATION_OPERATORS[],
    FLOAT_OPERATORS[], SPECIAL_OPERATORS[], POLYNOMIAL_OPERATORS[], BESSEL_OPERATORS[],
    ITERATED_OPERATORS[];
// nn/
extern const Operator GROUPED_OPERATORS[], ATTENTION_OPERATORS[], LOSS_OPERATORS[], BAG_OPERATORS[],
    NORMALISATION_OPERATORS[], BATCH_NORM_OPERATORS[], RECURRENT_OPERATORS[],
    TRANSFORMER_OPERATORS[], DROPOUT_OPERATORS[], PACKED_SEQUENCE_OPERATORS[];
// image/
extern const Operator CONVOLUTION_OPERATORS[], UPSAMPLE_OPERATORS[], PADDING_OPERATORS[],
    POOLING_OPERATORS[], GRID_OPERATORS[], PATCH_OPERATORS[], SHUFFLE_OPERATORS[];
// gradient/
extern const Operator ACTIVATION_BACKWARD_OPERATORS[], NORM_BACKWARD_OPERATORS[],
    LOSS_BACKWARD_OPERATORS[], INDEXING_BACKWARD_OPERATORS[], ATTENTION_BACKWARD_OPERATORS[],
    CONVOLUTION_BACKWARD_OPERATORS[], POOLING_BACKWARD_OPERATORS[], UPSAMPLE_BACKWARD_OPERATORS[];
// complex/
extern const Operator COMPLEX_OPERATORS[];
// fourier/
extern const Operator FOURIER_OPERATORS[], SIGNAL_OPERATORS[];
// linalg/
extern const Operator SOLVE_OPERATORS[], FACTOR_OPERATORS[], SPECTRUM_OPERATORS[],
    MATRIX_FUNCTION_OPERATORS[];
// detection/
extern const Operator BOX_OPERATORS[], REGION_OPERATORS[], DEFORMABLE_OPERATORS[];
// language/
extern const Operator NUMBER_OPERATORS[], PYTHON_NUMBER_OPERATORS[], EXPECTATION_OPERATORS[],
    LIST_OPERATORS[], DICT_OPERATORS[], STRING_OPERATORS[], QUERY_OPERATORS[], LANGUAGE_OPERATORS[];
// quantised/
extern const Operator QTENSOR_OPERATORS[], QTENSOR_LAYER_OPERATORS[], AFFINE_OPERATORS[],
    DECOMPOSED_OPERATORS[];
// onnx/
extern const Operator ONNX_STRUCTURE_OPERATORS[], ONNX_SHAPE_OPERATORS[],
    ONNX_ARITHMETIC_OPERATORS[], ONNX_REDUCTION_OPERATORS[], ONNX_ACTIVATION_OPERATORS[],
    ONNX_INDEXING_OPERATORS[], ONNX_ARRANGING_OPERATORS[], ONNX_SELECTION_OPERATORS[],
    ONNX_SIGNAL_OPERATORS[], ONNX_LOSS_OPERATORS[], ONNX_RANDOM_OPERATORS[],
    ONNX_CONVOLUTION_OPERATORS[], ONNX_POOLING_OPERATORS[], ONNX_RESIZE_OPERATORS[],
    ONNX_SAMPLING_OPERATORS[], ONNX_NORM_OPERATORS[], ONNX_RECURRENT_OPERATORS[],
    ONNX_PRODUCT_OPERATORS[], ONNX_ATTENTION_OPERATORS[], ONNX_MICROSOFT_ATTENTION_OPERATORS[],
    ONNX_MICROSOFT_OPERATORS[], ONNX_CODE_OPERATORS[], ONNX_QUANTISED_PRODUCT_OPERATORS[],
    ONNX_BLOCK_OPERATORS[], ONNX_QUANTISED_FLOAT_OPERATORS[], ONNX_QUANTISED_LAYER_OPERATORS[];

typedef struct OperatorFamily {
    const Operator *rows;
    const char *heading; // in docs/operator-list.md, which tools/operator_list.c writes
} OperatorFamily;

// Rows of one name are tried in this order. The last family has no rows.
extern const OperatorFamily OPERATOR_FAMILIES[];
// Rows with marks but no lowerings (host_rows.c).
extern const OperatorFamily HOST_FAMILIES[];

// PyTorch has a kernel for each device, and those of one operator do not quite agree. CUDA's may
// give other dtypes, sizes or strides than the CPU's, refuse other inputs, or round in other
// places. A program can see all that, so a call must mean what it means in eager on its own device.
// This is a fact about PyTorch, and says nothing of the target that will run the primitives.
//
// A lowering describes the CPU's eager, and asks this wherever CUDA's differs. It is true while a
// call on a GPU is being lowered. `make conformance-cuda` finds the places that fail to ask.
static inline bool follows_cuda(const Builder *b) {
    return b->prims.device != TENON_CPU;
}

// What the row of `c` gives for its arguments, before any write in place.
Value lower_row(Builder *b, Call *c);
// Applies another operator, as part of the lowering of `c`. Several results come as a tuple.
Value apply_named(Builder *b, const Call *c, const char *name, int count, Value *arguments);
// The same with the arguments written out, for an operator that gives one tensor.
#define APPLY(b, c, name, ...)                                                                     \
    apply_named(b, c, name, (int)(sizeof((Value[]){__VA_ARGS__}) / sizeof(Value)),                 \
                (Value[]){__VA_ARGS__})                                                            \
        .tensor

// ---- Promotion, and checks of operands (promote.c) ----

// That of a tensor made from the number.
DType inferred_dtype(const Builder *b, const Tensor *number);
// The complex dtype with such parts. Gives up on 16-bit ones.
DType complex_dtype(DType part);
// The dtype that eager computes in. Tensors with dimensions decide it. A 0-dim tensor, and after
// that a number, counts only if it is of a higher category (bool, integer, float, complex). NULLs
// are skipped.
DType result_type(const Builder *b, Tensor *const *operands, int count);
// Gives up on a dtype that eager has no kernel for. Python sees NotImplementedError, as in eager. A
// host still gets to try, in case its version has gained the kernel.
_Noreturn void refuse_dtype(DType dtype);
Tensor *require_float(Tensor *x);
// Fails unless `other` has x's dtype, and gives it back.
Tensor *require_same_dtype(const Tensor *x, Tensor *other);
// A number as eager keeps it in a variable of the common dtype: checked, rounded, and then widened.
Tensor *in_common_dtype(Builder *b, const Call *c, Tensor *number);
// Some of the CPU's kernels keep their numbers and steps in the common dtype, where CUDA's widen a
// 16-bit float first. This is the dtype that such a kernel works in, and a number converted to it.
DType working_dtype(const Builder *b, const Call *c);
Tensor *in_working_dtype(Builder *b, const Call *c, Tensor *number);
// Whether eager gives its kernel this argument as one value, and not as an array.
bool is_scalar(const Builder *b, const Tensor *given);
// A number or a 0-dim tensor, as eager converts it to fill `count` elements.
Tensor *fill_value(Builder *b, Tensor *value, DType dtype, int64_t count);
void require_no_dims(const Tensor *value);
void require_bool_mask(const Tensor *mask);
// Whether a stride of zero makes several elements one.
bool is_expanded(const Tensor *x);
// Fails if eager would refuse to write x into `target` in place.
void check_in_place(Builder *b, const Tensor *target, const Tensor *x);
// How many bytes after `target` x starts, as a number. NULL unless they may share memory.
Tensor *distance_between(Builder *b, const Tensor *target, const Tensor *x);
// Fails if eager would refuse to read x while it writes `target`.
void check_no_partial_overlap(Builder *b, const Tensor *target, const Tensor *x);

// ---- Reading arguments (arguments.c) ----
//
// `name` is that of a parameter in the row's schema. Where rows share a lowering, "self|input"
// means whichever of these the row has, and "keepdim?" reads as None if the row has no such
// parameter. Write names as literals right after `c`: tests/python/table/test_operator_rows.py
// finds them there, and checks them against every row whose lowering can reach them.

typedef struct Ints {
    int64_t *items;
    int count;
} Ints;

// A tensor or a number, converted as the row's rule says. NULL for anything else, such as None.
Tensor *operand(const Call *c, const char *name);
// As the caller gave it.
Value argument(const Call *c, const char *name);
// By position, for rules that serve rows whose parameters have nothing else in common.
Tensor *operand_at(const Call *c, int position);
Value argument_at(const Call *c, int position);
void set_argument_at(Call *c, int position, Value value);
// Those that a `...` takes.
Values further_arguments(const Call *c);
bool has_parameter(const Call *c, const char *name);
// Whether it is not None.
bool is_given(const Call *c, const char *name);
const char *string_argument(const Call *c, const char *name);
List *list_argument(const Call *c, const char *name);
Values items_argument(Builder *b, const Call *c, const char *name);

// The rest turn numbers into C values. Each is a decision: the plan will serve only calls that have
// the same number there.
int64_t int_argument(Builder *b, const Call *c, const char *name);
int64_t int_argument_or(Builder *b, const Call *c, const char *name, int64_t otherwise);
// None is false.
bool bool_argument(Builder *b, const Call *c, const char *name);
// A number, a list of them, the elements of a small tensor, or None for none. These are no
// decisions yet. If a tensor has yet to be computed, the region ends first.
Values numbers_argument(Builder *b, const Call *c, const char *name);
// The same as ints.
Ints ints_argument(Builder *b, const Call *c, const char *name);
// A list of sizes, as a row-major layout.
Layout sizes_argument(Builder *b, const Call *c, const char *name);
// A dimension of a tensor of this rank, counted from the end if negative.
int wrap_dim(int64_t dim, int rank);
int dim_argument(Builder *b, const Call *c, const char *name, int rank);
// An int or a list of them. None and an empty list mean all.
DimSet dims_argument(Builder *b, const Call *c, const char *name, int rank);
DType dtype_argument(Builder *b, const Call *c, const char *name, DType otherwise);
// These read `keepdim`, `memory_format`, and `size` with `stride`.
Keep keep_argument(Builder *b, const Call *c);
MemoryFormat format_argument(Builder *b, const Call *c, MemoryFormat otherwise);
Layout strided_argument(Builder *b, const Call *c);
// The four parameters of the operators that make tensors.
#define OPTIONS "int? dtype=None, int? layout=None, Device? device=None, bool? pin_memory=None"
#define INDEX_OPTIONS "int? dtype=4, int? layout=None, Device? device=None, bool? pin_memory=None)"
#define FORMATTED_OPTIONS OPTIONS ", int? memory_format=None)"
// Reads those that the row has, and gives up on all but plain tensors.
DType options_argument(Builder *b, const Call *c, DType otherwise);

// The tensor that a call such as `zeros(size)`, `rand_like(self)` or `new_ones(self, size)` asks
// for. Whatever `size` and the options do not say is taken from `self`, if the row has one.
typedef struct Wanted {
    Layout layout;
    DType dtype;
} Wanted;

Wanted wanted_result(Builder *b, const Call *c, DType otherwise);

// The text of an attribute, or NULL.
const char *node_string(const Node *node, const char *attribute);
// Operators that differ in little share a row, whose lowering tells them apart by a part of the
// name.
bool name_has(const Call *c, const char *part);
// How many dimensions the operator's name says that it works on: the 2 of "aten::max_pool2d".
int named_rank(const Call *c);

// ---- Making results, and operands for APPLY (arguments.c) ----

Value sequence_of(Builder *b, Kind kind, const Value *items, int count);
Value list_of_int(Builder *b, int64_t number);
// A tuple of the tensors if the row is MANY or SOME, and otherwise only the first. A NULL becomes
// None.
Value results_of(Builder *b, const Call *c, int count, Tensor *const *tensors);
#define RESULTS(b, c, ...)                                                                         \
    results_of(b, c, (int)(sizeof((Tensor *[]){__VA_ARGS__}) / sizeof(Tensor *)),                  \
               (Tensor *[]){__VA_ARGS__})

// ---- Lowerings that other families build on ----

typedef struct LayerNorm {
    Tensor *output; // row-major, with the input's dtype
    Tensor *mean;
    Tensor *inverse_deviation;
} LayerNorm;

// The weight and the bias may be NULL.
LayerNorm layer_norm(Builder *b, Tensor *input, DimSet dims, Tensor *weight, Tensor *bias,
                     Tensor *eps);
// x is not a 16-bit float.
Tensor *gelu(Builder *b, Tensor *x, const char *approximate);
Tensor *softmax(Builder *b, Tensor *x, int dim, bool logarithm);
// Of float32 or float64. A row that is all -inf gives zeros, and a `log_total` of zero.
Tensor *safe_softmax(Builder *b, Tensor *x, DimSet row, Tensor **log_total);
// x times the transposed weight, plus the bias if that is not NULL. It is not rounded: the result
// of 16-bit operands is float32.
Tensor *linear(Builder *b, Tensor *x, Tensor *weight, Tensor *bias);
// A number as a float64, which fails unless it is between 0 and 1.
Tensor *dropout_probability(Builder *b, Tensor *number);
// Of a float tensor, in training. It is not rounded to 16 bits.
Tensor *dropout(Builder *b, Tensor *x, Tensor *probability);
// The views of x that the arguments `dim, start, end, step` and `dim, index` choose.
Tensor *slice(Builder *b, const Call *c, Tensor *x);
Tensor *select_index(Builder *b, const Call *c, Tensor *x);
// An index that counts from the end of `size` elements if it is negative, as one from the start.
Tensor *wrap_negative(Builder *b, Tensor *index, int64_t size);
// Turns a remainder that has the dividend's sign, as in C, into one with the divisor's, as in
// Python.
Tensor *floored_remainder(Builder *b, Tensor *remainder, Tensor *divisor);
// The root of x^2 + y^2, for float32 or float64. It overflows only if the result does.
Tensor *hypotenuse(Builder *b, Tensor *x, Tensor *y);
// Makes the run fail with this message unless every element is from 0 to 1.
void require_probabilities(Builder *b, Tensor *x, const char *message);
