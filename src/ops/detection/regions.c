// torchvision's pooling of regions of interest. A box is cut into a grid of bins, and each bin
// gives one number for each channel:
//
//     roi_align     the mean of evenly spaced samples, each interpolated from four pixels
//     roi_pool      the greatest of the pixels that it covers
//     ps_roi_align  as roi_align, and
//     ps_roi_pool   the mean of those pixels; but in these two, each bin has channels of its own
//
// What a bin reads is always some rows by some columns, and a pixel's weight is its row's times its
// column's. So each box first gets a list of such *taps* for each axis, which all channels share.
#include "base/inlined.h"
#include "base/parallel.h"
#include "ops/detection/boxes.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { ROI_SCALE, ROI_HEIGHT, ROI_WIDTH, ROI_SAMPLES, ROI_IS_ALIGNED, ROI_FORM };
enum { INTERPOLATES = 1, OWN_CHANNELS = 2 }; // the bits of ROI_FORM

// Along one axis of a bin. More would take minutes, and more memory than eager could get.
enum { MOST_SAMPLES = 1 << 20 };

typedef struct Tap {
    int64_t position; // a row or a column
    double weight;
} Tap;

// One bin along one axis.
typedef struct Span {
    Tap *taps; // by rising position
    int64_t count;
    double samples; // by which a mean divides
} Span;

typedef struct Pooling {
    const TensorObject *x;
    const TensorObject *boxes; // each is its image's index, and then x1, y1, x2, y2
    const TensorObject *result;
    int32_t *places; // the second result, if there is one
    double scale;
    int64_t samples; // along each axis of a bin; if not positive, about one for each pixel
    bool is_aligned; // pixels have their centres at halves
    bool interpolates;
    bool has_own_channels;
} Pooling;

// ---- Taps. Axis 0 is down, and axis 1 across ----

// Where a box starts along an axis, and how long each of its bins is.
typedef struct Extent {
    double start;
    double bin;
} Extent;

static Extent extent_of(const Pooling *p, int64_t box, int axis) {
    DType dtype = p->x->dtype;
    double ends[2];
    for (int i = 0; i < 2; i++) {
        ends[i] = rounded(dtype, number_in_row(p->boxes, box, 2 + 2 * i - axis) * p->scale);
        ends[i] = p->interpolates ? rounded(dtype, ends[i] - 0.5 * p->is_aligned) : round(ends[i]);
    }
    bool includes_end = !p->interpolates && !p->has_own_channels;
    double length = rounded(dtype, ends[1] - ends[0] + includes_end);
    if (!p->is_aligned && length < 1)
        length = 1;
    return (Extent){ends[0], rounded(dtype, length / (double)p->result->layout.sizes[2 + axis])};
}

// Neighbouring samples share pixels, which then get one tap between them. Samples come in
// order, so such a tap is one of the last two.
static void add_tap(Span *span, int64_t position, double weight) {
    for (int64_t i = max_int(span->count - 2, 0); i < span->count; i++) {
        if (span->taps[i].position == position) {
            span->taps[i].weight += weight;
            return;
        }
    }
    span->taps[span->count++] = (Tap){position, weight};
}

// A sample that is within a pixel of the image moves to its edge. One further out counts as zero.
static void add_samples(const Pooling *p, Span *span, Extent extent, double bin, int64_t size) {
    DType dtype = p->x->dtype;
    span->samples = p->samples > 0 ? (double)p->samples : ceil(extent.bin);
    double start = rounded(dtype, extent.start + rounded(dtype, bin * extent.bin));
    int64_t count = (int64_t)fmax(span->samples, 0);
    for (int64_t i = 0; i < count; i++) {
        double middle = (double)(extent.bin < 0 ? count - 1 - i : i) + 0.5;
        double along = rounded(dtype, rounded(dtype, middle * extent.bin) / span->samples);
        double position = rounded(dtype, start + along);
        if (!(position >= -1 && position <= (double)size) || !size)
            continue;
        position = position < 0 ? 0 : position;
        int64_t low = min_int((int64_t)position, size - 1);
        double part = low == size - 1 ? 0 : position - (double)low;
        add_tap(span, low, 1 - part);
        add_tap(span, min_int(low + 1, size - 1), part);
    }
}

