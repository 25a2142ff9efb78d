/* As much of gRPC and of protocol buffers as it takes to ask a container runtime. */
#pragma once

#include "base/buf.h"
#include "wire/reader.h"

/* One blocking call, such as "/runtime.v1.RuntimeService/Version", on a Unix socket. */
int grpc_call(const char *socket_path, const char *method, const struct buf *request,
              struct buf *response, struct buf *cause);

/* Appends a field that holds a string or a message. */
void protobuf_append(struct buf *message, unsigned number, const void *data, size_t size);

struct protobuf_field {
    bool is_present;
    uint64_t integer;
    struct reader bytes; /* of a string or a message */
};

/* Reads on to the next field with that number. A missing one has its default, zero or empty. */
struct protobuf_field protobuf_next(struct reader *message, unsigned number);

static inline struct protobuf_field protobuf_get(struct reader message, unsigned number)
{
    return protobuf_next(&message, number);
}
