/* postern run: one command, in a sandbox whose only way out is postern. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "control/state_dir.h"
#include "loop/say.h"
#include "sandbox/failure.h"
#include "sandbox/job.h"
#include "sandbox/loopback.h"
#include "sandbox/publish.h"
#include "supervisor/supervisor.h"

enum {
    DNS_PORT = 53
};

struct run {
    const struct options *options;
    struct supervisor *supervisor;
    struct buf loopback, udp; /* struct address_range */
    struct buf published;     /* struct published_port */
    struct job *job;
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
            say("--publish %s: port %u is not the command's own, because %s", values->items[i],
                port,
                port == DNS_PORT ? "postern answers DNS there"
                                 : "a rule forwards it to the host's loopback");
            return -EINVAL;
        }
    }
    return run->published.failed ? cannot("list the published ports") : 0;
}

/* Pipes and devices hold nothing to protect. */
static void add_path(struct buf *paths, const char *path)
{
    struct stat status;
    if (path && stat(path, &status) == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        buf_append(paths, (const void *)&path, sizeof(path));
}

static struct path_list list_of(const struct buf *paths)
{
    return (struct path_list){(const char *const *)paths->memory, buf_size(paths) / sizeof(char *)};
}

/* A directory must exist to be masked, and a run that starts later will use these. */
static void add_default_directories(struct buf *paths, struct buf *home_logs)
{
    const char *home = getenv("HOME");
    if (home && *home == '/' && access(home, X_OK) == 0) {
        buf_printf(home_logs, "%s/.local/state/postern", home);
        if (directory_make(buf_text(home_logs)) == 0)
            add_path(paths, buf_text(home_logs));
    }
    if (directory_make(STATE_DIR_DAEMON) == 0 && access(STATE_DIR_DAEMON, X_OK) == 0)
        add_path(paths, STATE_DIR_DAEMON);
}

static void list_credentials(const struct policy *policy, struct buf *files, struct buf *variables)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        const char *name = each->file ? each->file : each->env;
        buf_append(each->file ? files : variables, (const void *)&name, sizeof(name));
    }
}

static int create_job(struct run *run, struct listeners *listeners, int *nflog_fd)
{
    const struct supervisor *supervisor = run->supervisor;
    const struct options *options = run->options;
    struct buf secret = {0};
    struct buf read_only = {0};
    struct buf home_logs = {0};
    add_default_directories(&secret, &home_logs);
    add_path(&secret, supervisor_runs_dir(supervisor));
    add_path(&secret, supervisor_logs_dir(supervisor));
    add_path(&secret, supervisor_state_dir(supervisor));
    add_path(&secret, supervisor_audit_path(supervisor));
    struct buf others = {0};
    supervisor_list_others(supervisor, &others);
    const char *other = (const char *)buf_data(&others);
    for (size_t at = 0; at < buf_size(&others); at += strlen(other + at) + 1)
        add_path(&secret, other + at);
    secret.failed |= others.failed;
    for (size_t i = 0; supervisor_policy_file(supervisor, i); i++)
        add_path(&read_only, supervisor_policy_file(supervisor, i));
    const struct policy *policy = supervisor_policy(supervisor);
    struct buf files = {0};
    struct buf variables = {0};
    list_credentials(policy, &files, &variables);
    struct plan plan = {
        .argv = options->operands,
        .sandbox_id = SUPERVISOR_FIRST_SANDBOX,
        .loopback = ranges_of(&run->loopback),
        .udp = ranges_of(&run->udp),
        .secret = list_of(&secret),
        .read_only = list_of(&read_only),
        .exposed = {options->expose.items, options->expose.count},
        .credential_files = list_of(&files),
        .credential_variables = list_of(&variables),
        .ca = policy_inspects_any(policy) ? supervisor_ca_certificate(supervisor) : NULL,
        .roots = supervisor_roots(supervisor),
    };
    int error = secret.failed || read_only.failed || files.failed || variables.failed
                    ? cannot("list the files to protect")
                    : job_create(&run->job, &plan, listeners, nflog_fd);
    buf_free(&files);
    buf_free(&variables);
    buf_free(&home_logs);
    buf_free(&others);
    buf_free(&secret);
    buf_free(&read_only);
    return error;
}

static int start(struct run *run)
{
    struct listeners listeners = {0};
    int nflog_fd = -1;
    if (list_ranges(run) || list_published(run) || create_job(run, &listeners, &nflog_fd))
        return -EINVAL;
    int error = publish_start(&run->publisher, (const void *)run->published.memory,
                              run->options->publish.count, nflog_fd);
    if (!error)
        return supervisor_start(run->supervisor, &listeners, nflog_fd, job_init(run->job));
    listeners_close(&listeners);
    close(nflog_fd);
    return error;
}

/* A stopped postern ends no grant and takes no kill, and the command can stop it at will. */
static void on_stop(void *supervisor, bool stopped)
{
    supervisor_pause_worker(supervisor, stopped);
}

static struct job_end run_command(const struct options *options)
{
    struct supervisor_config config = options_instance(options);
    struct job_end end = {.status = EXIT_RUN_FAILURE};
    struct run run = {.options = options};
    bool started = supervisor_prepare(&run.supervisor, &config) == 0 && start(&run) == 0;
    if (started)
        end = job_run(run.job, supervisor_loop(run.supervisor), on_stop, run.supervisor);
    job_kill(run.job);
    publish_stop(&run.publisher);
    if (started) {
        struct buf denials = {0};
        supervisor_stop(run.supervisor, &denials);
        (void)fputs(buf_text(&denials), stderr);
        buf_free(&denials);
    }
    supervisor_free(run.supervisor);
    job_free(run.job);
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
    struct job_end end = {0};
    if (options.operand_count)
        end = run_command(&options);
    else
        end.status = command_misused("run", "no command is given");
    options_free(&options);
    return job_exit_status(end);
}
