/* SPDX-License-Identifier: GPL-2.0-only */
/* What the tests of queues share. */
#ifndef FAM_KSELFTEST_TRANSFERS_H
#define FAM_KSELFTEST_TRANSFERS_H

#include <linux/fam_queue.h>

#include "common.h"
#include "fam_desc.h"

#define DEPTH 8

/* A queue, and a window of two grains at PATH_A. */
struct rig {
	int queue;
	int fd;
	__u32 handle;
	char *map;
	bool slow;
};

struct rig make_rig(int dir, __u32 flags);
struct rig make_deep_rig(int dir, __u32 depth);
/* Its window is on node 1, behind the link that topology.toml paces. */
struct rig make_slow_rig(int dir, __u32 depth);

int submit(int queue, const struct fam_desc *descs, __u32 count);
struct fam_result collect(int queue);
/* Submits one, and returns its status. */
int run(int queue, struct fam_desc desc);

struct fam_desc copy_desc(__u32 dst_handle, __u64 dst, __u32 src_handle,
			  __u64 src, __u64 length);
struct fam_desc fill_desc(__u32 handle, __u64 offset, __u64 length, char byte);

/*
 * Has tag 1, and writes the first MiB of a slow rig's window half a million
 * times. The link model makes that last nine hours, however fast the host is.
 */
struct fam_desc endless_desc(const struct rig *rig);
bool has_begun(const struct rig *rig);
/* Clears what that transfer writes, and tells whether it stays clear. */
bool is_quiet(char *map);
struct rig begin_endless(int dir);

void submit_copies(int queue, struct fam_desc desc, int count);
int count_successes(int queue, int results);

char *small_pages(size_t length);
char *scattered_pages(size_t length);
int add_buffer(int queue, void *address, __u64 length);

#endif /* FAM_KSELFTEST_TRANSFERS_H */
