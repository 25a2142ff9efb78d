#include "worker/quota/meter.h"

#include <stdlib.h>

#include "worker/sandbox/sandbox.h"

/* The file is ahead of the truth by at most this share of a budget, which a crash then costs. */
#define AHEAD_DIVISOR 64
#define AHEAD_MAX MIB

enum {
    /* A shorter period is over by the time that a worker has been replaced. */
    STORED_PERIOD_MS = 2000
};

struct claim {
    struct claim *next;
    struct account *account;
    uint64_t active; /* meters */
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

static bool exceed(struct excess *excess, enum scope scope, enum kind kind, uint64_t retry_ms)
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
    *excess = (struct excess){details[kind][scope], scope, (unsigned)((retry_ms + 999) / 1000)};
    return false;
}

static const struct limits *limits_of(const struct payer *payer, enum scope scope)
{
    return scope == SCOPE_RULE ? rule_limits(payer->rule) : policy_limits(payer->sandbox->policy);
}

bool meter_applies(const struct payer *payer)
{
    return limits_of(payer, SCOPE_RULE) || limits_of(payer, SCOPE_SANDBOX);
}

/* An account that is NULL has no limits. */
static bool find_accounts(struct account *accounts[SCOPE_COUNT], const struct payer *payer,
                          struct excess *excess)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        const struct limits *limits = limits_of(payer, scope);
        const struct rule *rule = scope == SCOPE_RULE ? payer->rule : NULL;
        accounts[scope] = limits ? budget_account(payer->sandbox, rule, limits) : NULL;
        if (limits && !accounts[scope])
            return exceed(excess, scope, UNRECORDED, 0);
        if (limits && account_expired(accounts[scope], ledger_now_ms()))
            return exceed(excess, scope, DURATION, 0);
    }
    return true;
}

static struct claim *find_claim(const struct payer *payer, const struct account *account)
{
    struct claim *claim = *payer->claims;
    while (claim && claim->account != account)
        claim = claim->next;
    return claim;
}

static struct claim *take_place(const struct payer *payer, struct account *account)
{
    struct claim *claim = find_claim(payer, account);
    if (claim) {
        account->concurrent += claim->active++ > 0;
        return claim;
    }
    if (!(claim = malloc(sizeof *claim)))
        return NULL;
    *claim = (struct claim){*payer->claims, account, 1};
    account->concurrent++;
    return *payer->claims = claim;
}

static void unreserve(struct meter *meter, enum scope scope, uint64_t size)
{
    size = size < meter->reserved[scope] ? size : meter->reserved[scope];
    if (size == 0)
        return;
    meter->reserved[scope] -= size;
    meter->claims[scope]->account->reserved -= size;
}

void meter_release(struct meter *meter)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct claim *claim = meter->claims[scope];
        unreserve(meter, scope, UINT64_MAX);
        if (claim)
            claim->account->concurrent -= --claim->active > 0;
        meter->claims[scope] = NULL;
    }
}

void claims_free(struct claim **claims)
{
    for (struct claim *claim; (claim = *claims); free(claim)) {
        claim->account->concurrent--;
        *claims = claim->next;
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
    return !limit ? UINT64_MAX : limit > taken ? limit - taken : 0;
}

static bool has_room(struct account *account, const struct claim *claim, struct demand demand,
                     uint64_t now_ms, enum scope scope, struct excess *excess)
{
    const struct limits *limits = &account->limits;
    if (limits->url_bytes && demand.url_bytes > limits->url_bytes)
        return exceed(excess, scope, URL, 0);
    if (upload_left(account) == 0 || demand.upload_bytes > upload_left(account))
        return exceed(excess, scope, UPLOAD, 0);
    uint64_t retry_ms = wait_ms(&account->entry.requests, limits->requests, now_ms);
    if (retry_ms)
        return exceed(excess, scope, REQUESTS, retry_ms);
    if (!claim && (retry_ms = wait_ms(&account->entry.connections, limits->connections, now_ms)))
        return exceed(excess, scope, CONNECTIONS, retry_ms);
    if ((!claim || claim->active) && limits->concurrent &&
        account->concurrent >= limits->concurrent)
        return exceed(excess, scope, CONCURRENT, 1);
    return true;
}

static bool count(struct account *account, bool is_connection, uint64_t now_ms)
{
    bool store = tick(&account->entry.requests, account->limits.requests, now_ms);
    if (is_connection)
        store |= tick(&account->entry.connections, account->limits.connections, now_ms);
    return !store || ledger_write(account) == 0;
}

static bool take_places(struct meter *meter, const struct payer *payer,
                        struct account *const accounts[SCOPE_COUNT], struct excess *excess)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (accounts[scope] && !(meter->claims[scope] = take_place(payer, accounts[scope])))
            return exceed(excess, scope, UNRECORDED, 0);
    }
    return true;
}

