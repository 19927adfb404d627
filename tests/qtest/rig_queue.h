/* SPDX-License-Identifier: GPL-2.0-only */
/* A queue of the device, with its rings in the guest's RAM. */
#ifndef FAM_QTEST_RIG_QUEUE_H
#define FAM_QTEST_RIG_QUEUE_H

#include "fam_ring.h"
#include "rig.h"

#define QUEUE(n, reg)   (FAM_REG_QUEUE(n) + FAM_QUEUE_##reg)
#define QUEUE_DEPTH     8
#define SUBMISSIONS     (1 * MiB)
#define COMPLETIONS     (2 * MiB)
#define LIST            (3 * MiB)
#define RAM             (4 * MiB)   /* free for a test's data */
#define NOWHERE         (1 * GiB)

/* Queue 0, and a window of two grains at the start of the aperture. */
typedef struct Queue {
    Guest *g;
    uint32_t tail;
    uint32_t head;
    uint64_t window;
    unsigned decoder;
    uint32_t handle;
    uint8_t *bytes;     /* the host's mapping */
} Queue;

typedef struct fam_ring_entry Entry;

uint32_t queue_enable(Queue *q, uint32_t ctrl);
Queue queue_start(Fabric *f, Guest *g);
void queue_write(Queue *q, Entry entry);
void queue_submit(Queue *q, Entry entry);
bool queue_has_result(Queue *q);
struct fam_result queue_result(Queue *q);
int queue_run(Queue *q, Entry entry);

Entry fill_window(Queue *q, uint64_t offset, uint64_t length, uint8_t byte);
Entry copy_to_window(Queue *q, uint64_t address, uint64_t length);
/* Replaces the fabric, before any guest starts, by one with slow memory. */
void queue_slow_down(Fabric *f);
/*
 * Submits a transfer of 512 GiB with tag 1, and waits until it has begun.
 * After queue_slow_down() it lasts nine hours, however fast the host is.
 */
void queue_begin_endless(Queue *q);
/* Clears what that transfer writes, and sees that it stays clear. */
void queue_expect_quiet(Queue *q);

#endif /* FAM_QTEST_RIG_QUEUE_H */
