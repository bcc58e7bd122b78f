"""`jit` of a scripted or traced function or module, which has a graph already."""
