// SPDX-License-Identifier: GPL-2.0-only
/* What one user may take of the things that all queues draw on. */
#include "transfers.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "kselftest_harness.h"

#define TABLE_SIZE (64 * MIB)
#define HOG_DEPTH 1024

/* Leaves them open. Returns how many it got before EBUSY. */
static int take_queues(int dir, uid_t uid, __u32 depth)
{
	int count = 0;

	MUST(!setresuid(uid, uid, 0));
	while (CALL(dir, FAM_IOC_QUEUE, fam_ioc_queue, .depth = depth) >= 0)
		count++;
	MUST(errno == EBUSY && !setresuid(0, 0, 0));
	return count;
}

/* Moves one byte, but names a whole table. */
static struct fam_desc gather_desc(const struct rig *rig, __u32 handle, void *table, __u32 size)
{
	struct fam_desc desc = copy_desc(rig->handle, MIB, handle, (uintptr_t)table, 1);

	desc.op = FAM_DESC_GATHER;
	desc.type = FAM_DESC_U32;
	desc.count = 1;
	desc.table_rows = size;
	desc.src_stride = 1;
	desc.aux = GRAIN;
	desc.aux_handle = rig->handle;
	return desc;
}

/* One fits in a user's limit of pins, and two do not. It pins the zero page. */
static struct fam_desc greedy_desc(const struct rig *rig)
{
	struct sysinfo info;
	size_t size;

	MUST(!sysinfo(&info) && !setrlimit(RLIMIT_MEMLOCK, &(struct rlimit) { MIB, MIB }));
	size = info.totalram * info.mem_unit / 3;
	return gather_desc(rig, 0, small_pages(size), size);
}

/* Shared, so that all users pin the same pages. */
static char *scattered_table(void)
{
	char *map = mmap(NULL, TABLE_SIZE, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	MUST(map != MAP_FAILED);
	for (size_t offset = TABLE_SIZE; offset; offset -= PAGE)
		map[offset - 1] = 0;
	return map;
}

/* Becomes @uid, with a new queue in @rig, and returns a gather from @table. */
static struct fam_desc gather_as(uid_t uid, int dir, struct rig *rig, char *table)
{
	int handle;

	MUST(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit) { TABLE_SIZE, TABLE_SIZE }));
	MUST(!setuid(uid));
	rig->queue = CALL(dir, FAM_IOC_QUEUE, fam_ioc_queue, .depth = HOG_DEPTH);
	rig->handle = CALL(rig->queue, FAM_IOC_ADD_WINDOW, fam_ioc_add_window, .fd = rig->fd);
	handle = add_buffer(rig->queue, table, TABLE_SIZE);
	MUST(handle > 0);
	return gather_desc(rig, handle, NULL, TABLE_SIZE);
}

/* Returns a child that has taken all the parts that it can get, and keeps them. */
static pid_t hog_parts(uid_t uid, int dir, struct rig rig, char *table)
{
	long long depth = sysfs_number("traffic/depth");
	static struct fam_desc descs[HOG_DEPTH];
	pid_t child = fork();

	if (child) {
		/* The device sees none of the batch until the driver has to wait. */
		MUST(EVENTUALLY(sysfs_number("traffic/depth") > depth));
		return child;
	}
	descs[1] = gather_as(uid, dir, &rig, table);
	for (int n = 2; n < HOG_DEPTH; n++)
		descs[n] = descs[1];
	descs[0] = endless_desc(&rig);
	descs[0].flags = FAM_DESC_FENCE;
	submit(rig.queue, descs, HOG_DEPTH);
	for (;;)
		pause();
}

static int gather_error(uid_t uid, int dir, struct rig rig, char *table)
{
	pid_t child = fork();

	if (!child) {
		struct fam_desc desc = gather_as(uid, dir, &rig, table);

		_exit(-run(rig.queue, desc));
	}
	return status_of(child);
}

FAM_FIXTURE(shares)

