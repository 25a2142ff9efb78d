/* The daemon's socket calls, which the linker sends here. None reaches the kernel. */
#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

#include "sys/egress.h"
#include "tests/fuzz/session.h"

/* Above any real descriptor, so that a call which is not wrapped fails. */
enum {
    FIRST_FD = 1 << 30
};

__typeof__(close) __wrap_close, __real_close;
__typeof__(getsockopt) __wrap_getsockopt;
__typeof__(setsockopt) __wrap_setsockopt;
__typeof__(shutdown) __wrap_shutdown;
__typeof__(recv) __wrap_recv;
__typeof__(send) __wrap_send;
int __wrap_connect(int fd, const union socket_address *address, socklen_t size);
int __wrap_bind(int fd, const union socket_address *address, socklen_t size);

struct world world;

int link_open(void)
{
    if (world.link_count == LINKS_MAX)
        return -EMFILE;
    world.links[world.link_count] = (struct link){.open = true, .room = SIZE_MAX};
    return FIRST_FD + (int)world.link_count++;
}

struct link *link_of(int fd)
{
    if (fd < FIRST_FD)
        return NULL;
    assert(world.links[fd - FIRST_FD].open);
    return &world.links[fd - FIRST_FD];
}

void link_act(struct link *link, int letter, struct reader argument)
{
    link->connected = link->changed = true;
    if (letter == 's' && !link->ended && !link->error)
        buf_append(&link->said, argument.data, argument.size);
    else if (letter == 'e')
        link->ended = true;
    else if (letter == 'x')
        link->error = ECONNRESET;
    else if (letter == 'w')
        link->room = argument.size ? (size_t)argument.data[0] * argument.data[0] : SIZE_MAX;
}

void links_free(void)
{
    for (struct link *link = world.links; link < world.links + world.link_count; link++) {
        assert(!link->open);
        buf_free(&link->said);
        buf_free(&link->heard);
    }
}

static int fail(int error)
{
    errno = error;
    return -1;
}

int egress_socket(struct egress *from, int family, int type)
{
    (void)from;
    assert(family == AF_INET);
    int fd = link_open();
    if (fd >= 0)
        link_of(fd)->is_datagram = type == SOCK_DGRAM;
    return fd;
}

int __wrap_connect(int fd, const union socket_address *address, socklen_t size)
{
    assert(size == sizeof address->v4 && address->v4.sin_port == htons(world.port));
    struct link *link = link_of(fd);
    link->site = ntohl(address->v4.sin_addr.s_addr) & UINT8_MAX;
    assert(link->site != SITE_OTHER && (link->site != SITE_ASK || world.approved > 0));
    link->connected = world.dial == OUTCOME_GOOD;
    link->error = world.dial == OUTCOME_FAILED ? ECONNREFUSED : 0;
    return fail(EINPROGRESS);
}

int __wrap_bind(int fd, const union socket_address *address, socklen_t size)
{
    assert(size == sizeof address->v4);
    return link_of(fd) ? 0 : fail(ENOTSOCK);
}

int __wrap_close(int fd)
{
    struct link *link = link_of(fd);
    if (!link)
        return __real_close(fd);
    link->open = false;
    link->watch = NULL;
    return 0;
}

int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    if (level != SOL_SOCKET || name != SO_ERROR)
        return fail(ENOPROTOOPT);
    assert(*size == sizeof(int));
    *(int *)value = link_of(fd)->error;
    return 0;
}

int __wrap_setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
    if (link_of(fd) && level == SOL_SOCKET && name == SO_LINGER && size == sizeof(struct linger))
        link_of(fd)->closes_gently = !((const struct linger *)value)->l_onoff;
    return link_of(fd) ? 0 : fail(ENOTSOCK);
}

int __wrap_shutdown(int fd, int how)
{
    assert(how == SHUT_WR);
    link_of(fd)->shut = true;
    return 0;
}

ssize_t __wrap_recv(int fd, void *data, size_t capacity, int flags)
{
    assert(flags == 0);
    struct link *link = link_of(fd);
    size_t size = MIN(capacity, buf_size(&link->said) - link->read_size);
    if (size == 0)
        return link->error ? fail(link->error) : link->ended ? 0 : fail(EAGAIN);
    memcpy(data, buf_data(&link->said) + link->read_size, size);
    link->read_size += size;
    return (ssize_t)size;
}

ssize_t __wrap_send(int fd, const void *data, size_t size, int flags)
{
    struct link *link = link_of(fd);
    assert(flags == MSG_NOSIGNAL || link->is_datagram);
    if (link->error || link->shut)
        return fail(EPIPE);
    link->blocked = size > link->room;
    size = MIN(size, link->room);
    link->room -= size;

    bool in_daemon = world.in_daemon;
    world.in_daemon = false;
    buf_append(&link->heard, data, link == world.links && !world.hears_all ? 0 : size);
    world.in_daemon = in_daemon;
    return size > 0 ? (ssize_t)size : fail(EAGAIN);
}
