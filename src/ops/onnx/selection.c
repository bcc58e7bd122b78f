#include "ops/onnx/onnx.h"

const Operator ONNX_SELECTION_OPERATORS[] = {{0}};
