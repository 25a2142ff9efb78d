/* Names, after a run, the files that tools will run unasked and that are new or changed. */
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "cli/run/layer.h"
#include "cli/run/project.h"
#include "cli/run/summary.h"
#include "supervisor/write_log.h"
#include "sys/files.h"
#include "sys/statx.h"
#include "wire/git_config.h"

enum {
    MAX_DEPTH = 4,           /* within a tool's directory */
    MAX_NAMED = 1000,        /* the summary shows far fewer */
    BRIEF_RUN_NS = 500000000 /* a shorter one is not made to wait for a look at the whole project */
};

struct review {
    const struct layout *layout;
    int64_t began_ns;
    bool index_changed;
    struct buf named, kept_private;
    size_t count;
};

static bool is_newer(const struct review *review, const struct stat *status)
{
    return write_log_time(status) >= review->began_ns;
}

/* A directory counts by what it holds. One that was renamed into place holds old files. */
static bool has_changed(const struct review *review, const char *path, bool moved, int depth)
{
    struct stat status;
    if (lstat(path, &status) || fnmatch("*/hooks/*.sample", path, 0) == 0)
        return false;
    moved = moved || is_newer(review, &status);
    if (!S_ISDIR(status.st_mode) || depth == MAX_DEPTH)
        return moved;
    DIR *listing = opendir(path);
    bool changed = !listing && moved;
    char inner[PATH_MAX];
    for (const struct dirent *entry; (entry = listing_next(listing));)
        changed =
            changed || has_changed(review, path_join(inner, path, entry->d_name), moved, depth + 1);
    return changed;
}

/* A repository that the command cloned names where it came from, which is no cause for alarm. */
static bool is_harmless_config(const struct review *review, const struct place *place,
                               const char *path)
{
    static const char *const clone_keys[] = {"remote.*.url",
                                             "remote.*.fetch",
                                             "remote.*.tagopt",
                                             "remote.*.promisor",
                                             "remote.*.partialclonefilter",
                                             "submodule.*.url",
                                             NULL};
    char directory[PATH_MAX];
    struct timespec born;
    bool is_new = statx_birth_time(path_parent(directory, path), &born) == 0 &&
                  write_log_ns(born) >= review->began_ns;
    struct buf before = {0}, after = {0};
    if (place)
        buf_append(&before, buf_data(&place->text), buf_size(&place->text));
    bool harmless = file_read_regular(path, GIT_CONFIG_MAX_BYTES, &after) == 0 &&
                    git_config_change_is_harmless(&before, &after, is_new ? clone_keys : NULL);
    buf_free(&before);
    buf_free(&after);
    return harmless;
}

static void review_private(struct review *review, struct place *place)
{
    char layer[PATH_MAX], files[PATH_MAX], own[PATH_MAX], shown[PATH_MAX];
    layer_path(layer, buf_text(&place->text), place->path);
    DIR *listing = buf_size(&place->text) ? opendir(path_join(files, layer, LAYER_FILES)) : NULL;
    for (const struct dirent *entry; (entry = listing_next(listing));)
        if (!project_is_personal(entry->d_name) && buf_size(&review->kept_private) < PATH_MAX &&
            has_changed(review, path_join(own, files, entry->d_name), false, 0) &&
            !paths_have(&review->kept_private, path_join(shown, place->path, entry->d_name)))
            paths_add(&review->kept_private, shown);
}

static void on_finding(void *context, const char *path, enum finding finding)
{
    struct review *review = context;
    const struct places *places = &review->layout->places;
    char parent[PATH_MAX], real[PATH_MAX], entry[PATH_MAX];
    struct place *exact = places_get(places, path);
    if (exact && exact->is_private)
        review_private(review, exact);
    if (finding == FOUND_SOCKET || review->count == MAX_NAMED ||
        !has_changed(review, path, false, 0) || !realpath(path_parent(parent, path), real))
        return;
    const struct place *place = places_at(places, path_join(entry, real, strrchr(path, '/') + 1));
    if (finding == FOUND_GIT_INDEX) {
        review->index_changed = true;
    } else if ((place->kind == PLACE_WRITE ||
                (place->kind == PLACE_PROTECTED && place->origin != ORIGIN_SYSTEM)) &&
               !paths_have(&review->named, entry) &&
               !(finding == FOUND_GIT_CONFIG &&
                 is_harmless_config(review, place->is_git_config ? place : NULL, path))) {
        paths_add(&review->named, entry);
        review->count++;
    }
}

void project_review(const struct layout *layout, int64_t began_ns, int64_t ended_ns,
                    struct buf *summary)
{
    struct review review = {.layout = layout, .began_ns = began_ns};
    paths_each (root, &layout->projects) {
        if (project_scan(root, PROJECT_QUICK_ENTRIES, layout->home, on_finding, &review) ||
            (!review.index_changed && ended_ns - began_ns < BRIEF_RUN_NS) ||
            project_scan(root, PROJECT_FULL_ENTRIES, layout->home, on_finding, &review))
            continue;
        buf_append_text(summary, "postern: not all of ");
        summary_append_path(summary, layout, root);
        buf_append_text(summary, " was checked for new hooks and settings: it is too large\n");
    }
    if (review.count) {
        buf_append_text(summary, "postern: warning: git, an editor or an agent may run these "
                                 "outside the sandbox, and they are new or changed; read them "
                                 "first:\n    ");
        summary_append_paths(summary, layout, &review.named, MAX_NAMED);
        buf_append_text(summary, "\n");
    }
    if (buf_size(&review.kept_private)) {
        buf_append_text(summary, "postern: warning: these are kept for later runs, and are not in "
                                 "the project; if the command committed them, read them before you "
                                 "check them out:\n    ");
        summary_append_paths(summary, layout, &review.kept_private, MAX_NAMED);
        buf_append_text(summary, "\n");
    }
    buf_free(&review.named);
    buf_free(&review.kept_private);
}
