#include "supervisor/grants.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "supervisor/policy_apply.h"
#include "sys/log.h"

#define GRANT_MAX_MS (30LL * 24 * 3600 * 1000)

enum {
    GRANTS_MAX = 64, /* each has a bit in `grants_applied` */
    GRANT_MAX_BYTES = 512,
    TICK_MS = 100,
};

struct grant {
    struct list link;
    unsigned bit;
    uint32_t sandbox_id; /* zero for all, later guests too */
    int64_t end_ms;
    struct policy *alone; /* a policy of just this rule */
    char rule[];
};

static struct grant *grant_of(struct list *node)
{
    return CONTAINER_OF(node, struct grant, link);
}

static bool is_for(const struct grant *grant, const struct sandbox_entry *sandbox)
{
    return !grant->sandbox_id || grant->sandbox_id == sandbox->id;
}

static bool is_applied(const struct grant *grant, const struct sandbox_entry *sandbox)
{
    return (sandbox->grants_applied >> grant->bit) & 1;
}

static struct sandbox_entry *owner_of(const struct supervisor *supervisor,
                                      const struct grant *grant)
{
    sandbox_each (sandbox, supervisor)
        if (sandbox->id == grant->sandbox_id)
            return sandbox;
    return NULL;
}

static void grant_free(struct grant *grant)
{
    list_remove(&grant->link);
    policy_unref(grant->alone);
    free(grant);
}

/* Appends the rules of the grants that the sandbox's files admit, and returns their bits. */
static uint64_t list_admitted(const struct sandbox_entry *sandbox, struct buf *rules)
{
    struct buf ignored = {0};
    uint64_t bits = 0;
    list_each (node, &sandbox->supervisor->grants.list) {
        const struct grant *grant = grant_of(node);
        if (is_for(grant, sandbox) &&
            policy_admit_grant(sandbox_files(sandbox), grant->alone,
                               sandbox->attachment->gains_trust, &ignored) == 0) {
            buf_append(rules, grant->rule, strlen(grant->rule) + 1);
            bits |= (uint64_t)1 << grant->bit;
        }
    }
    buf_free(&ignored);
    return bits;
}

static bool is_overlay(struct policy *policy, const struct policy *files, const struct buf *rules)
{
    return policy && policy_base(policy) == files && policy_has_grants(policy, rules);
}

/* Grants that do not go with the files are suspended: they must never stop a reload. */
void grants_apply(struct supervisor *supervisor, const struct sandbox_entry *only)
{
    struct policy *last = NULL; /* guests with the same files and grants share one overlay */
    sandbox_each (sandbox, supervisor) {
        if (only && sandbox != only)
            continue;
        struct policy *files = sandbox_files(sandbox), *granted = NULL;
        struct buf rules = {0}, ignored = {0};
        uint64_t bits = list_admitted(sandbox, &rules);
        if (is_overlay(sandbox->granted, files, &rules))
            granted = policy_ref(sandbox->granted);
        else if (is_overlay(last, files, &rules))
            granted = policy_ref(last);
        else if (bits)
            (void)policy_grant(&granted, files, &rules, &ignored);
        policy_unref(sandbox->granted);
        sandbox->granted = granted;
        sandbox->grants_applied = granted ? bits : 0;
        last = granted ? granted : last;
        buf_free(&rules);
        buf_free(&ignored);
    }
}

static json_t *describe(const struct supervisor *supervisor, const struct grant *grant)
{
    int64_t left_s = (grant->end_ms - (int64_t)loop_now_ms() + 999) / 1000;
    time_t end = time(NULL) + left_s;
    char expires[32];
    (void)strftime(expires, sizeof expires, "%FT%TZ", gmtime_r(&end, &(struct tm){0}));
    json_t *suspended = json_array();
    sandbox_each (sandbox, supervisor) {
        if (is_for(grant, sandbox) && !is_applied(grant, sandbox))
            json_array_append_new(suspended, json_string(sandbox->name));
    }
    const struct sandbox_entry *owner = owner_of(supervisor, grant);
    return json_pack("{so ss? ss sI so}", "rule", message_string(grant->rule), "sandbox",
                     owner ? owner->name : NULL, "expires", expires, "seconds_left",
                     (json_int_t)left_s, "suspended", suspended);
}

