#include "supervisor/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>

#include "sys/log.h"

enum {
    TICK_MS = 1000
};

static int read_addresses(struct machine *machine)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return -errno;
    struct buf fresh = {0};
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        struct endpoint own;
        if (each->ifa_addr && endpoint_from_socket(&own, (const void *)each->ifa_addr) == 0)
            buf_append(&fresh, &own.addr, sizeof own.addr);
    }
    freeifaddrs(all);
    return buf_replace(&machine->addresses, &fresh);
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
