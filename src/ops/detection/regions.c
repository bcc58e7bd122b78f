#include "ops/table/table.h"

const Operator REGION_OPERATORS[] = {{0}};
