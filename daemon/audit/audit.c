/* The queue of records between those who decide and the sink, and those who wait on it. */
#include "audit/audit.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "audit/format.h"
#include "audit/queue.h"
#include "audit/sink.h"
#include "sys/log.h"
#include "sys/loop.h"

#define QUEUE_MAX (4 * MIB)

enum {
    BLOCKED_RETRY_MS = 5,
    FAILED_RETRY_MS = 200,
    CLOSE_PATIENCE_MS = 1000,
    CHAIN_BYTES = 90, /* about what `seq` and `prev` add to a record */
    UNHEALTHY_MS = 2000,
    TURNS_FOR_LOCK = 64, /* another worker holds it for some microseconds */
};

static struct {
    struct sink sink;
    struct buf queue;
    struct buf record; /* scratch */
    uint64_t appended, written, lost;
    char last_policy[SHA256_HEX_SIZE];
    struct list waits; /* in order of position */
    struct task flush;
    struct timeout retry;
    int error;
    uint64_t blocked_since_ms; /* or zero */
    unsigned turns_waited;
    struct audit_totals totals;
} audit;

static void on_flush(struct task *task);

static void on_retry(struct timeout *timeout)
{
    (void)timeout;
    task_post(&audit.flush, on_flush);
}

/* Only an operator causes control records, such as a kill's, so those need no bound. */
static int queue_record(bool is_control)
{
    buf_append(&audit.record, "\n", 1);
    int error = 0;
    if (buf_size(&audit.queue) > QUEUE_MAX && !is_control)
        error = -ENOBUFS;
    else if (audit.record.failed || !buf_reserve(&audit.queue, buf_size(&audit.record)))
        error = -ENOMEM;

    if (error == 0) {
        buf_append(&audit.queue, buf_data(&audit.record), buf_size(&audit.record));
        audit.appended++;
    } else {
        audit.queue.failed = false;
        audit.lost++;
    }
    buf_clear(&audit.record);
    if (!timeout_active(&audit.retry))
        task_post(&audit.flush, on_flush);
    return error;
}

bool audit_share_is_spent(struct audit_share *share)
{
    if (!share || !share->applies)
        return false;
    if (share->inode != audit.sink.inode)
        *share = (struct audit_share){.applies = true, .inode = audit.sink.inode};
    return share->bytes > audit.sink.room;
}

int audit_queue(const struct audit_record *record)
{
    /* What is refused now is not let out, and so must not be logged as allowed later. */
    bool lets_out = record->verdict == AUDIT_ALLOW && record->event != AUDIT_CLOSE;
    if (lets_out && (audit.error < 0 || audit_share_is_spent(record->share)))
        return audit.error < 0 ? audit.error : -EDQUOT;
    if (record->policy)
        memcpy(audit.last_policy, record->policy, strnlen(record->policy, SHA256_HEX_SIZE - 1));
    audit_format_time(&audit.record);
    audit_format_members(&audit.record, record);
    if (record->share)
        record->share->bytes += buf_size(&audit.record) + CHAIN_BYTES;
    return queue_record(record->event == AUDIT_CONTROL);
}

int audit_append(const struct audit_record *record)
{
    int error = audit_queue(record);
    if (error == 0 || record->verdict != AUDIT_ALLOW)
        audit_count(record);
    return error;
}

void audit_append_counted(const void *members, size_t size, uint64_t count)
{
    audit_format_time(&audit.record);
    buf_append(&audit.record, members, size);
    buf_append_text(&audit.record, ",\"count\":");
    buf_append_number(&audit.record, count);
    queue_record(false);
}

static void report_lost(void)
{
    struct audit_record record = {.event = AUDIT_CONTROL,
                                  .reason = REASON_AUDIT_UNAVAILABLE,
                                  .policy = audit.last_policy,
                                  .detail =
                                      "records were dropped while the log could not be written"};
    struct buf members = {0};
    audit_format_members(&members, &record);
    uint64_t lost = audit.lost;
    if (!members.failed) {
        audit.lost = 0;
        audit_append_counted(buf_data(&members), buf_size(&members), lost);
    }
    buf_free(&members);
}

