#include "ops/onnx/onnx.h"

const Operator ONNX_POOLING_OPERATORS[] = {{0}};