static struct account *upload_account(const struct meter *meter, enum scope scope)
{
    const struct claim *claim = meter->claims[scope];
    return claim && claim->account->limits.upload_bytes ? claim->account : NULL;
}

static void reserve(struct meter *meter, uint64_t size)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = upload_account(meter, scope);
        if (!account)
            continue;
        meter->reserved[scope] = size;
        account->reserved += size;
    }
}

bool meter_admit(struct meter *meter, const struct payer *payer, struct demand demand,
                 struct excess *excess)
{
    meter_release(meter);
    if (!meter_applies(payer))
        return true;
    uint64_t now_ms = ledger_steady_ms();
    struct account *accounts[SCOPE_COUNT];
    if (!find_accounts(accounts, payer, excess))
        return false;
    /* What one limit refuses is not counted against the other. */
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = accounts[scope];
        if (account &&
            !has_room(account, find_claim(payer, account), demand, now_ms, scope, excess))
            return false;
    }
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = accounts[scope];
        if (account && !count(account, !find_claim(payer, account), now_ms))
            return exceed(excess, scope, UNRECORDED, 0);
    }
    if (!take_places(meter, payer, accounts, excess))
        return false;
    reserve(meter, demand.upload_bytes);
    return true;
}

bool meter_renew(struct meter *meter, const struct payer *payer, struct excess *excess)
{
    meter_release(meter);
    struct account *accounts[SCOPE_COUNT];
    return find_accounts(accounts, payer, excess) && take_places(meter, payer, accounts, excess);
}

bool meter_limits_upload(const struct meter *meter)
{
    return upload_account(meter, SCOPE_RULE) || upload_account(meter, SCOPE_SANDBOX);
}

static bool write_ahead(struct account *account, uint64_t size)
{
    uint64_t stored = account->entry.uploaded;
    if (account->uploaded + size <= stored)
        return true;
    uint64_t ahead = account->limits.upload_bytes / AHEAD_DIVISOR;
    account->entry.uploaded = account->uploaded + size + (ahead < AHEAD_MAX ? ahead : AHEAD_MAX);
    if (ledger_write(account) == 0)
        return true;
    account->entry.uploaded = stored;
    return false;
}

uint64_t meter_spend(struct meter *meter, uint64_t size, struct excess *excess)
{
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = upload_account(meter, scope);
        unreserve(meter, scope, size);
        if (account && size > upload_left(account)) {
            size = upload_left(account);
            exceed(excess, scope, UPLOAD, 0);
        }
        if (account && !write_ahead(account, size)) {
            size = 0;
            exceed(excess, scope, UNRECORDED, 0);
        }
    }
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        struct account *account = upload_account(meter, scope);
        if (account)
            account->uploaded += size;
    }
    return size;
}

/* Leaves only the accounts that limit uploads. */
static bool find_upload(struct account *accounts[SCOPE_COUNT], const struct payer *payer,
                        uint64_t size, struct excess *excess)
{
    if (!find_accounts(accounts, payer, excess))
        return false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        if (!accounts[scope] || !accounts[scope]->limits.upload_bytes)
            accounts[scope] = NULL;
        else if (size > upload_left(accounts[scope]))
            return exceed(excess, scope, UPLOAD, 0);
    }
    return true;
}

bool meter_covers(const struct payer *payer, uint64_t size, struct excess *excess)
{
    struct account *accounts[SCOPE_COUNT];
    return find_upload(accounts, payer, size, excess);
}

bool meter_pay(const struct payer *payer, uint64_t size, struct excess *excess)
{
    struct account *accounts[SCOPE_COUNT];
    if (!find_upload(accounts, payer, size, excess))
        return false;
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (accounts[scope] && !write_ahead(accounts[scope], size))
            return exceed(excess, scope, UNRECORDED, 0);
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (accounts[scope])
            accounts[scope]->uploaded += size;
    return true;
}
