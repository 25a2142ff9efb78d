/* Both ends are the same program, so a struct travels as its bytes, and then what it points to. */
#include "cli/run/init_channel.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"
#include "sys/fdpass.h"
#include "sys/log.h"
#include "wire/reader.h"

enum {
    PACKET_BYTES = 32 * KIB,
    MAX_DESCRIPTORS = 10
};

static void put(struct buf *out, const void *data, size_t size)
{
    buf_append(out, &(uint32_t){htonl((uint32_t)size)}, sizeof(uint32_t));
    buf_append(out, data, size);
}

static void put_buf(struct buf *out, const struct buf *bytes)
{
    put(out, buf_data(bytes), buf_size(bytes));
    out->failed |= bytes->failed;
}

static struct buf take_buf(struct reader *reader)
{
    struct reader data = reader_vector(reader, sizeof(uint32_t));
    struct buf copy = {0};
    buf_append(&copy, data.data, data.size);
    reader->failed |= copy.failed;
    return copy;
}

static void take(struct reader *reader, void *out, size_t size)
{
    struct reader data = reader_vector(reader, sizeof(uint32_t));
    reader->failed |= data.size > size;
    if (!reader->failed)
        memcpy(out, data.data, data.size);
}

/* Takes `out`. A packet that is not full is the last. If init has gone, it has said why. */
static int send_message(int socket, struct buf *out)
{
    buf_append(out, "", buf_size(out) % PACKET_BYTES == 0);
    errno = ENOMEM;
    ssize_t sent = out->failed ? -1 : 0;
    for (; sent >= 0 && buf_size(out); buf_consume(out, sent < 0 ? 0 : (size_t)sent)) {
        size_t size = buf_size(out) < PACKET_BYTES ? buf_size(out) : PACKET_BYTES;
        sent = send(socket, buf_data(out), size, MSG_NOSIGNAL);
    }
    int error = sent < 0 ? -errno : 0;
    if (error && error != -EPIPE && error != -ECONNRESET)
        cannot("instruct the sandbox");
    buf_free(out);
    return error;
}

/* The reader has failed if postern has gone. */
static struct reader receive_message(int socket, struct buf *in)
{
    for (ssize_t size = PACKET_BYTES; size == PACKET_BYTES; buf_commit(in, (size_t)size)) {
        uint8_t *room = buf_reserve(in, PACKET_BYTES);
        if (!room || (size = recv(socket, room, PACKET_BYTES, 0)) <= 0)
            return (struct reader){.failed = true};
    }
    return reader_make(buf_data(in), buf_size(in));
}

static int finish_message(const struct reader *reader, struct buf *in)
{
    bool gone = !buf_size(in) && !in->failed;
    buf_free(in);
    errno = ENOMEM;
    return reader->failed && !gone ? cannot("take postern's instructions") : -reader->failed;
}

int init_send_network(int socket, const struct init_network *network)
{
    struct buf out = {0};
    put(&out, &network->sandbox_id, sizeof network->sandbox_id);
    put_buf(&out, &network->loopback);
    put_buf(&out, &network->udp);
    return send_message(socket, &out);
}

int init_receive_network(int socket, struct init_network *network)
{
    struct buf in = {0};
    struct reader reader = receive_message(socket, &in);
    take(&reader, &network->sandbox_id, sizeof network->sandbox_id);
    network->loopback = take_buf(&reader);
    network->udp = take_buf(&reader);
    return finish_message(&reader, &in);
}

int init_send_command(int socket, const struct init_command *command, const struct layout *layout)
{
    struct buf out = {0};
    put_buf(&out, &command->arguments);
    put_buf(&out, &command->variables);
    put_buf(&out, &command->ca);
    put_buf(&out, &command->roots);
    put(&out, &command->process, sizeof command->process);
    put(&out, layout->cwd, strlen(layout->cwd));
    put_buf(&out, &layout->policy_files);
    places_each (place, &layout->places) {
        struct place flat = *place; /* without its pointers, which would give away the layout */
        flat.path = NULL;
        flat.text = (struct buf){0};
        put(&out, &flat, sizeof flat);
        put(&out, place->path, strlen(place->path) + 1);
        put_buf(&out, &place->text);
    }
    return send_message(socket, &out);
}

