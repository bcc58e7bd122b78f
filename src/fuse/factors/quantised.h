// Rewrites the contractions that have a quantised factor (affine.h), so that they read its codes.
//
//   - If only the weights are quantised, the product *decodes* them: it works out (codes - zero) *
//     scale for each as it multiplies, and they are never stored as floats.
//   - If both factors are, it multiplies their codes. Whatever is the same along a sum comes out of
//     it, and is applied to the result instead:
//
//         sum((a - za) * sa * (w - zw) * sw)
//             = (sum(a * w) - za * sum(w - zw) - zw * sum(a)) * sa * sw
//
//     The sums are of integers, and exact. Where the weights have a scale for each group of a sum's
//     terms, that cannot come out, and the product decodes them as in the first case.
#pragma once

#include "fuse/factors/affine.h"

// Replaces the graph, and returns where each primitive went. The roots and every uniform primitive
// are kept. If there is nothing to rewrite, it returns NULL.
const Prim *rewrite_quantised(PrimGraph *g, IntArray roots, InputRange input_range,
                              const void *context);
