#include "cli/run/files.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/run/layer.h"
#include "cli/run/private.h"
#include "cli/run/summary.h"
#include "cli/run/temp_dirs.h"
#include "cli/run/trust.h"
#include "policy/file.h"
#include "policy/policy.h"
#include "supervisor/acceptance.h"
#include "sys/fdpass.h"
#include "sys/log.h"
#include "sys/state_dir.h"

static int add_own_files(struct layout *layout, const struct supervisor *supervisor)
{
    /* A run that starts later will use these, whatever this one was given. */
    char logs[PATH_MAX];
    path_join(logs, layout->home, ".local/state/postern");
    if (*layout->home)
        directory_make(logs);
    directory_make(STATE_DIR_DAEMON);
    char runs[RUNS_DIR_SIZE];
    int runs_fd = runs_dir_open(true);
    if (runs_fd >= 0)
        close(runs_fd);
    const char *own[] = {*layout->home ? logs : NULL,
                         access(STATE_DIR_DAEMON, X_OK) == 0 ? STATE_DIR_DAEMON : NULL,
                         runs_fd >= 0 ? runs_dir_path(runs) : NULL,
                         supervisor->log.logs_dir,
                         supervisor->state_dir.path,
                         supervisor->log.path};
    int error = 0;
    for (size_t i = 0; !error && i < COUNT_OF(own); i++)
        error = layout_add_own(layout, own[i], OWN_STATE);
    struct buf others = {0};
    instances_list(&supervisor->instance, &others);
    layout->places.array.failed |= others.failed;
    paths_each (other, &others)
        error = error ? error : layout_add_own(layout, other, OWN_STATE);
    buf_free(&others);
    for (size_t i = 0; !error && policy_file_at(supervisor->policy, i); i++)
        error = layout_add_own(layout, policy_file_at(supervisor->policy, i)->name, OWN_POLICY);
    return error;
}

static int add_credentials(struct layout *layout, const struct policy *policy)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));)
        if (layout_add_own(layout, each->file, OWN_CREDENTIAL))
            return -EINVAL;
    return 0;
}

/* An earlier command could have put a link in the place of a directory that a flag names. */
static int add_path(struct layout *layout, const char *label, const char *path,
                    enum place_kind kind)
{
    char records[PATH_MAX], expanded[PATH_MAX], real[PATH_MAX];
    path_expand(expanded, path, layout->home);
    if (kind != PLACE_HIDDEN && !layout->offline && realpath(expanded, real) &&
        acceptance_directory(records) && write_log_covers(records, expanded, false, 0)) {
        log_msg("%s %s leads through a link that a sandboxed command could have made; if you mean "
                "where it leads, name that",
                label, path);
        return -EPERM;
    }
    return layout_add_given(layout, label, path, kind);
}

