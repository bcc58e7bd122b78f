#include "ops/onnx/onnx.h"

const Operator ONNX_RESIZE_OPERATORS[] = {{0}};
