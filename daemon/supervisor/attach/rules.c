/* Keeps the kernel's rules in step with the daemon's sandboxes, and mends the guard. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "supervisor/state.h"
#include "sys/log.h"

enum {
    DENIALS_PER_S = 1000,
    REPAIR_RETRY_MS = 1000,
};

typedef int install_function(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error);

/* Says and frees the cause of a failure. */
static int report(int error, struct buf *cause)
{
    if (error)
        log_msg("%s", buf_size(cause) ? buf_text(cause) : strerror(-error));
    buf_free(cause);
    return error;
}

/* The kernel cannot keep a budget. Once a sandbox has needed that, the worker relays all its UDP.
 */
static int open_relay(struct supervised *sandbox, const struct policy *policy, struct buf *cause)
{
    struct listeners *listeners = &sandbox->listeners;
    if (!listeners->count || listeners->relay_port || !policy_limits_udp(policy))
        return 0;
    int error = listeners_open_redirect(listeners, sandbox->interface.index);
    if (error)
        buf_printf(cause, "cannot hold UDP to `upload` and `duration`: %s",
                   error == -ENOPROTOOPT ? "that needs Linux 5.19 or later" : strerror(-error));
    return error;
}

/* The caller frees `rules->udp.items`. */
static int describe(const struct supervisor *supervisor, struct supervised *sandbox,
                    struct nft_sandbox *rules, struct buf *cause)
{
    const struct policy *policy = supervised_policy(supervisor, sandbox)->parsed;
    struct address_range *udp = NULL;
    size_t count = 0;
    int error = policy ? policy_address_ranges(policy, PROTOCOL_UDP,
                                               supervisor_own_addresses(supervisor), &udp, &count)
                       : 0;
    if (count)
        error = open_relay(sandbox, policy, cause);
    *rules = (struct nft_sandbox){
        .id = sandbox->id,
        .selector = sandbox->selector,
        .uids = {(const void *)sandbox->uids.memory,
                 buf_size(&sandbox->uids) / sizeof(struct uid_range)},
        .cgroup = cgroup_describe(&sandbox->cgroup),
        .ifindex = sandbox->interface.index,
        .tcp_port = sandbox->listeners.tcp_port,
        .dns_port = sandbox->listeners.udp_port,
        .relay_port = sandbox->listeners.relay_port,
        .udp = {udp, count},
    };
    return error;
}

static int install(struct supervisor *supervisor, install_function *how, struct buf *cause)
{
    const struct supervisor_config *config = &supervisor->config;
    struct nft_sandbox *all = calloc(config->cgroups.count + config->users.count + 1, sizeof *all);
    if (!all)
        return -ENOMEM;
    struct nft_ruleset ruleset = {.flavour = NFT_SHARED,
                                  .worker_uid = supervisor->identity.uid,
                                  .sandboxes = all,
                                  .patterns = config->interfaces.items,
                                  .pattern_count = config->interfaces.count,
                                  .denials_per_s = DENIALS_PER_S};
    int error = 0;
    list_each (node, &supervisor->sandboxes) {
        struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if (!error && sandbox->selector != NFT_SELECT_INTERFACE)
            error = describe(supervisor, sandbox, &all[ruleset.sandbox_count++], cause);
    }
    if (!error)
        error = how(supervisor->rules.nft, &ruleset, cause);
    for (size_t i = 0; i < ruleset.sandbox_count; i++)
        free((void *)all[i].udp.items);
    free(all);
    return error;
}

int rules_guard(struct supervisor *supervisor, struct buf *cause)
{
    int error = nft_open(&supervisor->rules.nft, cause);
    if (!error)
        error = install(supervisor, nft_guard, cause);
    /* A daemon tries that again, and meanwhile serves the other guests. */
    struct buf warning = {0};
    if (!error)
        report(links_shut(supervisor->rules.nft, supervisor->config.interfaces, &warning),
               &warning);
    return error;
}

int rules_put_guest(struct supervisor *supervisor, struct supervised *guest, struct buf *cause)
{
    struct nft_sandbox rules;
    int error = describe(supervisor, guest, &rules, cause);
    if (!error)
        error = nft_put_guest(supervisor->rules.nft, &rules, cause);
    if (!error)
        guest->passes_udp = rules.udp.count > 0;
    free((void *)rules.udp.items);
    return error;
}

/* Rules that cannot follow a change must not stay. The guard does. */
static void stop_if_failed(struct supervisor *supervisor, int error, struct buf *cause)
{
    if (report(error, cause))
        uv_stop(&supervisor->loop);
}

void rules_drop_guest(struct supervisor *supervisor, const struct supervised *guest)
{
    struct nft_sandbox rules = {.id = guest->id, .ifindex = guest->interface.index};
    struct buf cause = {0};
    stop_if_failed(supervisor, nft_drop_guest(supervisor->rules.nft, &rules, &cause), &cause);
}

