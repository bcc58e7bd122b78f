#include "ops/table/table.h"

const Operator SPECTRUM_OPERATORS[] = {{0}};
