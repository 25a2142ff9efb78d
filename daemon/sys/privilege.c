#include "sys/privilege.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "sys/log.h"

/*
 * The supervisor decides when its children stop, so that the log is complete; a signal meant for
 * the whole group or service is ignored. A new session has no terminal to type into.
 */
static int leave_terminal(void)
{
    static const int ignored[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE, SIGTSTP, SIGTTIN,
                                  SIGTTOU, SIGXFSZ, SIGUSR1, SIGUSR2, SIGCONT, SIGCHLD, SIGWINCH};
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    /* Standard error is usually open for reading too, and would give away what is typed. */
    int terminal = isatty(STDERR_FILENO) ? open("/proc/self/fd/2", O_WRONLY | O_NOCTTY) : -1;
    if (terminal >= 0 && (dup2(terminal, STDERR_FILENO) < 0 || close(terminal)))
        return cannot("reopen the terminal");
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 || close(null) ||
        setsid() < 0 || chdir("/") || sigprocmask(SIG_SETMASK, &none, NULL))
        return cannot("leave the terminal");
    return 0;
}

/* Capabilities are kept over the change; the next step says which remain. */
static int take_identity(const struct identity *to)
{
    if (to->change &&
        (prctl(PR_SET_KEEPCAPS, 1L, 0L, 0L, 0L) || setresgid(to->gid, to->gid, to->gid) ||
         setgroups(0, NULL) || setresuid(to->uid, to->uid, to->uid)))
        return cannot("change to user %u", to->uid);
    return 0;
}

/*
 * Shrinking the inheritable set shrinks the ambient set too. Root would get its capabilities back
 * from execve(), were it not for no_new_privs.
 */
int privilege_keep_only(uint64_t capabilities)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (capget(&header, sets))
        return cannot("read the capabilities");
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        uint32_t kept = (uint32_t)(capabilities >> (32 * i));
        sets[i].effective = sets[i].permitted &= kept;
        sets[i].inheritable &= kept;
    }
    if (capset(&header, sets) || prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L))
        return cannot("drop capabilities");
    return 0;
}

/* A process that is not dumpable leaves no core, and its own user cannot look inside it. */
static int confine(enum role role, const struct identity *identity)
{
    static const uint64_t kept[ROLE_COUNT] = {
        [ROLE_MARKER] = CAPABILITY(CAP_NET_ADMIN),
        [ROLE_GATE_MARKER] = CAPABILITY(CAP_NET_ADMIN) | CAPABILITY(CAP_SYS_ADMIN),
    };
    if (take_identity(identity) || privilege_keep_only(kept[role]))
        return -EPERM;
    return prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) ? cannot("forbid core dumps") : 0;
}

int privilege_filter(enum role role)
{
    errno = -syscalls_restrict(role);
    return errno ? cannot("restrict system calls") : 0;
}

int privilege_confine(const struct spawn *spawn)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (leave_terminal() || confine(spawn->role, &spawn->identity))
        return -EPERM;
    /* Only now, since a change of identity would clear it. */
    if (prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) || getppid() != spawn->parent)
        return -ESRCH;
    return 0;
}

int privilege_drop(const struct spawn *spawn)
{
    int error = privilege_confine(spawn);
    return error ? error : privilege_filter(spawn->role);
}

int privilege_drop_standalone(const struct identity *identity)
{
    return confine(ROLE_WORKER, identity) ? -EPERM : privilege_filter(ROLE_WORKER);
}

/* Whoever made a user namespace may enter it, and then the network namespace that it owns. */
int privilege_join_network(int inside)
{
    int network = ioctl(inside, SIOCGSKNS);
    int owner = network < 0 ? -1 : ioctl(network, NS_GET_USERNS);
    if (owner < 0 || setns(owner, CLONE_NEWUSER) || setns(network, CLONE_NEWNET))
        return cannot("join the sandbox's network");
    close(owner);
    close(network);
    close(inside);
    return 0;
}

/*
 * The next two borrow a user as their effective one. The real and the saved user stay, so that user
 * can neither signal nor trace this process meanwhile. Each change may make it dumpable again.
 */
static void take_back(uid_t uid, gid_t gid)
{
    if (seteuid(uid) || setegid(gid) || prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L))
        abort();
}

int privilege_can_become(const struct identity *identity)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    /* Where groups may be set at all, a size past the limit is the only fault left to report. */
    bool able = setegid(identity->gid) == 0 && setgroups(INT32_MAX, &gid) && errno == EINVAL &&
                seteuid(identity->uid) == 0;
    int error = able ? 0 : -errno;
    take_back(uid, gid);
    return error;
}

bool privilege_kill(pid_t pid, uid_t uid)
{
    if (kill(pid, SIGKILL) == 0)
        return true;
    uid_t own = geteuid();
    bool killed = seteuid(uid) == 0 && kill(pid, SIGKILL) == 0;
    take_back(own, getegid());
    return killed;
}