static void set_health(int error)
{
    if (error < 0 && audit.error == 0)
        log_msg(
            "cannot write the audit log: %s; new connections are denied until it can be written",
            strerror(-error));
    else if (error == 0 && audit.error < 0)
        log_msg("the audit log can be written again");
    audit.error = error;
}

static void wake_waiters(void)
{
    /* A callback may wait again; that wait is for the next flush. */
    struct list due;
    list_init(&due);
    list_each (node, &audit.waits) {
        if (audit.error == 0 &&
            CONTAINER_OF(node, struct audit_wait, link)->position > audit.written)
            break;
        list_remove(node);
        list_append(&due, node);
    }
    for (struct list *node; (node = list_pop(&due));) {
        struct audit_wait *wait = CONTAINER_OF(node, struct audit_wait, link);
        wait->on_written(wait, wait->position <= audit.written ? 0 : audit.error);
    }
}

static void on_flush(struct task *task)
{
    timeout_stop(&audit.retry);
    uint64_t written = audit.written;
    int error = sink_write(&audit.sink, &audit.queue, &audit.written);
    audit.turns_waited = error == -EBUSY ? audit.turns_waited + 1 : 0;
    if (error == -EBUSY && audit.turns_waited < TURNS_FOR_LOCK) {
        task_post(task, on_flush);
        return;
    }
    error = error == -EBUSY ? -EAGAIN : error;
    if (error != -EAGAIN)
        set_health(error);
    if (error != -EAGAIN || audit.written > written)
        audit.blocked_since_ms = 0;
    else if (!audit.blocked_since_ms)
        audit.blocked_since_ms = loop_awake_ms();
    if (error < 0)
        timeout_start(&audit.retry, error == -EAGAIN ? BLOCKED_RETRY_MS : FAILED_RETRY_MS,
                      on_retry);
    else if (audit.lost > 0)
        report_lost();
    wake_waiters();
}

int audit_open(int fd, struct audit_chain *chain)
{
    list_init(&audit.waits);
    return sink_open(&audit.sink, fd, chain);
}

int audit_reopen(int fd)
{
    task_post(&audit.flush, on_flush);
    return sink_reopen(&audit.sink, fd);
}

void audit_close(void)
{
    audit_fold_flush();
    for (int waited_ms = 0; waited_ms < CLOSE_PATIENCE_MS; waited_ms += BLOCKED_RETRY_MS) {
        int error = sink_write(&audit.sink, &audit.queue, &audit.written);
        if (error != -EAGAIN && error != -EBUSY)
            break;
        uv_sleep(BLOCKED_RETRY_MS);
    }
    wake_waiters();
    if (audit.appended > audit.written || audit.lost)
        log_msg("the audit log could not be written, and lacks its last records: %" PRIu64,
                audit.appended - audit.written + audit.lost);
    task_cancel(&audit.flush);
    timeout_stop(&audit.retry);
    sink_close(&audit.sink);
    buf_free(&audit.queue);
    buf_free(&audit.record);
}

void audit_await(struct audit_wait *wait, void (*on_written)(struct audit_wait *wait, int error))
{
    wait->position = audit.appended;
    wait->on_written = on_written;
    list_append(&audit.waits, &wait->link);
    if (!timeout_active(&audit.retry))
        task_post(&audit.flush, on_flush);
}

void audit_cancel(struct audit_wait *wait)
{
    list_remove(&wait->link);
}

int audit_health(void)
{
    return audit.error;
}

bool audit_is_blocked(void)
{
    return audit.blocked_since_ms && loop_awake_ms() - audit.blocked_since_ms >= UNHEALTHY_MS;
}

void audit_count(const struct audit_record *record)
{
    audit.totals.events[record->event][record->verdict][record->reason]++;
    audit.totals.bytes_up += record->bytes_up;
    audit.totals.bytes_down += record->bytes_down;
}

void audit_take_totals(struct buf *out)
{
    buf_append(out, &audit.totals, sizeof audit.totals);
    audit.totals = (struct audit_totals){0};
}
