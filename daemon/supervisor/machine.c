#include "supervisor/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>

#include "policy/guard.h"
#include "sys/log.h"

enum {
    TICK_MS = 1000
};

/* On a point-to-point link, IFA_ADDRESS is the other end's. */
static int on_address(const struct nlmsghdr *message, void *all)
{
    const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *own = netlink_find(message, sizeof *header, IFA_LOCAL);
    own = own ? own : netlink_find(message, sizeof *header, IFA_ADDRESS);
    if (own && (header->ifa_family == AF_INET || header->ifa_family == AF_INET6)) {
        struct cidr found = {addr_make(header->ifa_family, mnl_attr_get_payload(own)),
                             header->ifa_prefixlen};
        buf_append(all, &found, sizeof found);
    }
    return MNL_CB_OK;
}

/* Returns as buf_replace() does. getifaddrs() would list every link too, which is slow. */
static int read_addresses(struct machine *machine)
{
    struct buf all = {0}, addresses = {0}, links = {0};
    struct mnl_socket *socket;
    struct netlink_buffer buffer;
    int error = netlink_open(&socket, NETLINK_ROUTE, 0);
    if (error)
        return error;
    error = netlink_dump(socket,
                         netlink_begin(&buffer, RTM_GETADDR, NLM_F_DUMP, &(struct ifaddrmsg){0},
                                       sizeof(struct ifaddrmsg)),
                         on_address, &all);
    netlink_close(socket);
    for (size_t i = 0; !error && i < buf_size(&all) / sizeof(struct cidr); i++) {
        const struct cidr *own = (const struct cidr *)(const void *)all.memory + i;
        buf_append(&addresses, &own->addr, sizeof own->addr);
        /* The guard searches these for every address, and a host of guests has many links. */
        struct cidr link = cidr_make(&own->addr, own->bits);
        if (guard_classify(&own->addr, (struct own_network){0}) == ADDRESS_PUBLIC)
            buf_append(&links, &link, sizeof link);
    }
    buf_free(&all);
    if (error)
        return error;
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
