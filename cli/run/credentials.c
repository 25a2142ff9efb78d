/*
 * A credential's file must stay hidden through a rotation. A new value is written beside the old
 * one and renamed over it; Kubernetes writes it to a new directory, and then swaps a link. So the
 * directory that holds the file is frozen, and so is each one with such a link on the way.
 */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "cli/run/agents.h"
#include "cli/run/environment.h"
#include "sys/files.h"
#include "sys/log.h"

#define SOURCE_MAX_BYTES (64 * MIB)

enum {
    MAX_FROZEN_ENTRIES = 256
};

struct freezing {
    struct layout *layout;
    const char *file;
    char real[PATH_MAX];
};

static bool is_small(const char *directory)
{
    DIR *listing = opendir(directory);
    int count = -2;
    while (listing && count <= MAX_FROZEN_ENTRIES && readdir(listing))
        count++;
    return listing && closedir(listing) == 0 && count <= MAX_FROZEN_ENTRIES;
}

static int freeze(const struct freezing *freezing, const char *directory)
{
    struct places *places = &freezing->layout->places;
    struct place *place = places_get(places, directory);
    enum place_kind kind = places_at(places, directory)->kind;
    if (kind == PLACE_HIDDEN || kind == PLACE_PRIVATE || kind == PLACE_RUNTIME ||
        (place && kind == PLACE_FROZEN))
        return 0;
    if ((place && kind != PLACE_READ) || !is_small(directory)) {
        log_msg(
            "the credential %s would not stay hidden if it were replaced, because %s %s; keep it "
            "in a directory of its own, such as ~/.config/postern/secrets",
            freezing->file, directory,
            place && kind != PLACE_READ ? "is the command's to use"
                                        : "is too large, or cannot be listed");
        return -EINVAL;
    }
    if (place)
        place->kind = PLACE_FROZEN;
    else
        places_add(places, directory, PLACE_FROZEN, ORIGIN_SYSTEM);
    return 0;
}

/* A link to a directory elsewhere, as to dotfiles, is not how a value is rotated. */
static int freeze_around_link(void *context, const char *entry, const struct stat *status,
                              const char *target)
{
    (void)status;
    const struct freezing *freezing = context;
    char directory[PATH_MAX];
    struct stat followed;
    if (!target)
        return 0;
    path_parent(directory, entry);
    bool leads_elsewhere =
        !path_within(freezing->real, directory) || layout_holds_home(freezing->layout, directory);
    return leads_elsewhere && stat(entry, &followed) == 0 && S_ISDIR(followed.st_mode)
               ? 0
               : freeze(freezing, directory);
}

static int freeze_around(struct layout *layout, const char *file)
{
    struct freezing freezing = {.layout = layout, .file = file};
    char directory[PATH_MAX];
    if (layout->offline || !file || !realpath(file, freezing.real))
        return 0;
    int error = freeze(&freezing, path_parent(directory, freezing.real));
    return error ? error : path_walk(file, freeze_around_link, &freezing);
}

/* A variable gets its value from somewhere. Where that file has it, the command gets a copy. */
static void blank_sources(struct layout *layout, const struct policy *policy)
{
    static const char *const sources[] = {"~/.profile",
                                          "~/.bashrc",
                                          "~/.bash_profile",
                                          "~/.bash_aliases",
                                          "~/.zshrc",
                                          "~/.zshenv",
                                          "~/.zprofile",
                                          "~/.config/fish/config.fish",
                                          "~/.config/fish/fish_variables",
                                          "~/.env",
                                          "~/.claude.json",
                                          "~/.gemini/.env",
                                          "~/.codex/.env",
                                          ".env",
                                          ".env.local",
                                          ".envrc",
                                          ".gemini/.env",
                                          ".claude/settings.local.json"};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        char expanded[PATH_MAX], path[PATH_MAX];
        struct buf text = BUF_SECRET;
        struct place *copy = NULL;
        path_join(path, layout->cwd, agents_expand(expanded, sources[i], layout->home));
        if (file_read_regular(path, SOURCE_MAX_BYTES, &text) == 0 && realpath(path, expanded) &&
            places_at(&layout->places, expanded)->kind <= PLACE_PROTECTED &&
            environment_blank(policy, &text))
            copy = layout_add_default(layout, path, PLACE_COPY, ORIGIN_DEFAULT);
        if (copy)
            copy->text = text;
        else
            buf_free(&text);
    }
}

int credentials_add_places(struct layout *layout, const struct policy *policy)
{
    size_t cursor = 0;
    if (policy_next_credential(policy, NULL, &(size_t){0}))
        blank_sources(layout, policy);
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        int error = freeze_around(layout, each->file);
        if (error)
            return error;
    }
    return freeze_around(layout, layout->proxy_auth_file);
}
