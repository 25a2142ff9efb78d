#include "ipc/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>

#include "sys/fdpass.h"

#define MAX_BODY_BYTES (1 * MIB)
#define MAX_PAYLOAD_BYTES (64 * MIB)

enum {
    MESSAGES_PER_TURN = 32
};

/* The descriptors travel with this; the body and the payload follow it. */
struct header {
    uint32_t body_size, payload_size;
};

struct frame {
    struct list link;
    struct message unsent; /* with header and body in its payload */
};

static int await(int fd, short event, int64_t deadline_ms)
{
    int64_t left_ms = deadline_ms - (int64_t)loop_awake_ms();
    int ready = left_ms > 0 ? poll(&(struct pollfd){fd, event, 0}, 1, (int)left_ms) : 0;
    if (ready < 0)
        return errno == EINTR ? 0 : -errno;
    return ready ? 0 : -ETIMEDOUT;
}

/* The caller frees `out`, whatever the result. */
static int encode(struct message *out, const struct message *message)
{
    *out = (struct message){.payload.secret = message->payload.secret};
    char *body = message->body ? json_dumps(message->body, JSON_COMPACT) : NULL;
    if (!body)
        return -ENOMEM;
    struct header header = {(uint32_t)strlen(body), (uint32_t)buf_size(&message->payload)};
    buf_append(&out->payload, &header, sizeof header);
    buf_append_text(&out->payload, body);
    buf_append(&out->payload, buf_data(&message->payload), buf_size(&message->payload));
    free(body);
    if (header.body_size > MAX_BODY_BYTES || header.payload_size > MAX_PAYLOAD_BYTES)
        return -EMSGSIZE;
    for (; out->fd_count < message->fd_count; out->fd_count++)
        if ((out->fds[out->fd_count] = fcntl(message->fds[out->fd_count], F_DUPFD_CLOEXEC, 0)) < 0)
            return -errno;
    return out->payload.failed || message->payload.failed ? -ENOMEM : 0;
}

static int write_encoded(int fd, struct message *unsent, int64_t deadline_ms)
{
    struct buf *bytes = &unsent->payload;
    while (buf_size(bytes)) {
        ssize_t sent =
            fdpass_send(fd, buf_data(bytes), buf_size(bytes), unsent->fds, unsent->fd_count);
        if (sent == -EAGAIN && (sent = await(fd, POLLOUT, deadline_ms)) == 0)
            continue;
        if (sent < 0)
            return (int)sent;
        buf_consume(bytes, (size_t)sent);
        fdpass_close(unsent->fds, unsent->fd_count);
        unsent->fd_count = 0;
    }
    return 0;
}

/* Never reads past `size`, so that the descriptors of the next message stay with it. */
static int fill(int fd, struct buf *part, size_t size, struct message *message)
{
    while (buf_size(part) < size) {
        size_t wanted = size - buf_size(part), fd_count = MESSAGE_MAX_FDS - message->fd_count;
        uint8_t *room = buf_reserve(part, wanted);
        if (!room)
            return -ENOMEM;
        ssize_t got = fdpass_receive(fd, room, wanted, message->fds + message->fd_count, &fd_count);
        message->fd_count += fd_count;
        if (got <= 0)
            return got == 0 || got == -ECONNRESET ? -EPIPE : (int)got;
        buf_commit(part, (size_t)got);
    }
    return 0;
}

/* After -EAGAIN, the next call goes on with `head` and `message` as they are. */
static int read_message(int fd, struct buf *head, struct message *message, size_t payload_max)
{
    struct header header;
    int error = fill(fd, head, sizeof header, message);
    if (error)
        return error;
    memcpy(&header, buf_data(head), sizeof header);
    if (!header.body_size || header.body_size > MAX_BODY_BYTES || header.payload_size > payload_max)
        return -EMSGSIZE;
    message->payload.secret = true;
    if ((error = fill(fd, head, sizeof header + header.body_size, message)) ||
        (error = fill(fd, &message->payload, header.payload_size, message)))
        return error;
    message->body =
        json_loadb((const char *)buf_data(head) + sizeof header, header.body_size, 0, NULL);
    buf_free(head);
    return json_is_object(message->body) ? 0 : -EBADMSG;
}

int channel_send(int fd, const struct message *message, int timeout_ms)
{
    struct message unsent;
    int error = encode(&unsent, message);
    if (!error)
        error = write_encoded(fd, &unsent, (int64_t)loop_awake_ms() + timeout_ms);
    message_free(&unsent);
    return error;
}

int channel_receive(int fd, struct message *message, int timeout_ms)
{
    *message = (struct message){0};
    struct buf head = {0};
    int64_t deadline_ms = (int64_t)loop_awake_ms() + timeout_ms;
    int error;
    do
        error = read_message(fd, &head, message, MAX_PAYLOAD_BYTES);
    while (error == -EAGAIN && (error = await(fd, POLLIN, deadline_ms)) == 0);
    buf_free(&head);
    if (error)
        message_free(message);
    return error;
}

static void on_turn(struct task *task)
{
    channel_pump(CONTAINER_OF(task, struct channel, turn));
}

static void on_ready(struct watch *watch)
{
    task_post(&CONTAINER_OF(watch, struct channel, watch)->turn, on_turn);
}

int channel_open(struct channel *channel, int fd)
{
    list_init(&channel->queue);
    return watch_start(&channel->watch, fd, on_ready);
}

static void frame_free(struct frame *frame)
{
    list_remove(&frame->link);
    message_free(&frame->unsent);
    free(frame);
}

int channel_post(struct channel *channel, const struct message *message)
{
    struct frame *frame = calloc(1, sizeof *frame);
    if (!frame)
        return -ENOMEM;
    int error = encode(&frame->unsent, message);
    if (error) {
        frame_free(frame);
        return error;
    }
    list_append(&channel->queue, &frame->link);
    task_cancel(&channel->turn);
    task_post(&channel->turn, on_turn);
    return 0;
}

int channel_flush(struct channel *channel, int timeout_ms)
{
    int64_t deadline_ms = (int64_t)loop_awake_ms() + timeout_ms;
    list_each (node, &channel->queue) {
        struct frame *frame = CONTAINER_OF(node, struct frame, link);
        int error = write_encoded(channel->watch.fd, &frame->unsent, deadline_ms);
        if (error)
            return error;
        frame_free(frame);
    }
    return 0;
}

void channel_pump(struct channel *channel)
{
    bool sending = !list_empty(&channel->queue);
    int error = channel_flush(channel, 0);
    if (!channel->on_message) {
        if (sending && error != -ETIMEDOUT)
            channel->on_end(channel);
        return;
    }
    /* What a peer sent before it went is still read. */
    if (error == -ETIMEDOUT || error == -EPIPE)
        error = 0;
    for (int i = 0; !error && i < MESSAGES_PER_TURN; i++) {
        error = read_message(channel->watch.fd, &channel->head, &channel->incoming,
                             channel->refuses_payloads ? 0 : MAX_PAYLOAD_BYTES);
        if (error)
            break;
        struct message message = channel->incoming;
        channel->incoming = (struct message){0};
        task_post(&channel->turn, on_turn);
        if (!channel->on_message(channel, &message))
            return;
    }
    if (error && error != -EAGAIN)
        channel->on_end(channel);
}

void channel_close(struct channel *channel)
{
    if (list_linked(&channel->queue))
        list_each (node, &channel->queue)
            frame_free(CONTAINER_OF(node, struct frame, link));
    watch_close(&channel->watch);
    task_cancel(&channel->turn);
    buf_free(&channel->head);
    message_free(&channel->incoming);
}
