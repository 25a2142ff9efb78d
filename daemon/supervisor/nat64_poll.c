#include "supervisor/nat64_poll.h"

#include <errno.h>
#include <stdlib.h>

#include "supervisor/supervisor.h"

enum {
    POLL_MS = 1000,
    PENDING_MS = 50,
    PREFIXES_MAX_BYTES = 1024,
};

/* The worker is not trusted, and the guard's arithmetic relies on these lengths (RFC 6052, 2.2). */
static bool are_prefixes(const struct buf *payload)
{
    const struct cidr *prefixes = (const void *)payload->memory;
    size_t size = buf_size(payload);
    if (size % sizeof *prefixes || size > PREFIXES_MAX_BYTES)
        return false;
    for (size_t i = 0; i < size / sizeof *prefixes; i++) {
        unsigned bits = prefixes[i].bits;
        if (bits != 96 && (bits < 32 || bits > 64 || bits % 8))
            return false;
        struct cidr exact = cidr_make(&prefixes[i].addr, bits);
        if (exact.addr.family != AF_INET6 || !addr_equal(&exact.addr, &prefixes[i].addr))
            return false;
    }
    return true;
}

static void on_due(struct timeout *timeout);

static void on_reply(void *context, int error, struct message *reply)
{
    struct supervisor *supervisor = context;
    timeout_start(&supervisor->machine.nat64_poll, error == -EAGAIN ? PENDING_MS : POLL_MS, on_due);
    if (error || !are_prefixes(&reply->payload))
        return;
    struct buf fresh = {0};
    buf_append(&fresh, buf_data(&reply->payload), buf_size(&reply->payload));
    if (buf_replace(&supervisor->machine.nat64, &fresh) > 0)
        sandbox_table_apply_or_halt(supervisor, NULL);
}

static void ask(struct supervisor *supervisor)
{
    worker_process_send(
        supervisor->workers.slots[0],
        (struct worker_request){WORKER_NAT64, .on_reply = on_reply, .context = supervisor});
}

static void on_due(struct timeout *timeout)
{
    ask(CONTAINER_OF(timeout, struct supervisor, machine.nat64_poll));
}

static bool allows_ipv6_range(const struct policy *policy, enum protocol protocol)
{
    struct address_range *ranges = NULL;
    size_t count = 0;
    bool found =
        policy_address_ranges(policy, protocol, (struct own_network){0}, &ranges, &count) < 0;
    for (size_t i = 0; i < count; i++)
        found |=
            ranges[i].allow && ranges[i].cidr.addr.family == AF_INET6 && ranges[i].cidr.bits < 128;
    free(ranges);
    return found;
}

void nat64_poll_for(struct supervisor *supervisor, const struct policy *policy)
{
    if (supervisor->machine.polls_nat64 ||
        !(allows_ipv6_range(policy, PROTOCOL_TCP) || allows_ipv6_range(policy, PROTOCOL_UDP)))
        return;
    supervisor->machine.polls_nat64 = true;
    ask(supervisor);
}