// Eager's ps_roi_pool never reads the last row or column.
static void add_pixels(const Pooling *p, Span *span, Extent extent, double bin, int64_t size) {
    DType dtype = p->x->dtype;
    double limit = (double)(size - p->has_own_channels);
    double start = extent.start + floor(rounded(dtype, bin * extent.bin));
    double end = extent.start + ceil(rounded(dtype, (bin + 1) * extent.bin));
    int64_t last = (int64_t)fmax(fmin(end, limit), 0);
    for (int64_t i = (int64_t)fmax(fmin(start, limit), 0); i < last; i++)
        span->taps[span->count++] = (Tap){i, 1};
    span->samples = (double)span->count;
}

// A span names no position twice, so it has at most as many taps as the image has rows or columns.
static double bytes_of_spans(const Pooling *p, int axis) {
    double each = sizeof(Span) + (double)p->x->layout.sizes[2 + axis] * sizeof(Tap);
    return (double)p->result->layout.sizes[2 + axis] * each;
}

static const Span *find_spans(const Pooling *p, int64_t box, int axis, void *memory) {
    int64_t bins = p->result->layout.sizes[2 + axis];
    Extent extent = extent_of(p, box, axis);
    Span *spans = memory;
    Tap *taps = (Tap *)(spans + bins);
    for (int64_t i = 0; i < bins; i++) {
        spans[i] = (Span){.taps = taps};
        (p->interpolates ? add_samples : add_pixels)(p, &spans[i], extent, (double)i,
                                                     p->x->layout.sizes[2 + axis]);
        taps += spans[i].count;
    }
    return spans;
}

// ---- Bins. A few channels are made together, so that they share the work on each tap ----

enum { LANES = 8 };
#define EACH_LANE(i) _Pragma("GCC unroll 8") for (int i = 0; i < LANES; i++)

typedef struct Bin {
    const Span *rows;
    const Span *columns;
    int64_t planes[LANES]; // where each channel starts in x
    double values[LANES];
    int64_t places[LANES]; // in a plane, of the greatest pixel; or else the channel that is read
} Bin;

INLINED void average_bin(const Pooling *p, DType dtype, Bin *bin) {
    const int64_t *strides = p->x->layout.strides;
    double sums[LANES] = {0};
    for (int64_t y = 0; y < bin->rows->count; y++) {
        for (int64_t x = 0; x < bin->columns->count; x++) {
            Tap row = bin->rows->taps[y];
            Tap column = bin->columns->taps[x];
            int64_t pixel = row.position * strides[2] + column.position * strides[3];
            double weight = row.weight * column.weight;
            EACH_LANE (i)
                sums[i] += weight * number_at(dtype, p->x->data, bin->planes[i] + pixel);
        }
    }
    // A bin without samples gives zero, except in ps_roi_align, where eager divides by zero.
    double samples = bin->rows->samples * bin->columns->samples;
    double share = samples < 1 && !(p->interpolates && p->has_own_channels) ? 1 : 1 / samples;
    EACH_LANE (i)
        bin->values[i] = sums[i] * share;
}

// As in eager, a NaN is passed over, and a bin without pixels gives zero.
INLINED void search_bin(const Pooling *p, DType dtype, Bin *bin) {
    const Layout *layout = &p->x->layout;
    double best[LANES];
    int64_t places[LANES];
    EACH_LANE (i) {
        best[i] = bin->rows->count && bin->columns->count ? -FLT_MAX : 0;
        places[i] = NONE;
    }
    for (int64_t y = 0; y < bin->rows->count; y++) {
        for (int64_t x = 0; x < bin->columns->count; x++) {
            int64_t row = bin->rows->taps[y].position;
            int64_t column = bin->columns->taps[x].position;
            int64_t pixel = row * layout->strides[2] + column * layout->strides[3];
            int64_t place = row * layout->sizes[3] + column;
            EACH_LANE (i) {
                double value = number_at(dtype, p->x->data, bin->planes[i] + pixel);
                // Places only rise. A branch here would often be guessed wrongly.
                places[i] = max_int(places[i], place | -(int64_t) !(value > best[i]));
                best[i] = value > best[i] ? value : best[i];
            }
        }
    }
    EACH_LANE (i) {
        bin->values[i] = best[i];
        bin->places[i] = places[i];
    }
}

