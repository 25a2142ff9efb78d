#include "cli/run/project.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/text.h"
#include "sys/files.h"
#include "sys/path.h"
#include "wire/git_config.h"

enum {
    MAX_NESTING = 16,  /* of includes, and of submodules' names */
    TOOL_LEVELS = 3,   /* of a tool's directory that are searched for links */
    MAX_FOLLOWED = 256 /* includes in one scan */
};

static const char *const tool_files[] = {
    /* Shells and version managers. */
    ".envrc", ".mise.toml", "mise.toml",
    /* Managers of git hooks. */
    ".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml",
    /* Editors. */
    ".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".dir-locals.el", ".exrc",
    ".nvim.lua",
    /* Agents. */
    ".mcp.json", ".claude", ".codex", ".gemini", ".cursor", ".windsurf", ".continue", ".kiro",
    ".roo", ".amazonq", ".opencode", "opencode.json", ".aider.conf.yml"};

struct scan {
    const char *root, *home;
    finding_visitor *visit;
    void *context;
    struct buf queue, tops; /* paths: directories to read, and working trees seen */
    struct buf hooks_paths; /* from the user's and the system's configuration */
    size_t followed;
};

static void offer(const struct scan *scan, const char *directory, const char *name,
                  enum finding finding)
{
    char path[PATH_MAX];
    if (*path_join(path, directory, name))
        scan->visit(scan->context, path, finding);
}

static bool exists(const char *directory, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    return lstat(path_join(path, directory, name), &status) == 0;
}

/* Reads a file that holds one path after `prefix`, relative to the file's directory. */
static bool read_pointer(char out[PATH_MAX], const char *directory, const char *name,
                         const char *prefix)
{
    char path[PATH_MAX];
    struct buf text = {0};
    bool found = file_read_regular(path_join(path, directory, name), PATH_MAX, &text) == 0 &&
                 strncmp(buf_text(&text), prefix, strlen(prefix)) == 0;
    if (found) {
        path_join(path, directory, buf_text(&text) + strlen(prefix));
        path[strcspn(path, "\r\n")] = '\0';
    }
    buf_free(&text);
    return found && realpath(path, out);
}

/* Lists the values of the settings whose keys begin and end so. */
static void read_settings(const char *file, const char *start, const char *end, struct buf *values)
{
    struct buf text = {0};
    if (file_read_regular(file, GIT_CONFIG_MAX_BYTES, &text) == 0) {
        for (struct git_config config = {.at = buf_text(&text)}; git_config_next(&config) > 0;)
            if (strncmp(config.key, start, strlen(start)) == 0 &&
                strcmp(strrchr(config.key, '.'), end) == 0)
                paths_add(values, config.value);
    }
    buf_free(&text);
}

/* Offers the files that a configuration includes, and lists the directories of hooks it names. */
static void scan_config(struct scan *scan, const char *file, struct buf *hooks_paths, int depth)
{
    struct buf includes = {0};
    read_settings(file, "core.", ".hookspath", hooks_paths);
    read_settings(file, "include", ".path", &includes);
    paths_each (include, &includes) {
        char name[PATH_MAX], parent[PATH_MAX], path[PATH_MAX];
        path_join(path, path_parent(parent, file), path_expand(name, include, scan->home));
        offer(scan, "", path, FOUND_GIT_FILE);
        if (depth < MAX_NESTING && scan->followed++ < MAX_FOLLOWED)
            scan_config(scan, path, hooks_paths, depth + 1);
    }
    buf_free(&includes);
}

/* Packages ship their authors' editor settings, which no tool reads there. */
static bool holds_packages(const char *directory)
{
    return strstr(directory, "/node_modules") || strstr(directory, "/site-packages");
}

static void offer_links(const struct scan *scan, const char *directory, enum finding finding,
                        int levels)
{
    char path[PATH_MAX];
    DIR *listing = opendir(directory);
    for (const struct dirent *entry; (entry = listing_next(listing));) {
        if (entry->d_type == DT_LNK)
            offer(scan, directory, entry->d_name, finding);
        else if (entry->d_type == DT_DIR && levels > 1 &&
                 !holds_packages(path_join(path, directory, entry->d_name)) &&
                 !exists(path, ".git"))
            offer_links(scan, path, finding, levels - 1);
    }
}

