/* What a connection needs of the rest of the worker: the log, the resolver, places and memory. */
#include <errno.h>

#include "audit/format.h"
#include "tests/fuzz/session.h"
#include "worker/dns/reserved.h"
#include "worker/dns/resolver.h"
#include "worker/dns/service.h"
#include "worker/quota/ledger.h"
#include "worker/sandbox/descriptors.h"
#include "worker/tcp/listen.h"

enum {
    BORROWED_MAX = 4
};

__typeof__(calloc) __wrap_calloc, __real_calloc;
__typeof__(realloc) __wrap_realloc, __real_realloc;
__typeof__(strdup) __wrap_strdup, __real_strdup;
__typeof__(strndup) __wrap_strndup, __real_strndup;
__typeof__(ledger_now_ms) __wrap_ledger_now_ms;

static struct list waits = {&waits, &waits}, lookups = {&lookups, &lookups};
static size_t queued_requests;

static bool allocation_fails(void)
{
    return world.in_daemon && world.allocations_left > 0 && --world.allocations_left == 0;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return allocation_fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return allocation_fails() ? NULL : __real_realloc(memory, size);
}

char *__wrap_strdup(const char *text)
{
    return allocation_fails() ? NULL : __real_strdup(text);
}

char *__wrap_strndup(const char *text, size_t size)
{
    return allocation_fails() ? NULL : __real_strndup(text, size);
}

uint64_t __wrap_ledger_now_ms(void)
{
    return world.now_ms;
}

int audit_health(void)
{
    return world.log == OUTCOME_FAILED ? -ENOSPC : 0;
}

void audit_fold(const struct audit_record *record)
{
    struct buf line = {0};
    audit_format_members(&line, record);
    assert(is_printable(buf_data(&line), buf_size(&line), ""));
    buf_free(&line);
}

int audit_append(const struct audit_record *record)
{
    audit_fold(record);
    queued_requests +=
        !audit_health() && record->event == AUDIT_REQUEST && record->verdict == AUDIT_ALLOW;
    return audit_health();
}

void audit_await(struct audit_wait *wait, void (*on_written)(struct audit_wait *wait, int error))
{
    assert(!list_linked(&wait->link));
    wait->on_written = on_written;
    list_append(&waits, &wait->link);
}

void audit_cancel(struct audit_wait *wait)
{
    list_remove(&wait->link);
}

bool resolver_cached(const struct sandbox *sandbox, const char *host, int family,
                     struct answer *answer)
{
    (void)sandbox;
    static struct addr address;
    address = (struct addr){AF_INET, {203, 0, 113, (uint8_t)site_of(host)}};
    assert(site_of(host) != SITE_OTHER);
    *answer = (struct answer){.status = ANSWER_FOUND, .addresses = {&address, family == AF_INET}};
    return world.lookup == OUTCOME_GOOD;
}

/* What is not cached is never found. */
int resolver_lookup(struct lookup *lookup, struct sandbox *sandbox, const char *host, int family,
                    void (*on_answer)(struct lookup *lookup, const struct answer *answer))
{
    (void)sandbox, (void)host, (void)family;
    lookup->on_answer = on_answer;
    list_append(&lookups, &lookup->link);
    return 0;
}

void resolver_cancel(struct lookup *lookup)
{
    list_remove(&lookup->link);
}

bool dns_service_gave(const struct sandbox *sandbox, const char *host, const struct addr *address)
{
    (void)sandbox, (void)host, (void)address;
    return false;
}

const char *dns_service_next_host(const struct sandbox *sandbox, const struct addr *address,
                                  const void **cursor)
{
    (void)sandbox, (void)address, (void)cursor;
    return NULL;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the header declares it so.
bool dns_service_expand(const struct sandbox *sandbox, char name[NAME_SIZE],
                        const struct endpoint *destination, enum protocol protocol)
{
    (void)sandbox, (void)name, (void)destination, (void)protocol;
    return false;
}

int dns_service_give(struct sandbox *sandbox, const char *host, const struct addr *address)
{
    (void)sandbox, (void)host, (void)address;
    return 0;
}

int dns_service_reserve(struct sandbox *sandbox, const char *host, struct addr *address)
{
    (void)sandbox, (void)host, (void)address;
    return -ENOSYS;
}

bool descriptors_take(struct sandbox *sandbox)
{
    (void)sandbox;
    bool granted = world.borrowed < BORROWED_MAX;
    world.borrowed += granted;
    return granted;
}

void descriptors_give_back(struct sandbox *sandbox)
{
    (void)sandbox;
    world.borrowed--;
}

void tcp_count(struct sandbox *sandbox, int change)
{
    (void)sandbox;
    world.connections += change;
}

bool services_advance(void)
{
    if (world.log == OUTCOME_GOOD) {
        world.logged += queued_requests;
        queued_requests = 0;
    }
    if (world.log != OUTCOME_STALLED && !list_empty(&waits)) {
        struct audit_wait *wait = CONTAINER_OF(list_pop(&waits), struct audit_wait, link);
        wait->on_written(wait, audit_health());
        return true;
    }
    if (world.lookup != OUTCOME_STALLED && !list_empty(&lookups)) {
        struct lookup *lookup = CONTAINER_OF(list_pop(&lookups), struct lookup, link);
        lookup->on_answer(lookup, &(struct answer){.status = ANSWER_FAILED});
        return true;
    }
    return false;
}

bool services_are_idle(void)
{
    return list_empty(&waits) && list_empty(&lookups) && queued_requests == 0;
}

static const char *no_host(const struct sandbox *owner, const struct addr *address)
{
    (void)owner, (void)address;
    return NULL;
}

static const char *no_domain(const struct sandbox *owner, size_t index)
{
    (void)owner, (void)index;
    return NULL;
}

const struct sandbox_names no_names = {no_host, reserved_contains, no_domain};
