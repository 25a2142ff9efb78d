#include "supervisor/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "supervisor/answer_files.h"
#include "supervisor/kill_switch.h"
#include "supervisor/policy_apply.h"
#include "supervisor/worker_sync.h"
#include "sys/log.h"
#include "sys/path.h"
#include "sys/privilege.h"

enum {
    DEFAULT_APPROVAL_MS = 120000,
    STDERR_TIMEOUT_MS = 500
};

struct supervisor *supervisor_open(const struct supervisor_config *config)
{
    static struct supervisor supervisor = {.approval_ms = DEFAULT_APPROVAL_MS,
                                           .next_sandbox_id = SANDBOX_FIRST_ID};
    supervisor.config = *config;
    list_init(&supervisor.sandboxes);
    list_init(&supervisor.grants.list);
    list_init(&supervisor.workers.all);
    if (!uv_default_loop() || (errno = -loop_open(uv_default_loop())) ||
        (errno = -workers_grow(&supervisor, MAX(config->workers, 1U)))) {
        cannot("start");
        return NULL;
    }
    return &supervisor;
}

static int load_policies(struct supervisor *supervisor, struct buf *cause)
{
    const struct supervisor_config *config = &supervisor->config;
    supervisor->policy_faults = json_object();
    int error =
        policies_load_default(&supervisor->policy, config, NULL, supervisor->policy_faults, cause);
    sandbox_each (sandbox, supervisor)
        if (!error &&
            policies_load_named(&sandbox->policy, config, NULL, sandbox->policy_name, cause))
            error = sandbox_start_closed(sandbox, cause);
    if (error || !config->approval_timeout)
        return error;
    buf_append_text(cause, "--approval-timeout: ");
    return policy_parse_duration(&supervisor->approval_ms, config->approval_timeout, cause);
}

int supervisor_configure(struct supervisor *supervisor)
{
    struct buf cause = {0};
    int error = log_failure(load_policies(supervisor, &cause), &cause);
    if (error || (error = secrets_configure(supervisor)))
        return error;
    return machine_open(&supervisor->machine, &supervisor->config);
}

static int refuse_policy_as_log(const struct supervisor *supervisor)
{
    const char *path = supervisor->config.audit;
    struct stat log, policy;
    const struct policy_file *file;
    for (size_t i = 0; path && (file = policy_file_at(supervisor->policy, i)); i++) {
        if (stat(path, &log) == 0 && S_ISREG(log.st_mode) && stat(file->name, &policy) == 0 &&
            log.st_dev == policy.st_dev && log.st_ino == policy.st_ino) {
            log_msg("--audit %s is a file of the policy", path);
            return -EINVAL;
        }
    }
    return 0;
}

int supervisor_open_files(struct supervisor *supervisor, const char *state_dir,
                          audit_file_opener *open_log)
{
    const struct supervisor_config *config = &supervisor->config;
    struct state_dir *dir = &supervisor->state_dir;
    int error = state_dir ? state_dir_open(dir, state_dir) : state_dir_open_temporary(dir);
    if (error || (error = refuse_policy_as_log(supervisor)) ||
        (error = open_log(&supervisor->log, config->audit, dir->fd)))
        return error;
    /* Without a usable /tmp, as in a read-only container, there is no run to hide from. */
    if (config->state_dir || config->audit)
        (void)instances_join(&supervisor->instance, dir->path, supervisor->log.path);
    answer_files_sweep(dir);
    return name_files_keep(&supervisor->machine.names, dir);
}

struct own_network supervisor_own_addresses(const struct supervisor *supervisor)
{
    const struct buf *own = &supervisor->machine.addresses, *links = &supervisor->machine.links,
                     *nat64 = &supervisor->machine.nat64;
    return (struct own_network){
        .addresses = {(const void *)own->memory, buf_size(own) / sizeof(struct addr)},
        .links = {(const void *)links->memory, buf_size(links) / sizeof(struct cidr)},
        .nat64 = {(const void *)nat64->memory, buf_size(nat64) / sizeof(struct cidr)}};
}

