#include "ops/table/table.h"

const Operator SPECIAL_OPERATORS[] = {{0}};