INLINED void store_result(const Pooling *p, DType dtype, int64_t offset, double value) {
    if (dtype == TENON_FLOAT32)
        ((float *)p->result->data)[offset] = (float)value;
    else if (dtype == TENON_FLOAT64)
        ((double *)p->result->data)[offset] = value;
    else
        scalar_store(dtype, p->result->data, offset, scalar_from_double(dtype, value));
}

// All the bins of the result's channels from `first` on. Spare lanes repeat the last channel.
INLINED void pool_channels(const Pooling *p, DType dtype, int64_t box, int64_t first,
                           const Span *rows, const Span *columns) {
    const int64_t *sizes = p->result->layout.sizes;
    const int64_t *strides = p->x->layout.strides;
    int64_t image = (int64_t)number_in_row(p->boxes, box, 0) * strides[0];
    int64_t bins = sizes[2] * sizes[3];
    int64_t channels[LANES];
    EACH_LANE (i)
        channels[i] = min_int(first + i, sizes[1] - 1);
    Bin bin;
    int64_t index = 0;
    for (bin.rows = rows; bin.rows < rows + sizes[2]; bin.rows++) {
        for (bin.columns = columns; bin.columns < columns + sizes[3]; bin.columns++) {
            EACH_LANE (i) {
                bin.places[i] = p->has_own_channels ? channels[i] * bins + index : channels[i];
                bin.planes[i] = image + bin.places[i] * strides[1];
            }
            if (p->interpolates || p->has_own_channels)
                average_bin(p, dtype, &bin);
            else
                search_bin(p, dtype, &bin);
            EACH_LANE (i) {
                int64_t offset = (box * sizes[1] + channels[i]) * bins + index;
                store_result(p, dtype, offset, bin.values[i]);
                if (p->places)
                    p->places[offset] = (int32_t)bin.places[i];
            }
            index++;
        }
    }
}

static void pool_boxes(int64_t first, int64_t last, char *scratch, const void *context) {
    const Pooling *p = context;
    for (int64_t box = first; box < last; box++) {
        const Span *rows = find_spans(p, box, 0, scratch);
        const Span *columns = find_spans(p, box, 1, scratch + (size_t)bytes_of_spans(p, 0));
        for (int64_t channel = 0; channel < p->result->layout.sizes[1]; channel += LANES) {
            if (p->x->dtype == TENON_FLOAT32)
                pool_channels(p, TENON_FLOAT32, box, channel, rows, columns);
            else
                pool_channels(p, p->x->dtype, box, channel, rows, columns);
        }
    }
}

// ---- The operators ----

// Eager has none of these checks, and reads outside the images instead.
static void check_box(const Pooling *p, int64_t box) {
    double image = number_in_row(p->boxes, box, 0);
    if (!(image > -1 && image < (double)p->x->layout.sizes[0]) || !p->x->layout.sizes[0])
        invalid("box %" PRId64 " is for image %g, but the batch has %" PRId64, box, image,
                p->x->layout.sizes[0]);
    for (int axis = 0; axis < 2; axis++) {
        Extent extent = extent_of(p, box, axis);
        if (!isfinite(extent.start) || !isfinite(extent.bin))
            invalid("box %" PRId64 " has a corner that is not finite", box);
        if (p->interpolates && (p->samples > 0 ? (double)p->samples : extent.bin) > MOST_SAMPLES)
            invalid("box %" PRId64 " would take more than 2^20 samples across each bin", box);
    }
}

