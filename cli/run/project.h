/* Finds the files of a project that tools run or obey unasked, such as git's hooks and .envrc. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

enum finding {
    FOUND_TOOL_FILE,  /* known by its name, wherever it is */
    FOUND_GIT_HOOKS,  /* a repository's own directory of hooks */
    FOUND_GIT_CONFIG, /* a repository's own configuration */
    FOUND_GIT_FILE,   /* other hooks and configuration, and what says where they are */
    FOUND_GIT_INDEX,  /* it names the nested repositories in which git will work unasked */
    FOUND_SOCKET,
};

/* The path is absolute. It may lead through links, and need not exist. */
typedef void finding_visitor(void *context, const char *path, enum finding finding);

enum {
    PROJECT_QUICK_ENTRIES = 1000,
    PROJECT_FULL_ENTRIES = 2000000,
};

/*
 * Looks at a canonical directory, at each repository and submodule that it finds, and breadth first
 * at `entries` directory entries. Returns whether that was all of them.
 */
bool project_scan(const char *root, size_t entries, const char *home, finding_visitor *visit,
                  void *context);

bool project_is_tool_file(const char *name);

/* Whether an entry of an agent's directory is one that each user keeps out of git. */
bool project_is_personal(const char *name);

/* The repository that holds a directory. */
struct repository {
    char top[PATH_MAX];    /* its working tree */
    char common[PATH_MAX]; /* its objects, configuration and hooks */
};

/*
 * False if there is none, or if its git directory does not itself name this working tree: a command
 * can write a .git file that points anywhere.
 */
bool project_find_repository(struct repository *repository, const char *directory);
