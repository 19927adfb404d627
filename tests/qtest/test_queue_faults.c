/* SPDX-License-Identifier: GPL-2.0-only */
/* Transfers that meet a fault, by a decoder's number and by bus address. */
#include "qemu/osdep.h"
#include "qemu/atomic.h"
#include "qemu/cutils.h"
#include "rig_queue.h"

#define PAGE FAM_MSG_PAGE

static Queue start(Fabric *f, Guest *g)
{
    guest_start_fencing(g, f, 1, NO_DEADLINE);
    return queue_start(f, g);
}

static Queue start_slow(Fabric *f, Guest *g)
{
    queue_slow_down(f);
    return start(f, g);
}

static Entry fill(Queue *q, bool by_address, uint64_t offset, uint64_t length)
{
    Entry entry = fill_window(q, offset, length, 0x77);

    if (by_address) {
        entry.desc.dst_handle = FAM_DESC_MEMORY;
        entry.address[FAM_DESC_DST] = q->g->aperture + offset;
    }
    return entry;
}

static void test_refused(Fabric *f, Guest *g)
{
    Queue q = start(f, g);

    access_obey(f, g, q.decoder, host_poison(f, q.window, 2, 1, false));
    for (unsigned way = 0; way < 2; way++) {
        ASSERT_EQ(queue_run(&q, fill(&q, way, PAGE, PAGE + 1)), -EHWPOISON);
        ASSERT_EQ(queue_run(&q, fill(&q, way, 3 * PAGE - 1, 2)), -EHWPOISON);
        g_assert_true(buffer_is_zero(q.bytes, 4 * PAGE));
        ASSERT_EQ(queue_run(&q, fill(&q, way, PAGE, PAGE)), 0);
        ASSERT_EQ(queue_run(&q, fill(&q, way, 3 * PAGE, PAGE)), 0);
        memset(q.bytes, 0, 4 * PAGE);
    }
    /* Before the driver has answered. */
    host_right(f, q.window, 1, FAM_RIGHT_NONE);
    access_await(g, q.decoder);
    for (unsigned way = 0; way < 2; way++) {
        ASSERT_EQ(queue_run(&q, fill(&q, way, 0, 1)), -EKEYREVOKED);
    }
    ASSERT_EQ(q.bytes[0], 0);
    ASSERT_EQ(queue_run(&q, fill(&q, true, 2 * GRAIN, 1)), -EFAULT);
}

/* queue_begin_endless(), with both ends in the window named by address. */
static void begin_endless_by_address(Queue *q)
{
    q->bytes[0] = 0;
    qtest_memset(q->g->qts, RAM, 0xee, MiB);
    queue_submit(q, (Entry) {
        .desc = { .op = FAM_DESC_SCATTER, .type = FAM_DESC_U32, .tag = 1,
                  .count = GRAIN / sizeof(uint32_t), .table_rows = 1,
                  .length = MiB, .src = MiB, .aux = GRAIN },
        .address = { q->g->aperture, RAM, q->g->aperture + GRAIN },
    });
    WAIT_FOR(qatomic_read(&q->bytes[0]) == 0xee);
}

static void (*const begin_endless[])(Queue *) = {
    queue_begin_endless, begin_endless_by_address,
};

static void expect_stopped(Queue *q, int error)
{
    g_assert_true(queue_has_result(q));
    ASSERT_EQ(queue_result(q).status, -error);
    queue_expect_quiet(q);
}

