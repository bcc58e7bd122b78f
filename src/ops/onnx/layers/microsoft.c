#include "ops/onnx/onnx.h"

const Operator ONNX_MICROSOFT_OPERATORS[] = {{0}};