static void on_addresses(struct machine *machine)
{
    struct supervisor *supervisor = CONTAINER_OF(machine, struct supervisor, machine);
    worker_each (worker, supervisor, NULL)
        worker_sync_addresses(worker);
    sandbox_table_apply_or_halt(supervisor, NULL);
}

static void on_names(struct machine *machine)
{
    worker_each (worker, CONTAINER_OF(machine, struct supervisor, machine), NULL)
        worker_sync_names(worker);
}

int supervisor_start(struct supervisor *supervisor, struct identity identity, bool with_marker)
{
    signal(SIGPIPE, SIG_IGN);
    /* A run's command shares standard error, and can fill the pipe or stop the terminal. */
    log_within(STDERR_TIMEOUT_MS);
    /* Before any rule or worker lets something out. */
    kill_switch_restore(supervisor, NULL);
    sandbox_each (sandbox, supervisor)
        kill_switch_restore(supervisor, sandbox);

    supervisor->machine.on_addresses = on_addresses;
    supervisor->machine.on_names = on_names;
    if ((errno = -machine_follow(&supervisor->machine)))
        return cannot("follow this machine's addresses");
    secrets_follow(&supervisor->secrets);

    const char *mode = policy_mode_name(policy_mode(supervisor->policy));
    json_t *start =
        json_pack("{ss ss ss}", "action", "start", "mode", mode, "version", POSTERN_VERSION);
    supervisor->workers.identity = identity;
    supervisor->workers.have_markers = with_marker;
    audit_file_share(&supervisor->log, supervisor->workers.is_taking_over);
    int error =
        workers_start(supervisor, supervisor_make_record(supervisor, AUDIT_POLICY, NULL, start));
    if (!error)
        policy_announce_files(supervisor, NULL);
    return error;
}

static bool is_anothers(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && status.st_uid != geteuid();
}

/* Policies and credentials are read again, and may be any user's. The log is opened again. */
int supervisor_keep_capabilities(const struct supervisor *supervisor, uint64_t capabilities)
{
    const char *log = supervisor->log.path;
    char parent[PATH_MAX];
    if (is_anothers(log) || (log && is_anothers(path_parent(parent, log))) ||
        is_anothers(supervisor->state_dir.path) || is_anothers(supervisor->log.logs_dir))
        capabilities |= CAPABILITY(CAP_DAC_OVERRIDE);
    return privilege_keep_only(capabilities | CAPABILITY(CAP_DAC_READ_SEARCH));
}

json_t *supervisor_make_record(const struct supervisor *supervisor, enum audit_event event,
                               const struct sandbox_entry *sandbox, json_t *extra)
{
    const struct policy *policy = sandbox ? sandbox_policy(sandbox) : supervisor->policy;
    return json_pack("{si ss ss* so}", "event", event, "policy", policy_hash(policy), "sandbox",
                     sandbox ? sandbox->name : NULL, "extra", extra);
}

void supervisor_record(struct supervisor *supervisor, enum audit_event event,
                       const struct sandbox_entry *sandbox, json_t *extra)
{
    json_t *record = supervisor_make_record(supervisor, event, sandbox, extra);
    struct worker_process *worker = sandbox && list_linked(&sandbox->worker->link)
                                        ? sandbox->worker
                                        : supervisor->workers.slots[0];
    worker_process_send(worker, (struct worker_request){WORKER_RECORD, .body = record});
}

void supervisor_halt(struct supervisor *supervisor)
{
    supervisor->stopping = true;
    uv_stop(uv_default_loop());
}

void supervisor_close(struct supervisor *supervisor)
{
    workers_await_stop(supervisor, NULL);
    for (size_t slot = 0; slot < WORKERS_MAX; slot++)
        if (supervisor->workers.nflogs[slot])
            close(supervisor->workers.nflogs[slot]);
    if (supervisor->finder)
        close(supervisor->finder);
    instances_leave(&supervisor->instance);
    audit_file_close(&supervisor->log);
    state_dir_close(&supervisor->state_dir);
    secrets_free(&supervisor->secrets);
}
