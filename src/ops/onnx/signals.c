#include "ops/onnx/onnx.h"

const Operator ONNX_SIGNAL_OPERATORS[] = {{0}};
