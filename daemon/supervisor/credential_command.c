#include "supervisor/credential_command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sys/loop.h"
#include "sys/privilege.h"

enum {
    TIMEOUT_MS = 15000,
    READ_BYTES = 4096,
    EXIT_NOT_STARTED = 127,
};

static _Noreturn void execute(char *const *argv, char **variables, int output)
{
    for (int number = 1; number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    int null = open("/dev/null", O_RDWR);
    environ = variables;
    if (setsid() > 0 && dup2(output, STDOUT_FILENO) >= 0 && dup2(null, STDIN_FILENO) >= 0 &&
        dup2(null, STDERR_FILENO) >= 0 &&
        syscall(__NR_close_range, STDERR_FILENO + 1, ~0U, 0) == 0 && chdir("/") == 0 &&
        privilege_keep_only(0) == 0 && prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) == 0 &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execvp(argv[0], argv);
    _exit(EXIT_NOT_STARTED);
}

int credential_command_start(struct credential_command *command, char *const *argv,
                             char **variables)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -errno;
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fcntl(ends[0], F_SETFL, O_NONBLOCK) ? -1 : fork();
    if (pid == 0)
        execute(argv, variables, ends[1]);
    int error = pid < 0 ? -errno : 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    if (error)
        close(ends[0]);
    else
        *command = (struct credential_command){pid, ends[0], loop_awake_ms(), BUF_SECRET};
    return error;
}

/* A command that succeeded may leave a daemon behind, such as a keyring's agent. */
static void end(struct credential_command *command, bool kills)
{
    if (kills) {
        kill(-command->pid, SIGKILL);
        kill(command->pid, SIGKILL);
    }
    RETRY_ON_EINTR(waitpid(command->pid, NULL, 0));
    close(command->fd);
    command->pid = 0;
}

bool credential_command_poll(struct credential_command *command, size_t max_bytes,
                             const char **fault)
{
    siginfo_t child = {0};
    waitid(P_PID, (id_t)command->pid, &child, WEXITED | WNOHANG | WNOWAIT);
    struct buf *output = &command->output;
    ssize_t size;
    for (uint8_t *room; buf_size(output) <= max_bytes && (room = buf_reserve(output, READ_BYTES)) &&
                        (size = read(command->fd, room, READ_BYTES)) > 0;)
        buf_commit(output, (size_t)size);

    if (output->failed || buf_size(output) > max_bytes)
        *fault = "printed too much";
    else if (!child.si_pid && loop_awake_ms() - command->started_ms < TIMEOUT_MS)
        return false;
    else if (!child.si_pid)
        *fault = "did not end within 15 s";
    else if (child.si_code == CLD_EXITED && child.si_status == EXIT_NOT_STARTED)
        *fault = "was not found, or could not be started";
    else
        *fault = child.si_code == CLD_EXITED && child.si_status == 0 ? NULL : "failed";
    end(command, *fault != NULL);
    return true;
}

void credential_command_stop(struct credential_command *command)
{
    if (command->pid)
        end(command, true);
    buf_free(&command->output);
}
