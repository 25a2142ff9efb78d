#include "worker/quota/budget.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sys/loop.h"
#include "worker/sandbox/sandbox.h"

/* The wall clock may be set forward, and the ledger must know how far a `duration` had got. */
enum {
    LOOK_AGAIN_MS = 10000
};

struct budget {
    struct sandbox *sandbox;
    char id[LEDGER_ID_SIZE];
    struct timeout expiry;
    void (*on_expiry)(struct sandbox *sandbox);
};

static struct ledger_key key_for(const struct sandbox *sandbox, const struct rule *rule)
{
    struct ledger_key key = {0};
    memcpy(key.sandbox, sandbox->budget->id, LEDGER_ID_SIZE);
    if (rule)
        memcpy(key.rule, rule_identity(rule), LEDGER_ID_SIZE);
    return key;
}

struct account *budget_account(struct sandbox *sandbox, const struct rule *rule,
                               const struct limits *limits)
{
    struct ledger_key key = key_for(sandbox, rule);
    struct account *account = ledger_account(&key);
    if (!account)
        return NULL;
    account->limits = *limits;
    /* One that has expired may have been reset by another worker. */
    if (!limits->duration_ms ||
        (account->entry.started_ms && !account_expired(account, ledger_now_ms())))
        return account;
    ledger_lock();
    int error = ledger_read(account);
    if (!error && !account->entry.started_ms) {
        account->entry.started_ms = ledger_now_ms();
        if ((error = ledger_write(account)))
            account->entry.started_ms = 0;
    }
    ledger_unlock();
    return error ? NULL : account;
}

static uint64_t end_ms(const struct account *account)
{
    return account->entry.started_ms + account->limits.duration_ms;
}

bool account_expired(const struct account *account, uint64_t now_ms)
{
    return account->limits.duration_ms && now_ms >= end_ms(account);
}

/* Steps through the sandbox's own limits and then its rules'. `at` starts zeroed. */
struct position {
    const struct rule *rule;
    const struct limits *limits;
    size_t next_rule;
};

static bool next_limits(const struct policy *policy, struct position *at)
{
    if (!at->limits && (at->limits = policy_limits(policy)))
        return true;
    at->rule = policy_limited_rule(policy, at->next_rule++);
    at->limits = rule_limits(at->rule);
    return at->rule != NULL;
}

static void on_due(struct timeout *timeout)
{
    struct sandbox *sandbox = CONTAINER_OF(timeout, struct budget, expiry)->sandbox;
    budget_follow(sandbox);
    sandbox->budget->on_expiry(sandbox);
}

void budget_follow(struct sandbox *sandbox)
{
    uint64_t now_ms = ledger_now_ms(), wait_ms = UINT64_MAX;
    ledger_write_time();
    for (struct position at = {0}; next_limits(sandbox->policy, &at);) {
        if (!at.limits->duration_ms)
            continue;
        const struct account *account = budget_account(sandbox, at.rule, at.limits);
        if (account && account_expired(account, now_ms))
            continue;
        uint64_t left_ms = account ? end_ms(account) - now_ms : LOOK_AGAIN_MS;
        wait_ms = left_ms < wait_ms ? left_ms : wait_ms;
    }
    if (wait_ms == UINT64_MAX)
        timeout_stop(&sandbox->budget->expiry);
    else
        timeout_start(&sandbox->budget->expiry, wait_ms < LOOK_AGAIN_MS ? wait_ms : LOOK_AGAIN_MS,
                      on_due);
}

/* The ledger's ID of the sandbox is the beginning of this hash. */
static int identify(char hash[SHA256_HEX_SIZE], const char *name, uint32_t instance)
{
    char text[SANDBOX_NAME_SIZE + 16];
    (void)snprintf(text, sizeof text, "%u %s", instance, name);
    return text_sha256(hash, text, strlen(text));
}

int budget_open(struct sandbox *sandbox, uint32_t instance,
                void (*on_expiry)(struct sandbox *sandbox))
{
    char hash[SHA256_HEX_SIZE];
    int error = identify(hash, sandbox->name, instance);
    if (error < 0)
        return error;
    sandbox->budget = malloc(sizeof *sandbox->budget);
    if (!sandbox->budget)
        return -ENOMEM;
    *sandbox->budget = (struct budget){.sandbox = sandbox, .on_expiry = on_expiry};
    memcpy(sandbox->budget->id, hash, LEDGER_ID_SIZE);
    budget_follow(sandbox);
    return 0;
}

void budget_close(struct sandbox *sandbox)
{
    if (!sandbox->budget)
        return;
    timeout_stop(&sandbox->budget->expiry);
    ledger_release(sandbox->budget->id);
    free(sandbox->budget);
    sandbox->budget = NULL;
}

int budget_forget(const char *name, uint32_t instance)
{
    char hash[SHA256_HEX_SIZE];
    int error = identify(hash, name, instance);
    return error ? error : ledger_erase(hash);
}

int budget_reset(struct sandbox *sandbox)
{
    int error = ledger_erase(sandbox->budget->id);
    budget_follow(sandbox);
    return error;
}

static void describe(json_t *object, const char *name, uint64_t limit, uint64_t spent)
{
    if (limit)
        json_object_set_new(
            object, name,
            json_pack("{sI sI}", "limit", (json_int_t)limit, "spent", (json_int_t)spent));
}

static void describe_rate(json_t *object, const char *name, struct rate rate, struct window window)
{
    bool current = ledger_steady_ms() < window.start_ms + rate.period_ms;
    describe(object, name, rate.count, current ? window.count : 0);
    json_object_set_new(json_object_get(object, name), "period_ms",
                        json_integer((json_int_t)rate.period_ms));
}

void budget_describe(struct sandbox *sandbox, json_t *list)
{
    static const struct account untouched;
    for (struct position at = {0}; next_limits(sandbox->policy, &at);) {
        struct ledger_key key = key_for(sandbox, at.rule);
        struct account *stored = ledger_account(&key);
        const struct account *account = stored && ledger_read(stored) == 0 ? stored : &untouched;
        const struct ledger_entry *entry = &account->entry;
        uint64_t now_ms = ledger_now_ms();
        bool running = entry->started_ms && entry->started_ms < now_ms;

        json_t *object =
            json_pack("{ss ss?}", "sandbox", sandbox->name, "rule", rule_source(at.rule));
        describe_rate(object, "connections", at.limits->connections, entry->connections);
        describe_rate(object, "requests", at.limits->requests, entry->requests);
        describe(object, "concurrent", at.limits->concurrent, account->concurrent);
        describe(object, "upload", at.limits->upload_bytes, account->uploaded);
        describe(object, "url", at.limits->url_bytes, 0);
        describe(object, "duration_ms", at.limits->duration_ms,
                 running ? now_ms - entry->started_ms : 0);
        json_array_append_new(list, object);
    }
}
