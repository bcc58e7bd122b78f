// One table of ONNX's types of element.
#include "ops/onnx/dtypes.h"

#include "base/arena.h"

static const struct {
    const char *name;
    int dtype; // or NONE
} TYPES[] = {
    {"undefined", NONE},
    {"float", TENON_FLOAT32},
    {"uint8", TENON_UINT8},
    {"int8", TENON_INT8},
    {"uint16", NONE},
    {"int16", TENON_INT16},
    {"int32", TENON_INT32},
    {"int64", TENON_INT64},
    {"string", NONE},
    {"bool", TENON_BOOL},
    {"float16", TENON_FLOAT16},
    {"double", TENON_FLOAT64},
    {"uint32", NONE},
    {"uint64", NONE},
    {"complex64", TENON_COMPLEX64},
    {"complex128", TENON_COMPLEX128},
    {"bfloat16", TENON_BFLOAT16},
    {"float8e4m3fn", NONE},
    {"float8e4m3fnuz", NONE},
    {"float8e5m2", NONE},
    {"float8e5m2fnuz", NONE},
    {"uint4", NONE},
    {"int4", NONE},
    {"float4e2m1", NONE},
    {"float8e8m0", NONE},
    {"uint2", NONE},
    {"int2", NONE},
};

const char *onnx_type_name(int64_t type) {
    return type >= 0 && type < COUNT_OF(TYPES) ? TYPES[type].name : "unknown";
}

bool onnx_find_dtype(int64_t type, DType *dtype) {
    if (type < 0 || type >= COUNT_OF(TYPES) || TYPES[type].dtype == NONE)
        return false;
    *dtype = (DType)TYPES[type].dtype;
    return true;
}
