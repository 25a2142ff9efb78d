#include "supervisor/attach/rules.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "supervisor/attach/links.h"
#include "supervisor/handover.h"
#include "supervisor/worker_sync.h"
#include "sys/gate.h"
#include "sys/log.h"
#include "sys/netns.h"

enum {
    REPAIR_RETRY_MS = 1000,
};

typedef int install_function(struct nft *nft, const struct nft_ruleset *ruleset, struct buf *error);

static struct {
    struct supervisor *supervisor;
    struct nft *nft;
    uid_t worker_uid;
    struct watch monitor; /* open from rules_start() on */
    struct timeout retry;
    struct nft_arrivals arrivals; /* as last read */
    struct buf firewall_fix;      /* empty unless another firewall drops guests' packets */
} rules;

/* Once a sandbox has needed the worker to judge its UDP, the worker relays all of it. */
static int open_relay(struct sandbox_entry *sandbox, struct buf *cause)
{
    struct listeners *listeners = &sandbox->listeners;
    if (!listeners->count || listeners->relay_port)
        return 0;
    int error = sandbox->gate ? netns_enter(sandbox->gate->network) : 0;
    if (!error)
        error = listeners_open_redirect(listeners, sandbox->ifindex,
                                        sandbox->gate ? GATE_RELAY_PORT : 0);
    netns_leave();
    if (error)
        buf_printf(cause,
                   "cannot relay UDP, as pods, names, `upload`, `duration` and some NAT64 need: %s",
                   error == -ENOPROTOOPT ? "that needs Linux 5.19 or later" : strerror(-error));
    return error;
}

int rules_describe(struct sandbox_entry *sandbox, struct nft_sandbox *out, struct buf *cause)
{
    const struct policy *policy = sandbox_policy(sandbox);
    struct address_range *udp = NULL;
    size_t count = 0;
    struct own_network own = supervisor_own_addresses(sandbox->supervisor);
    int error = 0;
    if (policy && !sandbox->dropped)
        error = sandbox->ifindex ? policy_guest_ranges(policy, own, &udp, &count)
                                 : policy_address_ranges(policy, PROTOCOL_UDP, own, &udp, &count);
    if (count && (sandbox->gate || policy_relays_udp(policy, own))) {
        error = open_relay(sandbox, cause);
        /* These ranges are wider than the policy, so without a relay the kernel gets none. */
        if (!sandbox->listeners.relay_port)
            count = 0;
    }
    *out = (struct nft_sandbox){.id = sandbox->id,
                                .slot = sandbox->gate ? 0 : sandbox->worker->slot,
                                .tcp_port = sandbox->listeners.tcp_port,
                                .dns_port = sandbox->listeners.udp_port,
                                .relay_port = sandbox->listeners.relay_port,
                                .udp = {udp, count}};
    sandbox->attachment->select(sandbox, out);
    return error;
}

static int install(install_function *how, struct buf *cause)
{
    const struct supervisor_config *config = &rules.supervisor->config;
    struct nft_sandbox *all = calloc(config->cgroups.count + config->users.count + 1, sizeof *all);
    if (!all)
        return -ENOMEM;
    struct nft_ruleset ruleset = {.flavour = NFT_SHARED,
                                  .worker_uid = rules.worker_uid,
                                  .sandboxes = all,
                                  .patterns = config->interfaces.items,
                                  .pattern_count = config->interfaces.count,
                                  .denials_per_s = DENIALS_PER_S};
    int error = 0;
    sandbox_each (sandbox, rules.supervisor)
        if (!error && !sandbox->ifindex)
            error = rules_describe(sandbox, &all[ruleset.sandbox_count++], cause);
    if (!error)
        error = how(rules.nft, &ruleset, cause);
    for (size_t i = 0; i < ruleset.sandbox_count; i++)
        free((void *)all[i].udp.items);
    free(all);
    return error;
}

int rules_block_links(struct buf *cause)
{
    return links_block(rules.nft, rules.supervisor->config.interfaces, cause);
}

int rules_open(struct supervisor *supervisor, uid_t worker_uid, struct buf *cause)
{
    rules.supervisor = supervisor;
    rules.worker_uid = worker_uid;
    int fd = handover_take("nft");
    int error = fd < 0 ? nft_open(&rules.nft, cause) : nft_from_fd(&rules.nft, fd);
    if (error || (error = install(nft_guard, cause)))
        return error;
    /* If this fails a daemon tries again, and meanwhile serves the other guests. */
    log_failure(rules_block_links(cause), cause);
    return 0;
}

int rules_apply(struct buf *cause)
{
    return rules.monitor.on_ready ? install(nft_apply, cause) : 0;
}

bool rules_differ(const struct nft_sandbox *described, struct buf *last)
{
    struct buf now = {0};
    buf_append(&now, &described->relay_port, sizeof described->relay_port);
    for (size_t i = 0; i < described->udp.count; i++) {
        const struct address_range *range = &described->udp.items[i];
        buf_append(&now, &range->cidr, sizeof range->cidr);
        buf_append(&now, (uint16_t[]){range->first_port, range->last_port, range->allow},
                   3 * sizeof(uint16_t));
    }
    return buf_replace(last, &now) != 0;
}

