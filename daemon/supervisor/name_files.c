#include "supervisor/name_files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/files.h"
#include "sys/log.h"
#include "sys/statx.h"
#include "sys/users.h"
#include "wire/dns_query.h"

#define RESOLVED_DIR "/run/systemd/resolve"
#define RESOLV_CONF_MAX_BYTES (64 * KIB)
#define HOSTS_MAX_BYTES MIB

/* Whom the selectors cover. */

/* `if_unknown` is the result for a user who cannot be looked up. */
static bool lists_uid(const struct text_list *users, const char *option, uid_t uid, bool if_unknown)
{
    bool found = false;
    for (size_t i = 0; i < users->count && !found; i++) {
        struct buf ranges = {0};
        found = user_list_uids(&ranges, option, users->items[i]) != 0 && if_unknown;
        const struct uid_range *range = (const void *)ranges.memory;
        for (size_t left = buf_size(&ranges) / sizeof *range; left > 0; left--, range++)
            found |= range->first <= uid && uid <= range->last;
        buf_free(&ranges);
    }
    return found;
}

static bool is_matched(const struct supervisor_config *config, uid_t uid)
{
    return lists_uid(&config->users, "--match-user", uid, true);
}

/* A container runtime mounts one such file, writable by root, into all that share a network. */
static bool workload_may_write(const struct supervisor_config *config, const char *path)
{
    struct stat file;
    if (stat(path, &file) < 0)
        return false;
    if (file.st_mode & (S_IWGRP | S_IWOTH))
        return true;
    bool shared = statx_is_mount_root(path, 0) != 0;
    if (config->shares_user)
        return file.st_uid == geteuid() && (shared || file.st_uid != 0);
    return (shared && (config->all || config->cgroups.count || is_matched(config, 0))) ||
           is_matched(config, file.st_uid);
}

/* Whether a --match-cgroup path is systemd-resolved's own cgroup, or the slice that holds it. */
static bool holds_resolved(const char *cgroup)
{
    static const char *const names[] = {"system.slice", "systemd-resolved.service"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *found = strstr(cgroup, names[i]),
                   *rest = found ? found + strlen(names[i]) : NULL;
        if (rest && !rest[strspn(rest, "/")])
            return true;
    }
    return false;
}

/* systemd gives the service's runtime directory to the user that it runs as. */
static bool filters_resolved(const struct supervisor_config *config)
{
    struct stat dir;
    if (stat(RESOLVED_DIR, &dir) < 0)
        return false;
    for (size_t i = 0; i < config->cgroups.count; i++) {
        if (holds_resolved(config->cgroups.items[i]))
            return true;
    }
    return is_matched(config, dir.st_uid) ||
           (config->all && !lists_uid(&config->except_users, "--except-user", dir.st_uid, false));
}

/* resolv.conf. */

static void parse_file(struct resolv_conf *conf, const char *path)
{
    struct buf text = {0};
    bool whole = file_read_regular(path, RESOLV_CONF_MAX_BYTES, &text) == 0;
    resolv_conf_parse(conf, (const char *)buf_data(&text), whole ? buf_size(&text) : 0);
    buf_free(&text);
}

static void copy_servers(struct resolv_conf *to, const struct resolv_conf *from)
{
    memcpy(to->servers, from->servers, sizeof to->servers);
    to->server_count = from->server_count;
}

static bool is_resolved_stub(const struct addr *server)
{
    static const struct addr stubs[] = {{AF_INET, {127, 0, 0, 53}}, {AF_INET, {127, 0, 0, 54}}};
    return addr_list_has((struct addr_list){stubs, COUNT_OF(stubs)}, server);
}

/*
 * Only systemd-resolved's stub knows which link's servers have a name, as on a VPN. But if its own
 * questions would be redirected back into postern, the servers behind it are asked.
 */
static void read_conf(struct resolv_conf *conf, const struct supervisor_config *config,
                      const char *path)
{
    parse_file(conf, path);
    if (!is_resolved_stub(&conf->servers[0].endpoint.addr) || !filters_resolved(config))
        return;
    struct resolv_conf behind;
    parse_file(&behind, RESOLVED_DIR "/resolv.conf");
    if (behind.server_count > 0)
        copy_servers(conf, &behind);
}

/* A link may come up, or be made anew, long after the file that names it was read. */
static void find_links(struct resolv_conf *conf)
{
    for (size_t i = 0; i < conf->server_count; i++) {
        struct dns_server *server = &conf->servers[i];
        if (server->zone[0] && !(server->ifindex = if_nametoindex(server->zone)))
            server->ifindex = (uint32_t)strtoul(server->zone, NULL, 10);
    }
}

/* Puts `conf` in force, and returns whether that changed anything. */
static bool take_conf(struct name_files *files, struct resolv_conf *conf)
{
    if (files->config->resolver_count)
        copy_servers(conf, &files->conf);
    if (conf->server_count == 0) {
        /* The C library's default (resolv.conf(5)). */
        conf->servers[conf->server_count++].endpoint =
            (struct endpoint){{AF_INET, {127, 0, 0, 1}}, DNS_PORT};
        if (!files->serverless)
            log_msg("warning: " RESOLV_CONF_PATH " names no DNS server, so 127.0.0.1 is asked; "
                    "see --resolver");
        files->serverless = true;
    }
    find_links(conf);
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): its unused bytes are zero.
    bool changed = memcmp(conf, &files->conf, sizeof *conf) != 0;
    memcpy(&files->conf, conf, sizeof *conf);
    return changed;
}

