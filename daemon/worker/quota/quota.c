#include "worker/quota/quota.h"

#include <stdlib.h>
#include <sys/param.h>

#include "worker/quota/budget.h"
#include "worker/sandbox/sandbox.h"

/* The ledger records uploads in advance, by at most this share of a budget. A crash loses that. */
#define AHEAD_DIVISOR 64
#define AHEAD_MAX MIB

enum {
    /* A shorter period is over by the time that a worker has been replaced. */
    STORED_PERIOD_MS = 2000
};

struct quota_slot {
    struct quota_slot *next;
    struct account *account;
    uint64_t active; /* requests in flight */
};

enum kind {
    UNRECORDED,
    DURATION,
    URL,
    UPLOAD,
    CONCURRENT,
    CONNECTIONS,
    REQUESTS,
};

#define FOR_BOTH(text)                                                             \
    {                                                                              \
        [SCOPE_RULE] = "the rule's " text, [SCOPE_SANDBOX] = "the sandbox's " text \
    }

static bool exceed(struct quota_denial *denial, enum scope scope, enum kind kind, uint64_t retry_ms)
{
    static const char *const details[][SCOPE_COUNT] = {
        [UNRECORDED] = FOR_BOTH("spending cannot be recorded"),
        [DURATION] = FOR_BOTH("`duration` is over"),
        [URL] = FOR_BOTH("`url` limit is shorter than this URL"),
        [UPLOAD] = FOR_BOTH("`upload` budget does not cover it"),
        [CONCURRENT] = FOR_BOTH("`concurrent` limit is reached"),
        [CONNECTIONS] = FOR_BOTH("rate of `connections` is reached"),
        [REQUESTS] = FOR_BOTH("rate of `requests` is reached"),
    };
    *denial =
        (struct quota_denial){details[kind][scope], scope, (unsigned)((retry_ms + 999) / 1000)};
    return false;
}

struct verdict quota_verdict(const struct quota_denial *denial, const struct rule *rule)
{
    return (struct verdict){false, REASON_LIMIT, denial->scope == SCOPE_RULE ? rule : NULL};
}

static const struct limits *limits_of(const struct quota_subject *subject, enum scope scope)
{
    return scope == SCOPE_RULE ? rule_limits(subject->rule)
                               : policy_limits(subject->sandbox->policy);
}

bool quota_applies(const struct quota_subject *subject)
{
    return limits_of(subject, SCOPE_RULE) || limits_of(subject, SCOPE_SANDBOX);
}

/* An account that is NULL has no limits. */
static bool find_accounts(struct account *accounts[SCOPE_COUNT],
                          const struct quota_subject *subject, struct quota_denial *denial)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        const struct limits *limits = limits_of(subject, scope);
        const struct rule *rule = scope == SCOPE_RULE ? subject->rule : NULL;
        accounts[scope] = limits ? budget_account(subject->sandbox, rule, limits) : NULL;
        if (limits && !accounts[scope])
            return exceed(denial, scope, UNRECORDED, 0);
        if (limits && account_expired(accounts[scope], ledger_now_ms()))
            return exceed(denial, scope, DURATION, 0);
    }
    return true;
}

static struct quota_slot *find_slot(const struct quota_subject *subject,
                                    const struct account *account)
{
    struct quota_slot *slot = *subject->slots;
    while (slot && slot->account != account)
        slot = slot->next;
    return slot;
}

static struct quota_slot *take_slot(const struct quota_subject *subject, struct account *account)
{
    struct quota_slot *slot = find_slot(subject, account);
    if (slot) {
        account->concurrent += slot->active++ > 0;
        return slot;
    }
    if (!(slot = malloc(sizeof *slot)))
        return NULL;
    *slot = (struct quota_slot){*subject->slots, account, 1};
    account->concurrent++;
    return *subject->slots = slot;
}

static void unreserve(struct quota_usage *usage, enum scope scope, uint64_t size)
{
    size = size < usage->reserved[scope] ? size : usage->reserved[scope];
    if (size == 0)
        return;
    usage->reserved[scope] -= size;
    usage->slots[scope]->account->reserved -= size;
}

