#include "worker/tcp/memory_account.h"

#include "worker/tcp/conn.h"

#define TOTAL_MAX (256 * MIB)
#define TOTAL_AFTER_CUTS (224 * MIB)

static struct list weighty = {&weighty, &weighty};
static size_t total;
static struct task relief;

static struct conn *conn_of(struct list *node)
{
    return CONTAINER_OF(node, struct conn, weight.link);
}

static const struct conn *find_heaviest(void)
{
    const struct conn *heaviest = conn_of(weighty.next);
    list_each (node, &weighty) {
        const struct conn *conn = conn_of(node);
        if (conn->sandbox == heaviest->sandbox ? conn->weight.bytes > heaviest->weight.bytes
                                               : conn->sandbox->weight > heaviest->sandbox->weight)
            heaviest = conn;
    }
    return heaviest;
}

/* Each pass takes all that are near the heaviest, oldest first, so that few passes are needed. */
static void on_relief(struct task *task)
{
    (void)task;
    while (total > TOTAL_AFTER_CUTS) {
        const struct conn *heaviest = find_heaviest();
        const struct sandbox *sandbox = heaviest->sandbox;
        size_t least = heaviest->weight.bytes / 2;
        list_each (node, &weighty) {
            struct conn *conn = conn_of(node);
            if (total <= TOTAL_AFTER_CUTS || conn->sandbox != sandbox || conn->weight.bytes < least)
                continue;
            conn->decision.verdict = (struct verdict){.reason = REASON_LIMIT};
            conn_cut(conn, "connections hold 256 MiB in all, and this is among the largest");
        }
    }
}

void memory_account_set(struct conn *conn, size_t bytes)
{
    struct weight *weight = &conn->weight;
    if (bytes == weight->bytes)
        return;
    total += bytes - weight->bytes;
    conn->sandbox->weight += bytes - weight->bytes;
    if (weight->bytes == 0)
        list_append(&weighty, &weight->link);
    else if (bytes == 0)
        list_remove(&weight->link);
    weight->bytes = bytes;

    if (total > TOTAL_MAX)
        task_post(&relief, on_relief);
    else
        task_cancel(&relief);
}

size_t memory_account_total(void)
{
    return total;
}
