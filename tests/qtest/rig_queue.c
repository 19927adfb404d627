/* SPDX-License-Identifier: GPL-2.0-only */
/* The steps that a driver takes with a queue. */
#include "qemu/osdep.h"
#include "qemu/atomic.h"
#include "qemu/cutils.h"
#include "rig_queue.h"

#define COMPLETION_SIZE sizeof(struct fam_ring_completion)

/* Returns its status. */
uint32_t queue_enable(Queue *q, uint32_t ctrl)
{
    q->head = q->tail = 0;
    qtest_memset(q->g->qts, COMPLETIONS, 0, QUEUE_DEPTH * COMPLETION_SIZE);
    reg_write64(q->g, QUEUE(0, SUBMISSIONS), SUBMISSIONS);
    reg_write64(q->g, QUEUE(0, COMPLETIONS), COMPLETIONS);
    reg_write(q->g, QUEUE(0, DEPTH), QUEUE_DEPTH);
    reg_write(q->g, QUEUE(0, CTRL), FAM_QUEUE_ENABLE | ctrl);
    return reg_read(q->g, QUEUE(0, STATUS));
}

Queue queue_start(Fabric *f, Guest *g)
{
    Queue q = { .g = g, .window = host_create(f, "w", 2 * GRAIN) };

    q.decoder = guest_map(g, q.window, 0);
    q.handle = FAM_RING_DECODER(q.decoder);
    q.bytes = (uint8_t *)host_map(f, q.window);
    ASSERT_EQ(queue_enable(&q, 0), FAM_QUEUE_ENABLED);
    return q;
}

void queue_write(Queue *q, Entry entry)
{
    qtest_bufwrite(q->g->qts,
                   SUBMISSIONS + q->tail++ % QUEUE_DEPTH * sizeof(entry),
                   &entry, sizeof(entry));
}

void queue_submit(Queue *q, Entry entry)
{
    queue_write(q, entry);
    reg_write(q->g, QUEUE(0, TAIL), q->tail);
}

static struct fam_ring_completion queue_peek(Queue *q)
{
    struct fam_ring_completion completion;

    qtest_bufread(q->g->qts,
                  COMPLETIONS + q->head % QUEUE_DEPTH * COMPLETION_SIZE,
                  &completion, COMPLETION_SIZE);
    return completion;
}

bool queue_has_result(Queue *q)
{
    return queue_peek(q).sequence == q->head + 1;
}

struct fam_result queue_result(Queue *q)
{
    struct fam_result result;

    WAIT_FOR(queue_has_result(q));
    result = queue_peek(q).result;
    q->head++;
    return result;
}

/* Returns its status. */
int queue_run(Queue *q, Entry entry)
{
    struct fam_result result;

    queue_submit(q, entry);
    result = queue_result(q);
    ASSERT_EQ(result.tag, entry.desc.tag);
    return result.status;
}

Entry fill_window(Queue *q, uint64_t offset, uint64_t length, uint8_t byte)
{
    return (Entry) { .desc = { .op = FAM_DESC_FILL, .type = FAM_DESC_U8,
                               .dst_handle = q->handle, .dst = offset,
                               .length = length, .value = byte } };
}

Entry copy_to_window(Queue *q, uint64_t address, uint64_t length)
{
    return (Entry) { .desc = { .op = FAM_DESC_COPY, .dst_handle = q->handle,
                               .length = length },
                     .address[FAM_DESC_SRC] = address };
}

void queue_slow_down(Fabric *f)
{
    fabric_stop(f);
    fabric_start_with(f, "paced = true\n"
                      "hbm_bandwidth = '16M'\nddr_bandwidth = '16M'\n");
}

/* Scatters one row of RAM again and again, by the zeros of the second grain. */
void queue_begin_endless(Queue *q)
{
    Entry entry = copy_to_window(q, RAM, MiB);

    entry.desc.op = FAM_DESC_SCATTER;
    entry.desc.type = FAM_DESC_U32;
    entry.desc.tag = 1;
    entry.desc.count = GRAIN / sizeof(uint32_t);
    entry.desc.table_rows = 1;
    entry.desc.aux_handle = q->handle;
    entry.desc.aux = GRAIN;
    qtest_memset(q->g->qts, RAM, 0xee, MiB);
    q->bytes[0] = 0;
    queue_submit(q, entry);
    WAIT_FOR(qatomic_read(&q->bytes[0]) == 0xee);
}

void queue_expect_quiet(Queue *q)
{
    memset(q->bytes, 0, MiB);
    g_usleep(20000);
    g_assert_true(buffer_is_zero(q->bytes, MiB));
}