void quota_release(struct quota_usage *usage)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct quota_slot *slot = usage->slots[scope];
        unreserve(usage, scope, UINT64_MAX);
        if (slot)
            slot->account->concurrent -= --slot->active > 0;
        usage->slots[scope] = NULL;
    }
}

void quota_slots_free(struct quota_slot **slots)
{
    for (struct quota_slot *slot; (slot = *slots); free(slot)) {
        slot->account->concurrent--;
        *slots = slot->next;
    }
}

/* Zero if there is room. A period begins with the first event after the last period. */
static uint64_t wait_ms(struct window *window, struct rate rate, uint64_t now_ms)
{
    if (now_ms < window->start_ms)
        window->start_ms = now_ms;
    uint64_t end_ms = window->start_ms + rate.period_ms;
    return rate.count && window->count >= rate.count && now_ms < end_ms ? end_ms - now_ms : 0;
}

/* Returns whether the window must be stored. */
static bool tick(struct window *window, struct rate rate, uint64_t now_ms)
{
    if (now_ms >= window->start_ms + rate.period_ms)
        *window = (struct window){.start_ms = now_ms};
    window->count++;
    return rate.count && rate.period_ms >= STORED_PERIOD_MS;
}

static uint64_t upload_left(const struct account *account)
{
    uint64_t limit = account->limits.upload_bytes, taken = account->uploaded + account->reserved;
    if (!limit)
        return UINT64_MAX;
    return limit > taken ? limit - taken : 0;
}

static bool has_room(struct account *account, const struct quota_slot *slot, uint64_t url_bytes,
                     uint64_t upload_bytes, uint64_t now_ms, enum scope scope,
                     struct quota_denial *denial)
{
    const struct limits *limits = &account->limits;
    if (limits->url_bytes && url_bytes > limits->url_bytes)
        return exceed(denial, scope, URL, 0);
    if (upload_left(account) == 0 || upload_bytes > upload_left(account))
        return exceed(denial, scope, UPLOAD, 0);
    uint64_t retry_ms = wait_ms(&account->entry.requests, limits->requests, now_ms);
    if (retry_ms)
        return exceed(denial, scope, REQUESTS, retry_ms);
    if (!slot && (retry_ms = wait_ms(&account->entry.connections, limits->connections, now_ms)))
        return exceed(denial, scope, CONNECTIONS, retry_ms);
    if ((!slot || slot->active) && limits->concurrent && account->concurrent >= limits->concurrent)
        return exceed(denial, scope, CONCURRENT, 1);
    return true;
}

static bool count(struct account *account, bool is_connection, uint64_t now_ms)
{
    bool store = tick(&account->entry.requests, account->limits.requests, now_ms);
    if (is_connection)
        store |= tick(&account->entry.connections, account->limits.connections, now_ms);
    return !store || ledger_write(account) == 0;
}

static bool take_slots(struct quota_usage *usage, const struct quota_subject *subject,
                       struct account *const accounts[SCOPE_COUNT], struct quota_denial *denial)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (accounts[scope] && !(usage->slots[scope] = take_slot(subject, accounts[scope])))
            return exceed(denial, scope, UNRECORDED, 0);
    }
    return true;
}

static struct account *upload_account(const struct quota_usage *usage, enum scope scope)
{
    const struct quota_slot *slot = usage->slots[scope];
    return slot && slot->account->limits.upload_bytes ? slot->account : NULL;
}

static bool admit(struct quota_usage *usage, const struct quota_subject *subject,
                  uint64_t url_bytes, uint64_t upload_bytes, struct quota_denial *denial)
{
    uint64_t now_ms = ledger_steady_ms();
    struct account *accounts[SCOPE_COUNT];
    if (!find_accounts(accounts, subject, denial))
        return false;
    /* What one limit refuses is not counted against the other. */
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = accounts[scope];
        if (account && ledger_read(account) < 0)
            return exceed(denial, scope, UNRECORDED, 0);
        if (account && !has_room(account, find_slot(subject, account), url_bytes, upload_bytes,
                                 now_ms, scope, denial))
            return false;
    }
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = accounts[scope];
        if (account && !count(account, !find_slot(subject, account), now_ms))
            return exceed(denial, scope, UNRECORDED, 0);
    }
    if (!take_slots(usage, subject, accounts, denial))
        return false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (upload_account(usage, scope)) {
            usage->reserved[scope] = upload_bytes;
            accounts[scope]->reserved += upload_bytes;
        }
    }
    return true;
}

