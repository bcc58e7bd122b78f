// Operators that write the elements that the values of another tensor pick.
#include "ops/selection.h"

const Operator SCATTER_OPERATORS[] = {
    {0},
};