/* A hook or a tool's setting is often a link to a file in the working tree. */
static void offer_with_links(const struct scan *scan, const char *base, const char *name,
                             enum finding finding)
{
    char expanded[PATH_MAX], path[PATH_MAX];
    offer(scan, "", path_join(path, base, path_expand(expanded, name, scan->home)), finding);
    if (finding == FOUND_TOOL_FILE)
        offer_links(scan, path, finding, TOOL_LEVELS);
    else
        offer_links(scan, path, FOUND_GIT_FILE, 1);
}

static void scan_git_directory(struct scan *scan, const char *git, const char *top, int depth);

static void scan_modules(struct scan *scan, const char *parent, const char *name, int depth)
{
    char directory[PATH_MAX];
    path_join(directory, parent, name);
    if (depth > MAX_NESTING)
        return;
    if (exists(directory, "HEAD")) {
        scan_git_directory(scan, directory, NULL, depth);
        return;
    }
    DIR *listing = opendir(directory);
    for (const struct dirent *entry; (entry = listing_next(listing));)
        if (entry->d_type == DT_DIR)
            scan_modules(scan, directory, entry->d_name, depth + 1);
}

static void scan_worktree_files(const struct scan *scan, const char *git)
{
    offer(scan, git, "commondir", FOUND_GIT_FILE);
    offer(scan, git, "config.worktree", FOUND_GIT_FILE);
    offer(scan, git, "index", FOUND_GIT_INDEX);
}

/* `top` is the working tree, where it is known. */
static void scan_git_directory(struct scan *scan, const char *git, const char *top, int depth)
{
    char path[PATH_MAX], worktrees[PATH_MAX];
    offer(scan, git, "config", FOUND_GIT_CONFIG);
    offer_with_links(scan, git, "hooks", FOUND_GIT_HOOKS);
    scan_worktree_files(scan, git);
    DIR *listing = opendir(path_join(worktrees, git, "worktrees"));
    for (const struct dirent *entry; (entry = listing_next(listing));)
        scan_worktree_files(scan, path_join(path, worktrees, entry->d_name));
    scan_modules(scan, git, "modules", depth + 1);

    struct buf hooks_paths = {0};
    buf_append(&hooks_paths, buf_data(&scan->hooks_paths), buf_size(&scan->hooks_paths));
    scan_config(scan, path_join(path, git, "config"), &hooks_paths, 0);
    paths_each (hooks, &hooks_paths)
        offer_with_links(scan, top ? top : git, hooks, FOUND_GIT_FILE);
    buf_free(&hooks_paths);
}

/* Finds the git directory of a working tree, and the one that it shares with other worktrees. */
static bool find_git_directories(char own[PATH_MAX], char common[PATH_MAX], const char *top)
{
    char dot_git[PATH_MAX];
    if (!read_pointer(own, top, ".git", "gitdir: ") &&
        !realpath(path_join(dot_git, top, ".git"), own))
        return false;
    if (!read_pointer(common, own, "commondir", ""))
        path_join(common, "", own);
    return true;
}

static void scan_top(struct scan *scan, const char *top)
{
    if (paths_have(&scan->tops, top))
        return;
    paths_add(&scan->tops, top);
    for (size_t i = 0; i < COUNT_OF(tool_files); i++)
        if (exists(top, tool_files[i]))
            offer_with_links(scan, top, tool_files[i], FOUND_TOOL_FILE);

    char own[PATH_MAX], common[PATH_MAX], path[PATH_MAX];
    if (!find_git_directories(own, common, top))
        return;
    if (strcmp(own, path_join(path, top, ".git")) != 0)
        offer(scan, top, ".git", FOUND_TOOL_FILE);
    if (strcmp(own, common) != 0)
        scan_worktree_files(scan, own);
    scan_git_directory(scan, common, top, 0);

    struct buf submodules = {0};
    read_settings(path_join(path, top, ".gitmodules"), "submodule.", ".path", &submodules);
    paths_each (submodule, &submodules)
        if (realpath(path_join(path, top, submodule), own) && path_within(own, top) &&
            exists(own, ".git") && scan->followed++ < PROJECT_QUICK_ENTRIES)
            scan_top(scan, own);
    buf_free(&submodules);
}

