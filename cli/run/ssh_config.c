/*
 * Lets ssh work while ~/.ssh is hidden. ssh refuses a configuration file that belongs to neither
 * its user nor root, and in the sandbox root's files appear to be nobody's. It also exits if it
 * cannot make its ControlPath. So it gets copies, without that setting.
 */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "cli/run/layout.h"
#include "sys/files.h"

#define CONFIG_MAX_BYTES MIB
#define SEPARATORS " \t\r=\""

enum {
    MAX_INCLUDE_DEPTH = 16, /* ssh's own */
    MAX_FILES = 1024,
};

struct reader {
    struct layout *layout;
    const char *home;
    char base[PATH_MAX]; /* of relative includes */
    size_t files;
};

static void read_config(struct reader *reader, const char *path, int depth);

static void give_back(struct reader *reader, const char *path, int depth)
{
    (void)depth;
    char real[PATH_MAX];
    struct stat status;
    if (!realpath(path, real) || stat(real, &status) || !S_ISREG(status.st_mode))
        return;
    paths_add(&reader->layout->kept, path);
    if (places_at(&reader->layout->places, real)->kind == PLACE_HIDDEN)
        layout_add_default(reader->layout, real, PLACE_READ, ORIGIN_SYSTEM);
}

static void hide_key(struct reader *reader, const char *path, int depth)
{
    (void)depth;
    const char *dot = strrchr(path, '.');
    struct stat status;
    if ((!dot || strcmp(dot, ".pub") != 0) && stat(path, &status) == 0 && S_ISREG(status.st_mode))
        layout_add_default(reader->layout, path, PLACE_HIDDEN, ORIGIN_DEFAULT);
}

static void each_match(struct reader *reader, const char *pattern, int depth,
                       void (*take)(struct reader *reader, const char *path, int depth))
{
    char expanded[PATH_MAX], path[PATH_MAX];
    glob_t found = {0};
    path_join(path, reader->base, path_expand(expanded, pattern, reader->home));
    glob(path, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        take(reader, found.gl_pathv[i], depth);
    globfree(&found);
}

/* Returns whether the line stays. It is taken apart. */
static bool read_line(struct reader *reader, char *line, int depth)
{
    char *rest;
    const char *keyword = strtok_r(line, SEPARATORS, &rest);
    for (const char *word; keyword && (word = strtok_r(NULL, SEPARATORS, &rest));) {
        if (strcasecmp(keyword, "Include") == 0)
            each_match(reader, word, depth + 1, read_config);
        else if (strcasecmp(keyword, "IdentityFile") == 0)
            each_match(reader, word, depth, hide_key);
        else if (strcasecmp(keyword, "UserKnownHostsFile") == 0)
            each_match(reader, word, depth, give_back);
    }
    return !keyword || strcasecmp(keyword, "ControlPath") != 0;
}

static void add_copy(struct layout *layout, const char *path, const struct buf *text, bool changed)
{
    char real[PATH_MAX];
    struct stat status;
    if (!realpath(path, real) || stat(real, &status))
        return;
    paths_add(&layout->kept, path);
    enum place_kind outer = places_at(&layout->places, real)->kind;
    if (outer == PLACE_WRITE || (outer != PLACE_HIDDEN && !changed && status.st_uid == geteuid()))
        return;
    struct place *copy = layout_add_default(layout, real, PLACE_COPY, ORIGIN_SYSTEM);
    if (copy)
        buf_append(&copy->text, buf_data(text), buf_size(text));
}

/* A key is no configuration, though a wildcard may match one. */
static void read_config(struct reader *reader, const char *path, int depth)
{
    struct buf text = {0}, kept = {0}, line = {0};
    if (depth <= MAX_INCLUDE_DEPTH && reader->files++ < MAX_FILES &&
        file_read_regular(path, CONFIG_MAX_BYTES, &text) == 0 &&
        !strstr(buf_text(&text), "PRIVATE KEY-----")) {
        size_t size;
        for (const char *at = buf_text(&text); *at; at += size + (at[size] == '\n')) {
            size = strcspn(at, "\n");
            buf_clear(&line);
            buf_printf(&line, "%.*s%c", (int)size, at, '\0');
            bool stays = line.failed || read_line(reader, (char *)line.memory, depth);
            buf_printf(&kept, "%.*s\n", stays ? (int)size : 0, at);
        }
        add_copy(reader->layout, path, &kept, buf_size(&kept) < buf_size(&text));
    }
    buf_free(&text);
    buf_free(&kept);
    buf_free(&line);
}

void ssh_config_add_places(struct layout *layout, const char *home)
{
    struct reader reader = {.layout = layout, .home = home, .base = "/etc/ssh"};
    each_match(&reader, "ssh_config", 0, read_config);
    if (!*home)
        return;
    path_join(reader.base, home, ".ssh");
    each_match(&reader, "config", 0, read_config);
    each_match(&reader, "known_hosts*", 0, give_back);
    each_match(&reader, "*.pub", 0, give_back);
    each_match(&reader, "allowed_signers", 0, give_back);
}
