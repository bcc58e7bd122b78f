#include "ops/table/table.h"

const Operator PACKED_SEQUENCE_OPERATORS[] = {{0}};
