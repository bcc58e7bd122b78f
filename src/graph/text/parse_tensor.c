// Reads tensor constants. PyTorch writes one element as `{2}`, and otherwise what `std::cout` would
// show, with the line breaks taken out: the elements in rows, then the dtype and sizes.
//
//      1  2  3  4 [ CPULongType{2,2} ]
//     0.0001 *  1.5000  2.5000 [ CPUFloatType{2} ]                 a scale for what follows
//     Columns 1 to 6 ... Columns 7 to 9 ... [ CPUFloatType{1,9} ]  a row too wide for one line
//     (1,.,.) =  1  2  (2,.,.) =  3  4 [ CPULongType{2,1,2} ]      each matrix under its index
//
// The sizes come last, so the elements are collected first. Memory is allocated only once their
// number is known to be right, so the sizes cannot ask for more than the text holds.
#include "graph/names.h"
#include "graph/text/parse.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct Element {
    Numeral numeral;
    Position position;
} Element;

// The `(2,1,.,.) =` before a matrix. They do not come in row-major order.
typedef struct Heading {
    Position position;
    int64_t index[MAX_RANK]; // from 1
    int index_count;
    int first_element;
} Heading;

typedef struct Listing {
    Position position;
    ARRAY(Element) elements;
    ARRAY(Heading) headings;
    DType dtype;
    Layout layout;
} Listing;

static bool sees_heading(const Scanner *scanner) {
    if (*scanner->at != '(')
        return false;
    const char *end = scanner->at + 1 + strspn(scanner->at + 1, "0123456789,");
    return strncmp(end - 1, ",.,.)", strlen(",.,.)")) == 0;
}

static bool sees_footer(const Scanner *scanner) {
    Scanner ahead = *scanner;
    return scan_accept(&ahead, "[") && scan_word_length(&ahead) &&
           ahead.at[scan_word_length(&ahead)] == '{';
}

bool parse_sees_tensor(const Scanner *scanner) {
    if (!scan_sees_numeral(scanner))
        return scan_sees(scanner, "{") || scan_sees(scanner, "Columns") || sees_heading(scanner) ||
               sees_footer(scanner);
    Scanner ahead = *scanner;
    scan_numeral(&ahead);
    return scan_sees_numeral(&ahead) || scan_sees(&ahead, "*") || sees_footer(&ahead);
}

static void push_dimension(Scanner *scanner, int64_t *numbers, int *count, const char *expected) {
    if (*count == MAX_RANK)
        scan_fail(scanner, scanner->position, "a tensor has more than the limit of %d dimensions",
                  MAX_RANK);
    numbers[(*count)++] = scan_count(scanner, expected);
}

static void parse_heading(Scanner *scanner, Listing *listing) {
    Heading heading = {scanner->position, .first_element = listing->elements.count};
    scan_expect(scanner, "(");
    while (!scan_accept(scanner, ".,.)")) {
        push_dimension(scanner, heading.index, &heading.index_count, "an index");
        scan_expect(scanner, ",");
    }
    scan_expect(scanner, "=");
    PUSH(scanner->arena, listing->headings, heading);
}

static void parse_elements(Scanner *scanner, Listing *listing) {
    double scale = 1;
    while (!sees_footer(scanner)) {
        if (sees_heading(scanner)) {
            parse_heading(scanner, listing);
            scale = 1;
        } else if (scan_accept(scanner, "Columns")) {
            scan_count(scanner, "a column");
            scan_expect(scanner, "to");
            scan_count(scanner, "a column");
        } else if (scan_sees_numeral(scanner)) {
            Element element = {.position = scanner->position};
            element.numeral = scan_numeral(scanner);
            if (scan_accept(scanner, "*")) {
                scale = element.numeral.real;
                continue;
            }
            if (scale != 1)
                element.numeral = (Numeral){.real = scale * element.numeral.real};
            PUSH(scanner->arena, listing->elements, element);
        } else {
            scan_fail_expected(scanner, "an element, or a tensor's type as in [ CPUFloatType{2} ]");
        }
    }
}

// The device is dropped: a constant is placed wherever the model runs.
static DType parse_footer_dtype(Scanner *scanner) {
    static const char *const DEVICES[] = {"CPU", "CUDA", "MPS", "XPU"};
    Scanner start = *scanner;
    const char *name = scan_word(scanner, "a tensor's type");
    DType dtype;
    for (int i = 0; i < COUNT_OF(DEVICES); i++)
        if (type_find_dtype(name_between(scanner->arena, name, DEVICES[i], "Type"), &dtype) &&
            !dtype_is_complex(dtype))
            return dtype;
    scan_fail_expected(&start, "a real dtype that Tenon has, as in CPUFloatType");
}

static void parse_footer(Scanner *scanner, Listing *listing) {
    scan_expect(scanner, "[");
    listing->dtype = parse_footer_dtype(scanner);
    Position start = scanner->position;
    int64_t sizes[MAX_RANK];
    int rank = 0;
    scan_expect(scanner, "{");
    while (scan_item(scanner, rank, "}"))
        push_dimension(scanner, sizes, &rank, "a size");
    scan_expect(scanner, "]");
    if (!layout_is_possible(rank, sizes, NULL))
        scan_fail(scanner, start, "a tensor has more than the limit of 2^48 elements");
    listing->layout = layout_row_major(rank, sizes);
}

