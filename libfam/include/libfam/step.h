/* SPDX-License-Identifier: MIT */
/*
 * Steps: a program tells its pool which buffers each operator uses and where a step ends, and the
 * pool moves them ahead of need. "HBM" is the pool's tier 0. The conventions of <libfam/pool.h>
 * apply, and Documentation/steps.md has the details.
 *
 * In a forked child, begin_operator, end_operator, end_step and set_label do nothing, and succeed.
 */
#ifndef LIBFAM_STEP_H
#define LIBFAM_STEP_H

#include <libfam/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FAM_OPERANDS_MAX 1048576
#define FAM_LABEL_MAX 255 /* bytes of a name or a label that are kept */

enum fam_use {
  FAM_USE_READ = 1,      /* a store still works, at the cost of a fault */
  FAM_USE_WRITE = 2,     /* and perhaps read */
  FAM_USE_OVERWRITE = 3, /* the whole buffer, unread: its contents are unspecified at the start */
};

struct fam_operand {
  const void* address; /* of any byte of a buffer; one that is in no buffer is ignored */
  uint32_t use;        /* enum fam_use */
  uint32_t reserved;   /* 0 */
};

/*
 * Begins an operator on this thread. Its operands, and the buffers that are allocated until it
 * ends, lie in HBM and are pinned until then. They may be freed meanwhile. A buffer may be listed
 * more than once. `name` may be null. An operator that begins inside another of its thread becomes
 * a part of that one; they nest 1,024 deep.
 *
 * Operands and allocations that do not fit in HBM are used where they lie, and counted. In strict
 * mode they give -ENOSPC. If a tier fails, the error names the buffers that are out of reach.
 * After any error the operator has not begun.
 */
int fam_pool_begin_operator(fam_pool* pool, const char* name, const struct fam_operand* operands,
                            uint32_t count);

/*
 * Gives -EINVAL if this thread has begun none. If a fault has destroyed a buffer under the
 * operator, it ends with that errno, and the buffers that it wrote or allocated are lost too.
 */
int fam_pool_end_operator(fam_pool* pool);

/* Ends a step and begins the next. The first began with the pool. */
int fam_pool_end_step(fam_pool* pool);

/* Names a buffer in recordings and errors. */
int fam_pool_set_label(fam_pool* pool, const void* address, const char* label);

/* Settings, which may change at any time */

enum fam_policy {
  FAM_POLICY_PLANNED = 0, /* the default: moves overlap compute, by a plan from an earlier step */
  FAM_POLICY_SWAP = 1,    /* moves on demand, and evicts what an earlier step needed last */
  FAM_POLICY_LRU = 2,     /* moves on demand, and evicts what was least recently used */
};

int fam_pool_set_policy(fam_pool* pool, uint32_t policy);

/*
 * In strict mode a buffer outside HBM is inaccessible. A load or store there is a *touch*: it is
 * counted, and its thread waits while the buffer moves to HBM. A system call gives EFAULT.
 */
int fam_pool_set_strict(fam_pool* pool, int strict);

/*
 * Gives a lower tier a link of its own, which moves that many bytes a second in each direction:
 * from 64 KiB on, or 0 for no limit. The fabric's link model applies as well.
 */
int fam_pool_set_link(fam_pool* pool, uint32_t tier, uint64_t bytes_per_second);

/* Results */

/* Since the pool was created. */
struct fam_pool_stats {
  uint32_t struct_size;
  uint32_t planning;       /* 1 while a plan is being made */
  uint64_t peak_hbm_bytes; /* never above the budget */
  uint64_t need_bytes;     /* the peak of all slabs in use, in whichever tier */
  uint64_t bytes_moved;    /* copied between tiers */
  uint64_t stall_ns;       /* for which calls and touches have waited for moves */
  uint64_t steps;
  uint64_t operators;
  uint64_t plans;            /* made */
  uint64_t planned_steps;    /* that followed one from start to end */
  uint64_t departures;       /* new steps, but for the first, that had no plan or outgrew it */
  uint64_t excess_operators; /* that did not fit in HBM */
  uint64_t excess_bytes;     /* that those used where they lay */
  uint64_t largest_operator_bytes;
  uint64_t touches;       /* in strict mode */
  uint64_t touched_bytes; /* the sizes of their slabs */
};

int fam_pool_get_stats(fam_pool* pool, struct fam_pool_stats* stats);

/* Writes the last whole step to a file, with its moves and stalls. Gives -ENODATA before one. */
int fam_pool_save_recording(fam_pool* pool, const char* path);

#ifdef __cplusplus
}
#endif

#endif /* LIBFAM_STEP_H */
