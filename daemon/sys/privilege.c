#include "sys/privilege.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"
#include "sys/log.h"
#include "sys/syscalls.h"

/*
 * The supervisor decides when its children stop, so that the log is complete; a signal meant for
 * the whole group or service is ignored. A new session has no terminal to type into.
 */
static int leave_terminal(const struct confinement *confinement)
{
    (void)confinement;
    static const int ignored[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE, SIGTSTP, SIGTTIN,
                                  SIGTTOU, SIGXFSZ, SIGUSR1, SIGUSR2, SIGCONT, SIGCHLD, SIGWINCH};
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    return setsid() < 0 || chdir("/") < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0 ? -errno : 0;
}

/* The lowest descriptor to keep that is at least `from`; -1 if there is none. */
static int next_kept(const struct confinement *confinement, int from)
{
    int next = -1;
    for (size_t i = 0; i < confinement->fd_count; i++) {
        int fd = confinement->fds[i];
        if (fd >= from && (next < 0 || fd < next))
            next = fd;
    }
    return next;
}

static int close_descriptors(const struct confinement *confinement)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
        return -errno;
    int from = STDERR_FILENO + 1;
    for (int kept; (kept = next_kept(confinement, from)) >= 0; from = kept + 1)
        if (kept > from && close_range((unsigned)from, (unsigned)kept - 1, 0) < 0)
            return -errno;
    return close_range((unsigned)from, ~0U, 0) < 0 ? -errno : 0;
}

static int raise_descriptor_limit(const struct confinement *confinement)
{
    (void)confinement;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return -errno;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) < 0 ? -errno : 0;
}

/* Capabilities are kept over the change; the next stage says which remain. */
static int take_identity(const struct confinement *confinement)
{
    const struct identity *to = &confinement->identity;
    if (!to->change)
        return 0;
    if (prctl(PR_SET_KEEPCAPS, 1L, 0L, 0L, 0L) < 0 || setresgid(to->gid, to->gid, to->gid) < 0 ||
        setgroups(0, NULL) < 0 || setresuid(to->uid, to->uid, to->uid) < 0)
        return -errno;
    return 0;
}

/* Emptying the inheritable set empties the ambient set too. */
static int drop_capabilities(const struct confinement *confinement)
{
    cap_t kept = cap_from_text(confinement->role == ROLE_MARKER ? "cap_net_admin=ep" : "=");
    if (!kept)
        return -errno;
    int error = cap_set_proc(kept) < 0 ? -errno : 0;
    cap_free(kept);
    return error;
}

/* No program can give privilege back, and no process of the same user can look inside. */
static int seal(const struct confinement *confinement)
{
    (void)confinement;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0 ||
        prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0)
        return -errno;
    return 0;
}

/* After the change of identity, which would clear it. */
static int die_with_supervisor(const struct confinement *confinement)
{
    if (prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) < 0)
        return -errno;
    return getppid() == confinement->supervisor ? 0 : -ESRCH;
}

static int restrict_calls(const struct confinement *confinement)
{
    return syscalls_restrict(confinement->role);
}

static const struct {
    const char *name;
    int (*run)(const struct confinement *confinement);
} stages[] = {
    {"leave the terminal", leave_terminal},
    {"close inherited descriptors", close_descriptors},
    {"raise the descriptor limit", raise_descriptor_limit},
    {"change user", take_identity},
    {"drop capabilities", drop_capabilities},
    {"forbid new privileges", seal},
    {"tie itself to the supervisor", die_with_supervisor},
    {"restrict its system calls", restrict_calls},
};

int privilege_drop(const struct confinement *confinement)
{
    static const char *const names[] = {
        [ROLE_WORKER] = "postern-worker",
        [ROLE_MARKER] = "postern-marker",
        [ROLE_PUBLISHER] = "postern-publish",
        [ROLE_FINDER] = "postern-finder",
    };
    const char *name = names[confinement->role];
    prctl(PR_SET_NAME, name, 0L, 0L, 0L);
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        int error = stages[i].run(confinement);
        if (error) {
            log_msg("%s cannot %s: %s", name, stages[i].name, strerror(-error));
            return error;
        }
    }
    return 0;
}

int privilege_shed(const struct identity *identity)
{
    static int (*const steps[])(const struct confinement *) = {take_identity, drop_capabilities,
                                                               seal, restrict_calls};
    int error = 0;
    for (size_t i = 0; i < COUNT_OF(steps) && !error; i++)
        error = steps[i](&(struct confinement){.role = ROLE_WORKER, .identity = *identity});
    if (error)
        log_msg("cannot give up privileges: %s", strerror(-error));
    return error;
}

int privilege_probe(const struct identity *identity)
{
    pid_t child = fork();
    if (child == 0)
        _exit(-take_identity(&(struct confinement){.identity = *identity}));
    int status;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return -errno;
    return WIFEXITED(status) ? -WEXITSTATUS(status) : -EPERM;
}
