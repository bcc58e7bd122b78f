#include "ops/onnx/onnx.h"

const Operator ONNX_PRODUCT_OPERATORS[] = {{0}};
