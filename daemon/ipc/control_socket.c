#include "ipc/control_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/net_tstamp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "base/random.h"
#include "sys/sockets.h"
#include "sys/state_dir.h"

#define BEACON_PREFIX "postern/"

static int open_address(const struct sockaddr_un *address, socklen_t size, bool server)
{
    const struct sockaddr *name = (const struct sockaddr *)address;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    /* bind() gives the file the socket's own mode. */
    if (server ? fchmod(fd, 0600) == 0 && bind(fd, name, size) == 0 && listen(fd, SOMAXCONN) == 0
               : connect(fd, name, size) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

/* Goes through the directory's descriptor, since its path may be too long for sun_path. */
static int open_socket(int dir_fd, bool server)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" STATE_CONTROL_NAME,
             dir_fd);
    return open_address(&address, sizeof address, server);
}

static int open_beacon(const char *name, bool server)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = strnlen(name, BEACON_NAME_SIZE);
    memcpy(address.sun_path + 1, name, size);
    return open_address(&address, (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size),
                        server);
}

/* Nobody can take a random name first. */
int beacon_listen(void)
{
    char name[BEACON_NAME_SIZE];
    snprintf(name, sizeof name, BEACON_PREFIX "%08x%08x", random_u32(), random_u32());
    return open_beacon(name, true);
}

int beacon_connect(const char *name)
{
    return strncmp(name, BEACON_PREFIX, strlen(BEACON_PREFIX)) ? -ESRCH : open_beacon(name, false);
}

struct ucred control_peer(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    (void)getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

bool control_same_network(int one, int other)
{
    uint64_t cookies[2] = {0};
    socklen_t size = sizeof *cookies;
    return getsockopt(one, SOL_SOCKET, SO_NETNS_COOKIE, &cookies[0], &size) == 0 &&
           getsockopt(other, SOL_SOCKET, SO_NETNS_COOKIE, &cookies[1], &size) == 0 &&
           cookies[0] == cookies[1];
}

int control_listen(int dir_fd)
{
    struct stat status;
    if (fstatat(dir_fd, STATE_CONTROL_NAME, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISSOCK(status.st_mode))
        unlinkat(dir_fd, STATE_CONTROL_NAME, 0);
    return open_socket(dir_fd, true);
}

int control_accept(int listener, struct ucred *peer)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return -errno;
    *peer = control_peer(fd);
    if (peer->uid == 0 || peer->uid == geteuid())
        return fd;
    close(fd);
    return -EACCES;
}

int control_connect(int at_fd, const char *dir)
{
    int dir_fd = openat(at_fd, dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return errno == ENOENT ? -ESRCH : -errno;
    int fd = open_socket(dir_fd, false);
    close(dir_fd);
    return fd == -ENOENT || fd == -ECONNREFUSED ? -ESRCH : fd;
}

bool control_has_peer(int fd, struct ucred peer)
{
    struct ucred own = control_peer(fd);
    return own.pid == peer.pid && own.uid == peer.uid;
}

int cap_check_open(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    close(ends[1]);
    return ends[0];
}

/* SO_TXTIME with CLOCK_TAI takes NET_ADMIN on any socket. NET_RAW would be enough for SO_MARK. */
int cap_check_answer(int fd)
{
    struct sock_txtime option = {.clockid = CLOCK_TAI};
    return setsockopt(fd, SOL_SOCKET, SO_TXTIME, &option, sizeof option) < 0 ? -errno : 0;
}

bool cap_check_passed(int fd)
{
    struct sock_txtime option = {0};
    socklen_t size = sizeof option;
    return getsockopt(fd, SOL_SOCKET, SO_TXTIME, &option, &size) == 0 &&
           option.clockid == CLOCK_TAI;
}
