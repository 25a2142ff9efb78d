#include "sys/loopback.h"

#include <errno.h>
#include <stdlib.h>

#include "policy/localhost.h"

struct addr loopback_address(int family)
{
    return localhost_addresses.items[family != AF_INET];
}

static int other_family(const struct addr *addr)
{
    return addr->family == AF_INET ? AF_INET6 : AF_INET;
}

static bool covers_localhost(const struct address_range *range)
{
    struct addr localhost = loopback_address(range->cidr.addr.family);
    return cidr_contains(&range->cidr, &localhost);
}

int loopback_list_forwarded(const struct policy *policy, struct own_network own, struct buf *ranges)
{
    struct address_range *by_address = NULL;
    size_t count = 0;
    int error = policy_address_ranges(policy, PROTOCOL_TCP, own, &by_address, &count);
    struct buf list = {0};
    policy_list_loopback_names(policy, &list);
    buf_append(&list, by_address, count * sizeof *by_address);
    free(by_address);
    const struct address_range *all = (const void *)buf_data(&list);
    count = buf_size(&list) / sizeof *all;
    /* Only a range within loopback allows it. A wider one, or observe mode, never does. */
    while (count > 0 && !(all[count - 1].allow && addr_is_loopback(&all[count - 1].cidr.addr)))
        count--;
    for (size_t i = 0; i < count; i++) {
        if (addr_is_loopback(&all[i].cidr.addr) || covers_localhost(&all[i]))
            buf_append(ranges, &all[i], sizeof(all[i]));
    }
    for (size_t i = 0; i < count; i++) {
        struct address_range twin = all[i];
        twin.cidr.addr = loopback_address(other_family(&all[i].cidr.addr));
        twin.cidr.bits = (uint16_t)(addr_size(&twin.cidr.addr) * 8);
        if (covers_localhost(&all[i]))
            buf_append(ranges, &twin, sizeof(twin));
    }
    ranges->failed |= list.failed;
    buf_free(&list);
    return ranges->failed ? -ENOMEM : error;
}

bool loopback_is_forwarded(const struct buf *ranges, uint16_t port)
{
    static const int families[] = {AF_INET, AF_INET6};
    const struct address_range *all = (const void *)buf_data(ranges);
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        struct addr localhost = loopback_address(families[family]);
        for (size_t i = 0; i < buf_size(ranges) / sizeof *all; i++) {
            const struct address_range *range = &all[i];
            if (!cidr_contains(&range->cidr, &localhost) || port < range->first_port ||
                port > range->last_port)
                continue;
            if (range->allow)
                return true;
            break;
        }
    }
    return false;
}
