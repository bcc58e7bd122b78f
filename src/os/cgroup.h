// The CPU quota that Linux's control groups put on this process, as `docker run --cpus` does.
#pragma once

// The tightest quota of the process's cgroup and its ancestors, rounded up to whole CPUs. INT_MAX
// if there is none, or none can be read. `root` goes before every path: "" for the real files.
int cgroup_cpu_limit(const char *root);
