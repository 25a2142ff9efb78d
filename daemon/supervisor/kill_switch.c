/*
 * A kill is stored as an empty file in the state directory, which a full disk usually still
 * takes: "killed" for all, and "killed-NAME@INSTANCE" for one sandbox.
 */
#include "supervisor/kill_switch.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "supervisor/worker_sync.h"
#include "sys/log.h"

static const char *file_of(const struct sandbox_entry *sandbox, char name[NAME_MAX + 1])
{
    return sandbox ? state_name_for(name, STATE_KILLED_NAME, sandbox->name, sandbox->instance)
                   : STATE_KILLED_NAME;
}

static int store(const struct supervisor *supervisor, const struct sandbox_entry *sandbox)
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

bool kill_switch_covers(const struct sandbox_entry *sandbox)
{
    return sandbox->supervisor->killed || sandbox->killed;
}

/* A file that cannot be looked for counts as a kill. So does one that a restart handed over. */
void kill_switch_restore(struct supervisor *supervisor, struct sandbox_entry *only)
{
    char name[NAME_MAX + 1];
    bool *killed = only ? &only->killed : &supervisor->killed;
    *killed |=
        faccessat(supervisor->state_dir.fd, file_of(only, name), F_OK, 0) == 0 || errno != ENOENT;
    if (!*killed)
        return;
    log_msg("warning: %s is killed, until `postern resume`", only ? only->name : "every sandbox");
    worker_sync_kills(supervisor, only, false);
}

void kill_switch_forget(const struct supervisor *supervisor, const char *sandbox, uint32_t instance)
{
    char name[NAME_MAX + 1];
    erase(supervisor, state_name_for(name, STATE_KILLED_NAME, sandbox, instance));
}

static void warn(json_t *warnings, const char *what, int error)
{
    if (error)
        json_array_append_new(warnings, json_sprintf("%s: %s", what, strerror(-error)));
}

/* The worker's message comes first, since it cuts most. The disk comes last, and may be slow. */
json_t *kill_switch_kill(struct supervisor *supervisor, struct sandbox_entry *only, json_t *actor)
{
    *(only ? &only->killed : &supervisor->killed) = true;
    supervisor_record(supervisor, AUDIT_CONTROL, only, actor);
    worker_sync_kills(supervisor, only, true);
    int error = sandbox_table_apply_or_halt(supervisor, only);

    json_t *killed = json_array(), *warnings = json_array(), *leaks = json_array();
    sandbox_each (sandbox, supervisor) {
        if (only && sandbox != only)
            continue;
        json_array_append_new(killed, json_string(sandbox->name));
        if (sandbox->unfiltered)
            json_array_append_new(leaks, json_sprintf("%s is not filtered", sandbox->name));
    }
    warn(leaks, "postern is stopping, since it could not change its rules", error);
    warn(warnings, "the kill could not be stored, so a restart would end it",
         store(supervisor, only));
    return json_pack("{sb so so so}", "all", !only, "killed", killed, "warnings", warnings, "leaks",
                     leaks);
}

json_t *kill_switch_resume(struct supervisor *supervisor, struct sandbox_entry *only, json_t *actor)
{
    assert(!only || !supervisor->killed);
    char name[NAME_MAX + 1];
    json_t *resumed = json_array(), *warnings = json_array();
    sandbox_each (sandbox, supervisor) {
        if ((only && sandbox != only) || !kill_switch_covers(sandbox))
            continue;
        sandbox->killed = false;
        json_array_append_new(resumed, json_string(sandbox->name));
        if (policy_mode(sandbox_files(sandbox)) == POLICY_CLOSED)
            json_array_append_new(
                warnings, json_sprintf("the policy of %s has `mode: closed`", sandbox->name));
    }
    supervisor->killed = false;
    if (sandbox_table_apply_or_halt(supervisor, only)) {
        json_decref(actor);
        json_decref(resumed);
        json_decref(warnings);
        return NULL;
    }
    supervisor_record(supervisor, AUDIT_CONTROL, only, actor);
    warn(warnings, "the stored kill could not be removed, so a restart would bring it back",
         only ? erase(supervisor, file_of(only, name)) : erase_all(supervisor));
    worker_sync_kills(supervisor, only, false);
    size_t i;
    const json_t *each;
    json_array_foreach (resumed, i, each)
        worker_sync_policy(sandbox_table_find(supervisor, json_string_value(each)));
    return json_pack("{sb so so}", "all", !only, "resumed", resumed, "warnings", warnings);
}
