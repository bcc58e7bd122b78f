#include "ops/onnx/onnx.h"

const Operator ONNX_NORM_OPERATORS[] = {{0}};
