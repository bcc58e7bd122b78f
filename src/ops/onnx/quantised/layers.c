#include "ops/onnx/onnx.h"

const Operator ONNX_QUANTISED_LAYER_OPERATORS[] = {{0}};
