/* Asks the user's own tools, from outside the project, so that none of its code runs. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/init/init.h"
#include "sys/log.h"
#include "sys/path.h"

#define OUTPUT_MAX_BYTES MIB

enum {
    SILENCE_MS = 20000
};

/* A virtual environment, or node_modules/.bin, may be on the PATH. */
static int narrow_path(const char *project)
{
    char home[PATH_MAX];
    bool holds_home =
        getenv("HOME") && realpath(getenv("HOME"), home) && path_within(home, project);
    struct buf kept = {0};
    const char *path = getenv("PATH");
    char *copy = strdup(path ? path : ""), *rest = copy;
    for (const char *entry; (entry = strsep(&rest, ":"));) {
        char real[PATH_MAX];
        if (*entry == '/' && realpath(entry, real) && (holds_home || !path_within(real, project)))
            buf_printf(&kept, "%s:", real);
    }
    buf_append_text(&kept, "/usr/bin");
    int error = kept.failed || setenv("PATH", buf_text(&kept), 1);
    free(copy);
    buf_free(&kept);
    return error;
}

int tools_prepare(const char *project)
{
    static const char *const loaders[] = {"NODE_OPTIONS", "NODE_PATH", "PYTHONPATH", "PYTHONHOME",
                                          "GOFLAGS"};
    for (size_t i = 0; i < COUNT_OF(loaders); i++)
        unsetenv(loaders[i]);
    if (narrow_path(project) || setenv("GOTOOLCHAIN", "local", 1) ||
        setenv("npm_config_update_notifier", "false", 1) || setenv("PWD", "/", 1) || chdir("/"))
        return cannot("prepare to ask the tools");
    return 0;
}

static pid_t start(const char *const *argv, int output)
{
    pid_t pid = -1;
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions))
        return -1;
    if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) ||
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) ||
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) ||
        posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv, environ))
        pid = -1;
    posix_spawn_file_actions_destroy(&actions);
    return pid;
}

int tools_ask(const char *const *argv, struct buf *output)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -errno;
    pid_t pid = start(argv, ends[1]);
    close(ends[1]);
    ssize_t size = 1;
    char chunk[4096];
    while (buf_size(output) < OUTPUT_MAX_BYTES &&
           poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, SILENCE_MS) > 0 &&
           (size = read(ends[0], chunk, sizeof chunk)) > 0)
        buf_append(output, chunk, (size_t)size);
    close(ends[0]);
    if (pid < 0)
        return -ENOENT;
    if (size != 0) {
        log_msg("warning: %s did not finish its answer", argv[0]);
        kill(pid, SIGKILL);
    }
    waitpid(pid, NULL, 0);
    return 0;
}
