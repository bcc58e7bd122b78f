// The operator table. A row is a schema, a rule for dtypes and a lowering; each family of operators
// keeps its rows at the end of its own file.
//
// A schema is `name|alias(Type name=default, ...)`, in the namespace aten unless it says otherwise.
// Arguments are positional, but for those that a node's "keywords" name, and the first row whose
// types fit is taken. The types are
//
//     Tensor   Operand (a tensor or a number)   Mask (a tensor that takes no part in promotion)
//     Scalar (any number)   float (any number)   Number (any, which no rule converts)
//     int   bool   str   Any   Device (the name of the one that the operator runs on)
//     Generator (which only None fits)
//     int[]   bool[]   Tensor[]   list (a list or a tuple)   dict   ... (any further arguments)
//
// and a `?` after one admits None. Names and defaults are PyTorch's; where its overloads differ, a
// parameter has several names. Files give those after a `*` by name, and Graph text gives them
// all in their places; so `prod(x, 1)` names a dimension in one and a dtype in the other.
//
// Marks before a type say what the operator may do to that operand besides reading it, as in
// `reshape(aliased Tensor self, int[] shape)`. effects.h explains them. The forms that end in `_`
// and `_copy` get theirs from the table.
#ifndef TENON_OPS_TABLE_H
#define TENON_OPS_TABLE_H

#include "graph/graph.h"
#include "ops/algebra/algebra.h"

enum { MAX_PARAMETERS = 20 };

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
    // A second operand of one element is not rounded to a 16-bit common dtype.
    EXACT_SCALAR = 1 << 3,
    // A number that the common dtype cannot hold is an error.
    CHECKED = 1 << 4,
    // The second operand comes first in choosing strides.
    REVERSED = 1 << 5,
    // The result is row-major, whatever the operands are.
    ROW_MAJOR = 1 << 6,
    // A PLAIN row has an in-place form too, which writes the result.
    IN_PLACE = 1 << 7,
    // The row is a view with an in-place form, which changes only sizes and strides.
    VIEW_IN_PLACE = 1 << 8,
    // The lowering returns a tuple with an item for each output.
    MANY = 1 << 9,
    // Numbers are not operands when strides are chosen.
    BY_TENSORS = 1 << 10,
    // The lowering returns a tuple, which is the node's one output or has an item for each.
    MANY_OR_ONE = 1 << 11,
    // The row only stands in for a host, which knows its own autograd, and sorts faster.
    WITHOUT_HOST = 1 << 12,
    // A PLAIN row has an in-place form, in which the lowering itself writes: see Call.is_in_place.
    OWN_IN_PLACE = 1 << 13
};

typedef struct Call {
    const struct Operator *row;
    const Node *node;
    TypeKind declared; // for its first output
    Values given;      // the node's inputs
    bool is_in_place;
    int count;
    const Value *args;         // with defaults filled in
    Tensor *x[MAX_PARAMETERS]; // those that are tensors or numbers, converted by the rule, or NULL
    DType dtype;               // the common dtype, before widening
} Call;

// A row has one of the two lowerings, or neither: then it applies `op` to its operands.
typedef struct Operator {
    const char *schema;
    Rule rule;
    int flags;
    Tensor *(*lower)(Builder *b, const Call *c);
    Op op;
    Value (*lower_value)(Builder *b, const Call *c);
} Operator;

// Each ends in a row without a schema.
extern const Operator RANDOM_OPERATORS[], DROPOUT_OPERATORS[];
extern const Operator ARITHMETIC_OPERATORS[], LOGIC_OPERATORS[], ACTIVATION_OPERATORS[],
    VIEW_OPERATORS[], SLICE_OPERATORS[], COPY_OPERATORS[], JOINING_OPERATORS[],
    CREATION_OPERATORS[], CONVOLUTION_OPERATORS[], ATTENTION_OPERATORS[], REDUCTION_OPERATORS[],
    MATRIX_OPERATORS[], NORMALISATION_OPERATORS[], BATCH_NORM_OPERATORS[], INDEXING_OPERATORS[],
    LOSS_OPERATORS[], SCATTER_OPERATORS[], BAG_OPERATORS[], CUMULATIVE_OPERATORS[],
    RECURRENT_OPERATORS[], TRANSFORMER_OPERATORS[], POOLING_OPERATORS[], PADDING_OPERATORS[],
    UPSAMPLE_OPERATORS[], LIST_OPERATORS[], DICT_OPERATORS[], STRING_OPERATORS[],
    NUMBER_OPERATORS[], QUERY_OPERATORS[], LANGUAGE_OPERATORS[], SEARCH_OPERATORS[],
    EINSUM_OPERATORS[], SAMPLING_OPERATORS[], COMPOSITE_OPERATORS[], PYTHON_NUMBER_OPERATORS[];
