// The types of ONNX's elements, by the numbers of TensorProto.DataType.
#pragma once

#include "base/element/dtype.h"

enum { ONNX_UINT4 = 21, ONNX_INT4 = 22 };

// "float", as in "tensor(float)". Any number has some name.
const char *onnx_type_name(int64_t type);
// False if Tenon has no such dtype.
bool onnx_find_dtype(int64_t type, DType *dtype);
