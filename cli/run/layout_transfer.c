/* Both ends are the same program, so a struct travels as its bytes, and then what it points to. */
#include "cli/run/layout_transfer.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cli/run/failure.h"
#include "wire/reader.h"

enum {
    MESSAGE_BYTES = 32 * KIB
};

static void put(struct buf *out, const void *data, size_t size)
{
    buf_append(out, &(uint32_t){htonl((uint32_t)size)}, sizeof(uint32_t));
    buf_append(out, data, size);
}

static struct buf take(struct reader *reader)
{
    struct reader data = reader_vector(reader, sizeof(uint32_t));
    struct buf copy = {0};
    buf_append(&copy, data.data, data.size);
    reader->failed |= copy.failed;
    return copy;
}

static void take_into(struct reader *reader, void *out, size_t size)
{
    struct reader data = reader_vector(reader, sizeof(uint32_t));
    reader->failed |= data.size > size;
    if (!reader->failed)
        memcpy(out, data.data, data.size);
}

/* A message that is not full is the last. */
int layout_send(int socket, const struct layout *layout)
{
    struct buf out = {0};
    put(&out, layout->cwd, strlen(layout->cwd));
    put(&out, buf_data(&layout->policy_files), buf_size(&layout->policy_files));
    put(&out, buf_data(&layout->kept_variables), buf_size(&layout->kept_variables));
    places_each (place, &layout->places) {
        put(&out, place, sizeof *place);
        put(&out, place->path, strlen(place->path) + 1);
        put(&out, buf_data(&place->text), buf_size(&place->text));
    }
    buf_append(&out, "", buf_size(&out) % MESSAGE_BYTES == 0);
    errno = ENOMEM;
    ssize_t sent = out.failed ? -1 : 0;
    for (size_t done = 0; sent >= 0 && done < buf_size(&out); done += (size_t)sent) {
        size_t left = buf_size(&out) - done;
        sent = send(socket, buf_data(&out) + done, left < MESSAGE_BYTES ? left : MESSAGE_BYTES,
                    MSG_NOSIGNAL);
    }
    /* If init has gone, it has said why. */
    int error = sent >= 0 ? 0 : errno == EPIPE ? -EPIPE : cannot("send the command's files");
    buf_free(&out);
    return error;
}

int layout_receive(int socket, struct layout *layout)
{
    *layout = (struct layout){0};
    if ((errno = -mount_table_read(&layout->mounts)))
        return cannot("list the mounts");
    struct buf in = {0};
    for (ssize_t size = MESSAGE_BYTES; size == MESSAGE_BYTES; buf_commit(&in, (size_t)size)) {
        uint8_t *room = buf_reserve(&in, MESSAGE_BYTES);
        if (!room || (size = recv(socket, room, MESSAGE_BYTES, 0)) <= 0) {
            buf_free(&in);
            return -EPIPE;
        }
    }
    struct reader reader = reader_make(buf_data(&in), buf_size(&in));
    take_into(&reader, layout->cwd, sizeof layout->cwd - 1);
    layout->policy_files = take(&reader);
    layout->kept_variables = take(&reader);
    while (reader.size > 1) {
        struct place place = {0};
        take_into(&reader, &place, sizeof place);
        place.path = (char *)take(&reader).memory;
        place.text = take(&reader);
        buf_append(&layout->places.array, &place, sizeof place);
    }
    buf_free(&in);
    errno = ENOMEM;
    return reader.failed || layout->places.array.failed ? cannot("take the command's files") : 0;
}
