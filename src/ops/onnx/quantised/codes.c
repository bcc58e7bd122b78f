#include "ops/onnx/onnx.h"

const Operator ONNX_CODE_OPERATORS[] = {{0}};
