// The commands. Each returns when it has succeeded, and dies otherwise.
#pragma once

#include "request.h"

void command_run(const Request *request);
void command_explain(const Request *request);
void command_bench(const Request *request);
void command_compile(const Request *request);
void command_rewrite(const Request *request);
void command_info(const Request *request);