json_t *grants_describe(const struct supervisor *supervisor)
{
    json_t *all = json_array();
    list_each (node, &supervisor->grants.list)
        json_array_append_new(all, describe(supervisor, grant_of(node)));
    return all;
}

json_t *grants_export(const struct supervisor *supervisor)
{
    json_t *all = json_array();
    list_each (node, &supervisor->grants.list) {
        const struct grant *grant = grant_of(node);
        json_array_append_new(all, json_pack("[s I I]", grant->rule, (json_int_t)grant->sandbox_id,
                                             (json_int_t)grant->end_ms));
    }
    return all;
}

static void expire(struct supervisor *supervisor, struct grant *grant)
{
    struct sandbox_entry *only = owner_of(supervisor, grant);
    list_remove(&grant->link);
    policy_apply_begin_or_halt(supervisor, only);
    supervisor_record(
        supervisor, AUDIT_CONTROL, only,
        json_pack("{ss so}", "action", "grant-expired", "grant", message_string(grant->rule)));
    policy_apply_finish(supervisor, only);
    grant_free(grant);
}

static void on_tick(struct timeout *timer)
{
    struct supervisor *supervisor = CONTAINER_OF(timer, struct supervisor, grants.tick);
    list_each (node, &supervisor->grants.list)
        if (grant_of(node)->end_ms <= (int64_t)loop_now_ms())
            expire(supervisor, grant_of(node));
    if (!list_empty(&supervisor->grants.list))
        timeout_start(timer, TICK_MS, on_tick);
}

void grants_drop(struct supervisor *supervisor, const struct sandbox_entry *only)
{
    if (!only)
        timeout_stop(&supervisor->grants.tick);
    list_each (node, &supervisor->grants.list) {
        if (!only || grant_of(node)->sandbox_id == only->id)
            grant_free(grant_of(node));
    }
}

static struct grant *find(const struct supervisor *supervisor, const char *rule, uint32_t id)
{
    list_each (node, &supervisor->grants.list)
        if (grant_of(node)->sandbox_id == id && strcmp(grant_of(node)->rule, rule) == 0)
            return grant_of(node);
    return NULL;
}

static int choose_bit(const struct supervisor *supervisor, struct grant *grant, struct buf *cause)
{
    uint64_t taken = 0;
    list_each (node, &supervisor->grants.list)
        taken |= (uint64_t)1 << grant_of(node)->bit;
    for (grant->bit = 0; grant->bit < GRANTS_MAX; grant->bit++)
        if (!((taken >> grant->bit) & 1))
            return 0;
    buf_printf(cause, "there are already %d grants; put the rules in the policy", GRANTS_MAX);
    return -EINVAL;
}

/* Tries it on top of what is in force, so that it cannot undo an earlier grant either. */
static int admit(struct policy *policy, const struct grant *grant, bool gains_trust,
                 struct buf *cause)
{
    int error = policy_admit_grant(policy, grant->alone, gains_trust, cause);
    if (error)
        return error;
    struct policy *tried;
    struct buf rules = {0};
    buf_append(&rules, buf_data(policy_grants(policy)), buf_size(policy_grants(policy)));
    buf_append(&rules, grant->rule, strlen(grant->rule) + 1);
    error = policy_grant(&tried, policy_base(policy), &rules, cause);
    policy_unref(tried);
    buf_free(&rules);
    return error;
}

static int admit_everywhere(const struct supervisor *supervisor, const struct grant *grant,
                            struct buf *cause)
{
    /* A guest that comes later gets the default policy, and the grant. */
    bool may_grow = !grant->sandbox_id && supervisor->config.interfaces.count > 0;
    struct policy *last = may_grow ? supervisor->policy : NULL;
    int error = last ? admit(last, grant, false, cause) : 0;
    sandbox_each (sandbox, supervisor) {
        if (error || !is_for(grant, sandbox))
            continue;
        if (sandbox_policy(sandbox) != last)
            error = admit(last = sandbox_policy(sandbox), grant, sandbox->attachment->gains_trust,
                          cause);
        /* By itself, since a policy that is closed needs nothing. */
        if (!error && sandbox->attachment->admit_grant)
            error = sandbox->attachment->admit_grant(grant->alone, cause);
    }
    return error;
}

