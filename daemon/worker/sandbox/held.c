#include "worker/sandbox/held.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "base/random.h"

enum {
    LISTED_MAX = 128 /* one takes under 256 KiB, and the list must fit in a message */
};

static struct list all = {&all, &all};

static void on_timeout(struct timeout *timeout)
{
    struct held *held = CONTAINER_OF(timeout, struct held, timeout);
    held->kind->lapse(held, "no one decided on it in time");
}

void held_start(struct held *held, const struct held_kind *kind, struct sandbox *sandbox)
{
    held->kind = kind;
    held->sandbox = sandbox;
    list_append(&all, &held->link);
    timeout_start(&held->timeout, sandbox->approval_ms, on_timeout);
}

/* The ID is random, so that one from before a restart, or a typing error, approves nothing else. */
void held_show(struct held *held)
{
    uint8_t random[(APPROVAL_ID_SIZE - 1) / 2];
    random_fill(random, sizeof random);
    text_hex(held->id, random, sizeof random);
}

void held_end(struct held *held)
{
    timeout_stop(&held->timeout);
    list_remove(&held->link);
}

void held_log(struct audit_record *record)
{
    json_t *extra = json_pack("{ss}", "action", "held");
    record->verdict = AUDIT_NO_VERDICT;
    json_object_update(extra, (json_t *)record->extra);
    record->extra = extra;
    audit_fold(record);
    record->extra = NULL;
    json_decref(extra);
}

json_t *held_add_program(json_t *description, const struct audit_record *asker)
{
    struct buf name = {0};
    if (asker->exe)
        text_escape(&name, asker->exe, strlen(asker->exe));
    json_object_set_new(description, "program", json_string(buf_text(&name)));
    json_object_set_new(description, "program_pid", json_integer(asker->pid));
    buf_free(&name);
    return description;
}

static json_t *describe(const struct held *held)
{
    uint64_t now_ms = loop_now_ms(), due_ms = held->timeout.due_ms;
    json_t *object = json_pack("{ss ss ss sI}", "id", held->id, "kind", held->kind->name, "sandbox",
                               held->sandbox->name, "expires_in_ms",
                               (json_int_t)(due_ms > now_ms ? due_ms - now_ms : 0));
    json_t *particulars = held->kind->describe(held);
    int error = json_object_update(object, particulars);
    json_decref(particulars);
    if (!error)
        return object;
    json_decref(object);
    return NULL;
}

json_t *held_list(const char *sandbox)
{
    json_t *list = json_array();
    list_each (node, &all) {
        const struct held *held = CONTAINER_OF(node, struct held, link);
        bool wanted = !*sandbox || strcmp(held->sandbox->name, sandbox) == 0;
        if (wanted && held->id[0] && json_array_size(list) < LISTED_MAX)
            json_array_append_new(list, describe(held));
    }
    return list;
}

static int log_decision(const struct held *held, bool approve, const json_t *actor)
{
    json_t *extra = json_pack("{ss}", "action", approve ? "approve" : "reject");
    struct audit_record record = {
        .event = AUDIT_CONTROL,
        .policy = policy_hash(held->sandbox->policy),
        .sandbox = held->sandbox->name,
        .approval = held->id,
        .extra = extra,
    };
    int error = -ENOMEM;
    if (json_object_update(extra, (json_t *)actor) == 0)
        error = held->kind->log_decision(held, &record, extra);
    json_decref(extra);
    return error;
}

static struct held *find(const char *id)
{
    list_each (node, &all) {
        struct held *held = CONTAINER_OF(node, struct held, link);
        if (held->id[0] && strcasecmp(held->id, id) == 0)
            return held;
    }
    return NULL;
}

int held_settle(const char *id, bool approve, uint64_t lasts_ms, const json_t *actor,
                json_t **described)
{
    struct held *held = find(id);
    /* After a suspend, a time-out may be due and not yet have run. */
    if (!held || held->kind->is_abandoned(held) || held->timeout.due_ms <= loop_now_ms())
        return -ENOENT;
    if (lasts_ms && !held->kind->can_last)
        return -ENOTSUP;
    int error = log_decision(held, approve, actor);
    if (error < 0 && approve)
        return error;
    held->lasts_ms = lasts_ms;
    *described = describe(held);
    if (approve)
        held->kind->approve(held);
    else
        held->kind->lapse(held, "the operator rejected it");
    return 0;
}
