#include "ipc/channel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "base/text.h"
#include "sys/fdpass.h"

#define MAX_BODY_BYTES (1 * MIB)
#define MAX_PAYLOAD_BYTES (64 * MIB)

/* The descriptors travel with this; the body and the payload follow it. */
struct header {
    uint32_t body_size, payload_size;
};

struct transfer {
    int fd;
    int64_t deadline_ms;
};

static int64_t now_ms(void)
{
    return (int64_t)(uv_hrtime() / 1000000);
}

static int await(const struct transfer *transfer, short event)
{
    int64_t left_ms = transfer->deadline_ms - now_ms();
    struct pollfd wanted = {.fd = transfer->fd, .events = event};
    int ready = poll(&wanted, 1, left_ms > 0 ? (int)left_ms : 0);
    if (ready < 0)
        return errno == EINTR ? 0 : -errno;
    return ready ? 0 : -ETIMEDOUT;
}

static int send_all(const struct transfer *transfer, const struct buf *bytes,
                    const struct message *message)
{
    size_t done = 0;
    while (done < buf_size(bytes)) {
        ssize_t sent = fdpass_send(transfer->fd, buf_data(bytes) + done, buf_size(bytes) - done,
                                   message->fds, done ? 0 : message->fd_count);
        if (sent == -EAGAIN)
            sent = await(transfer, POLLOUT);
        if (sent < 0)
            return (int)sent;
        done += (size_t)sent;
    }
    return 0;
}

int channel_send(int fd, const struct message *message, int timeout_ms)
{
    char *body = message->body ? json_dumps(message->body, JSON_COMPACT) : NULL;
    if (!body)
        return -ENOMEM;
    struct header header = {(uint32_t)strlen(body), (uint32_t)buf_size(&message->payload)};
    struct buf bytes = {.secret = message->payload.secret};
    buf_append(&bytes, &header, sizeof header);
    buf_append_text(&bytes, body);
    buf_append(&bytes, buf_data(&message->payload), buf_size(&message->payload));
    free(body);

    struct transfer transfer = {fd, now_ms() + timeout_ms};
    bool failed = bytes.failed || message->payload.failed;
    int error = failed ? -ENOMEM : send_all(&transfer, &bytes, message);
    buf_free(&bytes);
    return error;
}

static int receive_all(const struct transfer *transfer, void *data, size_t size,
                       struct message *message)
{
    size_t done = 0;
    while (done < size) {
        size_t fd_count = MESSAGE_MAX_FDS - message->fd_count;
        ssize_t got = fdpass_receive(transfer->fd, (uint8_t *)data + done, size - done,
                                     message->fds + message->fd_count, &fd_count);
        message->fd_count += fd_count;
        if (got == 0 || got == -ECONNRESET)
            return -EPIPE;
        if (got == -EAGAIN)
            got = await(transfer, POLLIN);
        if (got < 0)
            return (int)got;
        done += (size_t)got;
    }
    return 0;
}

static int receive(const struct transfer *transfer, struct message *message)
{
    struct header header = {0};
    int error = receive_all(transfer, &header, sizeof header, message);
    if (error)
        return error;
    if (!header.body_size || header.body_size > MAX_BODY_BYTES ||
        header.payload_size > MAX_PAYLOAD_BYTES)
        return -EMSGSIZE;

    size_t size = (size_t)header.body_size + header.payload_size;
    uint8_t *bytes = buf_reserve(&message->payload, size);
    if (!bytes)
        return -ENOMEM;
    error = receive_all(transfer, bytes, size, message);
    if (error)
        return error;
    message->body = json_loadb((const char *)bytes, header.body_size, 0, NULL);
    buf_commit(&message->payload, size);
    buf_consume(&message->payload, header.body_size);
    return json_is_object(message->body) ? 0 : -EBADMSG;
}

int channel_receive(int fd, struct message *message, int timeout_ms)
{
    *message = (struct message){.payload = BUF_SECRET};
    struct transfer transfer = {fd, now_ms() + timeout_ms};
    int error = receive(&transfer, message);
    if (error)
        message_free(message);
    return error;
}

void message_free(struct message *message)
{
    json_decref(message->body);
    buf_free(&message->payload);
    for (size_t i = 0; i < message->fd_count; i++)
        close(message->fds[i]);
    *message = (struct message){0};
}

const char *message_text(const struct message *message, const char *key)
{
    const char *text = json_string_value(json_object_get(message->body, key));
    return text ? text : "";
}

json_int_t message_number(const struct message *message, const char *key)
{
    return json_integer_value(json_object_get(message->body, key));
}

json_t *message_string(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    struct buf escaped = {0};
    text_escape(&escaped, text, strlen(text));
    string = json_string(buf_text(&escaped));
    buf_free(&escaped);
    return string;
}
