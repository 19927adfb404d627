// SPDX-License-Identifier: GPL-2.0-only
/*
 * Transfers that end while a page that they wrote is clean and locked. A store
 * to a FUSE page keeps it so for as long as the server sits on its last write.
 */
#include "transfers.h"

#include <linux/fuse.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mount.h>
#include <sys/uio.h>

#include "kselftest_harness.h"

#define MOUNT "/tmp/unpinning"
#define FILE_PAGES 3
#define FILE_NODE 2
/* More than a workqueue runs at once. */
#define MANY 600

static int fuse;
/* For each page: the server answers no write of it, and the one that it sits on. */
static atomic_bool stalled[FILE_PAGES];
static atomic_ullong withheld[FILE_PAGES];

static void reply(__u64 unique, int error, const void *body, size_t size)
{
	struct fuse_out_header header = { sizeof(header) + size, -error, unique };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)body, size } };

	MUST(writev(fuse, parts, 2) > 0 || errno == ENOENT);
}

#define REPLY(unique, type, ...) \
	reply(unique, 0, &(struct type) { __VA_ARGS__ }, sizeof(struct type))

static struct fuse_attr attributes(__u64 node)
{
	return (struct fuse_attr) {
		.ino = node,
		.size = FILE_PAGES * PAGE,
		.mode = (node == FILE_NODE ? S_IFREG : S_IFDIR) | 0700,
		.nlink = 1,
	};
}

static void answer(const struct fuse_in_header *in)
{
	const struct fuse_write_in *io = (const void *)(in + 1);
	static const char zeros[FILE_PAGES * PAGE];

	switch (in->opcode) {
	case FUSE_INIT:
		REPLY(in->unique, fuse_init_out, .major = FUSE_KERNEL_VERSION,
		      .minor = FUSE_KERNEL_MINOR_VERSION, .max_write = PAGE);
		break;
	case FUSE_LOOKUP:
		REPLY(in->unique, fuse_entry_out, .nodeid = FILE_NODE,
		      .attr = attributes(FILE_NODE));
		break;
	case FUSE_GETATTR:
	case FUSE_SETATTR:
		REPLY(in->unique, fuse_attr_out, .attr = attributes(in->nodeid));
		break;
	case FUSE_READ:
		reply(in->unique, 0, zeros, io->size);
		break;
	case FUSE_WRITE:
		if (stalled[io->offset / PAGE])
			withheld[io->offset / PAGE] = in->unique;
		else
			REPLY(in->unique, fuse_write_out, .size = io->size);
		break;
	case FUSE_OPEN:
		REPLY(in->unique, fuse_open_out, .open_flags = FOPEN_NOFLUSH);
		break;
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
		break;
	default:
		reply(in->unique, EOPNOTSUPP, NULL, 0);
	}
}

static void *serve(void *unused)
{
	static __u64 request[2 * FUSE_MIN_READ_BUFFER];

	while (read(fuse, request, sizeof(request)) > 0)
		answer((void *)request);
	return NULL;
}

static int open_fuse_file(void)
{
	char options[64];
	pthread_t server;

	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0", fuse);
	mkdir(MOUNT, 0700);
	MUST(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	MUST(!mount("unpinning", MOUNT, "fuse", 0, options));
	MUST(!pthread_create(&server, NULL, serve, NULL));
	return open(MOUNT "/file", O_RDWR);
}

static bool is_stuck(pid_t task)
{
	char path[64], text[512];

	snprintf(path, sizeof(path), "/proc/%d/wchan", task);
	read_text(path, text, sizeof(text));
	return strstr(text, "fuse_wait_on");
}

/* Returns the child that holds the lock. */
static pid_t lock_clean(int fd, char *map, int index)
{
	pid_t child;

	stalled[index] = true;
	MUST(!sync_file_range(fd, index * PAGE, PAGE, SYNC_FILE_RANGE_WRITE));
	MUST(EVENTUALLY(withheld[index]));
	child = fork();
	if (!child) {
		close(fuse);
		__atomic_store_n(&map[index * PAGE + 1], 1, __ATOMIC_RELAXED);
		for (;;)
			pause();
	}
	MUST(EVENTUALLY(is_stuck(child)));
	return child;
}

static void unlock(int index)
{
	stalled[index] = false;
	REPLY(withheld[index], fuse_write_out, .size = PAGE);
}

static long long vmstat(const char *text, const char *name)
{
	return atoll(strstr(text, name) + strlen(name));
}

static long long pinned_pages(void)
{
	static char text[16 * KIB];
	FILE *file;

	write_text("/proc/sys/vm/stat_refresh", "1");
	file = fopen("/proc/vmstat", "r");
	text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
	fclose(file);
	return vmstat(text, "nr_foll_pin_acquired") - vmstat(text, "nr_foll_pin_released");
}

FAM_FIXTURE(unpinning)

FAM_TEST(unpinning, a_locked_page_holds_up_no_result_and_no_other_page)
{
	long long before = pinned_pages();
	struct fam_desc endless;
	pid_t lockers[2];
	struct rig rig;
	char *map;
	int fd;

	fuse = open("/dev/fuse", O_RDWR);
	if (fuse < 0)
		SKIP(return, "the kernel has no FUSE");
	fd = open_fuse_file();
	map = map_shared(fd, FILE_PAGES * PAGE, 0);
	rig = make_slow_rig(self->dir, MANY + 2);
	endless = endless_desc(&rig);
	endless.flags = FAM_DESC_FENCE;
	ASSERT_EQ(1, submit(rig.queue, &endless, 1));
	submit_copies(rig.queue, fill_desc(0, (uintptr_t)map, 1, 7), MANY);
	submit_copies(rig.queue, fill_desc(0, (uintptr_t)map + 2 * PAGE, 1, 9), 1);
	lockers[0] = lock_clean(fd, map, 0);
	lockers[1] = lock_clean(fd, map, 2);

	ASSERT_EQ(1, CALL(rig.queue, FAM_IOC_CANCEL, fam_ioc_cancel, .tag = endless.tag));
	EXPECT_EQ(MANY + 1, count_successes(rig.queue, MANY + 2));
	EXPECT_EQ(before + MANY + 1, pinned_pages());
	unlock(2);
	EXPECT_TRUE(EVENTUALLY(pinned_pages() == before + MANY));
	unlock(0);
	EXPECT_TRUE(EVENTUALLY(pinned_pages() == before));
	EXPECT_EQ(7, map[0]);
	EXPECT_EQ(9, map[2 * PAGE]);

	for (int n = 0; n < ARRAY_SIZE(lockers); n++) {
		kill(lockers[n], SIGKILL);
		EXPECT_EQ(128 + SIGKILL, status_of(lockers[n]));
	}
	/* While the server still runs, since both write pages back. */
	munmap(map, FILE_PAGES * PAGE);
	close(fd);
}

TEST_HARNESS_MAIN