static void run_pooling(const BuiltinCall *call) {
    enum { BIN_CYCLES = 16 };
    const int64_t *settings = call->settings;
    Pooling p = {call->operands[0]->tensor,
                 call->operands[1]->tensor,
                 .samples = settings[ROI_SAMPLES],
                 .is_aligned = settings[ROI_IS_ALIGNED],
                 .interpolates = settings[ROI_FORM] & INTERPOLATES,
                 .has_own_channels = settings[ROI_FORM] & OWN_CHANNELS};
    p.scale = rounded(p.x->dtype, float_of_setting(settings[ROI_SCALE]));
    int64_t sizes[] = {p.boxes->layout.sizes[0], p.x->layout.sizes[1], settings[ROI_HEIGHT],
                       settings[ROI_WIDTH]};
    sizes[1] /= p.has_own_channels ? sizes[2] * sizes[3] : 1;
    Layout layout = checked_layout(4, sizes);
    p.result = builtin_result(call, 0, p.x->dtype, &layout);
    if (settings[ROI_FORM] != INTERPOLATES)
        p.places = (int32_t *)builtin_result(call, 1, TENON_INT32, &layout)->data;
    if (!layout_count(&layout))
        return;
    for (int64_t box = 0; box < sizes[0]; box++)
        check_box(&p, box);
    double bytes = fmin(bytes_of_spans(&p, 0) + bytes_of_spans(&p, 1), (double)MAX_ELEMENTS);
    must(share_tasks(
        &(Tasks){pool_boxes, &p, sizes[0], (double)layout.strides[0] * BIN_CYCLES, (size_t)bytes}));
}

static Value lower_pooling(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "input"));
    Tensor *boxes = operand(c, "rois");
    if (rank_of(x) != 4)
        invalid("the input must be a batch of images, but has sizes %s", shape_text(b, x));
    if (rank_of(boxes) != 2 || sizes_of(boxes)[1] != 5)
        invalid("the boxes must be [count, 5], but are %s", shape_text(b, boxes));
    if (boxes->dtype != x->dtype)
        invalid("the input is %s, but the boxes are %s", dtype_name(x->dtype),
                dtype_name(boxes->dtype));
    if (x->dtype == TENON_BFLOAT16)
        refuse_dtype(x->dtype);
    int64_t grid[] = {int_argument(b, c, "pooled_height"), int_argument(b, c, "pooled_width")};
    Layout bins = checked_layout(2, grid);
    int form = (name_has(c, "align") ? INTERPOLATES : 0) | (name_has(c, "ps_") ? OWN_CHANNELS : 0);
    if (form & OWN_CHANNELS && (!layout_count(&bins) || sizes_of(x)[1] % layout_count(&bins)))
        invalid("%" PRId64 " channels cannot be shared evenly among %s bins", sizes_of(x)[1],
                sizes_text(b, &bins));
    bool is_aligned = form == (INTERPOLATES | OWN_CHANNELS) || bool_argument(b, c, "aligned?");
    Builtin pool = {run_pooling,
                    .settings = {setting_of_float(decide_float(b, operand(c, "spatial_scale"))),
                                 grid[0], grid[1], int_argument_or(b, c, "sampling_ratio?", 0),
                                 is_aligned, form},
                    .result_count = c->row->flags & MANY ? 2 : 1};
    return use_builtin(b, c, pool, "the work for each box depends on its size");
}

#define REGIONS                                                                                    \
    "(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width"

// clang-format off
const Operator REGION_OPERATORS[] = {
    {"torchvision::roi_align" REGIONS ", int sampling_ratio, bool aligned)", .lower_value = lower_pooling},
    {"torchvision::ps_roi_align" REGIONS ", int sampling_ratio)", PLAIN, MANY, .lower_value = lower_pooling},
    {"torchvision::roi_pool|torchvision::ps_roi_pool" REGIONS ")", PLAIN, MANY, .lower_value = lower_pooling},
    {0},
};
// clang-format on
