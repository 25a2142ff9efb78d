#include "supervisor/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>

#include "policy/guard.h"
#include "sys/log.h"

enum {
    TICK_MS = 1000
};

static unsigned count_bits(const struct addr *mask)
{
    unsigned bits = 0;
    for (size_t i = 0; i < sizeof mask->bytes; i++)
        bits += (unsigned)__builtin_popcount(mask->bytes[i]);
    return bits;
}

static bool read_addr(struct endpoint *out, const struct sockaddr *address)
{
    return address && endpoint_from_socket(out, (const void *)address) == 0;
}

/* Returns as buf_replace() does. */
static int read_addresses(struct machine *machine)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return -errno;
    struct buf addresses = {0}, links = {0};
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        struct endpoint own, mask;
        if (!read_addr(&own, each->ifa_addr))
            continue;
        buf_append(&addresses, &own.addr, sizeof own.addr);
        if (!read_addr(&mask, each->ifa_netmask))
            continue;
        /* The guard searches these for every address, and a host of guests has many links. */
        struct cidr link = cidr_make(&own.addr, count_bits(&mask.addr));
        if (guard_classify(&own.addr, (struct own_network){0}) == ADDRESS_PUBLIC)
            buf_append(&links, &link, sizeof link);
    }
    freeifaddrs(all);
    int result = buf_replace(&machine->links, &links);
    addresses.failed |= result < 0;
    int other = buf_replace(&machine->addresses, &addresses);
    return other ? other : result;
}

int machine_open(struct machine *machine, const struct supervisor_config *config)
{
    int result = name_files_open(&machine->names, config);
    if (result < 0)
        return result;
    /* Subscribing before reading leaves no change unseen. */
    result = netlink_open(&machine->netlink, NETLINK_ROUTE,
                          RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
    if (result == 0)
        result = read_addresses(machine);
    if (result >= 0)
        return 0;
    log_msg("cannot read this machine's addresses: %s", strerror(-result));
    return result;
}

static void refresh_addresses(struct machine *machine)
{
    int result = read_addresses(machine);
    machine->addresses_stale = result < 0;
    if (result > 0)
        machine->on_addresses(machine);
}

/* A notice only says that the list is worth reading again, so lost ones do no harm. */
static void on_notice(struct watch *notices)
{
    struct machine *machine = CONTAINER_OF(notices, struct machine, notices);
    if (netlink_read(machine->netlink, NULL, NULL) == -EAGAIN)
        return;
    refresh_addresses(machine);
    if (machine->on_links)
        machine->on_links(machine);
}

/* Polling sees every way to change a file: a rename, a new link, a bind mount. */
static void on_tick(struct timeout *timer)
{
    struct machine *machine = CONTAINER_OF(timer, struct machine, tick);
    timeout_start(timer, TICK_MS, on_tick);
    if (name_files_refresh(&machine->names))
        machine->on_names(machine);
    if (machine->addresses_stale)
        refresh_addresses(machine);
}

int machine_follow(struct machine *machine)
{
    timeout_start(&machine->tick, TICK_MS, on_tick);
    int fd = fcntl(mnl_socket_get_fd(machine->netlink), F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : watch_start(&machine->notices, fd, on_notice);
}
