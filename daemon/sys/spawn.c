#include "sys/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/close_range.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/text.h"
#include "sys/log.h"

enum {
    FIXED_WORDS = 4
};

static const char *const names[ROLE_COUNT] = {
    [ROLE_WORKER] = "postern-worker",
    [ROLE_MARKER] = "postern-marker",
    [ROLE_FINDER] = "postern-finder",
    [ROLE_PUBLISHER] = "postern-publish",
    [ROLE_CA] = "postern-ca",
    [ROLE_INIT] = "postern-init",
    [ROLE_GATE_MARKER] = "postern-gates",
    [ROLE_METRICS] = "postern-metrics",
};

/* The loader and the sanitizers need theirs. Any other variable could be a credential. */
static const char *const passed_variables[] = {"LD_LIBRARY_PATH=*", "LD_PRELOAD=*",
                                               "ASAN_OPTIONS=*",    "LSAN_OPTIONS=*",
                                               "UBSAN_OPTIONS=*",   NULL};

static void add_word(struct buf *words, const char *word)
{
    buf_append(words, &word, sizeof word);
}

/* execve() keeps only the ambient capabilities of a user who is not root in the namespace. */
static int make_capabilities_ambient(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (capget(&header, sets))
        return -1;
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        sets[i].inheritable = sets[i].permitted;
    if (capset(&header, sets))
        return -1;
    for (long each = 0; prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, each, 0L, 0L) == 0;)
        each++;
    return 0;
}

/* /proc/self/exe is this very binary, even after an upgrade has replaced the file. */
static _Noreturn void execute(const struct spawn *spawn, char **argv, char **variables)
{
    bool failed = spawn->role != ROLE_INIT &&
                  syscall(__NR_close_range, STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    for (size_t i = 0; i < spawn->fd_count; i++)
        failed = failed || (spawn->fds[i] >= 0 && fcntl(spawn->fds[i], F_SETFD, 0));
    if (!failed && !(spawn->namespaces && make_capabilities_ambient()))
        execve("/proc/self/exe", argv, variables);
    cannot("execute /proc/self/exe as %s", argv[0]);
    _exit(EXIT_FAILURE);
}

static pid_t clone_and_execute(const struct spawn *spawn, char **argv, char **variables)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    /* With no stack given, clone() returns twice, as fork() does. */
    pid_t pid = (pid_t)syscall(SYS_clone, spawn->namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0)
        execute(spawn, argv, variables);
    pid = pid < 0 ? -errno : pid;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid;
}

pid_t spawn_start(const struct spawn *spawn)
{
    char parent[16], identity[32];
    struct buf fds = {0}, argv = {0}, variables = {0};
    (void)snprintf(parent, sizeof parent, "%d", getpid());
    (void)snprintf(identity, sizeof identity, "%d:%u:%u", spawn->identity.change,
                   spawn->identity.uid, spawn->identity.gid);
    for (size_t i = 0; i < spawn->fd_count; i++)
        buf_printf(&fds, "%s%d", i ? "," : "", spawn->fds[i]);
    const char *fixed[FIXED_WORDS] = {names[spawn->role], parent, identity, buf_text(&fds)};
    buf_append(&argv, fixed, sizeof fixed);
    buf_append(&argv, spawn->arguments, spawn->argument_count * sizeof(char *));
    add_word(&argv, NULL);
    for (char **entry = environ; *entry; entry++)
        if (text_matches_any(*entry, passed_variables))
            add_word(&variables, *entry);
    add_word(&variables, NULL);

    pid_t pid = fds.failed || argv.failed || variables.failed
                    ? -ENOMEM
                    : clone_and_execute(spawn, (void *)argv.memory, (void *)variables.memory);
    buf_free(&fds);
    buf_free(&argv);
    buf_free(&variables);
    return pid;
}

int spawn_with_channel(pid_t *pid, int type, struct spawn spawn)
{
    int ends[2];
    if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends))
        return -errno;
    spawn.fds[0] = ends[1];
    pid_t started = spawn_start(&spawn);
    close(ends[1]);
    if (started < 0) {
        close(ends[0]);
        return started;
    }
    *pid = started;
    return ends[0];
}

static long take_number(char **text)
{
    long number = strtol(*text, text, 10);
    *text += **text != '\0';
    return number;
}

bool spawn_resume(struct spawn *spawn, int argc, char **argv)
{
    *spawn = (struct spawn){0};
    if (argc < FIXED_WORDS)
        return false;
    while (strcmp(argv[0], names[spawn->role]) != 0)
        if (++spawn->role == ROLE_COUNT)
            return false;
    char *parent = argv[1], *identity = argv[2], *fds = argv[3];
    spawn->parent = (pid_t)take_number(&parent);
    spawn->identity.change = take_number(&identity);
    spawn->identity.uid = (uid_t)take_number(&identity);
    spawn->identity.gid = (gid_t)take_number(&identity);
    for (; *fds && spawn->fd_count < SPAWN_MAX_FDS; spawn->fd_count++) {
        spawn->fds[spawn->fd_count] = (int)take_number(&fds);
        fcntl(spawn->fds[spawn->fd_count], F_SETFD, FD_CLOEXEC);
    }
    spawn->arguments = (const char *const *)argv + FIXED_WORDS;
    spawn->argument_count = (size_t)(argc - FIXED_WORDS);
    prctl(PR_SET_NAME, argv[0], 0L, 0L, 0L);
    return true;
}