static bool load_conf(struct name_files *files, const char *path)
{
    struct resolv_conf conf;
    read_conf(&conf, files->config, path);
    return take_conf(files, &conf);
}

static int parse_resolver_options(struct resolv_conf *conf, const struct supervisor_config *config)
{
    if (config->resolver_count > RESOLV_SERVERS_MAX) {
        log_msg("--resolver can be given at most %d times", RESOLV_SERVERS_MAX);
        return -EINVAL;
    }
    for (size_t i = 0; i < config->resolver_count; i++) {
        if (endpoint_parse(&conf->servers[i].endpoint, config->resolvers[i], DNS_PORT)) {
            log_msg(
                "--resolver %s: expected an IP address, such as 192.0.2.53 or [2001:db8::53]:5353",
                config->resolvers[i]);
            return -EINVAL;
        }
    }
    conf->server_count = config->resolver_count;
    return 0;
}

/* The hosts file. */

/* Returns as buf_replace() does. A file that cannot be read lists no name. */
static int load_hosts(struct name_files *files, const char *path)
{
    struct buf text = {0}, lines = {0};
    int error = file_read_regular(path, HOSTS_MAX_BYTES, &text);
    size_t size = error ? 0 : buf_size(&text);
    /* A list of blocked names may be huge, and the machine's own names come before it. */
    if (error == -EFBIG) {
        const uint8_t *end = memrchr(buf_data(&text), '\n', HOSTS_MAX_BYTES);
        size = end ? (size_t)(end - buf_data(&text)) + 1 : 0;
        if (!files->hosts_too_long)
            log_msg("warning: only the first MiB of %s is used", path);
        files->hosts_too_long = true;
    }
    buf_append(&lines, buf_data(&text), size);
    lines.failed |= error == -ENOMEM;
    buf_free(&text);
    return buf_replace(&files->hosts, &lines);
}

/* Both files. */

/* The command of `run` has this user's rights, and its policy may let it write the file. */
static bool command_may_write(const struct supervisor_config *config, const char *path)
{
    return config->shares_user && (geteuid() == 0 || access(path, W_OK) == 0);
}

int name_files_open(struct name_files *files, const struct supervisor_config *config)
{
    files->config = config;
    if (parse_resolver_options(&files->conf, config))
        return -EINVAL;
    files->conf_fixed = command_may_write(config, RESOLV_CONF_PATH);
    files->hosts_fixed = command_may_write(config, HOSTS_PATH);
    load_conf(files, RESOLV_CONF_PATH);
    if ((errno = -load_hosts(files, HOSTS_PATH)) > 0)
        return cannot("read " HOSTS_PATH);
    return 0;
}

/* Returns 1 if `copy` is to be used from now on, having made it of `text` if need be; else 0. */
static int need_copy(const struct name_files *files, const char *original, const char *copy,
                     const struct buf *text)
{
    if (access(copy, F_OK) == 0)
        return 1;
    if (!workload_may_write(files->config, original))
        return 0;
    int error = text->failed ? -ENOMEM : file_replace(copy, text, 0600);
    if (error)
        log_msg("cannot keep %s in %s: %s", original, copy, strerror(-error));
    return error ? error : 1;
}

/* The copy is made under --resolver too, since a later start may be without that option. */
static int keep_conf(struct name_files *files, const struct state_dir *dir)
{
    char copy[PATH_MAX];
    (void)snprintf(copy, sizeof copy, "%s/resolv.conf", dir->path);
    struct resolv_conf conf;
    read_conf(&conf, files->config, RESOLV_CONF_PATH);
    struct buf text = {0};
    buf_append_text(
        &text, "# postern's DNS servers, since a workload could change " RESOLV_CONF_PATH ".\n");
    resolv_conf_write(&text, &conf);
    int result = need_copy(files, RESOLV_CONF_PATH, copy, &text);
    buf_free(&text);
    if (result <= 0)
        return result;
    files->conf_fixed = true;
    if (load_conf(files, copy))
        log_msg("warning: a workload could have changed " RESOLV_CONF_PATH
                ", so the search list and the servers in %s are used instead; edit or remove that "
                "file, or give --resolver",
                copy);
    return 0;
}

static int keep_hosts(struct name_files *files, const struct state_dir *dir)
{
    char copy[PATH_MAX];
    (void)snprintf(copy, sizeof copy, "%s/hosts", dir->path);
    int result = need_copy(files, HOSTS_PATH, copy, &files->hosts);
    if (result <= 0)
        return result;
    files->hosts_fixed = true;
    result = load_hosts(files, copy);
    if ((errno = -result) > 0)
        return cannot("read %s", copy);
    if (result > 0)
        log_msg("warning: a workload could have changed " HOSTS_PATH
                ", so the names in %s are used instead; edit or remove that file",
                copy);
    return 0;
}

int name_files_keep(struct name_files *files, const struct state_dir *dir)
{
    const struct supervisor_config *config = files->config;
    bool only_guests =
        !config->shares_user && !config->all && !config->users.count && !config->cgroups.count;
    if (dir->temporary || only_guests)
        return 0;
    int error = keep_conf(files, dir);
    return error ? error : keep_hosts(files, dir);
}

bool name_files_refresh(struct name_files *files)
{
    struct resolv_conf conf;
    if (files->conf_fixed)
        memcpy(&conf, &files->conf, sizeof conf);
    else
        read_conf(&conf, files->config, RESOLV_CONF_PATH);
    bool changed = take_conf(files, &conf);
    return (!files->hosts_fixed && load_hosts(files, HOSTS_PATH) > 0) || changed;
}
