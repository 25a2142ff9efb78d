#include "worker/tcp/memory_account.h"

#include "worker/tcp/conn.h"

#define TOTAL_MAX_BYTES (256 * MIB)
#define TOTAL_AFTER_CUTS_BYTES (224 * MIB)

static struct list conns = {&conns, &conns}; /* those that hold any memory, oldest first */
static size_t total_bytes;
static struct task reclaim;

static const struct conn *find_largest(void)
{
    const struct conn *largest = CONTAINER_OF(conns.next, struct conn, memory_link);
    list_each (node, &conns) {
        const struct conn *conn = CONTAINER_OF(node, struct conn, memory_link);
        if (conn->sandbox == largest->sandbox
                ? conn->memory_bytes > largest->memory_bytes
                : conn->sandbox->memory_bytes > largest->sandbox->memory_bytes)
            largest = conn;
    }
    return largest;
}

/* Each pass cuts all that are at least half the size of the largest, so that few are needed. */
static void on_reclaim(struct task *task)
{
    (void)task;
    while (total_bytes > TOTAL_AFTER_CUTS_BYTES) {
        const struct conn *largest = find_largest();
        const struct sandbox *sandbox = largest->sandbox;
        size_t least_bytes = largest->memory_bytes / 2;
        list_each (node, &conns) {
            struct conn *conn = CONTAINER_OF(node, struct conn, memory_link);
            if (total_bytes > TOTAL_AFTER_CUTS_BYTES && conn->sandbox == sandbox &&
                conn->memory_bytes >= least_bytes)
                conn_cut(conn, (struct verdict){.reason = REASON_LIMIT},
                         "connections hold 256 MiB in all, and this is among the largest");
        }
    }
}

void memory_account_set(struct conn *conn, size_t bytes)
{
    if (bytes == conn->memory_bytes)
        return;
    total_bytes += bytes - conn->memory_bytes;
    conn->sandbox->memory_bytes += bytes - conn->memory_bytes;
    if (conn->memory_bytes == 0)
        list_append(&conns, &conn->memory_link);
    else if (bytes == 0)
        list_remove(&conn->memory_link);
    conn->memory_bytes = bytes;

    if (total_bytes > TOTAL_MAX_BYTES)
        task_post(&reclaim, on_reclaim);
    else
        task_cancel(&reclaim);
}

size_t memory_account_total(void)
{
    return total_bytes;
}
