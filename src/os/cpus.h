// How many threads the process should use, when the program has not said.
#ifndef TENON_BASE_CPUS_H
#define TENON_BASE_CPUS_H

// The CPUs that this thread may run on, or the cgroups' quota if that is less. `root` is as for
// cgroup_cpu_limit.
int usable_cpus(const char *root);

// TENON_NUM_THREADS, or else the usable CPUs. A malformed value is warned of once.
int default_thread_count(void);

#endif