int init_receive_command(int socket, struct init_command *command, struct layout *layout)
{
    *layout = (struct layout){0};
    if ((errno = -mount_table_read(&layout->mounts)))
        return cannot("list the mounts");
    struct buf in = {0};
    struct reader reader = receive_message(socket, &in);
    command->arguments = take_buf(&reader);
    command->variables = take_buf(&reader);
    command->ca = take_buf(&reader);
    command->roots = take_buf(&reader);
    take(&reader, &command->process, sizeof command->process);
    take(&reader, layout->cwd, sizeof layout->cwd - 1);
    layout->policy_files = take_buf(&reader);
    while (reader.size > 1 && !reader.failed) {
        struct place place = {0};
        take(&reader, &place, sizeof place);
        place.path = (char *)take_buf(&reader).memory;
        place.text = take_buf(&reader);
        buf_append(&layout->places.array, &place, sizeof place);
    }
    reader.failed |= layout->places.array.failed;
    return finish_message(&reader, &in);
}

int init_send_trust(int socket, const struct buf *ca, const struct buf *roots)
{
    if (send(socket, ORDER_TRUST, sizeof ORDER_TRUST, MSG_NOSIGNAL) < 0)
        return -errno;
    struct buf out = {0};
    put_buf(&out, ca);
    put_buf(&out, roots);
    return send_message(socket, &out);
}

int init_receive_trust(int socket, struct buf *ca, struct buf *roots)
{
    struct buf in = {0};
    struct reader reader = receive_message(socket, &in);
    *ca = take_buf(&reader);
    *roots = take_buf(&reader);
    return finish_message(&reader, &in);
}

/* Where the report keeps its descriptors, in the order in which they travel. */
static size_t find_descriptors(struct report *report, int *slots[MAX_DESCRIPTORS])
{
    size_t count = 0;
    if (report->kind != REPORT_NETWORK)
        return 0;
    slots[count++] = &report->nflog_fd;
    slots[count++] = &report->nft_fd;
    for (size_t i = 0; i < report->listeners.count && i < COUNT_OF(report->listeners.tcp); i++) {
        slots[count++] = &report->listeners.tcp[i];
        slots[count++] = &report->listeners.udp[i];
    }
    for (size_t i = 0; i < listeners_relay_count(&report->listeners) && count < MAX_DESCRIPTORS;
         i++)
        slots[count++] = &report->listeners.relay[i];
    return count;
}

int report_send(int fd, const struct report *report)
{
    struct report copy = *report;
    int *slots[MAX_DESCRIPTORS], fds[MAX_DESCRIPTORS];
    size_t count = find_descriptors(&copy, slots);
    for (size_t i = 0; i < count; i++)
        fds[i] = *slots[i];
    ssize_t sent;
    while ((sent = fdpass_send(fd, &copy, sizeof copy, fds, count)) == -EAGAIN)
        poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
    return sent < 0 ? (int)sent : 0;
}

int report_receive(int fd, struct report *report, int flags)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(MAX_DESCRIPTORS * sizeof(int)) + CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct msghdr message = {
        .msg_iov = &(struct iovec){report, sizeof(*report)},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };
    ssize_t size = RETRY_ON_EINTR(recvmsg(fd, &message, flags | MSG_CMSG_CLOEXEC));
    if (size < 0)
        return -errno;
    if (size != sizeof(*report))
        return -EPIPE;
    if (message.msg_flags & MSG_CTRUNC)
        return -EMFILE;
    int *slots[MAX_DESCRIPTORS];
    size_t count = find_descriptors(report, slots);
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
        if (part->cmsg_type == SCM_CREDENTIALS)
            memcpy(&report->sender, CMSG_DATA(part) + offsetof(struct ucred, pid), sizeof(pid_t));
        for (size_t i = 0; part->cmsg_type == SCM_RIGHTS && i < count; i++)
            memcpy(slots[i], CMSG_DATA(part) + i * sizeof(int), sizeof(int));
    }
    return 0;
}