static void test_stopped(Fabric *f, Guest *g)
{
    Queue q = start_slow(f, g);

    for (unsigned way = 0; way < ARRAY_SIZE(begin_endless); way++) {
        for (int level = FAM_RIGHT_READ; level <= FAM_RIGHT_NONE; level++) {
            begin_endless[way](&q);
            host_right(f, q.window, 1, level);
            access_await(g, q.decoder);
            expect_stopped(&q, level == FAM_RIGHT_READ ? EROFS : EKEYREVOKED);
            access_obey(f, g, q.decoder,
                        host_right(f, q.window, 1, FAM_RIGHT_WRITE));
        }
        /* The first of these pages is between its ends, the second in one. */
        begin_endless[way](&q);
        access_obey(f, g, q.decoder, host_poison(f, q.window, 511, 1, false));
        g_assert_false(queue_has_result(&q));
        access_obey(f, g, q.decoder, host_poison(f, q.window, 512, 1, false));
        expect_stopped(&q, EHWPOISON);
        access_obey(f, g, q.decoder, host_poison(f, q.window, 511, 2, true));

        begin_endless[way](&q);
        reg_write(g, DECODER(q.decoder, CTRL), 0);
        expect_stopped(&q, ENODEV);
        decoder_enable(g, q.decoder, 0);
    }
}

static void test_link_holds(Fabric *f, Guest *g)
{
    Queue q = start_slow(f, g);

    for (unsigned way = 0; way < ARRAY_SIZE(begin_endless); way++) {
        begin_endless[way](&q);
        access_obey(f, g, q.decoder, host_link_down(f, 0, NO_DEADLINE));
        queue_expect_quiet(&q);
        access_obey(f, g, q.decoder, host_fault(f, FAM_FAULT_LINK_UP, 0));
        WAIT_FOR(qatomic_read(&q.bytes[0]) == 0xee);
        g_assert_false(queue_has_result(&q));

        host_link_down(f, 1, 100);
        ASSERT_EQ(queue_result(&q).status, -ENOLINK);
        ASSERT_EQ(queue_run(&q, fill(&q, way, 0, 1)), -ENOLINK);
        host_settle(f, host_fault(f, FAM_FAULT_LINK_UP, 1));
        access_await(g, q.decoder);
    }
}

static void test_signal_waits(Fabric *f, Guest *g)
{
    Queue q = start(f, g);
    Entry local = fill(&q, true, 0, 1);

    access_obey(f, g, q.decoder, host_link_down(f, 0, NO_DEADLINE));
    for (unsigned tag = 1; tag <= 2; tag++) {
        queue_submit(&q, (Entry) {
            .desc = { .op = FAM_DESC_COPY_ADD, .type = FAM_DESC_U32, .tag = tag,
                      .length = (tag - 1) * PAGE, .dst_handle = q.handle,
                      .aux_handle = q.handle, .aux = GRAIN, .value = 1 },
            .address[FAM_DESC_SRC] = RAM,
        });
    }
    /* What needs no link passes them. */
    local.address[FAM_DESC_DST] = RAM;
    ASSERT_EQ(queue_run(&q, local), 0);
    ASSERT_STAYS(!queue_has_result(&q) && !q.bytes[GRAIN]);

    host_fault(f, FAM_FAULT_LINK_UP, 0);
    ASSERT_EQ(queue_result(&q).status, 0);
    ASSERT_EQ(queue_result(&q).status, 0);
    ASSERT_EQ(q.bytes[GRAIN], 2);
    ASSERT_EQ(q.bytes[0], 0x77);
}

static void test_hang(Fabric *f, Guest *g)
{
    Queue q = start_slow(f, g);

    queue_begin_endless(&q);
    host_settle(f, host_fault(f, FAM_FAULT_HANG, 1));
    queue_expect_quiet(&q);
    g_assert_false(queue_has_result(&q));
    host_settle(f, host_fault(f, FAM_FAULT_UNHANG, 1));
    WAIT_FOR(qatomic_read(&q.bytes[0]) == 0xee);

    host_settle(f, host_fault(f, FAM_FAULT_HANG, 1));
    config_write16(g, DEVICE_BDF, PCI_COMMAND, PCI_COMMAND_MEMORY);
    expect_stopped(&q, ECANCELED);
}

void add_queue_fault_tests(void)
{
    add_test_without_guest("/queue-faults/refused", test_refused);
    add_test_without_guest("/queue-faults/stopped", test_stopped);
    add_test_without_guest("/queue-faults/link-holds", test_link_holds);
    add_test_without_guest("/queue-faults/signal-waits", test_signal_waits);
    add_test_without_guest("/queue-faults/hang", test_hang);
}