int rules_put_guest(struct sandbox_entry *guest, struct buf *last, struct buf *cause)
{
    if (!rules.monitor.on_ready)
        return 0;
    struct nft_sandbox described;
    int error = rules_describe(guest, &described, cause);
    if (!error && rules_differ(&described, last))
        error = nft_put_guest(rules.nft, &described, cause);
    if (error)
        buf_free(last);
    free((void *)described.udp.items);
    return error;
}

void rules_drop_guest(const struct sandbox_entry *guest)
{
    struct nft_sandbox described = {.id = guest->id, .ifindex = guest->ifindex};
    struct buf cause = {0};
    if (rules.monitor.on_ready &&
        log_failure(nft_drop_guest(rules.nft, &described, &cause), &cause))
        supervisor_halt(rules.supervisor);
}

static void on_retry(struct timeout *retry);

/* The daemon goes on if this fails: its own table is then all that keeps egress closed. */
static bool repair(void)
{
    struct buf cause = {0};
    int error = install(nft_repair, &cause);
    if (log_failure(error ? error : rules_block_links(&cause), &cause) == 0)
        return true;
    timeout_start(&rules.retry, REPAIR_RETRY_MS, on_retry);
    return false;
}

static void on_retry(struct timeout *retry)
{
    (void)retry;
    repair();
}

/* Nothing is there, for all that is known, if this fails. */
static struct nft_state inspect(void)
{
    struct nft_state state;
    struct buf cause = {0};
    bool known = rules.nft && !log_failure(nft_inspect(rules.nft, &state, &cause), &cause);
    return known ? state : (struct nft_state){0};
}

bool rules_in_place(void)
{
    sandbox_each (sandbox, rules.supervisor)
        if (sandbox->unfiltered)
            return false;
    struct nft_state state = inspect();
    return state.rules && state.owned && state.guard;
}

/* A reading fails if the rules change during it, and the next one makes up for that. */
const char *rules_check_firewall(void)
{
    struct text_list patterns = rules.supervisor->config.interfaces;
    struct buf *fix = &rules.firewall_fix;
    struct buf cause = {0};
    struct nft_arrivals now;
    if (patterns.count && rules.monitor.on_ready &&
        nft_count_arrivals(rules.nft, &now, &cause) == 0) {
        bool dropped = now.dropped_least > rules.arrivals.dropped_most;
        if (!dropped && now.passed > rules.arrivals.passed)
            buf_free(fix);
        if (dropped && !buf_size(fix) &&
            nft_advise_firewall(rules.nft, patterns, fix, &cause) == 0) {
            log_msg("warning: " FIREWALL_DROPS "; to pass them: %s", buf_text(fix));
            supervisor_record(rules.supervisor, AUDIT_POLICY, NULL,
                              json_pack("{ss ss}", "action", "problem", "detail", FIREWALL_DROPS));
        }
        rules.arrivals = now;
    }
    buf_free(&cause);
    return buf_size(fix) ? buf_text(fix) : NULL;
}

static void on_monitor(struct watch *monitor)
{
    (void)monitor;
    /* The change may be the fix. If it is not, the next packet that is dropped shows that. */
    if (buf_size(&rules.firewall_fix) && rules_check_firewall())
        buf_free(&rules.firewall_fix);
    struct nft_change change = nft_monitor_read(rules.nft);
    if (!change.guard && !change.lost)
        return;
    bool certain = change.guard || !inspect().guard;
    bool repaired = repair();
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
    supervisor_record(rules.supervisor, AUDIT_TAMPER, NULL, extra);
}

/* Watching before acting leaves no change unseen. */
int rules_start(void)
{
    struct buf cause = {0};
    if (!rules.supervisor->workers.is_taking_over)
        nft_forget_redirects();
    int fd = nft_monitor_open(rules.nft, &cause);
    if (fd >= 0 && (fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        fd = -errno;
    int error = fd < 0 ? fd : watch_start(&rules.monitor, fd, on_monitor);
    if (log_failure(error ? error : rules_apply(&cause), &cause))
        return -EIO;
    sandbox_each (sandbox, rules.supervisor)
        worker_sync_relay(sandbox);
    return 0;
}

void rules_hand_over(json_t *state)
{
    if (rules.nft)
        handover_put(state, "nft", nft_fd(rules.nft));
}

int rules_remove(void)
{
    watch_close(&rules.monitor);
    struct buf cause = {0};
    return log_failure(nft_remove(rules.nft, &cause), &cause);
}

void rules_close(void)
{
    if (rules.monitor.on_ready)
        on_monitor(&rules.monitor);
    watch_close(&rules.monitor);
    timeout_stop(&rules.retry);
    buf_free(&rules.firewall_fix);
    nft_close(rules.nft);
    rules.nft = NULL;
}