static struct grant *grant_new(const struct supervisor *supervisor, uint32_t sandbox_id,
                               const char *rule, struct buf *cause)
{
    size_t size = strlen(rule) + 1;
    struct grant *grant = calloc(1, sizeof *grant + size);
    if (!grant)
        return NULL;
    memcpy(grant->rule, rule, size);
    grant->sandbox_id = sandbox_id;
    if (choose_bit(supervisor, grant, cause) == 0 &&
        policy_parse_grant(&grant->alone, rule, cause) == 0)
        return grant;
    grant_free(grant);
    return NULL;
}

void grants_import(struct supervisor *supervisor, const json_t *all)
{
    size_t i;
    json_t *each;
    json_array_foreach (all, i, each) {
        const char *rule;
        json_int_t id, end_ms;
        struct buf cause = {0};
        struct grant *grant = json_unpack(each, "[s I I]", &rule, &id, &end_ms)
                                  ? NULL
                                  : grant_new(supervisor, (uint32_t)id, rule, &cause);
        if (log_failure(grant ? 0 : -EINVAL, &cause) || !grant)
            continue;
        grant->end_ms = end_ms;
        list_append(&supervisor->grants.list, &grant->link);
        timeout_start(&supervisor->grants.tick, TICK_MS, on_tick);
    }
    grants_apply(supervisor, NULL);
}

static struct grant *add(struct supervisor *supervisor, struct sandbox_entry *only,
                         const char *rule, struct buf *cause)
{
    struct grant *grant = grant_new(supervisor, only ? only->id : 0, rule, cause);
    if (!grant)
        return NULL;
    if (admit_everywhere(supervisor, grant, cause) == 0) {
        list_append(&supervisor->grants.list, &grant->link);
        if (policy_apply_begin(supervisor, only, cause) == 0)
            return grant;
        list_remove(&grant->link);
        policy_apply_begin_or_halt(supervisor, only);
    }
    grant_free(grant);
    return NULL;
}

static void announce(struct supervisor *supervisor, const struct sandbox_entry *only,
                     const struct grant *grant, json_t *warnings)
{
    policy_announce(supervisor, only, grant->alone, warnings);
    sandbox_each (sandbox, supervisor) {
        if ((!only || sandbox == only) && policy_mode(sandbox_policy(sandbox)) == POLICY_CLOSED)
            json_array_append_new(
                warnings, json_sprintf("%s is killed or closed, and stays so", sandbox->name));
    }
}

json_t *grants_add(struct supervisor *supervisor, struct sandbox_entry *only, const char *rule,
                   int64_t duration_ms, json_t *actor, struct buf *cause)
{
    struct grant *grant = NULL;
    bool renewed = false;
    if (duration_ms <= 0 || duration_ms > GRANT_MAX_MS)
        buf_append_text(cause, "a grant lasts 30 days at most; put the rule in the policy");
    else if (strlen(rule) > GRANT_MAX_BYTES)
        buf_printf(cause, "a grant's rule has at most %d bytes", GRANT_MAX_BYTES);
    else if ((grant = find(supervisor, rule, only ? only->id : 0)))
        renewed = true;
    else
        grant = add(supervisor, only, rule, cause);
    if (!grant) {
        json_decref(actor);
        return NULL;
    }
    grant->end_ms = (int64_t)loop_now_ms() + duration_ms;
    /* A grant to all sets the expiry for each sandbox that has its own of that rule, too. */
    list_each (node, &supervisor->grants.list)
        if (!only && strcmp(grant_of(node)->rule, rule) == 0)
            grant_of(node)->end_ms = grant->end_ms;
    timeout_start(&supervisor->grants.tick, TICK_MS, on_tick);

    json_t *reply = describe(supervisor, grant), *warnings = json_array();
    json_object_set(actor, "grant", json_object_get(reply, "rule"));
    json_object_set(actor, "expires", json_object_get(reply, "expires"));
    supervisor_record(supervisor, AUDIT_CONTROL, only, actor);
    announce(supervisor, only, grant, warnings);
    if (!renewed)
        policy_apply_finish(supervisor, only);
    json_object_set_new(reply, "warnings", warnings);
    return reply;
}
