/*
 * Bounds what a workload can add to the log without being let out.
 *
 * A record's repeats are counted, and the count is written once a second. Every record that is
 * written spends a token of its group (sandbox, event, verdict and reason); with none left, only
 * the group's own count grows. So the counts in the log always add up to what happened.
 */
#include <stdlib.h>
#include <string.h>

#include "audit/audit.h"
#include "audit/format.h"
#include "audit/queue.h"
#include "base/map.h"
#include "sys/loop.h"

enum {
    TICK_MS = 1000,
    TOKENS_MAX = 500,
    TOKENS_PER_TICK = 10
};

struct fold {
    struct map_node node;
    struct fold *group; /* NULL if this is a group */
    uint64_t count;
    unsigned tokens, members; /* of a group */
    size_t size;
    uint8_t text[]; /* the record's members, which are also the key */
};

static struct map groups, repeats;
static struct buf scratch;
static struct timeout tick;

static struct fold *fold_of(struct map_node *node)
{
    return node ? CONTAINER_OF(node, struct fold, node) : NULL;
}

static struct fold *find(struct map *map, const struct audit_record *record)
{
    buf_clear(&scratch);
    audit_format_members(&scratch, record);
    return fold_of(map_find(map, buf_data(&scratch), buf_size(&scratch)));
}

/* Adds the record that was last looked for. */
static struct fold *add(struct map *map)
{
    size_t size = buf_size(&scratch);
    struct fold *fold = scratch.failed ? NULL : calloc(1, sizeof *fold + size);
    if (!fold)
        return NULL;
    fold->size = size;
    memcpy(fold->text, buf_data(&scratch), size);
    if (map_insert(map, &fold->node, fold->text, size) < 0) {
        free(fold);
        return NULL;
    }
    return fold;
}

static void drop(struct map *map, struct fold *fold)
{
    if (fold->group)
        fold->group->members--;
    map_remove(map, &fold->node);
    free(fold);
}

static void write_count(struct fold *fold)
{
    if (fold->count > 0)
        audit_append_counted(fold->text, fold->size, fold->count);
    fold->count = 0;
}

static void on_tick(struct timeout *timeout)
{
    map_each (node, &repeats) {
        struct fold *repeat = fold_of(node);
        if (repeat->count > 0 && repeat->group->tokens > 0) {
            repeat->group->tokens--;
            write_count(repeat);
        } else {
            repeat->group->count += repeat->count;
            drop(&repeats, repeat);
        }
    }
    map_each (node, &groups) {
        struct fold *group = fold_of(node);
        write_count(group);
        group->tokens += TOKENS_PER_TICK;
        if (group->tokens > TOKENS_MAX)
            group->tokens = TOKENS_MAX;
        if (group->tokens == TOKENS_MAX && group->members == 0)
            drop(&groups, group);
    }
    if (groups.count > 0)
        timeout_start(timeout, TICK_MS, on_tick);
}

static struct fold *group_for(const struct audit_record *record)
{
    struct audit_record shared = {
        .event = record->event,
        .policy = record->policy,
        .sandbox = record->sandbox,
        .verdict = record->verdict,
        .reason = record->reason,
        .detail = "too many to list",
    };
    struct fold *group = find(&groups, &shared);
    if (!group && (group = add(&groups)))
        group->tokens = TOKENS_MAX;
    if (!timeout_active(&tick))
        timeout_start(&tick, TICK_MS, on_tick);
    return group;
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): the analyser does not see that the maps keep the folds.
void audit_fold(const struct audit_record *record)
{
    audit_count(record);
    struct audit_record key = *record;
    key.conn = 0;
    key.pid = 0;
    struct fold *repeat = find(&repeats, &key);
    if (repeat) {
        repeat->count++;
        return;
    }

    repeat = add(&repeats);
    struct fold *group = group_for(record);
    if (repeat && group && group->tokens > 0 && !audit_share_is_spent(record->share)) {
        group->tokens--;
        group->members++;
        repeat->group = group;
        if (audit_queue(record) < 0 && audit_health() < 0)
            repeat->count++;
        return;
    }
    if (repeat)
        drop(&repeats, repeat);
    if (group)
        group->count++;
    else
        audit_queue(record);
}

// NOLINTEND(clang-analyzer-unix.Malloc)

void audit_fold_flush(void)
{
    struct map *maps[] = {&repeats, &groups};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        map_each (node, maps[i]) {
            write_count(fold_of(node));
            drop(maps[i], fold_of(node));
        }
        map_free(maps[i]);
    }
    buf_free(&scratch);
    timeout_stop(&tick);
}
