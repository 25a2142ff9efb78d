/* postern run: one command, in a sandbox whose only way out is postern. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/run/credential_commands.h"
#include "cli/run/environment.h"
#include "cli/run/files.h"
#include "cli/run/live.h"
#include "cli/run/summary.h"
#include "nft/nft.h"
#include "supervisor/acceptance.h"
#include "sys/log.h"

enum {
    INSTANCES_TICK_MS = 200,
};

struct run {
    const struct options *options;
    struct supervisor *supervisor;
    struct live live;
    struct run_files files;
    struct command_environment credential_environment;
    struct buf argv; /* the policy's `command`, if the options give none */
    bool has_worker;
    uv_timer_t instances_tick;
    struct buf others; /* the paths of other instances that init has been told of */
};

static int check_acceptance(const struct supervisor *supervisor)
{
    struct buf cause = {0};
    int error = acceptance_check(supervisor->policy, &cause);
    if (error)
        log_msg("%s", buf_text(&cause));
    buf_free(&cause);
    return error;
}

static int choose_command(struct run *run)
{
    if (run->options->operand_count)
        return 0;
    policy_list_command(run->supervisor->policy, &run->argv);
    bool is_given = buf_size(&run->argv) > 0;
    buf_append(&run->argv, &(char *){NULL}, sizeof(char *));
    run->supervisor->config.argv = (void *)run->argv.memory;
    return is_given && !run->argv.failed ? 0 : options_misused(run->options, "no command is given");
}

static int send_command(struct run *run)
{
    const struct policy *policy = run->supervisor->policy;
    struct init_command command = {0};
    struct buf removed = {0};
    for (char *const *word = run->supervisor->config.argv; *word; word++)
        paths_add(&command.arguments, *word);
    environment_make(policy, &run->files.layout, &command.variables, &removed);
    environment_report(&removed);
    if (run->live.trusts_ca) {
        command.ca = run->supervisor->secrets.ca.certificate;
        command.roots = run->supervisor->secrets.roots;
    }
    int error = child_send_command(run->live.child, &command, &run->files.layout);
    buf_free(&command.arguments);
    buf_free(&command.variables);
    buf_free(&removed);
    return error;
}

/* An instance that starts later may put its state directory or its log within reach. */
static void on_instances_tick(uv_timer_t *timer)
{
    struct run *run = CONTAINER_OF(timer, struct run, instances_tick);
    struct buf others = {0};
    instances_list(&run->supervisor->instance, &others);
    paths_each (path, &others)
        if (*path && !paths_have(&run->others, path) && child_hide(run->live.child, path))
            paths_add(&run->others, path);
    buf_free(&others);
}

static int attach(struct run *run)
{
    const struct text_list *published = &run->options->publish;
    struct report network;
    if (child_await_network(run->live.child, &network))
        return -EINVAL;
    if (((errno = -nft_from_fd(&run->live.nft, network.nft_fd)) &&
         cannot("take the sandbox's rules")) ||
        (published->count &&
         child_publish(run->live.child, published->items, published->count, network.nflog_fd))) {
        listeners_close(&network.listeners);
        close(network.nflog_fd);
        return -EINVAL;
    }
    return namespace_attach(&network.listeners, network.nflog_fd, child_init(run->live.child),
                            live_hooks(&run->live));
}

static int prepare_credentials(struct run *run)
{
    struct command_environment *environment = &run->credential_environment;
    int error =
        credential_commands_prepare(environment, &run->files.layout, run->supervisor->policy);
    run->supervisor->secrets.credentials.variables = (char **)(void *)environment->pointers.memory;
    return error;
}

static int start(struct run *run)
{
    struct supervisor *supervisor = run->live.supervisor = run->supervisor;
    if (choose_command(run) || check_acceptance(supervisor) || live_plan(&run->live) ||
        child_create(&run->live.child, &run->live.network) ||
        run_files_plan(&run->files, run->options, supervisor->policy, supervisor) ||
        prepare_credentials(run) || run_files_open(&run->files, supervisor) || send_command(run) ||
        !(run->has_worker = namespace_start_worker() == 0) || attach(run))
        return -EINVAL;
    return namespace_await_ready();
}

/* A stopped postern ends no grant and takes no kill, and the command can stop it at will. */
static void on_stop(void *context, bool stopped)
{
    (void)context;
    namespace_pause(stopped);
}

static bool is_published(const struct options *options, uint16_t port)
{
    for (size_t i = 0; i < options->publish.count; i++) {
        uint16_t host_port, own_port;
        if (options_parse_publish(&host_port, &own_port, options->publish.items[i]) == 0 &&
            (port == host_port || port == own_port))
            return true;
    }
    return false;
}

/* A command that waits for a server of its own is refused too, so this is said only on failure. */
static void explain_refused(const struct options *options, struct worker_summary *network)
{
    const uint16_t *ports = (const void *)buf_data(&network->refused_ports);
    for (size_t i = 0; i < buf_size(&network->refused_ports) / sizeof *ports; i++)
        if (!is_published(options, ports[i]))
            summary_explain_loopback(&network->text, ports[i]);
}

/* For --fail-on-denial. A worker that was lost took its count of denials with it. */
static bool fail_on_denial(struct worker_summary *network)
{
    if (network->denied)
        buf_append_text(&network->text, "postern: --fail-on-denial: something was denied\n");
    else if (!network->whole)
        buf_append_text(&network->text,
                        "postern: --fail-on-denial: a worker was lost, so something "
                        "may have been denied; see `postern log --denied`\n");
    return network->denied || !network->whole;
}

static struct child_end run_command(const struct options *options)
{
    struct supervisor_config config = options_instance(options);
    struct child_end end = {.status = EXIT_RUN_FAILURE};
    struct run run = {.options = options, .live.options = options};
    bool started = (run.supervisor = namespace_prepare(&config)) && start(&run) == 0 &&
                   run_files_begin(&run.files) == 0 && child_await_command(run.live.child) == 0;
    if (started) {
        uv_loop_t *loop = uv_default_loop();
        uv_timer_init(loop, &run.instances_tick);
        uv_timer_start(&run.instances_tick, on_instances_tick, INSTANCES_TICK_MS,
                       INSTANCES_TICK_MS);
        end = child_run(run.live.child, loop, on_stop, NULL);
    }
    child_kill(run.live.child);
    int64_t ended_ns = write_log_latest_ns();
    struct worker_summary network = {0};
    if (run.has_worker)
        namespace_stop(&network);
    struct buf summary = {0};
    if (started && end.status && !end.signal) {
        explain_refused(options, &network);
        summary_explain(&summary, &run.files.layout, buf_size(&network.text) > 0);
    }
    if (options->fail_on_denial && !end.status && !end.signal && fail_on_denial(&network))
        end.status = EXIT_FAILURE;
    run_files_finish(&run.files, ended_ns, &summary);
    (void)fputs(buf_text(&summary), stderr);
    (void)fputs(buf_text(&network.text), stderr);
    buf_free(&summary);
    buf_free(&network.text);
    buf_free(&network.refused_ports);
    namespace_close();
    child_free(run.live.child);
    run_files_close(&run.files);
    credential_commands_free(&run.credential_environment);
    buf_free(&run.argv);
    buf_free(&run.others);
    live_close(&run.live);
    return end;
}

int command_run(const struct options *options)
{
    if (!options->operand_count && !options->policy && !options->profile)
        return options_misused(options, "no command is given");
    return child_exit_status(run_command(options));
}
