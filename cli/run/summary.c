#include "cli/run/summary.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

enum {
    MAX_SHOWN = 40
};

static enum summary_group group_of(const struct layout *layout, const struct place *place)
{
    if (place->is_private)
        return SUMMARY_PRIVATE;
    /* An agent's log-in in a private directory is a copy. */
    bool is_copied =
        place->origin == ORIGIN_DEFAULT && places_above(&layout->places, place->path)->is_private;
    if (place->origin == ORIGIN_SYSTEM || is_copied ||
        (place->origin != ORIGIN_USER && access(place->path, F_OK)))
        return SUMMARY_GROUPS;
    switch (place->kind) {
    case PLACE_WRITE:
        return SUMMARY_WRITABLE;
    case PLACE_TEMP:
        return SUMMARY_TEMPORARY;
    case PLACE_CACHE:
        return SUMMARY_CACHES;
    case PLACE_PROTECTED:
        return place->origin == ORIGIN_POSTERN ? SUMMARY_GROUPS : SUMMARY_READ_ONLY;
    case PLACE_READ:
        return places_above(&layout->places, place->path)->kind == PLACE_WRITE ? SUMMARY_READ_ONLY
                                                                               : SUMMARY_GROUPS;
    case PLACE_HIDDEN:
    case PLACE_PRIVATE:
    case PLACE_COPY:
        return place->origin == ORIGIN_POSTERN ? SUMMARY_GROUPS : SUMMARY_HIDDEN;
    default:
        return SUMMARY_GROUPS;
    }
}

void summary_list(const struct layout *layout, enum summary_group group, struct buf *paths)
{
    places_each (place, &layout->places)
        if (group_of(layout, place) == group)
            paths_add(paths, place->path);
}

void summary_append_path(struct buf *out, const struct layout *layout, const char *path)
{
    size_t cwd_size = strlen(layout->cwd);
    if (!layout_holds_home(layout, layout->cwd) && path_within(path, layout->cwd) &&
        path[cwd_size]) {
        path += cwd_size + 1;
    } else if (strlen(layout->home) > 1 && path_within(path, layout->home)) {
        buf_append_text(out, "~");
        path += strlen(layout->home);
    }
    text_escape(out, path, strlen(path));
}

void summary_append_paths(struct buf *out, const struct layout *layout, const struct buf *paths,
                          size_t most)
{
    size_t count = 0;
    paths_each (path, paths) {
        if (count++ >= most)
            continue;
        buf_append_text(out, count > 1 ? ", " : "");
        summary_append_path(out, layout, path);
    }
    if (count > most)
        buf_printf(out, " and %zu more", count - most);
}

/* Frees `paths`. */
static void append_row(struct buf *out, const struct layout *layout, const char *start,
                       struct buf *paths, const char *end)
{
    if (buf_size(paths)) {
        buf_append_text(out, start);
        summary_append_paths(out, layout, paths, MAX_SHOWN);
        buf_append_text(out, end);
    }
    buf_free(paths);
}

void summary_explain(struct buf *out, const struct layout *layout, bool brief)
{
    if (brief) {
        buf_append_text(out, "postern: the command failed; if the network is not why, "
                             "`postern surface` lists what is read-only or hidden\n");
        return;
    }
    struct buf paths = {0};
    buf_append_text(out, "postern: the command failed; in case the sandbox is why:\n");
    summary_list(layout, SUMMARY_WRITABLE, &paths);
    summary_list(layout, SUMMARY_PRIVATE, &paths);
    summary_list(layout, SUMMARY_TEMPORARY, &paths);
    append_row(out, layout, "    read-only: all but caches, ", &paths, " (--write PATH)\n");
    if (places_at(&layout->places, layout->cwd)->kind == PLACE_READ)
        buf_append_text(out, "    read-only: the working directory too (--write .)\n");
    summary_list(layout, SUMMARY_READ_ONLY, &paths);
    append_row(out, layout, "    read-only: ", &paths, " (--write PATH)\n");
    summary_list(layout, SUMMARY_HIDDEN, &paths);
    append_row(out, layout, "    hidden: ", &paths, " (--read PATH)\n");
    buf_printf(out,
               "    closed: /run and the host's Unix sockets (--expose PATH)\n"
               "    not to be had: privilege, as from sudo; %sio_uring; the host's processes\n",
               geteuid() == 0 ? "for root, user namespaces and most devices; " : "");
}

/* A row has the local port, a remote address and port of zeros, and then 0A for TCP_LISTEN. */
static bool lists_server(const char *table, const char *no_address, uint16_t port)
{
    char wanted[64], row[512];
    (void)snprintf(wanted, sizeof wanted, ":%04X %s:0000 0A ", port, no_address);
    FILE *file = fopen(table, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(row, sizeof row, file))
        found = strstr(row, wanted) != NULL;
    (void)fclose(file);
    return found;
}

void summary_explain_loopback(struct buf *out, uint16_t port)
{
    if (lists_server("/proc/net/tcp", "00000000", port) ||
        lists_server("/proc/net/tcp6", "00000000000000000000000000000000", port))
        buf_printf(out,
                   "postern: could not reach localhost:%u: the server is on the host, and the "
                   "command has a loopback of its own\n    --allow localhost:%u\n",
                   port, port);
}
