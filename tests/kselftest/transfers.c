// SPDX-License-Identifier: GPL-2.0-only
#include "transfers.h"

/* Of node 1's link in topology.toml, in bytes a second. */
#define SLOW_RATE (16 * MIB)

static struct rig rig_around(int fd, int dir, __u32 flags, __u32 depth)
{
	struct rig rig = {
		.queue = CALL(dir, FAM_IOC_QUEUE, fam_ioc_queue, .flags = flags, .depth = depth),
		.fd = fd,
	};
	int handle = CALL(rig.queue, FAM_IOC_ADD_WINDOW, fam_ioc_add_window, .fd = rig.fd);

	MUST(handle > 0);
	rig.handle = handle;
	rig.map = map_shared(rig.fd, 2 * GRAIN, 0);
	return rig;
}

struct rig make_rig(int dir, __u32 flags)
{
	return rig_around(make_file(PATH_A, 2 * GRAIN), dir, flags, DEPTH);
}

struct rig make_deep_rig(int dir, __u32 depth)
{
	return rig_around(make_file(PATH_A, 2 * GRAIN), dir, 0, depth);
}

/* A busy host can only add to the time. The half is a margin for the guest's clock. */
static bool link_is_slow_as_in_topology_toml(const struct rig *rig)
{
	uint64_t start = now_ns();

	MUST(!run(rig->queue, fill_desc(rig->handle, 0, MIB, 0)));
	return now_ns() - start >= SECOND * MIB / SLOW_RATE / 2;
}

struct rig make_slow_rig(int dir, __u32 depth)
{
	int fd = CALL(dir, FAM_IOC_CREATE, fam_ioc_create, .length = 2 * GRAIN, .home = 1,
		      .mode = 0600, .name = NAME_A);
	struct rig rig = rig_around(fd, dir, 0, depth);

	MUST(link_is_slow_as_in_topology_toml(&rig));
	rig.slow = true;
	return rig;
}

int submit(int queue, const struct fam_desc *descs, __u32 count)
{
	return CALL(queue, FAM_IOC_SUBMIT, fam_ioc_submit, .count = count,
		    .transfers = (uintptr_t)descs);
}

struct fam_result collect(int queue)
{
	struct fam_result result;

	MUST(CALL(queue, FAM_IOC_COLLECT, fam_ioc_collect, .least = 1, .most = 1,
		  .results = (uintptr_t)&result, .timeout_ns = PATIENCE * SECOND) == 1);
	return result;
}

int run(int queue, struct fam_desc desc)
{
	MUST(submit(queue, &desc, 1) == 1);
	return collect(queue).status;
}

struct fam_desc copy_desc(__u32 dst_handle, __u64 dst, __u32 src_handle,
			  __u64 src, __u64 length)
{
	return (struct fam_desc) {
		.op = FAM_DESC_COPY,
		.length = length,
		.dst = dst,
		.src = src,
		.dst_handle = dst_handle,
		.src_handle = src_handle,
	};
}

struct fam_desc fill_desc(__u32 handle, __u64 offset, __u64 length, char byte)
{
	struct fam_desc desc = copy_desc(handle, offset, 0, 0, length);

	desc.op = FAM_DESC_FILL;
	desc.type = FAM_DESC_U8;
	desc.value = byte;
	return desc;
}

/* A scatter of one row, whose indices are the zeros of the second grain. */
struct fam_desc endless_desc(const struct rig *rig)
{
	static char row[MIB];
	struct fam_desc desc = copy_desc(rig->handle, 0, 0, (uintptr_t)row, MIB);

	MUST(rig->slow);
	memset(row, 1, MIB);
	desc.op = FAM_DESC_SCATTER;
	desc.type = FAM_DESC_U32;
	desc.tag = 1;
	desc.count = GRAIN / sizeof(__u32);
	desc.table_rows = 1;
	desc.aux = GRAIN;
	desc.aux_handle = rig->handle;
	return desc;
}

bool has_begun(const struct rig *rig)
{
	return EVENTUALLY(__atomic_load_n(rig->map, __ATOMIC_RELAXED));
}

bool is_quiet(char *map)
{
	memset(map, 0, MIB);
	usleep(20000);
	return is_zero(map, MIB);
}

/* Untouched, and in small pages, so that it needs a list of several pages. */
char *small_pages(size_t length)
{
	char *map = mmap(NULL, length, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(map != MAP_FAILED && !madvise(map, length, MADV_NOHUGEPAGE));
	return map;
}

/* Backwards, so that no page follows its neighbour in physical memory. */
char *scattered_pages(size_t length)
{
	char *map = small_pages(length);

	for (size_t offset = length; offset; offset -= PAGE)
		map[offset - 1] = 0;
	return map;
}

int add_buffer(int queue, void *address, __u64 length)
{
	return CALL(queue, FAM_IOC_ADD_BUFFER, fam_ioc_add_buffer, .address = (uintptr_t)address,
		    .length = length);
}

struct rig begin_endless(int dir)
{
	struct rig rig = make_slow_rig(dir, DEPTH);
	struct fam_desc endless = endless_desc(&rig);

	MUST(submit(rig.queue, &endless, 1) == 1 && has_begun(&rig));
	return rig;
}

void submit_copies(int queue, struct fam_desc desc, int count)
{
	struct fam_desc *descs = calloc(count, sizeof(desc));

	for (int n = 0; n < count; n++)
		descs[n] = desc;
	MUST(submit(queue, descs, count) == count);
	free(descs);
}

int count_successes(int queue, int results)
{
	int count = 0;

	while (results--)
		count += !collect(queue).status;
	return count;
}
