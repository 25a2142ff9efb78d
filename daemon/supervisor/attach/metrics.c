#include "supervisor/attach/metrics.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>

#include "audit/format.h"
#include "supervisor/handover.h"
#include "sys/log.h"
#include "sys/privilege.h"
#include "sys/sockets.h"

enum {
    TICK_MS = 250
};

static struct {
    struct supervisor *supervisor;
    const char *(*trouble)(void);
    int listener, channel;
    pid_t pid;
    uint64_t silent_ms;
    struct timeout tick;
} metrics;

int metrics_parse_address(struct endpoint *address, const char *text)
{
    static const char localhost[] = "localhost:";
    const char *port = strrchr(text, ':');
    *address = (struct endpoint){.addr = {.family = AF_INET6}};
    bool local = strncmp(text, localhost, strlen(localhost)) == 0;
    if (local)
        address->addr = (struct addr){AF_INET, {127, 0, 0, 1}};
    int error = local || port == text ? port_parse(&address->port, port + 1, strlen(port + 1))
                                      : endpoint_parse(address, text, 0);
    if (error)
        log_msg("--metrics takes ADDR:PORT or :PORT, such as 127.0.0.1:9400");
    return error;
}

static void describe(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP postern_%s %s\n# TYPE postern_%s %s\n", name, help, name, type);
}

static void write_gauge(struct buf *out, const char *name, const char *help, uint64_t value)
{
    describe(out, name, "gauge", help);
    buf_printf(out, "postern_%s %" PRIu64 "\n", name, value);
}

static void write_gauges(struct buf *out, const struct supervisor *supervisor)
{
    uint64_t served = 0, closed = 0, connections = 0, capacity = 0, held = 0;
    sandbox_each (sandbox, supervisor) {
        if (!sandbox->listeners.count || sandbox->dropped)
            continue;
        served++;
        closed += policy_mode(sandbox_policy(sandbox)) == POLICY_CLOSED;
        connections += workers_connections(sandbox);
    }
    worker_each (worker, supervisor, NULL) {
        held += (uint64_t)message_number(&worker->status, "held_bytes");
        if (!worker->drains_until_ms)
            capacity += (uint64_t)message_number(&worker->status, "capacity");
    }
    write_gauge(out, "sandboxes", "Sandboxes that are served.", served);
    write_gauge(out, "sandboxes_killed", "Sandboxes that are killed or closed.", closed);
    write_gauge(out, "worker_start_time_seconds",
                "When postern started, or last replaced a worker.",
                (uint64_t)supervisor->workers.started);
    write_gauge(out, "connections", "Live connections.", connections);
    write_gauge(out, "connections_max", "Connections that the descriptor limit allows.", capacity);
    write_gauge(out, "held_bytes", "Memory that connections hold.", held);
    write_gauge(out, "audit_writable", "Whether the audit log can be written.",
                !workers_log_error(supervisor));
}

static const char *label(const char *name)
{
    return name ? name : "";
}

/* Denials and tampering are there from the start, so that an alert sees the first increase. */
static void write_counters(struct buf *out, const struct audit_totals *totals)
{
    uint64_t denials = 0;
    describe(out, "events_total", "counter", "Audited events.");
    for (enum audit_event event = 0; event <= AUDIT_TAMPER; event++) {
        for (enum audit_verdict verdict = 0; verdict <= AUDIT_DENY; verdict++) {
            for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
                uint64_t count = totals->events[event][verdict][reason];
                denials += verdict == AUDIT_DENY && !reason_is_failure(reason) ? count : 0;
                if (count || (event == AUDIT_TAMPER && !verdict && !reason))
                    buf_printf(out,
                               "postern_events_total{event=\"%s\",verdict=\"%s\",reason=\"%s\"} "
                               "%" PRIu64 "\n",
                               audit_event_name(event), label(audit_verdict_name(verdict)),
                               label(reason_name(reason)), count);
            }
        }
    }
    describe(out, "denials_total", "counter", "Denials, without what was allowed and failed.");
    buf_printf(out, "postern_denials_total %" PRIu64 "\n", denials);
    describe(out, "bytes_total", "counter", "Bytes carried by connections that have closed.");
    buf_printf(out,
               "postern_bytes_total{direction=\"up\"} %" PRIu64 "\n"
               "postern_bytes_total{direction=\"down\"} %" PRIu64 "\n",
               totals->bytes_up, totals->bytes_down);
}

static void end_helper(void)
{
    if (!metrics.pid)
        return;
    close(metrics.channel);
    if (privilege_kill(metrics.pid, metrics.supervisor->workers.identity.uid))
        RETRY_ON_EINTR(waitpid(metrics.pid, NULL, 0));
    metrics.pid = 0;
}

/* Returns whether there is one. */
static bool keep_helper(void)
{
    char unread;
    ssize_t size = -1;
    metrics.silent_ms += TICK_MS;
    while (metrics.pid && (size = recv(metrics.channel, &unread, 1, MSG_DONTWAIT)) > 0)
        metrics.silent_ms = 0;
    if (metrics.pid && (size == 0 || metrics.silent_ms > HELPER_STALL_MS)) {
        log_msg("the process that serves --metrics does not answer");
        end_helper();
    }
    if (metrics.pid)
        return true;
    metrics.silent_ms = 0;
    metrics.channel =
        spawn_with_channel(&metrics.pid, SOCK_SEQPACKET,
                           (struct spawn){ROLE_METRICS, metrics.supervisor->workers.identity,
                                          .fds = {[1] = metrics.listener}, .fd_count = 2});
    return metrics.pid != 0;
}

static void on_tick(struct timeout *tick)
{
    timeout_start(tick, TICK_MS, on_tick);
    if (!keep_helper())
        return;
    const char *trouble = workers_trouble(metrics.supervisor);
    struct buf page = {0};
    buf_printf(&page, "%s\n", trouble ? trouble : label(metrics.trouble()));
    write_gauges(&page, metrics.supervisor);
    write_counters(&page, &metrics.supervisor->workers.totals);
    if (!page.failed)
        send(metrics.channel, buf_data(&page), buf_size(&page), MSG_DONTWAIT | MSG_NOSIGNAL);
    buf_free(&page);
}

int metrics_open(struct supervisor *supervisor, struct endpoint address,
                 const char *(*trouble)(void))
{
    int fd = handover_take("metrics");
    if (fd < 0)
        fd = socket_listen(&address, (struct listen_options){SOCK_STREAM, .dual_stack = true});
    if (fd == -EAFNOSUPPORT && addr_equal(&address.addr, &(struct addr){.family = AF_INET6}))
        fd = socket_listen(&(struct endpoint){{.family = AF_INET}, address.port},
                           (struct listen_options){.type = SOCK_STREAM});
    char text[ENDPOINT_TEXT_SIZE];
    if (fd < 0) {
        log_msg("cannot serve metrics on %s: %s", endpoint_format(&address, text), strerror(-fd));
        return fd;
    }
    metrics.supervisor = supervisor;
    metrics.trouble = trouble;
    metrics.listener = fd;
    return 0;
}

void metrics_start(void)
{
    if (metrics.listener)
        on_tick(&metrics.tick);
}

int metrics_stop(void)
{
    timeout_stop(&metrics.tick);
    end_helper();
    return metrics.listener;
}
