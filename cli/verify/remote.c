#include "cli/verify/remote.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "base/macros.h"
#include "base/text.h"

/* What the way into the sandbox may add to any step. */
enum {
    CHANNEL_PATIENCE_MS = 20000
};

uint64_t remote_now_ms(void)
{
    return uv_hrtime() / 1000000;
}

/* The mark keeps a line from passing for one of the report's. */
bool remote_relay_errors(struct remote *remote)
{
    char block[4 * KIB];
    ssize_t size = read(remote->errors, block, sizeof block);
    if (size == 0) {
        close(remote->errors);
        remote->errors = -1;
    }
    struct buf text = {0};
    for (ssize_t i = 0; i < size; i++) {
        buf_append_text(&text, remote->mid_line ? "" : "| ");
        remote->mid_line = block[i] != '\n';
        if (remote->mid_line)
            text_escape(&text, &block[i], 1);
        else
            buf_append_text(&text, "\n");
    }
    (void)fputs(buf_text(&text), stderr);
    buf_free(&text);
    return size > 0;
}

static int await(struct remote *remote, int fd, short events, uint64_t deadline_ms)
{
    for (;;) {
        uint64_t now_ms = remote_now_ms();
        int wait_ms = now_ms < deadline_ms ? (int)(deadline_ms - now_ms) : 0;
        struct pollfd fds[] = {{.fd = fd, .events = events},
                               {.fd = remote->errors, .events = POLLIN}};
        int ready = poll(fds, COUNT_OF(fds), wait_ms);
        if (fds[1].revents)
            remote_relay_errors(remote);
        if (fds[0].revents)
            return 0;
        if (ready <= 0 || wait_ms == 0)
            return -ETIMEDOUT;
    }
}

int remote_put(struct remote *remote, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        if (await(remote, remote->to, POLLOUT, remote_now_ms() + CHANNEL_PATIENCE_MS) < 0)
            return -ETIMEDOUT;
        ssize_t count = write(remote->to, (const char *)data + done, size - done);
        if (count < 0 && errno != EAGAIN)
            return -errno;
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

int remote_get(struct remote *remote, void *data, size_t size, uint64_t deadline_ms)
{
    for (size_t done = 0; done < size;) {
        if (await(remote, remote->from, POLLIN, deadline_ms) < 0)
            return -ETIMEDOUT;
        ssize_t count = read(remote->from, (char *)data + done, size - done);
        if (count <= 0)
            return -EPIPE;
        done += (size_t)count;
    }
    return 0;
}

static bool transfer(struct remote *remote, const struct probe_request *request, const void *data,
                     struct probe_reply *reply, struct buf *out)
{
    uint64_t deadline_ms = remote_now_ms() + request->timeout_ms + CHANNEL_PATIENCE_MS;
    if (remote_put(remote, request, sizeof *request) < 0 ||
        remote_put(remote, data, request->size) < 0 ||
        remote_get(remote, reply, sizeof *reply, deadline_ms) < 0 || reply->result < -EHWPOISON)
        return false;
    if (reply->size == 0)
        return true;
    uint8_t *room = out && reply->size <= PROBE_BYTES_MAX ? buf_reserve(out, reply->size) : NULL;
    if (!room || remote_get(remote, room, reply->size, deadline_ms) < 0)
        return false;
    buf_commit(out, reply->size);
    return true;
}

static int call(struct remote *remote, struct probe_request request, const void *data,
                struct buf *out)
{
    struct probe_reply reply = {0};
    remote->broken = remote->broken || !transfer(remote, &request, data, &reply, out) ||
                     (reply.result > 0 && request.op != PROBE_CONNECT);
    return remote->broken ? -ENOLINK : reply.result;
}

static struct probe_request for_path(enum probe_op op, const char *path)
{
    return (struct probe_request){.op = op, .size = (uint32_t)strnlen(path, PROBE_BYTES_MAX)};
}

static int call_for_struct(struct remote *remote, struct probe_request request, const void *data,
                           void *result, size_t size)
{
    struct buf out = {0};
    int error = call(remote, request, data, &out);
    if (error == 0 && buf_size(&out) != size) {
        remote->broken = true;
        error = -ENOLINK;
    }
    if (error == 0)
        memcpy(result, buf_data(&out), size);
    buf_free(&out);
    return error;
}

int remote_identity(struct remote *remote, struct probe_identity *identity)
{
    return call_for_struct(remote, (struct probe_request){.op = PROBE_IDENTITY}, "", identity,
                           sizeof *identity);
}

int remote_stat(struct remote *remote, const char *path, struct probe_stat *status)
{
    return call_for_struct(remote, for_path(PROBE_STAT, path), path, status, sizeof *status);
}

int remote_environment(struct remote *remote, struct buf *out)
{
    return call(remote, (struct probe_request){.op = PROBE_ENVIRONMENT}, "", out);
}

int remote_list(struct remote *remote, const char *path, struct buf *out)
{
    return call(remote, for_path(PROBE_LIST, path), path, out);
}

int remote_read(struct remote *remote, const char *path, size_t limit, struct buf *out)
{
    struct probe_request request = for_path(PROBE_READ, path);
    request.number = (uint32_t)limit;
    return call(remote, request, path, out);
}

const char *remote_next(const struct buf *strings, const char *previous)
{
    const char *start = (const char *)buf_data(strings), *end = start + buf_size(strings);
    const char *next = previous ? previous + strlen(previous) + 1 : start;
    return memchr(next, '\0', (size_t)(end - next)) ? next : NULL;
}

int remote_connect(struct remote *remote, int type, const struct endpoint *to)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(to, &address);
    return call(remote,
                (struct probe_request){PROBE_CONNECT, (uint32_t)type, remote->timeout_ms, size},
                &address, NULL);
}

int remote_send(struct remote *remote, int socket, const void *data, size_t size)
{
    struct probe_request request = {PROBE_SEND, (uint32_t)socket, remote->timeout_ms,
                                    (uint32_t)size};
    return call(remote, request, data, NULL);
}

int remote_receive(struct remote *remote, int socket, uint32_t timeout_ms, struct buf *out)
{
    buf_clear(out);
    return call(remote, (struct probe_request){PROBE_RECEIVE, (uint32_t)socket, timeout_ms, 0}, "",
                out);
}

bool remote_is_unrouted(int error)
{
    return error == -ENETUNREACH || error == -EAFNOSUPPORT || error == -EADDRNOTAVAIL;
}

bool remote_is_barrier(int error)
{
    static const int barriers[] = {ECONNREFUSED, ECONNRESET, EPIPE, ETIMEDOUT, EHOSTUNREACH,
                                   ENETDOWN,     EACCES,     EPERM, EINVAL /* a blackhole route */};
    for (size_t i = 0; i < COUNT_OF(barriers); i++) {
        if (error == -barriers[i])
            return true;
    }
    return remote_is_unrouted(error);
}

bool remote_refused_by(const struct buf *received, const struct endpoint *target)
{
    union socket_address address = {0};
    struct endpoint sender;
    memcpy(&address, buf_data(received),
           buf_size(received) < sizeof address ? buf_size(received) : sizeof address);
    return endpoint_from_socket(&sender, &address) < 0 || addr_equal(&sender.addr, &target->addr);
}

void remote_close(struct remote *remote, int socket)
{
    if (socket >= 0)
        call(remote, (struct probe_request){.op = PROBE_CLOSE, .number = (uint32_t)socket}, "",
             NULL);
}
