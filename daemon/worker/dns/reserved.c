#include "worker/dns/reserved.h"

#include <errno.h>
#include <string.h>

enum {
    /* A full history takes an eighth of the range, so only chosen collisions use these up. */
    CHOICES = 16
};

static const struct cidr range = {{AF_INET, {198, 18}}, 15};

/* The second is in IPv6's range for benchmarks (RFC 5180). */
struct addr reserved_internal(int family)
{
    return family == AF_INET ? (struct addr){AF_INET, {198, 19, 255, 254}}
                             : (struct addr){AF_INET6, {0x20, 0x01, 0, 2, [15] = 0xfe}};
}

bool reserved_contains(const struct addr *address)
{
    return cidr_contains(&range, address);
}

/* FNV-1a. It has no key, since every worker must compute the same address. */
static struct addr nth_choice(const char *host, unsigned choice)
{
    uint32_t hash = UINT32_C(2166136261) + choice;
    for (; *host; host++)
        hash = (hash ^ (uint8_t)*host) * UINT32_C(16777619);
    hash ^= hash >> 17;
    struct addr address = range.addr;
    address.bytes[1] |= hash >> 16 & 1;
    address.bytes[2] = (uint8_t)(hash >> 8);
    address.bytes[3] = (uint8_t)hash;
    struct addr internal = reserved_internal(AF_INET);
    address.bytes[3] -= addr_equal(&address, &internal);
    return address;
}

struct addr reserved_address(const char *host)
{
    return nth_choice(host, 0);
}

int reserved_choose(struct addr *address, const char *host, const struct answer_history *history)
{
    for (unsigned choice = 0; choice < CHOICES; choice++) {
        const void *cursor = NULL;
        *address = nth_choice(host, choice);
        const char *holder = answer_history_next_host(history, address, &cursor);
        if (!holder || strcmp(holder, host) == 0)
            return 0;
    }
    return -EADDRINUSE;
}