// `{2}` leaves the dtype and sizes to the type. Failing that, it is a 0-dim int64 or float64.
static void parse_single(Scanner *scanner, const Type *wanted, Listing *listing) {
    Element element = {.position = scanner->position};
    if (scan_accept(scanner, "True"))
        element.numeral = (Numeral){true, 1, 1};
    else if (scan_accept(scanner, "False"))
        element.numeral = (Numeral){true, 0, 0};
    else
        element.numeral = scan_numeral(scanner);
    scan_expect(scanner, "}");
    PUSH(scanner->arena, listing->elements, element);
    listing->dtype = element.numeral.is_integer ? TENON_INT64 : TENON_FLOAT64;
    if (wanted->has_dtype)
        listing->dtype = wanted->dtype;
    if (wanted->layout)
        listing->layout = layout_row_major(wanted->layout->rank, wanted->layout->sizes);
}

static void check_listing(const Scanner *scanner, const Listing *listing, const Type *wanted) {
    if (layout_count(&listing->layout) != listing->elements.count)
        scan_fail(scanner, listing->position,
                  "expected as many elements as the tensor's sizes give (%" PRId64 "), found %d",
                  layout_count(&listing->layout), listing->elements.count);
    if ((wanted->has_dtype && wanted->dtype != listing->dtype) ||
        (wanted->layout && !layout_same_sizes(wanted->layout, &listing->layout))) {
        Text sizes = {.arena = scanner->arena};
        text_print_ints(&sizes, listing->layout.sizes, listing->layout.rank);
        scan_fail(scanner, listing->position,
                  "expected a value of type %s, found a %s tensor of sizes %s", wanted->text,
                  dtype_torch_name(listing->dtype), text_string(&sizes));
    }
}

// The row-major number of the `i`th matrix in the text, or NONE if its heading or its length does
// not fit the tensor's sizes.
static int matrix_number(const Listing *listing, int i) {
    const Layout *layout = &listing->layout;
    const Heading *heading = &listing->headings.items[i];
    if (layout->rank <= 2 || heading->index_count != layout->rank - 2)
        return NONE;
    int64_t size = layout->strides[layout->rank - 3];
    if (listing->headings.count * (double)size != listing->elements.count ||
        heading->first_element != i * size)
        return NONE;
    int number = 0;
    for (int d = 0; d < heading->index_count; d++) {
        if (heading->index[d] < 1 || heading->index[d] > layout->sizes[d])
            return NONE;
        number += (int)((heading->index[d] - 1) * layout->strides[d] / size);
    }
    return number;
}

static int *order_matrices(const Scanner *scanner, const Listing *listing) {
    int count = listing->headings.count;
    int *order = NEW(scanner->arena, int, count);
    bool *seen = NEW(scanner->arena, bool, count);
    for (int i = 0; i < count; i++) {
        order[i] = matrix_number(listing, i);
        if (order[i] == NONE || seen[order[i]])
            scan_fail(scanner, listing->headings.items[i].position,
                      "this matrix does not fit the tensor's sizes");
        seen[order[i]] = true;
    }
    return order;
}

static Scalar convert(const Scanner *scanner, const Element *element, DType dtype) {
    Numeral numeral = element->numeral;
    if (dtype_is_float(dtype))
        return scalar_from_double(dtype, numeral.real);
    // PyTorch writes large integers with an exponent.
    if (!numeral.is_integer && fabs(numeral.real) < 0x1p63 && numeral.real == trunc(numeral.real))
        numeral = (Numeral){.is_integer = true, .integer = (int64_t)numeral.real};
    Scalar scalar = scalar_from_int(dtype, numeral.integer);
    if (!numeral.is_integer || scalar_to_int(dtype, scalar) != numeral.integer)
        scan_fail(scanner, element->position, "expected an element that %s can hold",
                  dtype_name(dtype));
    return scalar;
}

Datum parse_tensor(Scanner *scanner, const Type *wanted) {
    Listing listing = {.position = scanner->position};
    if (scan_accept(scanner, "{")) {
        parse_single(scanner, wanted, &listing);
    } else {
        parse_elements(scanner, &listing);
        parse_footer(scanner, &listing);
    }
    check_listing(scanner, &listing, wanted);
    const int *order = order_matrices(scanner, &listing);
    // A transposed constant stays transposed, as the strides of results can depend on that.
    bool keeps_strides = wanted->layout && layout_is_dense(wanted->layout);
    const Layout *layout = keeps_strides ? wanted->layout : &listing.layout;
    Datum tensor = datum_constant_tensor(scanner->arena, listing.dtype, layout);
    int matrix_size = listing.headings.count ? listing.elements.count / listing.headings.count : 0;
    for (int i = 0; i < listing.elements.count; i++) {
        int position = matrix_size ? order[i / matrix_size] * matrix_size + i % matrix_size : i;
        scalar_store(listing.dtype, tensor.tensor->data, layout_offset(layout, position),
                     convert(scanner, &listing.elements.items[i], listing.dtype));
    }
    return tensor;
}
