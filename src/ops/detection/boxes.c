#include "ops/table/table.h"

const Operator BOX_OPERATORS[] = {{0}};
