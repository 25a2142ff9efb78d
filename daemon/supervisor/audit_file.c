#include "supervisor/audit_file.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "sys/log.h"
#include "sys/state_dir.h"

#define LOG_FLAGS (O_RDWR | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC)

/* With its block allocated now, a full disk cannot turn the worker's store into SIGBUS. */
static int open_head(struct audit_file *log, int state_dir_fd)
{
    *log = (struct audit_file){.fd = -1};
    log->head_fd =
        openat(state_dir_fd, STATE_HEAD_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (log->head_fd < 0 || (errno = posix_fallocate(log->head_fd, 0, sizeof *log->chain)) ||
        (log->chain = mmap(NULL, sizeof *log->chain, PROT_READ | PROT_WRITE, MAP_SHARED,
                           log->head_fd, 0)) == MAP_FAILED)
        return cannot("keep the log's head in the state directory");
    return 0;
}

/* The XDG Base Directory Specification has a relative path in the variable ignored. */
void audit_file_runs_dir(struct buf *path)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (state && state[0] == '/') {
        buf_printf(path, "%s/postern", state);
        return;
    }
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(geteuid());
        if (!user)
            return;
        home = user->pw_dir;
    }
    buf_printf(path, "%s/.local/state/postern", home);
}

static int open_path(struct audit_file *log, const char *path)
{
    log->fd = open(path, LOG_FLAGS, 0600);
    if (log->fd < 0)
        return cannot("open the audit log %s", path);
    log->path = realpath(path, NULL);
    return !log->path && errno == ENOMEM ? -ENOMEM : 0;
}

static int open_default(struct audit_file *log, struct buf *path)
{
    int error = buf_size(path) ? directory_make(buf_text(path)) : -ENOENT;
    if (error) {
        log_msg("cannot make the audit log's directory %s: %s; set XDG_STATE_HOME or use --audit",
                buf_text(path), strerror(-error));
        return error;
    }
    char stamp[32];
    struct tm utc;
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &utc));
    struct buf file = {0};
    buf_printf(&file, "%s/run-%s-%d.jsonl", buf_text(path), stamp, getpid());
    error = open_path(log, buf_text(&file));
    buf_free(&file);
    return error;
}

int audit_file_open_for_run(struct audit_file *log, const char *path, int state_dir_fd)
{
    if (open_head(log, state_dir_fd))
        return -EIO;
    struct buf dir = {0};
    audit_file_runs_dir(&dir);
    int error = path ? open_path(log, path) : open_default(log, &dir);
    /* Made even when unused, so that the command cannot see the logs of later runs. */
    if (path && buf_size(&dir))
        directory_make(buf_text(&dir));
    log->logs_dir = realpath(buf_text(&dir), NULL);
    buf_free(&dir);
    return error;
}

int audit_file_open(struct audit_file *log, const char *path, int state_dir_fd)
{
    if (open_head(log, state_dir_fd))
        return -EIO;
    if (path)
        return open_path(log, path);
    log->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    /* It may be a file, which the worker must only be able to add to. */
    if (log->fd < 0 || fcntl(log->fd, F_SETFL, fcntl(log->fd, F_GETFL) | O_APPEND))
        return cannot("log to standard output");
    return 0;
}

void audit_file_share(struct audit_file *log, bool is_inherited)
{
    struct stat status = {0};
    (void)fstat(log->fd, &status);
    if (!is_inherited)
        log->chain->writer = 0;
    if (!is_inherited || log->chain->inode != status.st_ino)
        log->chain->size = -1;
    log->chain->inode = status.st_ino;
}

void audit_file_forget_writer(struct audit_file *log, pid_t pid)
{
    atomic_compare_exchange_strong(&log->chain->writer, &(int32_t){pid}, 0);
}

bool audit_file_follow(struct audit_file *log)
{
    struct stat open_file, named;
    if (fstat(log->fd, &open_file) < 0 || !S_ISREG(open_file.st_mode) ||
        (stat(log->path, &named) == 0 && named.st_dev == open_file.st_dev &&
         named.st_ino == open_file.st_ino))
        return false;
    int fd = open(log->path, LOG_FLAGS | O_NOFOLLOW, 0600);
    if (fd < 0)
        return false;
    close(log->fd);
    log->fd = fd;
    audit_file_share(log, true);
    return true;
}

void audit_file_close(struct audit_file *log)
{
    if (log->head_fd <= 0)
        return;
    close(log->head_fd);
    if (log->fd >= 0)
        close(log->fd);
}
