/* Makes read-only what project.c finds, and keeps hidden files out of git's way. */
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/run/host_sockets.h"
#include "cli/run/layout.h"
#include "cli/run/project.h"
#include "sys/files.h"
#include "wire/git_config.h"

/* Git cannot rename a file over a mount, so git_broker.c makes its changes. */
static void watch_config(struct place *config)
{
    buf_clear(&config->text);
    config->is_git_config =
        file_read_regular(config->path, GIT_CONFIG_MAX_BYTES, &config->text) == 0;
}

static void protect(struct layout *layout, const char *path, enum finding finding)
{
    char real[PATH_MAX];
    if (!path_resolve(real, path) || (finding != FOUND_GIT_HOOKS && access(real, F_OK)))
        return;
    const struct place *outer = places_at(&layout->places, real);
    /* A --write within the project, or of a git directory, is meant to give these back. */
    bool given = outer->origin == ORIGIN_USER && !paths_have(&layout->projects, outer->path) &&
                 !layout_holds_home(layout, outer->path);
    if (outer->kind == PLACE_WRITE && finding == FOUND_GIT_CONFIG && strcmp(outer->path, real) == 0)
        watch_config(places_get(&layout->places, real));
    if (outer->kind != PLACE_WRITE || given)
        return;
    struct place *place = places_add(&layout->places, real, PLACE_PROTECTED, ORIGIN_DEFAULT);
    if (!place)
        return;
    place->movable = finding == FOUND_TOOL_FILE;
    if (finding == FOUND_GIT_CONFIG)
        watch_config(place);
    if (strcmp(path, real) != 0)
        paths_add(&layout->guarded, path);
}

/* The kernel lists only the sockets of this network namespace, and not a container's. */
static void mask_socket(struct layout *layout, const char *path)
{
    if (places_at(&layout->places, path)->kind != PLACE_WRITE || !host_socket_is_live(path))
        return;
    struct place *place = places_add(&layout->places, path, PLACE_HIDDEN, ORIGIN_SYSTEM);
    if (place)
        place->movable = true;
}

static void on_finding(void *context, const char *path, enum finding finding)
{
    if (finding == FOUND_SOCKET)
        mask_socket(context, path);
    else if (finding != FOUND_GIT_INDEX)
        protect(context, path, finding);
}

static void append_pattern(struct buf *out, const char *path)
{
    buf_append_text(out, "\n");
    for (; *path && *path != '\n'; path++)
        buf_printf(out, "%s%c", strchr("\\*?[ ", *path) ? "\\" : "", *path);
}

/* Otherwise `git add -A` would take a mask for the file, and `git clean` would try to remove it. */
static void exclude_hidden(struct layout *layout)
{
    struct repository repository;
    struct buf patterns = {0};
    char path[PATH_MAX];
    if (!project_find_repository(&repository, layout->cwd) ||
        layout_holds_home(layout, repository.top))
        return;
    places_each (place, &layout->places)
        if (path_within(place->path, repository.top) &&
            (place->holds_place || ((place->kind == PLACE_HIDDEN || place->kind == PLACE_FROZEN) &&
                                    access(place->path, F_OK) == 0)))
            append_pattern(&patterns, place->path + strlen(repository.top));
    path_join(path, repository.common, "info/exclude");
    char real[PATH_MAX];
    struct place *copy = buf_size(&patterns) && realpath(path, real) && strcmp(path, real) == 0
                             ? layout_add_default(layout, path, PLACE_COPY, ORIGIN_SYSTEM)
                             : NULL;
    if (copy) {
        file_read_regular(path, MIB, &copy->text);
        buf_printf(&copy->text, "%s\n", buf_text(&patterns));
    }
    buf_free(&patterns);
}

static bool is_project(const struct layout *layout, const struct place *place)
{
    char path[PATH_MAX];
    if (place->kind != PLACE_WRITE || layout_holds_home(layout, place->path))
        return false;
    if (strcmp(place->path, layout->cwd) == 0 || strcmp(place->path, layout->project) == 0)
        return true;
    /* A git directory is known by its name, which the command cannot change. */
    return place->origin == ORIGIN_USER && !path_within(place->path, layout->project) &&
           (!text_matches_any(place->path, (const char *[]){"*.git", "*/.git/*", NULL}) ||
            access(path_join(path, place->path, ".git"), F_OK) == 0);
}

void project_add_places(struct layout *layout)
{
    places_each (place, &layout->places)
        if (is_project(layout, place))
            paths_add(&layout->projects, place->path);
    paths_each (root, &layout->projects)
        project_scan(root, PROJECT_QUICK_ENTRIES, layout->home, on_finding, layout);
    exclude_hidden(layout);
}
