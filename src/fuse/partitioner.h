// What the files of the partitioner share. partition.c tells how it works.
#pragma once

#include "fuse/cost.h"
#include "fuse/partition.h"

typedef ARRAY(Demand) Demands;

// For a primitive that is memory (prim/prim.h): the update that next writes to it, the group that
// does the write, and the index that it writes.
typedef struct Overwrite {
    Prim update; // 0, which is never an update, if there is none
    int group;
    Index to;
} Overwrite;

typedef struct Partitioner {
    Arena *arena;
    const PartitionRequest *request;
    const PrimGraph *g;
    Indices *x;
    Prim *buffer;
    bool *is_kept;
    const Cost *costs;
    bool *is_root;
    Demands *demands;
    Overwrite *overwrites;
    ARRAY(Group *) groups;
    // A failed check stops the run after its kernel, and the caller must then see just those writes
    // to inputs that came before it in the program. These are the highest levels so far of a check
    // and of such a write, or -1. They keep the two in order.
    int check_level;
    int write_level;
} Partitioner;

// ---- demand.c: groups, and what they need ----

// A group is named by its index, which stays valid when it is merged into another.
int new_group(Partitioner *p, int64_t count, int level);
int resolve_group(const Partitioner *p, int group);
Group *group_of(const Partitioner *p, int group);
Index loop_of(Partitioner *p, int group);
// The operator whose result the group stores first.
int origin_of(const Partitioner *p, const Group *group);
void add_store(Partitioner *p, int group, Store store);
bool try_merge(Partitioner *p, int into, int other);
// Makes a scan's or a scatter's group ordered. Its loop goes over the view's elements. Dimensions
// with a stride reach different elements, so they are independent, and become the rows. Those with
// a stride of 0 meet one element again and again, and run in order.
void make_ordered(Partitioner *p, int group, const View *view);

void add_demand(Partitioner *p, Prim prim, Demand d);
// If two groups need the same elements of a primitive, they are merged where that is possible, and
// then have one demand between them.
void merge_demands(Partitioner *p, Demands *demands);
// The lowest level that runs before all of these demands.
int level_before(const Partitioner *p, const Demands *demands);
// Meets a demand by computing the primitive, which passes demands on to its operands.
void compute_in_group(Partitioner *p, Prim prim, Demand d);
// Meets all the demands on a primitive by loading it.
void note_loads(Partitioner *p, Prim prim);

// ---- store.c: which group stores a primitive ----

// Whether the demand's group can compute the primitive: its loops must suit a reduction or a
// contraction, and picking between the pieces of a cat must not cost more than storing it.
bool can_compute(Partitioner *p, Prim prim, Demand d, bool stored_anyway);
// Whether a group that needs the primitive could store it too.
bool has_storing_reader(Partitioner *p, Prim prim);
// Whether it may be computed once and kept.
bool can_fold(const Partitioner *p, Prim prim);
void store(Partitioner *p, Prim prim, Reason reason);

// ---- update.c: writes in place ----

void visit_update(Partitioner *p, Prim prim);
// The update that will overwrite what this primitive reads, if it is a view of memory.
Overwrite overwrite_of_source(const Partitioner *p, const PrimNode *node);
// Tries to have every group that needs the primitive read it before it is overwritten.
bool make_reads_safe(Partitioner *p, Prim prim);

// ---- order.c ----

// Puts the groups in order, and merges independent ones that run over the same loops.
void order_groups(Partitioner *p, Partition *result);