extern const Operator ACTIVATION_BACKWARD_OPERATORS[], NORM_BACKWARD_OPERATORS[],
    LOSS_BACKWARD_OPERATORS[], INDEXING_BACKWARD_OPERATORS[], ATTENTION_BACKWARD_OPERATORS[],
    POOLING_BACKWARD_OPERATORS[], UPSAMPLE_BACKWARD_OPERATORS[], FLOAT_OPERATORS[];

typedef struct OperatorFamily {
    const Operator *rows;
    const char *heading; // in docs/operator-list.md, which tools/operator_list.c writes
} OperatorFamily;

// Rows of one name are tried in this order. The last family has no rows.
extern const OperatorFamily OPERATOR_FAMILIES[];
// Rows with marks but no lowerings (host_rows.c).
extern const OperatorFamily HOST_FAMILIES[];

// Another operator that has one result, as part of the lowering of `c`.
Value apply_named(Builder *b, const Call *c, const char *name, int count, const Value *arguments);
// The same, with the arguments written out, for one that gives a tensor.
#define APPLY(b, c, name, ...)                                                                     \
    apply_named(b, c, name, (int)(sizeof((Value[]){__VA_ARGS__}) / sizeof(Value)),                 \
                (Value[]){__VA_ARGS__})                                                            \
        .tensor

// ---- Promotion (promote.c) ----

// Dimensioned tensors, 0-dim tensors and numbers have less and less say. NULLs are skipped.
DType result_type(const Builder *b, Tensor *const *operands, int count);
DType promote_types(DType a, DType b);
// Fails for a dtype that eager has no kernel for. Eager raises NotImplementedError there, as this
// status does; and the host has the last word, in case its version has gained the kernel.
_Noreturn void refuse_dtype(DType dtype);
Tensor *require_float(Tensor *x);
// A number as eager keeps it in a variable of the common dtype: checked, rounded, and then widened.
Tensor *in_common_dtype(Builder *b, const Call *c, Tensor *number);
// A number or a 0-dim tensor, as eager converts it to fill `count` elements.
Tensor *fill_value(Builder *b, Tensor *value, DType dtype, int64_t count);
// Whether a stride of zero makes several elements one.
bool is_expanded(const Tensor *x);
// Fails if eager would refuse to write x into `target` in place.
void check_in_place(Builder *b, const Tensor *target, const Tensor *x);
// How many bytes after `target` x starts, as a number. NULL unless they may share memory.
Tensor *distance_between(Builder *b, const Tensor *target, const Tensor *x);
// Fails if eager would refuse to read x while it writes `target`.
void check_no_partial_overlap(Builder *b, const Tensor *target, const Tensor *x);

// ---- Reading arguments (arguments.c). Ints become decisions. ----

typedef struct Ints {
    int64_t *items;
    int count;
} Ints;

static inline bool is_given(const Call *c, int position) {
    return c->args[position].kind != TENON_KIND_NONE;
}

int64_t int_argument(Builder *b, const Call *c, int position);
bool bool_argument(Builder *b, const Call *c, int position);
Keep keep_argument(Builder *b, const Call *c, int position);
Ints ints_argument(Builder *b, const Call *c, int position);
// A list of sizes, as a row-major layout.
Layout sizes_argument(Builder *b, const Call *c, int position);
// A list of sizes, and after it one of strides.
Layout strided_argument(Builder *b, const Call *c, int position);
// A dimension of a tensor of this rank, counted from the end if negative.
int wrap_dim(int64_t dim, int rank);
int dim_argument(Builder *b, const Call *c, int position, int rank);
// An int or a list of them. None and an empty list mean all.
DimSet dims_argument(Builder *b, const Call *c, int position, int rank);
DType dtype_argument(Builder *b, const Call *c, int position, DType otherwise);
MemoryFormat format_argument(Builder *b, const Call *c, int position, MemoryFormat otherwise);
// The four parameters of the operators that make tensors.
#define OPTIONS "int? dtype=None, int? layout=None, Device? device=None, bool? pin_memory=None"
#define INDEX_OPTIONS "int? dtype=4, int? layout=None, Device? device=None, bool? pin_memory=None)"
// Reads those from `position` on, and gives up on all but plain tensors.
DType options_argument(Builder *b, const Call *c, int position, DType otherwise);

// For an operator that has a library of its own on a GPU: gives up there, if there is a host.
void leave_to_host_on_gpu(const Builder *b);

// A NULL becomes None.
Value tuple_of(Builder *b, int count, Tensor *const *tensors);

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
// x times the transposed weight, plus the bias if that is not NULL. It is not rounded: the result
// of 16-bit operands is float32.
Tensor *linear(Builder *b, Tensor *x, Tensor *weight, Tensor *bias);
// A number as a float64, which fails unless it is between 0 and 1.
Tensor *dropout_probability(Builder *b, Tensor *number);
// Of a float tensor, in training. It is not rounded to 16 bits.
Tensor *dropout(Builder *b, Tensor *x, Tensor *probability);
Tensor *slice(Builder *b, const Call *c, Tensor *x, int first_argument);
Tensor *select_index(Builder *b, Tensor *x, int dim, Tensor *index);

#endif
