#include "supervisor/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <linux/rtnetlink.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/files.h"
#include "sys/log.h"
#include "sys/statx.h"
#include "sys/users.h"
#include "wire/resolv_conf.h"

#define RESOLV_CONF "/etc/resolv.conf"
#define RESOLVED_UPSTREAMS "/run/systemd/resolve/resolv.conf"
#define RESOLV_CONF_MAX_BYTES (64 * KIB)

enum {
    MAX_UPSTREAMS = 8,
    TICK_MS = 1000
};

/* Takes `fresh`. Returns 1 if it differs from `current`, 0 if not, or a negative errno. */
static int replace(struct buf *current, struct buf *fresh)
{
    bool same = buf_size(fresh) == buf_size(current) &&
                memcmp(buf_data(fresh), buf_data(current), buf_size(fresh)) == 0;
    int result = fresh->failed ? -ENOMEM : !same;
    if (result == 1) {
        buf_free(current);
        *current = *fresh;
    } else {
        buf_free(fresh);
    }
    return result;
}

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
    return replace(&machine->addresses, &fresh);
}

/* Returns an array of struct endpoint. */
static struct buf read_servers(const char *path)
{
    struct buf text = {0}, list = {0};
    struct endpoint servers[MAX_UPSTREAMS];
    size_t count = 0;
    if (file_read_regular(path, RESOLV_CONF_MAX_BYTES, &text) == 0)
        count = resolv_conf_parse(buf_text(&text), buf_size(&text), servers, MAX_UPSTREAMS);
    buf_append(&list, servers, count * sizeof *servers);
    buf_free(&text);
    return list;
}

static bool is_resolved_stub(const struct addr *server)
{
    static const struct addr stubs[] = {{AF_INET, {127, 0, 0, 53}}, {AF_INET, {127, 0, 0, 54}}};
    return addr_list_has((struct addr_list){stubs, COUNT_OF(stubs)}, server);
}

/* The stub's own questions would be redirected back into postern, so its servers are asked. */
static struct buf system_servers(void)
{
    struct buf listed = read_servers(RESOLV_CONF), behind = {0};
    if (buf_size(&listed) &&
        is_resolved_stub(&((const struct endpoint *)(void *)listed.memory)->addr))
        behind = read_servers(RESOLVED_UPSTREAMS);
    bool has_behind = buf_size(&behind) > 0;
    buf_free(has_behind ? &listed : &behind);
    return has_behind ? behind : listed;
}

static int read_upstreams(struct machine *machine)
{
    struct buf fresh = system_servers();
    return replace(&machine->upstreams, &fresh);
}

static int parse_resolver_options(struct machine *machine, const struct supervisor_config *config)
{
    if (config->resolver_count > MAX_UPSTREAMS) {
        log_msg("--resolver can be given at most %d times", MAX_UPSTREAMS);
        return -EINVAL;
    }
    for (size_t i = 0; i < config->resolver_count; i++) {
        struct endpoint server;
        if (endpoint_parse(&server, config->resolvers[i], 53)) {
            log_msg(
                "--resolver %s: expected an IP address, such as 192.0.2.53 or [2001:db8::53]:5353",
                config->resolvers[i]);
            return -EINVAL;
        }
        buf_append(&machine->upstreams, &server, sizeof server);
    }
    machine->upstreams_fixed = true;
    return 0;
}

