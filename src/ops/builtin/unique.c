#include "ops/table/table.h"

const Operator UNIQUE_OPERATORS[] = {{0}};