FAM_TEST(shares, lets_no_user_take_every_queue)
{
	for (uid_t uid = 1; uid <= 4; uid++)
		EXPECT_EQ(uid < 4 ? 64 : 0, take_queues(self->dir, uid, 1));
	EXPECT_EQ(64, take_queues(self->dir, 0, 1));
}

FAM_TEST(shares, lets_no_user_take_all_depth)
{
	EXPECT_EQ(2, take_queues(self->dir, 1, 16385));
	EXPECT_EQ(1, take_queues(self->dir, 2, 16385));
	EXPECT_EQ(1, take_queues(self->dir, 0, 16385));
}

FAM_TEST(shares, lets_no_user_pin_without_limit)
{
	struct rig rig;
	int other;

	become_nobody();
	rig = begin_endless(self->dir);
	other = CALL(self->dir, FAM_IOC_QUEUE, fam_ioc_queue, .depth = 1);
	struct fam_desc held = greedy_desc(&rig), second = held;

	second.dst_handle = CALL(other, FAM_IOC_ADD_WINDOW, fam_ioc_add_window, .fd = rig.fd);
	second.aux_handle = second.dst_handle;
	held.flags = FAM_DESC_FENCE;
	ASSERT_EQ(1, submit(rig.queue, &held, 1));
	EXPECT_EQ(-ENOMEM, run(other, second));
	close(rig.queue);
	EXPECT_EQ(0, run(other, second));
}

FAM_TEST(shares, waits_at_the_limit_of_pins)
{
	struct rig rig;

	become_nobody();
	rig = make_rig(self->dir, FAM_IOC_QUEUE_POLLED);
	submit_copies(rig.queue, greedy_desc(&rig), 3);
	EXPECT_EQ(3, count_successes(rig.queue, 3));
}

/* Together they name more parts than the device can keep. */
FAM_TEST(shares, fails_no_gather_from_a_scattered_table)
{
	const int count = 640, size = 64 * MIB;
	struct rig rig = make_deep_rig(self->dir, count);
	int table = add_buffer(rig.queue, scattered_pages(size), size);

	submit_copies(rig.queue, gather_desc(&rig, table, NULL, size), count);
	EXPECT_EQ(count, count_successes(rig.queue, count));
}

FAM_TEST(shares, lets_no_user_starve_another_of_parts)
{
	struct rig rig = make_slow_rig(self->dir, DEPTH);
	char *table = scattered_table();
	pid_t hogs[5];

	hogs[0] = hog_parts(1, self->dir, rig, table);
	EXPECT_EQ(0, gather_error(2, self->dir, rig, table));
	/* One user may have many uids. */
	for (int n = 1; n < ARRAY_SIZE(hogs); n++)
		hogs[n] = hog_parts(1 + n, self->dir, rig, table);
	EXPECT_EQ(0, gather_error(0, self->dir, rig, table));
	for (int n = 0; n < ARRAY_SIZE(hogs); n++) {
		kill(hogs[n], SIGKILL);
		EXPECT_EQ(128 + SIGKILL, status_of(hogs[n]));
	}
}

/* Each child stays within its own RLIMIT_MEMLOCK, and leaves its buffer behind. */
FAM_TEST(shares, lets_no_user_pin_without_limit_through_children)
{
	char *table = scattered_table();
	long long pinned = 0, half;
	struct sysinfo info;
	int queue, error = 0;

	ASSERT_EQ(0, sysinfo(&info));
	half = info.totalram * info.mem_unit / 2;
	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &(struct rlimit) { TABLE_SIZE, TABLE_SIZE }));
	become_nobody();
	queue = CALL(self->dir, FAM_IOC_QUEUE, fam_ioc_queue, .depth = 1);
	while (!error && pinned <= half) {
		pid_t child = fork();

		if (!child)
			_exit(ERROR_OF(add_buffer(queue, table, TABLE_SIZE)));
		error = status_of(child);
		pinned += error ? 0 : TABLE_SIZE;
	}
	EXPECT_EQ(ENOMEM, error);
	EXPECT_EQ(half / TABLE_SIZE, pinned / TABLE_SIZE);
}

TEST_HARNESS_MAIN
