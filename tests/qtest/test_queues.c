/* SPDX-License-Identifier: GPL-2.0-only */
/* Transfers through the rings, and their ends in mid-flight. */
#include "qemu/osdep.h"
#include "qemu/atomic.h"
#include "rig_queue.h"

static void test_polling(Fabric *f, Guest *g)
{
    Queue q = queue_start(f, g);

    /* Round both rings more than once. */
    for (unsigned n = 1; n <= 3 * QUEUE_DEPTH; n++) {
        Entry entry = fill_window(&q, n, 1, n);

        entry.desc.tag = n % QUEUE_DEPTH;
        ASSERT_EQ(queue_run(&q, entry), 0);
        ASSERT_EQ(q.bytes[n], n);
        ASSERT_EQ(q.bytes[n + 1], 0);
    }
    g_assert_false(queue_has_result(&q));
    g_assert_false(irq_take(g, FAM_VECTOR_QUEUE));
}

static void test_interrupt(Fabric *f, Guest *g)
{
    Queue q = queue_start(f, g);
    Entry add = fill_window(&q, 8, 0, 5);

    reg_write(g, QUEUE(0, CTRL), FAM_QUEUE_ENABLE | FAM_QUEUE_INTERRUPT);
    add.desc.op = FAM_DESC_ADD;
    add.desc.type = FAM_DESC_U64;
    for (unsigned n = 0; n < 3; n++) {
        queue_submit(&q, add);
        WAIT_FOR(irq_take(g, FAM_VECTOR_QUEUE));
        g_assert_true(queue_has_result(&q));
        ASSERT_EQ(queue_result(&q).value, 5 * n);
    }
}

static void test_list(Fabric *f, Guest *g)
{
    const struct fam_ring_extent list[] = {
        { RAM + 100, 4 }, { LIST + 48, 0 }, { NOWHERE, 1 }, { RAM, 9 },
    };
    Queue q = queue_start(f, g);
    Entry entry = copy_to_window(&q, LIST, 6);

    qtest_bufwrite(g->qts, LIST, list, sizeof(list));
    qtest_bufwrite(g->qts, RAM + 100, "-abc-", 5);
    qtest_bufwrite(g->qts, RAM, "def-", 4);
    entry.skip[FAM_DESC_SRC] = 1;
    entry.lists = 1 << FAM_DESC_SRC;
    ASSERT_EQ(queue_run(&q, entry), 0);
    g_assert_cmpstr((char *)q.bytes, ==, "abcdef");
}

static void test_signal_wakes(Fabric *f, Guest *g)
{
    Queue q = queue_start(f, g);
    Entry entry = copy_to_window(&q, RAM, 4);
    Guest peer;

    guest_start(&peer, f, 1);
    guest_map(&peer, q.window, 0);
    watch_arm(&peer, 0, 64, 0);
    qtest_writel(g->qts, RAM, 0x600d);
    entry.desc.op = FAM_DESC_COPY_SET;
    entry.desc.flags = FAM_DESC_WAKE;
    entry.desc.type = FAM_DESC_U32;
    entry.desc.aux_handle = q.handle;
    entry.desc.aux = 64;
    entry.desc.value = 1;
    queue_submit(&q, entry);
    WAIT_FOR(irq_take(&peer, FAM_VECTOR_WATCH));
    ASSERT_EQ(aperture_read(&peer, 0), 0x600d);
    guest_stop(&peer);
}

static void test_counters(Fabric *f, Guest *g)
{
    Queue q = queue_start(f, g);
    Entry entry = fill_window(&q, 0, 1000, 1);
    uint64_t operations = 0;

    entry.desc.traffic_class = 5;
    ASSERT_EQ(queue_run(&q, entry), 0);
    entry.desc.dst = 2 * GRAIN;
    ASSERT_EQ(queue_run(&q, entry), -ERANGE);
    for (unsigned n = 0; n < FAM_TRAFFIC_BUCKETS; n++) {
        operations += reg_read64(g, FAM_REG_TRAFFIC(5) + FAM_TRAFFIC_BUCKET(n));
    }
    ASSERT_EQ(operations, 2);
    ASSERT_EQ(reg_read64(g, FAM_REG_TRAFFIC(5) + FAM_TRAFFIC_BYTES), 1000);
    ASSERT_EQ(reg_read64(g, FAM_REG_TRAFFIC(5) + FAM_TRAFFIC_ERRORS), 1);
    ASSERT_EQ(reg_read64(g, FAM_REG_TRAFFIC(0) + FAM_TRAFFIC_BYTES), 0);
}

static Queue start_slow(Fabric *f, Guest *g)
{
    queue_slow_down(f);
    guest_start(g, f, 0);
    return queue_start(f, g);
}

