#include "wire/redact_frames.h"

#include <sys/param.h>

/* RFC 6455, 5.2. */
enum {
    WS_FIN = 0x80,
    WS_RESERVED = 0x70,
    WS_CONTROL = 0x08,
    WS_OPCODE = 0x0f,
    WS_MASKED = 0x80,
    WS_LENGTH_16 = 126,
    WS_LENGTH_64 = 127,
};

/* A byte of flags, and a length. */
enum {
    GRPC_HEADER_SIZE = 5,
    GRPC_COMPRESSED = 0x01,
};

static const char unreadable[] =
    "the origin sent a compressed or invalid message, which could hide the credential";

static uint64_t read_number(const uint8_t *data, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | data[i];
    return number;
}

static void write_websocket_header(struct frames *frames, uint64_t length, struct buf *out)
{
    uint8_t header[10] = {frames->opcode | (frames->last ? WS_FIN : 0), (uint8_t)length};
    size_t width = 0;
    if (length >= WS_LENGTH_16) {
        width = length > UINT16_MAX ? 8 : 2;
        header[1] = length > UINT16_MAX ? WS_LENGTH_64 : WS_LENGTH_16;
    }
    for (size_t i = 0; i < width; i++)
        header[2 + i] = (uint8_t)(length >> 8 * (width - 1 - i));
    buf_append(out, header, 2 + width);
    frames->opcode = 0;
}

/* Each of these two returns the size that it used: zero to wait for more, or -1 for a fault. */
static int start_websocket_frame(struct frames *frames, struct redactor *redactor,
                                 const uint8_t *data, size_t size, struct buf *out)
{
    if (size < 2)
        return 0;
    if ((data[0] & WS_RESERVED) || (data[1] & WS_MASKED) ||
        ((data[0] & WS_CONTROL) && data[1] >= WS_LENGTH_16))
        return -1;
    if (data[0] & WS_CONTROL) {
        uint8_t frame[2 + WS_LENGTH_16];
        if (size < 2U + data[1])
            return 0;
        memcpy(frame, data, 2U + data[1]);
        redactor_blank(redactor, frame + 2, data[1]);
        buf_append(out, frame, 2U + data[1]);
        return 2 + data[1];
    }
    size_t width = data[1] == WS_LENGTH_64 ? 8 : 2 * (size_t)(data[1] == WS_LENGTH_16);
    if (size < 2 + width)
        return 0;
    frames->left = width ? read_number(data + 2, width) : data[1];
    if (frames->left > INT64_MAX)
        return -1;
    frames->last = data[0] & WS_FIN;
    frames->opcode |= data[0] & WS_OPCODE;
    /* What was held back from earlier fragments joins the last one (RFC 6455, 5.4). */
    if (frames->last)
        write_websocket_header(frames, buf_size(&redactor->held) + frames->left, out);
    return 2 + (int)width;
}

static int start_grpc_frame(struct frames *frames, const uint8_t *data, size_t size,
                            struct buf *out)
{
    if (size < GRPC_HEADER_SIZE)
        return 0;
    if (data[0] & GRPC_COMPRESSED)
        return -1;
    frames->left = read_number(data + 1, GRPC_HEADER_SIZE - 1);
    frames->last = true;
    buf_append(out, data, GRPC_HEADER_SIZE);
    return GRPC_HEADER_SIZE;
}

static void release_payload(struct frames *frames, struct redactor *redactor, struct buf *out)
{
    if (frames->last) {
        redactor_release(redactor, frames->left == 0 ? RELEASE_ALL : RELEASE_WORDS, out);
        return;
    }
    struct buf fragment = {0};
    redactor_release(redactor, RELEASE_WORDS, &fragment);
    if (buf_size(&fragment) > 0)
        write_websocket_header(frames, buf_size(&fragment), out);
    buf_append(out, buf_data(&fragment), buf_size(&fragment));
    out->failed |= fragment.failed;
    buf_free(&fragment);
}

const char *frames_redact(struct frames *frames, struct redactor *redactor, struct buf *in,
                          struct buf *out)
{
    while (buf_size(in) > 0) {
        if (frames->left == 0) {
            int used =
                frames->framing == FRAMING_GRPC
                    ? start_grpc_frame(frames, buf_data(in), buf_size(in), out)
                    : start_websocket_frame(frames, redactor, buf_data(in), buf_size(in), out);
            if (used <= 0)
                return used < 0 ? unreadable : NULL;
            buf_consume(in, (size_t)used);
        }
        size_t size = (size_t)MIN(frames->left, buf_size(in));
        redactor_take(redactor, buf_data(in), size);
        buf_consume(in, size);
        frames->left -= size;
        release_payload(frames, redactor, out);
    }
    return NULL;
}