/* Subscribing before reading leaves no change unseen. */
static int read_first(struct machine *machine)
{
    int result = machine->upstreams_fixed ? 0 : read_upstreams(machine);
    if (result < 0)
        return result;
    result = netlink_open(&machine->netlink, NETLINK_ROUTE,
                          RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
    return result < 0 ? result : read_addresses(machine);
}

int machine_open(struct machine *machine, const struct supervisor_config *config)
{
    if (config->resolver_count && parse_resolver_options(machine, config))
        return -EINVAL;
    int result = read_first(machine);
    /* The command of `run` has this user's rights, and its policy may let it write the file. */
    machine->upstreams_fixed |=
        config->shares_user && (geteuid() == 0 || access(RESOLV_CONF, W_OK) == 0);
    if (result >= 0)
        return 0;
    log_msg("cannot read this machine's addresses and DNS servers: %s", strerror(-result));
    return result;
}

static bool is_matched(const struct supervisor_config *config, uid_t uid)
{
    for (size_t i = 0; i < config->users.count; i++) {
        struct buf ranges = {0};
        bool found = user_list_uids(&ranges, "--match-user", config->users.items[i]) != 0;
        const struct uid_range *range = (const void *)ranges.memory;
        for (size_t left = buf_size(&ranges) / sizeof *range; left > 0; left--, range++)
            found |= range->first <= uid && uid <= range->last;
        buf_free(&ranges);
        if (found)
            return true;
    }
    return false;
}

/* A container runtime mounts one resolv.conf, writable by root, into all that share a network. */
static bool workload_may_write(const struct supervisor_config *config)
{
    struct stat file;
    if (stat(RESOLV_CONF, &file) < 0)
        return false;
    if (file.st_mode & (S_IWGRP | S_IWOTH))
        return true;
    bool shared = statx_is_mount_root(RESOLV_CONF, 0) != 0;
    if (config->shares_user)
        return file.st_uid == geteuid() && (shared || file.st_uid != 0);
    return (shared && (config->all || config->cgroups.count || is_matched(config, 0))) ||
           is_matched(config, file.st_uid);
}

static int keep_servers(const char *path)
{
    struct buf servers = system_servers(), text = {0};
    buf_append_text(&text,
                    "# postern's DNS servers, since a workload could change " RESOLV_CONF ".\n");
    const struct endpoint *items = (const void *)buf_data(&servers);
    for (size_t i = 0; i < buf_size(&servers) / sizeof *items; i++) {
        char address[ADDR_TEXT_SIZE];
        buf_printf(&text, "nameserver %s\n", addr_format(&items[i].addr, address));
    }
    int error = servers.failed ? -ENOMEM : file_replace(path, &text, 0600);
    buf_free(&servers);
    buf_free(&text);
    return error;
}

/* The copy is made under --resolver too, since a later start may be without that option. */
int machine_keep_upstreams(struct machine *machine, const struct supervisor_config *config,
                           const struct state_dir *dir)
{
    bool only_guests =
        !config->shares_user && !config->all && !config->users.count && !config->cgroups.count;
    if (dir->temporary || only_guests)
        return 0;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/resolv.conf", dir->path);
    bool kept = access(path, F_OK) == 0;
    if (!kept && !workload_may_write(config))
        return 0;
    machine->upstreams_fixed = true;
    int error = kept ? 0 : keep_servers(path);
    if (error)
        log_msg("cannot keep the DNS servers in %s: %s", path, strerror(-error));
    if (error || config->resolver_count)
        return error;
    struct buf servers = read_servers(path);
    int changed = replace(&machine->upstreams, &servers);
    if (changed > 0)
        log_msg("warning: a workload could have changed " RESOLV_CONF
                ", so the servers in %s are used "
                "instead; edit or remove that file, or give --resolver",
                path);
    return changed < 0 ? changed : 0;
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

/* Polling sees every way to change the file: a rename, a new link, a bind mount. */
static void on_tick(struct timeout *timer)
{
    struct machine *machine = CONTAINER_OF(timer, struct machine, tick);
    timeout_start(timer, TICK_MS, on_tick);
    if (!machine->upstreams_fixed && read_upstreams(machine) > 0)
        machine->on_upstreams(machine);
    if (machine->addresses_stale)
        refresh_addresses(machine);
}

int machine_follow(struct machine *machine)
{
    timeout_start(&machine->tick, TICK_MS, on_tick);
    int fd = fcntl(mnl_socket_get_fd(machine->netlink), F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : watch_start(&machine->notices, fd, on_notice);
}