/* The registers answer meanwhile, so the engine does not hold the BQL. */
static void test_cancel(Fabric *f, Guest *g)
{
    Queue q = start_slow(f, g);

    queue_begin_endless(&q);
    ASSERT_EQ(queue_run(&q, fill_window(&q, MiB, 8, 1)), 0);
    ASSERT_EQ(reg_read64(g, FAM_REG_TRAFFIC(0) + FAM_TRAFFIC_DEPTH), 1);
    reg_write(g, QUEUE(0, CANCEL), 2);
    ASSERT_EQ(reg_read(g, QUEUE(0, CANCELLED)), 0);
    reg_write(g, QUEUE(0, CANCEL), 1);
    ASSERT_EQ(reg_read(g, QUEUE(0, CANCELLED)), 1);
    queue_expect_quiet(&q);
    ASSERT_EQ(queue_result(&q).status, -ECANCELED);
}

static void test_decoder_disabled(Fabric *f, Guest *g)
{
    Queue q = start_slow(f, g);

    queue_begin_endless(&q);
    ASSERT_EQ(mbox_call(g, &ID_MESSAGE(FAM_OP_RELEASE, q.window)), 0);
    ASSERT_EQ(queue_result(&q).status, -ENODEV);
    ASSERT_EQ(queue_run(&q, fill_window(&q, 0, 1, 1)), -EBADF);
    guest_map(g, q.window, 0);
    queue_expect_quiet(&q);
}

static void test_stops(Fabric *f, Guest *g)
{
    Queue q = start_slow(f, g);

    queue_begin_endless(&q);
    reg_write(g, QUEUE(0, CTRL), 0);
    queue_expect_quiet(&q);

    ASSERT_EQ(queue_enable(&q, 0), FAM_QUEUE_ENABLED);
    queue_begin_endless(&q);
    config_write16(g, DEVICE_BDF, PCI_COMMAND, PCI_COMMAND_MEMORY);
    queue_expect_quiet(&q);
    ASSERT_EQ(queue_enable(&q, 0), FAM_QUEUE_ERROR);
    guest_configure(g);

    ASSERT_EQ(queue_enable(&q, 0), FAM_QUEUE_ENABLED);
    queue_begin_endless(&q);
    guest_reset_function(g);
    ASSERT_EQ(reg_read(g, QUEUE(0, STATUS)), 0);
    ASSERT_EQ(reg_read64(g, FAM_REG_TRAFFIC(0) + FAM_TRAFFIC_DEPTH), 0);
    guest_map(g, q.window, 0);
    queue_expect_quiet(&q);

    /* QEMU itself must end cleanly under one. */
    ASSERT_EQ(queue_enable(&q, 0), FAM_QUEUE_ENABLED);
    queue_begin_endless(&q);
}

/* The sum is there a second before the link model lets the atomic complete. */
static void test_stop_reports_a_done_atomic(Fabric *f, Guest *g)
{
    Entry add;
    Queue q;

    fabric_stop(f);
    fabric_start_with(f, "paced = true\n"
                      "link = { preset = 'cxl3', latency_ns = 1000000000 }\n");
    guest_start(g, f, 1);
    q = queue_start(f, g);
    add = fill_window(&q, 0, 0, 5);
    add.desc.op = FAM_DESC_ADD;
    add.desc.type = FAM_DESC_U64;
    queue_submit(&q, add);
    WAIT_FOR(qatomic_read(&q.bytes[0]) == 5);
    reg_write(g, QUEUE(0, CTRL), 0);
    g_assert_true(queue_has_result(&q));
    ASSERT_EQ(queue_result(&q).status, 0);
}

static void test_unplug(Fabric *f, Guest *g)
{
    Queue q = start_slow(f, g);

    queue_begin_endless(&q);
    qtest_qmp_device_del_send(g->qts, "fam");
    config_write16(g, PORT_BDF,
                   config_find(g, PORT_BDF, PCI_CAP_ID_EXP) + PCI_EXP_SLTCTL,
                   PCI_EXP_SLTCTL_PCC | PCI_EXP_SLTCTL_PWR_IND_OFF);
    qtest_qmp_eventwait(g->qts, "DEVICE_DELETED");
    queue_expect_quiet(&q);
}

void add_queue_tests(void)
{
    add_test("/queues/polling", test_polling);
    add_test("/queues/interrupt", test_interrupt);
    add_test("/queues/list", test_list);
    add_test("/queues/signal-wakes", test_signal_wakes);
    add_test("/queues/counters", test_counters);
    add_test_without_guest("/queues/cancel", test_cancel);
    add_test_without_guest("/queues/decoder-disabled", test_decoder_disabled);
    add_test_without_guest("/queues/stops", test_stops);
    add_test_without_guest("/queues/stop-reports-a-done-atomic",
                           test_stop_reports_a_done_atomic);
    add_test_without_guest("/queues/unplug", test_unplug);
}