/* Only the UDP rules depend on the policy, so a guest that has none and gets none is left alone. */
static int follow_guest(struct supervisor *supervisor, struct supervised *guest, struct buf *cause)
{
    struct nft_sandbox rules;
    int error = describe(supervisor, guest, &rules, cause);
    free((void *)rules.udp.items);
    bool concerned = guest->listeners.count && (guest->passes_udp || rules.udp.count);
    return error || !concerned ? error : rules_put_guest(supervisor, guest, cause);
}

int rules_follow_policy(struct supervisor *supervisor, const struct supervised *only,
                        struct buf *cause)
{
    int error = 0;
    bool local = false;
    list_each (node, &supervisor->sandboxes) {
        struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if (error || (only && sandbox != only))
            continue;
        if (sandbox->selector == NFT_SELECT_INTERFACE)
            error = follow_guest(supervisor, sandbox, cause);
        else
            local = true;
    }
    return error || !local ? error : install(supervisor, nft_apply, cause);
}

void rules_follow_addresses(struct supervisor *supervisor)
{
    struct buf cause = {0};
    stop_if_failed(supervisor, rules_follow_policy(supervisor, NULL, &cause), &cause);
}

static int scan_cgroups(struct supervisor *supervisor)
{
    int error = 0;
    list_each (node, &supervisor->sandboxes) {
        struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if (!error && sandbox->selector == NFT_SELECT_CGROUP)
            error = cgroup_scan(&sandbox->cgroup, supervisor->rules.inotify);
    }
    return error;
}

static void on_cgroups(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct supervisor *supervisor = CONTAINER_OF(poll, struct supervisor, rules.cgroups_poll);
    char unread[4 * KIB];
    while (read(supervisor->rules.inotify, unread, sizeof unread) > 0)
        continue;
    struct buf cause = {0};
    int error = scan_cgroups(supervisor);
    stop_if_failed(supervisor, error ? error : install(supervisor, nft_apply, &cause), &cause);
}

static void on_retry(uv_timer_t *timer);

/* The daemon goes on if this fails: its own table is then all that keeps egress closed. */
static bool repair(struct supervisor *supervisor)
{
    struct buf cause = {0};
    int error = install(supervisor, nft_repair, &cause);
    if (!error)
        error = links_shut(supervisor->rules.nft, supervisor->config.interfaces, &cause);
    if (report(error, &cause) == 0)
        return true;
    uv_timer_start(&supervisor->rules.retry, on_retry, REPAIR_RETRY_MS, 0);
    return false;
}

static void on_retry(uv_timer_t *timer)
{
    repair(CONTAINER_OF(timer, struct supervisor, rules.retry));
}

static bool guard_is_gone(struct supervisor *supervisor)
{
    struct nft_state state;
    struct buf cause = {0};
    return report(nft_inspect(supervisor->rules.nft, &state, &cause), &cause) || !state.guard;
}

void rules_check_guard(struct supervisor *supervisor)
{
    struct nft_change change = nft_monitor_read(supervisor->rules.nft);
    if (!change.guard && !change.lost)
        return;
    bool certain = change.guard || guard_is_gone(supervisor);
    bool repaired = repair(supervisor);
    if (!certain)
        return;
    json_t *extra = json_pack("{ss ss}", "table", "postern_guard", "action",
                              repaired ? "repaired" : "repair-failed");
    struct buf program = {0};
    text_escape(&program, change.program, strlen(change.program));
    if (buf_size(&program))
        json_object_update_new(extra, json_pack("{sI ss}", "pid", (json_int_t)change.pid, "program",
                                                buf_text(&program)));
    log_msg("%s changed the guard table%s", buf_size(&program) ? buf_text(&program) : "something",
            repaired ? "; it is repaired" : "");
    buf_free(&program);
    keeper_record(supervisor, AUDIT_TAMPER, NULL, extra);
}

static void on_notice(uv_poll_t *poll, int status, int events)
{
    (void)events;
    rules_check_guard(CONTAINER_OF(poll, struct supervisor, rules.monitor_poll));
    if (status < 0) /* libuv stops a poll at an error, and an overrun is one */
        uv_poll_start(poll, UV_READABLE, on_notice);
}

int rules_start(struct supervisor *supervisor)
{
    struct rules *rules = &supervisor->rules;
    struct buf cause = {0};
    uv_timer_init(&supervisor->loop, &rules->retry);
    /* Watching before acting leaves no change unseen. */
    int error = rules->monitor = nft_monitor_open(rules->nft, &cause);
    if (error >= 0)
        error = supervisor_poll(supervisor, &rules->monitor_poll, rules->monitor, on_notice);
    if (!error && supervisor->config.cgroups.count) {
        rules->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        error = rules->inotify < 0
                    ? -errno
                    : supervisor_poll(supervisor, &rules->cgroups_poll, rules->inotify, on_cgroups);
    }
    if (!error)
        error = scan_cgroups(supervisor);
    if (report(error ? error : install(supervisor, nft_apply, &cause), &cause))
        return -EIO;
    list_each (node, &supervisor->sandboxes) {
        const struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if (sandbox->listeners.relay_port)
            briefing_send_policy(supervisor, sandbox);
    }
    return 0;
}

void rules_close(struct rules *rules)
{
    nft_close(rules->nft);
    if (rules->inotify >= 0)
        close(rules->inotify);
}
