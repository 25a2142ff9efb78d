/*
 * postern wait: ends once postern itself answers at its reserved address. The request may cross no
 * router, so it does not leave an unfiltered pod's node, and no postern further on can answer it.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/commands.h"
#include "pki/roots.h"
#include "pki/trust_dir.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/sockets.h"
#include "worker/dns/reserved.h"

enum {
    HTTP_PORT = 80,
    ATTEMPT_S = 2,
    PAUSE_MS = 250,
    RESPONSE_MAX_BYTES = 64 * 1024,
};

static int fetch(int family, const char *path, struct buf *response)
{
    union socket_address address;
    socklen_t size =
        endpoint_to_socket(&(struct endpoint){reserved_internal(family), HTTP_PORT}, &address);
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    struct timeval patience = {.tv_sec = ATTEMPT_S};
    bool sent =
        socket_set(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                   family == AF_INET ? IP_TTL : IPV6_UNICAST_HOPS, 1) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0 &&
        connect(fd, &address.any, size) == 0 &&
        dprintf(fd, "GET %s HTTP/1.1\r\nHost: " INTERNAL_HOST "\r\nConnection: close\r\n\r\n",
                path) > 0;
    buf_clear(response);
    int error = sent ? file_read_to_end(fd, RESPONSE_MAX_BYTES, response) : -errno;
    close(fd);
    return error;
}

/* Leaves the CA's certificate in `response`, or postern's greeting if it has none. */
static bool is_filtered(struct buf *response)
{
    static const int families[] = {AF_INET, AF_INET6};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (fetch(families[i], "/", response) == 0 && strstr(buf_text(response), INTERNAL_GREETING))
            return fetch(families[i], INTERNAL_CA_PATH, response) == 0;
    return false;
}

static int write_trust_dir(const char *path, const struct buf *response)
{
    struct buf pem = {0}, cause = {0};
    struct bundle roots = {0};
    (void)roots_read(&pem, &cause); /* it can do without them */
    bundle_add_pem(&roots, &pem);
    int error = trust_dir_write(path, response, &roots);
    buf_free(&roots.entries);
    buf_free(&pem);
    buf_free(&cause);
    return error;
}

/* The first process of a container gets only the signals that it handles. */
static void on_stop(int number)
{
    (void)number;
    _exit(EXIT_FAILURE);
}

int command_wait(const struct options *options)
{
    signal(SIGTERM, on_stop);
    signal(SIGPIPE, SIG_IGN);
    struct buf response = {0};
    for (bool said = false; !is_filtered(&response); said = true) {
        if (!said)
            log_msg("waiting: postern does not filter this network, or is not running. A pod that "
                    "started without postern's CNI plugin needs a new sandbox container");
        uv_sleep(PAUSE_MS);
    }
    int error = options->trust_dir ? write_trust_dir(options->trust_dir, &response) : 0;
    buf_free(&response);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