bool project_is_tool_file(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(tool_files); i++)
        if (name[0] == tool_files[i][0] && strcmp(name, tool_files[i]) == 0)
            return true;
    return false;
}

static void scan_entry(struct scan *scan, const char *directory, const struct dirent *entry)
{
    const char *name = entry->d_name;
    char path[PATH_MAX];
    if (entry->d_type == DT_SOCK) {
        offer(scan, directory, name, FOUND_SOCKET);
    } else if (project_is_tool_file(name) && !holds_packages(directory)) {
        offer_with_links(scan, directory, name, FOUND_TOOL_FILE);
    } else if (strcmp(name, "HEAD") == 0) {
        if (exists(directory, "objects") || exists(directory, "commondir"))
            scan_git_directory(scan, directory, NULL, 0); /* a bare repository */
    } else if (strcmp(name, ".git") == 0) {
        scan_top(scan, directory);
    } else if (entry->d_type == DT_DIR && *path_join(path, directory, name)) {
        paths_add(&scan->queue, path);
        /* A directory of many repositories has more entries than a quick scan reads. */
        if (strcmp(directory, scan->root) == 0 && exists(path, ".git"))
            scan_top(scan, path);
    }
}

static void read_user_config(struct scan *scan)
{
    char path[PATH_MAX];
    const char *xdg = getenv("XDG_CONFIG_HOME");
    scan_config(scan, "/etc/gitconfig", &scan->hooks_paths, 0);
    scan_config(scan, path_join(path, scan->home, ".gitconfig"), &scan->hooks_paths, 0);
    path_join(path, xdg ? xdg : scan->home, xdg ? "git/config" : ".config/git/config");
    scan_config(scan, path, &scan->hooks_paths, 0);
}

bool project_scan(const char *root, size_t entries, const char *home, finding_visitor *visit,
                  void *context)
{
    struct scan scan = {.root = root, .home = home, .visit = visit, .context = context};
    struct repository repository;
    read_user_config(&scan);
    if (project_find_repository(&repository, root))
        scan_top(&scan, repository.top);
    scan_top(&scan, root);

    paths_add(&scan.queue, root);
    while (entries > 0 && buf_size(&scan.queue) > 0) {
        char directory[PATH_MAX];
        path_join(directory, "", (const char *)buf_data(&scan.queue));
        buf_consume(&scan.queue, strlen(directory) + 1);
        DIR *listing = opendir(directory);
        for (const struct dirent *entry; entries > 0 && (entry = listing_next(listing)); entries--)
            scan_entry(&scan, directory, entry);
        if (entries == 0 && listing)
            closedir(listing);
    }
    bool whole = entries > 0 && !scan.queue.failed;
    buf_free(&scan.queue);
    buf_free(&scan.tops);
    buf_free(&scan.hooks_paths);
    return whole;
}

/* A linked worktree is named by its `gitdir` file, and a submodule by its core.worktree. */
static bool points_back(const char *own, const char *common, const char *top)
{
    char path[PATH_MAX], real[PATH_MAX];
    if (strcmp(own, path_join(path, top, ".git")) == 0)
        return strcmp(own, common) == 0;
    if (strcmp(own, common) != 0)
        return read_pointer(real, own, "gitdir", "") && strcmp(real, path) == 0 &&
               strcmp(path_parent(real, own), path_join(path, common, "worktrees")) == 0;
    struct buf trees = {0};
    read_settings(path_join(path, own, "config"), "core.", ".worktree", &trees);
    const char *tree = paths_next(&trees, NULL);
    bool named = tree && realpath(path_join(path, own, tree), real) && strcmp(real, top) == 0;
    buf_free(&trees);
    return named;
}

bool project_is_personal(const char *name)
{
    return text_matches_any(name, (const char *[]){"*.local.json", "*.lock", NULL});
}

bool project_find_repository(struct repository *repository, const char *directory)
{
    char own[PATH_MAX], *top = path_join(repository->top, "", directory);
    while (!exists(top, ".git")) {
        char *slash = strrchr(top, '/');
        if (!slash || slash == top)
            return false;
        *slash = '\0';
    }
    return find_git_directories(own, repository->common, top) &&
           points_back(own, repository->common, top);
}
