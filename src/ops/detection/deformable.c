#include "ops/table/table.h"

const Operator DEFORMABLE_OPERATORS[] = {{0}};
