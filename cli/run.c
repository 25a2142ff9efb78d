/* postern run: one command, in a sandbox whose only way out is postern. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/run/child.h"
#include "cli/run/failure.h"
#include "cli/run/publish.h"
#include "cli/run/summary.h"
#include "cli/run_files.h"
#include "supervisor/acceptance.h"
#include "supervisor/supervisor.h"
#include "sys/log.h"
#include "sys/loopback.h"

enum {
    DNS_PORT = 53,
    ROSTER_TICK_MS = 200,
};

struct run {
    const struct options *options;
    struct supervisor *supervisor;
    struct buf loopback, udp; /* struct address_range */
    struct buf published;     /* struct published_port */
    struct run_files files;
    struct child *job;
    uv_timer_t roster_tick;
    struct buf others; /* the paths of other instances that the job has been told of */
    struct publisher publisher;
};

static struct nft_ranges ranges_of(const struct buf *ranges)
{
    return (struct nft_ranges){(const void *)ranges->memory,
                               buf_size(ranges) / sizeof(struct address_range)};
}

/* Leaves out the denials after the last range that allows, which say nothing. */
static int list_relayed(const struct policy *policy, struct addr_list own, struct buf *ranges)
{
    struct address_range *all = NULL;
    size_t count = 0;
    int error = policy_address_ranges(policy, PROTOCOL_UDP, own, &all, &count);
    while (count > 0 && !all[count - 1].allow)
        count--;
    if (count > 0)
        buf_append(ranges, all, count * sizeof(*all));
    free(all);
    return ranges->failed ? -ENOMEM : error;
}

static int list_ranges(struct run *run)
{
    const struct policy *policy = supervisor_policy(run->supervisor);
    struct addr_list own = supervisor_own_addresses(run->supervisor);
    int error = loopback_list_forwarded(policy, own, &run->loopback);
    errno = -(error ? error : list_relayed(policy, own, &run->udp));
    return errno ? cannot("list the address rules") : 0;
}

static int list_published(struct run *run)
{
    const struct option_list *values = &run->options->publish;
    for (size_t i = 0; i < values->count; i++) {
        struct published_port published;
        if (publish_parse(&published, values->items[i]))
            return -EINVAL;
        buf_append(&run->published, &published, sizeof(published));
        uint16_t port = published.inside;
        if (port == DNS_PORT || loopback_is_forwarded(ranges_of(&run->loopback), port)) {
            log_msg("--publish %s: port %u is not the command's own, because %s", values->items[i],
                    port,
                    port == DNS_PORT ? "postern answers DNS there"
                                     : "a rule forwards it to the host's loopback");
            return -EINVAL;
        }
    }
    return run->published.failed ? cannot("list the published ports") : 0;
}

static int check_acceptance(const struct supervisor *supervisor)
{
    struct buf cause = {0};
    int error = acceptance_check(supervisor_policy_source(supervisor), &cause);
    if (error)
        log_msg("%s", buf_text(&cause));
    buf_free(&cause);
    return error;
}

static int create_job(struct run *run, struct listeners *listeners, int *nflog_fd)
{
    const struct supervisor *supervisor = run->supervisor;
    const struct policy *policy = supervisor_policy(supervisor);
    struct plan plan = {
        .argv = run->options->operands,
        .sandbox_id = SUPERVISOR_FIRST_SANDBOX,
        .loopback = ranges_of(&run->loopback),
        .udp = ranges_of(&run->udp),
        .policy = policy,
        .ca = policy_inspects_any(policy) ? supervisor_ca_certificate(supervisor) : NULL,
        .roots = supervisor_roots(supervisor),
    };
    if (child_create(&run->job, &plan) ||
        run_files_plan(&run->files, run->options, policy, supervisor) ||
        run_files_open(&run->files, supervisor))
        return -EINVAL;
    return child_furnish(run->job, &run->files.layout, listeners, nflog_fd);
}

/* An instance that starts later may put its state directory or its log within reach. */
static void on_roster_tick(uv_timer_t *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, roster_tick);
    struct buf others = {0};
    supervisor_list_others(run->supervisor, &others);
    paths_each (path, &others)
        if (*path && !paths_have(&run->others, path) && child_hide(run->job, path))
            paths_add(&run->others, path);
    buf_free(&others);
}

static int start(struct run *run)
{
    struct listeners listeners = {0};
    int nflog_fd = -1;
    if (check_acceptance(run->supervisor) || list_ranges(run) || list_published(run) ||
        create_job(run, &listeners, &nflog_fd))
        return -EINVAL;
    int error = publish_start(&run->publisher, (const void *)run->published.memory,
                              run->options->publish.count, nflog_fd);
    if (!error)
        return supervisor_start(run->supervisor, &listeners, nflog_fd, child_init(run->job));
    listeners_close(&listeners);
    close(nflog_fd);
    return error;
}

/* A stopped postern ends no grant and takes no kill, and the command can stop it at will. */
static void on_stop(void *supervisor, bool stopped)
{
    supervisor_pause_worker(supervisor, stopped);
}

static struct child_end run_command(const struct options *options)
{
    struct supervisor_config config = options_instance(options);
    struct child_end end = {.status = EXIT_RUN_FAILURE};
    struct run run = {.options = options};
    bool served = supervisor_prepare(&run.supervisor, &config) == 0 && start(&run) == 0;
    bool started = served && run_files_begin(&run.files) == 0 && child_await_command(run.job) == 0;
    if (started) {
        uv_loop_t *loop = supervisor_loop(run.supervisor);
        uv_timer_init(loop, &run.roster_tick);
        uv_timer_start(&run.roster_tick, on_roster_tick, ROSTER_TICK_MS, ROSTER_TICK_MS);
        end = child_run(run.job, loop, on_stop, run.supervisor);
    }
    child_kill(run.job);
    publish_stop(&run.publisher);
    struct buf summary = {0};
    if (started && end.status && !end.signal)
        summary_explain(&summary, &run.files.layout);
    if (served)
        supervisor_stop(run.supervisor, &summary);
    run_files_finish(&run.files, &summary);
    (void)fputs(buf_text(&summary), stderr);
    buf_free(&summary);
    supervisor_free(run.supervisor);
    child_free(run.job);
    run_files_close(&run.files);
    buf_free(&run.others);
    buf_free(&run.published);
    buf_free(&run.loopback);
    buf_free(&run.udp);
    return end;
}

int command_run(int argc, char **argv)
{
    struct options options;
    int status;
    if (!options_parse(&options, argc, argv, &status))
        return status;
    struct child_end end = {0};
    if (options.operand_count)
        end = run_command(&options);
    else
        end.status = command_misused("run", "no command is given");
    options_free(&options);
    return child_exit_status(end);
}