static int add_flags(struct run_files *files, const struct options *options)
{
    const struct {
        const char *label;
        const struct text_list *values;
        enum place_kind kind;
    } flags[] = {
        {"--write", &options->write, PLACE_WRITE},
        {"--read", &options->read, PLACE_READ},
        {"--hide", &options->hide, PLACE_HIDDEN},
        {"--expose", &options->expose, PLACE_EXPOSED},
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        for (size_t j = 0; j < flags[i].values->count; j++)
            if (add_path(&files->layout, flags[i].label, flags[i].values->items[j], flags[i].kind))
                return -EINVAL;
    for (size_t i = 0; i < options->keep_env.count; i++) {
        if (strpbrk(options->keep_env.items[i], "=$*, ")) {
            log_msg("--keep-env takes the bare name of one variable, and repeats");
            return -EINVAL;
        }
        paths_add(&files->layout.kept_variables, options->keep_env.items[i]);
    }
    return 0;
}

static int add_keys(struct run_files *files, const struct policy *policy)
{
    static const enum place_kind kinds[] = {
        [ACCESS_WRITE] = PLACE_WRITE, [ACCESS_READ] = PLACE_READ, [ACCESS_HIDE] = PLACE_HIDDEN};
    const struct access *entry;
    for (size_t i = 0; (entry = policy_access(policy, i)); i++) {
        char label[PATH_MAX];
        (void)snprintf(label, sizeof label, "%s: %s", entry->source, access_key(entry->kind));
        if (entry->kind == ACCESS_KEEP_ENV)
            paths_add(&files->layout.kept_variables, entry->value);
        else if (entry->kind < COUNT_OF(kinds) &&
                 add_path(&files->layout, label, entry->value, kinds[entry->kind]))
            return -EINVAL;
    }
    return 0;
}

int run_files_plan(struct run_files *files, const struct options *options,
                   const struct policy *policy, const struct supervisor *supervisor)
{
    struct layout *layout = &files->layout;
    if (layout_begin(layout, !supervisor) || (supervisor && add_own_files(layout, supervisor)) ||
        layout_add_own(layout, options->proxy_auth_file, OWN_CREDENTIAL) ||
        add_credentials(layout, policy) || add_flags(files, options) || add_keys(files, policy))
        return -EINVAL;
    /* A later run's postern will believe what these say of names. */
    static const char *const name_files[] = {RESOLV_CONF_PATH, HOSTS_PATH};
    for (size_t i = 0; supervisor && i < COUNT_OF(name_files); i++) {
        if (access(name_files[i], W_OK) == 0 && layout_add_own(layout, name_files[i], OWN_POLICY))
            return -EINVAL;
    }
    layout->proxy_auth_file = options->proxy_auth_file;
    trust_add_places(layout);
    return layout_finish(layout, policy);
}

int run_files_open(struct run_files *files, const struct supervisor *supervisor)
{
    const struct places *places = &files->layout.places;
    /* Only a repository's directory of hooks is protected before it exists. */
    places_each (place, places)
        if (place->kind == PLACE_PROTECTED && place->origin == ORIGIN_DEFAULT)
            mkdir(place->path, 0777);
    int lock = layer_open_store(&files->layout, supervisor->log.logs_dir, false);
    if (lock >= 0)
        buf_append(&files->locks, &lock, sizeof lock);
    places_each (place, places)
        if (place->origin == ORIGIN_POSTERN &&
            places_above(places, place->path)->kind == PLACE_WRITE)
            write_log_exempt(&files->write_log, place->path);
    if (private_open(&files->layout, supervisor->policy, supervisor->log.logs_dir, &files->locks))
        return -EIO;
    return temp_dirs_open(&files->layout, &files->locks);
}

int run_files_begin(struct run_files *files)
{
    const struct layout *layout = &files->layout;
    acceptance_sweep();
    /* What the user wrote just before the run must not seem to be the command's. */
    write_log_wait_past(layout->began_ns);
    files->write_log.began_ns = write_log_earliest_ns();
    places_each (place, &layout->places)
        if (place->kind == PLACE_WRITE && place->origin != ORIGIN_SYSTEM)
            paths_add(&files->write_log.paths, place->path);
    char records[PATH_MAX];
    errno = -write_log_begin(&files->write_log, acceptance_directory(records));
    paths_each (file, &layout->policy_files)
        if (errno && places_above(&layout->places, file)->kind == PLACE_WRITE)
            return cannot("record that the command could replace %s", file);
    return 0;
}

void run_files_finish(struct run_files *files, int64_t ended_ns, struct buf *summary)
{
    int64_t began_ns = files->write_log.began_ns;
    struct write_log moving = {.began_ns = write_log_earliest_ns()};
    char records[PATH_MAX];
    temp_dirs_commit(&files->layout, began_ns, &moving.paths, summary);
    write_log_begin(&moving, acceptance_directory(records));
    int64_t moved_ns = write_log_latest_ns();
    if (began_ns)
        project_review(&files->layout, began_ns, ended_ns, summary);
    write_log_end(&files->write_log, ended_ns);
    write_log_end(&moving, moved_ns);
    if (began_ns)
        acceptance_sweep();
}

void run_files_close(struct run_files *files)
{
    fdpass_close((const void *)buf_data(&files->locks), buf_size(&files->locks) / sizeof(int));
    buf_free(&files->locks);
    if (!files->layout.offline)
        private_close(&files->layout);
    layout_free(&files->layout);
}