bool quota_admit(struct quota_usage *usage, const struct quota_subject *subject, uint64_t url_bytes,
                 uint64_t upload_bytes, struct quota_denial *denial)
{
    quota_release(usage);
    if (!quota_applies(subject))
        return true;
    ledger_lock();
    bool admitted = admit(usage, subject, url_bytes, upload_bytes, denial);
    ledger_unlock();
    return admitted;
}

bool quota_renew(struct quota_usage *usage, const struct quota_subject *subject,
                 struct quota_denial *denial)
{
    quota_release(usage);
    struct account *accounts[SCOPE_COUNT];
    return find_accounts(accounts, subject, denial) && take_slots(usage, subject, accounts, denial);
}

bool quota_limits_upload(const struct quota_usage *usage)
{
    return upload_account(usage, SCOPE_RULE) || upload_account(usage, SCOPE_SANDBOX);
}

/* Makes sure that the ledger has as much of `size` as the budget covers, which it may find less. */
static bool write_ahead(struct account *account, uint64_t size)
{
    if (account->uploaded + size <= account->entry.uploaded)
        return true;
    ledger_lock();
    int error = ledger_read(account);
    uint64_t stored = account->entry.uploaded, covered = MIN(size, upload_left(account));
    if (!error && covered && account->uploaded + covered > stored) {
        uint64_t ahead = MIN(account->limits.upload_bytes / AHEAD_DIVISOR, AHEAD_MAX);
        account->entry.uploaded = account->uploaded + covered + ahead;
        if ((error = ledger_write(account)))
            account->entry.uploaded = stored;
    }
    ledger_unlock();
    return !error;
}

uint64_t quota_spend(struct quota_usage *usage, uint64_t size, struct quota_denial *denial)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = upload_account(usage, scope);
        unreserve(usage, scope, size);
        if (account && !write_ahead(account, size)) {
            size = 0;
            exceed(denial, scope, UNRECORDED, 0);
        }
        if (account && size > upload_left(account)) {
            size = upload_left(account);
            exceed(denial, scope, UPLOAD, 0);
        }
    }
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = upload_account(usage, scope);
        if (account)
            account->uploaded += size;
    }
    return size;
}

/* Leaves only the accounts that limit uploads. */
static bool find_upload(struct account *accounts[SCOPE_COUNT], const struct quota_subject *subject,
                        uint64_t size, struct quota_denial *denial)
{
    if (!find_accounts(accounts, subject, denial))
        return false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (!accounts[scope] || !accounts[scope]->limits.upload_bytes)
            accounts[scope] = NULL;
        else if (size > upload_left(accounts[scope]))
            return exceed(denial, scope, UPLOAD, 0);
    }
    return true;
}

bool quota_covers_packet(const struct quota_subject *subject, uint64_t size,
                         struct quota_denial *denial)
{
    struct account *accounts[SCOPE_COUNT];
    return find_upload(accounts, subject, size, denial);
}

bool quota_spend_packet(const struct quota_subject *subject, uint64_t size,
                        struct quota_denial *denial)
{
    struct account *accounts[SCOPE_COUNT];
    if (!find_upload(accounts, subject, size, denial))
        return false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (accounts[scope] && !write_ahead(accounts[scope], size))
            return exceed(denial, scope, UNRECORDED, 0);
        if (accounts[scope] && size > upload_left(accounts[scope]))
            return exceed(denial, scope, UPLOAD, 0);
    }
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (accounts[scope])
            accounts[scope]->uploaded += size;
    return true;
}
