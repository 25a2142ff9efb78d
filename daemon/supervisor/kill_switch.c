/*
 * The kill switch. A kill is stored as an empty file in the state directory, which a full disk
 * usually still takes: "killed" for all, and "killed-NAME@IFINDEX" for one sandbox.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "supervisor/control/control_handlers.h"
#include "sys/log.h"

static const char *file_of(const struct supervised *sandbox, char name[NAME_MAX + 1])
{
    if (!sandbox)
        return STATE_KILLED_NAME;
    (void)snprintf(name, NAME_MAX + 1, STATE_KILLED_NAME "-%.230s@%u", sandbox->name,
                   sandbox->interface.index);
    return name;
}

/* In doubt, it is. */
static bool is_stored(const struct supervisor *supervisor, const struct supervised *sandbox)
{
    char name[NAME_MAX + 1];
    return faccessat(supervisor->state_dir.fd, file_of(sandbox, name), F_OK, 0) == 0 ||
           errno != ENOENT;
}

static int store(const struct supervisor *supervisor, const struct supervised *sandbox)
{
    const struct state_dir *dir = &supervisor->state_dir;
    if (dir->temporary)
        return 0;
    char name[NAME_MAX + 1];
    int fd = openat(dir->fd, file_of(sandbox, name), O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    close(fd);
    return fsync(dir->fd) < 0 ? -errno : 0;
}

static int erase(const struct supervisor *supervisor, const char *name)
{
    return unlinkat(supervisor->state_dir.fd, name, 0) < 0 && errno != ENOENT ? -errno : 0;
}

/* Those of sandboxes that are gone, too. */
static int erase_all(const struct supervisor *supervisor)
{
    DIR *listing = opendir(supervisor->state_dir.path);
    if (!listing)
        return -errno;
    int error = 0;
    for (const struct dirent *entry; !error && (entry = readdir(listing));)
        if (strncmp(entry->d_name, STATE_KILLED_NAME "-", strlen(STATE_KILLED_NAME "-")) == 0)
            error = erase(supervisor, entry->d_name);
    closedir(listing);
    return error ? error : erase(supervisor, STATE_KILLED_NAME);
}

bool kills_apply(const struct supervisor *supervisor, const struct supervised *sandbox)
{
    return supervisor->killed || sandbox->killed;
}

void kills_restore(struct supervisor *supervisor, struct supervised *sandbox)
{
    bool stored = is_stored(supervisor, sandbox);
    *(sandbox ? &sandbox->killed : &supervisor->killed) = stored;
    if (stored)
        log_msg("warning: %s is killed, until `postern resume`",
                sandbox ? sandbox->name : "every sandbox");
}

void kills_forget(struct supervisor *supervisor, const struct supervised *guest)
{
    char name[NAME_MAX + 1];
    if (guest->killed && !if_indextoname(guest->interface.index, name) && errno == ENXIO)
        erase(supervisor, file_of(guest, name));
}

static void warn(json_t *warnings, const char *what, int error)
{
    if (error)
        json_array_append_new(warnings, json_sprintf("%s: %s", what, strerror(-error)));
}

static void warn_of_log(struct supervisor *supervisor, json_t *warnings)
{
    struct message worker = {0};
    if (keeper_ask_status(supervisor, &worker))
        json_array_append_new(warnings, json_string("the record waits for the worker's restart"));
    warn(warnings, "the record waits, since the log cannot be written",
         (int)(message_number(&worker, "audit_error") % 4096));
    message_free(&worker);
}

static json_t *list_sandboxes(const struct supervisor *supervisor, const struct supervised *only)
{
    json_t *names = json_array();
    list_each (node, &supervisor->sandboxes) {
        const struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if ((!only || sandbox == only) && kills_apply(supervisor, sandbox))
            json_array_append_new(names, json_string(sandbox->name));
    }
    return names;
}

/* What may still carry traffic. */
static json_t *list_leaks(struct supervisor *supervisor, const struct supervised *only)
{
    json_t *leaks = json_array();
    pid_t stray = keeper_stray(supervisor);
    if (stray)
        json_array_append_new(leaks, json_sprintf("the stalled worker, pid %d, could not be ended "
                                                  "and still holds its connections",
                                                  stray));
    list_each (node, &supervisor->sandboxes) {
        const struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        if ((!only || sandbox == only) && sandbox->interface.bypasses)
            json_array_append_new(leaks, json_sprintf("%s is not filtered", sandbox->name));
    }
    return leaks;
}

/* The disk comes last, since it may be slow. */
void kills_answer_kill(struct supervisor *supervisor, const struct request *request)
{
    struct supervised *only;
    if (requests_sandbox(supervisor, request, &only))
        return;
    *(only ? &only->killed : &supervisor->killed) = true;
    int error = swap_begin_or_stop(supervisor, only);
    keeper_replace_if_stalled(supervisor);
    keeper_record(supervisor, AUDIT_CONTROL, only, requests_actor(&request->peer, "kill"));
    swap_finish(supervisor, only);

    json_t *warnings = json_array(), *leaks = list_leaks(supervisor, only);
    warn(leaks, "postern is stopping, since it could not change its rules", error);
    warn(warnings, "the kill could not be stored, so a restart would end it",
         store(supervisor, only));
    warn_of_log(supervisor, warnings);
    requests_reply(request->fd, json_pack("{sb so so so}", "all", !only, "killed",
                                          list_sandboxes(supervisor, only), "warnings", warnings,
                                          "leaks", leaks));
}

void kills_answer_resume(struct supervisor *supervisor, const struct request *request)
{
    struct supervised *only;
    if (requests_sandbox(supervisor, request, &only))
        return;
    if (only && supervisor->killed) {
        requests_refuse(request->fd, "every sandbox is killed; only `postern resume` without "
                                     "--sandbox ends that");
        return;
    }
    char name[NAME_MAX + 1];
    json_t *resumed = list_sandboxes(supervisor, only), *warnings = json_array();
    warn(warnings, "the stored kill could not be removed, so a restart would bring it back",
         only ? erase(supervisor, file_of(only, name)) : erase_all(supervisor));
    supervisor->killed = false;
    list_each (node, &supervisor->sandboxes) {
        struct supervised *sandbox = CONTAINER_OF(node, struct supervised, link);
        sandbox->killed &= only && sandbox != only;
    }
    if (swap_begin_or_stop(supervisor, only)) {
        json_decref(resumed);
        json_decref(warnings);
        requests_refuse(request->fd, "postern is stopping, since it could not change its rules");
        return;
    }
    keeper_record(supervisor, AUDIT_CONTROL, only, requests_actor(&request->peer, "resume"));
    size_t i;
    const json_t *each;
    json_array_foreach (resumed, i, each) {
        const struct supervised *sandbox = supervised_named(supervisor, json_string_value(each));
        briefing_send_policy(supervisor, sandbox);
        if (policy_mode(supervised_policy(supervisor, sandbox)->parsed) == POLICY_CLOSED)
            json_array_append_new(
                warnings, json_sprintf("the policy of %s has `mode: closed`", sandbox->name));
    }
    warn_of_log(supervisor, warnings);
    requests_reply(request->fd,
                   json_pack("{sb so so}", "all", !only, "resumed", resumed, "warnings", warnings));
}
