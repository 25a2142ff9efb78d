#include "sys/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/udp.h>
#include <unistd.h>

#include "sys/fdpass.h"
#include "sys/loopback.h"
#include "sys/rtnetlink.h"
#include "sys/sockets.h"
#include "wire/addr.h"
#include "wire/mark.h"

enum {
    PORT_ATTEMPTS = 64,
};

/* Returns a socket on the interface, or else on loopback. A zero `*port` is the kernel's choice. */
static int open_one(int family, int type, uint32_t ifindex, uint16_t *port)
{
    /* The rules mark the UDP that they send here. Anyone else would get this sandbox's policy. */
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_MARK),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, NFT_WORKER_MARK, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog only_marked = {COUNT_OF(code), code};
    struct endpoint local = {
        ifindex ? (struct addr){.family = (uint16_t)family} : loopback_address(family), *port};
    int fd = socket_listen(
        &local, (struct listen_options){.type = type,
                                        .tuned = type == SOCK_STREAM,
                                        .ifindex = ifindex,
                                        .filter = type == SOCK_DGRAM ? &only_marked : NULL});
    *port = local.port;
    return fd;
}

/*
 * One rule redirects both families, so they share a port: `*port`, or for zero a free one. Returns
 * how many sockets it opened.
 */
static int open_families(int fds[2], int type, uint32_t ifindex, uint16_t *port)
{
    uint16_t wanted = *port;
    for (int attempt = 0; attempt < PORT_ATTEMPTS; attempt++) {
        *port = wanted;
        fds[0] = open_one(AF_INET, type, ifindex, port);
        if (fds[0] < 0)
            return fds[0];
        int fd = open_one(AF_INET6, type, ifindex, port);
        fds[1] = fd < 0 ? -1 : fd;
        if (fd >= 0)
            return 2;
        if (fd == -EAFNOSUPPORT || fd == -EADDRNOTAVAIL)
            return 1;
        close(fds[0]);
        if (fd != -EADDRINUSE)
            return fd;
    }
    return -EADDRINUSE;
}

int listeners_open_guest(struct listeners *listeners, uint32_t ifindex, uint16_t port)
{
    *listeners = (struct listeners){.tcp_port = port, .udp_port = port};
    int tcp_count = open_families(listeners->tcp, SOCK_STREAM, ifindex, &listeners->tcp_port);
    if (tcp_count < 0)
        return tcp_count;
    int udp_count = open_families(listeners->udp, SOCK_DGRAM, ifindex, &listeners->udp_port);
    if (udp_count != tcp_count) {
        fdpass_close(listeners->tcp, (size_t)tcp_count);
        fdpass_close(listeners->udp, udp_count < 0 ? 0 : (size_t)udp_count);
        return udp_count < 0 ? udp_count : -EADDRNOTAVAIL;
    }
    listeners->count = (size_t)tcp_count;
    return 0;
}

int listeners_open(struct listeners *listeners)
{
    return listeners_open_guest(listeners, 0, 0);
}

/* Lets a socket take what is sent to any address, and send from any. */
static int make_transparent(int fd, bool v4)
{
    return socket_set(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TRANSPARENT : IPV6_TRANSPARENT,
                      1);
}

/* Readies a listener for redirected flows. It also sends their replies. */
static int open_redirect_reply(int listener, bool v4)
{
    (void)v4;
    if (socket_set(listener, SOL_SOCKET, SO_RCVMARK, 1) < 0)
        return -errno;
    int fd = fcntl(listener, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

/* Readies a listener for TPROXY, and returns its raw socket, which only sends. */
static int open_raw_reply(int listener, bool v4)
{
    struct sock_filter nothing = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog program = {1, &nothing};
    if (make_transparent(listener, v4) < 0)
        return -errno;
    int fd = socket(v4 ? AF_INET : AF_INET6, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_UDP);
    if (fd < 0)
        return -errno;
    if (make_transparent(fd, v4) == 0 && socket_set(fd, SOL_SOCKET, SO_MARK, NFT_REPLY_MARK) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0 &&
        (v4 || socket_set(fd, IPPROTO_IPV6, IPV6_CHECKSUM, offsetof(struct udphdr, uh_sum)) == 0))
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

static int ask_for_destinations(int fd, bool v4)
{
    return socket_set(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6,
                      v4 ? IP_RECVORIGDSTADDR : IPV6_RECVORIGDSTADDR, 1);
}

static int open_relay(struct listeners *listeners, uint32_t ifindex, uint16_t port,
                      int (*open_reply)(int listener, bool v4))
{
    int udp[2] = {-1, -1}, replies[2] = {-1, -1};
    int count = open_families(udp, SOCK_DGRAM, ifindex, &port);
    int error = count < 0 ? count : (size_t)count == listeners->count ? 0 : -EADDRNOTAVAIL;
    for (size_t i = 0; !error && i < listeners->count; i++) {
        replies[i] = ask_for_destinations(udp[i], i == 0) < 0 ? -errno : open_reply(udp[i], i == 0);
        listeners->relay[2 * i] = udp[i];
        listeners->relay[2 * i + 1] = replies[i];
        error = replies[i] < 0 ? replies[i] : 0;
    }
    if (error) {
        fdpass_close(udp, count < 0 ? 0 : (size_t)count);
        fdpass_close(replies, 1);
        return error;
    }
    listeners->relay_port = port;
    return 0;
}

int listeners_open_relay(struct listeners *listeners)
{
    return open_relay(listeners, LOOPBACK_INDEX, 0, open_raw_reply);
}

int listeners_open_redirect(struct listeners *listeners, uint32_t ifindex, uint16_t port)
{
    return open_relay(listeners, ifindex, port, open_redirect_reply);
}

size_t listeners_relay_count(const struct listeners *listeners)
{
    return listeners->relay_port ? 2 * listeners->count : 0;
}

void listeners_close(struct listeners *listeners)
{
    fdpass_close(listeners->relay, listeners_relay_count(listeners));
    fdpass_close(listeners->tcp, listeners->count);
    fdpass_close(listeners->udp, listeners->count);
    listeners->count = listeners->relay_port = 0;
}
