#include "ops/onnx/onnx.h"

const Operator ONNX_RANDOM_OPERATORS[] = {{0}};
