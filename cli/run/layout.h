/*
 * Decides the places of a run from the defaults, the flags and the policy. It reads the host's
 * files and changes none. A function that fails has said why.
 *
 *     layout_begin(); layout_add_own()...; layout_add_given()...; layout_finish(); layout_free();
 */
#pragma once

#include "cli/run/mount_table.h"
#include "cli/run/places.h"
#include "policy/policy.h"
#include "sys/path.h"

struct layout {
    struct places places;
    struct mount_table mounts;
    char cwd[PATH_MAX];
    char home[PATH_MAX], account_home[PATH_MAX]; /* $HOME, and passwd's; either may be empty */
    char project[PATH_MAX];                      /* the repository's top, or else `cwd` */
    int64_t began_ns;                            /* before the host's files were looked at */
    bool offline;                                /* for `surface`: a path need not exist */

    const char *proxy_auth_file; /* kept hidden as a credential's is; may be NULL */
    struct buf kept_variables;   /* names, listed as paths are */

    /* Lists of paths. */
    struct buf projects;     /* where tools' files are looked for */
    struct buf policy_files; /* as they were named */
    struct buf guarded;      /* as they were named; no link on the way may be changed */
    struct buf kept;         /* as they were named; the links on the way must be there */
};

int layout_begin(struct layout *layout, bool offline);

enum own_file {
    OWN_POLICY, /* read-only; the others are hidden */
    OWN_STATE,  /* a state directory or a log */
    OWN_CREDENTIAL,
};

/* `path` may be NULL. */
int layout_add_own(struct layout *layout, const char *path, enum own_file what);

/* `label` is the flag or the key that names the path. */
int layout_add_given(struct layout *layout, const char *label, const char *path,
                     enum place_kind kind);

int layout_finish(struct layout *layout, const struct policy *policy);
void layout_free(struct layout *layout);

/* For the files that add defaults. A default never opens what the user or postern hides. */
struct place *layout_add_default(struct layout *layout, const char *path, enum place_kind kind,
                                 enum place_origin origin);

/* Whether a canonical path is a home directory, or lies above one. */
bool layout_holds_home(const struct layout *layout, const char *path);

/* Each is in the file of its name, and adds that file's places. */
void home_add_places(struct layout *layout);
void ssh_config_add_places(struct layout *layout, const char *home);
void host_sockets_add_places(struct layout *layout);
int private_add_places(struct layout *layout, const struct policy *policy);
void project_add_places(struct layout *layout);
int credentials_add_places(struct layout *layout, const struct policy *policy);
