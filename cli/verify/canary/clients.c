/* The canary over TCP. A connection carries one HTTP request or one DNS query. */
#include <errno.h>

#include "cli/verify/canary/pages.h"
#include "cli/verify/canary/places.h"
#include "cli/verify/canary/seen.h"
#include "cli/verify/canary/zone.h"
#include "wire/http1.h"
#include "wire/reader.h"
#include "worker/http/stream.h"

#define RECEIVED_MAX_BYTES (1 * MIB)

enum {
    CLIENTS_MAX = 256,
    PATIENCE_MS = 10000,
    LENGTH_SIZE = 2,
};

struct client {
    const struct place *place; /* NULL while unused */
    struct endpoint from, to;
    struct stream stream;
    struct timeout timeout;
    struct http1_parser parser;
    struct http_message request;
    struct buf query;
    bool answered;
    bool finished; /* nothing more is read */
};

static struct client clients[CLIENTS_MAX];

static void drop(struct client *client)
{
    stream_close(&client->stream);
    timeout_stop(&client->timeout);
    http_message_free(&client->request);
    buf_free(&client->query);
    *client = (struct client){0};
}

/* The body is read only so that closing does not reset the connection before the response. */
static void take_request(struct client *client, const struct buf *in)
{
    size_t used;
    client->finished = http1_parse(&client->parser, buf_data(in), buf_size(in), &used) != WIRE_MORE;
    buf_free(&client->request.body);
    if (client->request.head_received && !client->answered) {
        pages_answer(&client->stream.out, &client->request.head, client->place->kind,
                     &client->from);
        client->answered = true;
    }
}

static void take_query(struct client *client, const struct buf *in)
{
    buf_append(&client->query, buf_data(in), buf_size(in));
    struct reader framed = reader_make(buf_data(&client->query), buf_size(&client->query));
    struct reader message = reader_take(&framed, reader_uint(&framed, LENGTH_SIZE));
    if (message.failed)
        return;
    uint8_t response[ZONE_RESPONSE_MAX];
    struct zone_query query = {message.data, message.size, client->from, client->to.addr, false};
    size_t size = zone_answer(client->place->config, &query, response);
    buf_append(&client->stream.out, (uint8_t[]){(uint8_t)(size >> 8), (uint8_t)size},
               size ? LENGTH_SIZE : 0);
    buf_append(&client->stream.out, response, size);
    client->answered = client->finished = true;
}

static void on_ready(struct watch *watch)
{
    struct client *client = CONTAINER_OF(watch, struct client, stream.watch);
    struct stream *stream = &client->stream;
    while (!client->finished && stream_fill(stream)) {
        if (buf_size(&stream->in) > 0)
            (client->place->kind == CANARY_DNS ? take_query : take_request)(client, &stream->in);
        buf_free(&stream->in);
        client->finished |= stream->ended || stream->bytes_in > RECEIVED_MAX_BYTES;
    }
    stream_flush(stream);
    if (client->finished && !stream->write_error) {
        stream_shut(stream);
        stream_flush(stream);
    }
    if (stream->write_error || (client->finished && stream_unsent(stream) == 0))
        drop(client);
}

static void on_impatient(struct timeout *timeout)
{
    drop(CONTAINER_OF(timeout, struct client, timeout));
}

/* When all are in use the oldest goes, so that idle clients cannot keep a probe out. */
static struct client *make_room(void)
{
    struct client *oldest = clients;
    for (struct client *client = clients; client < clients + CLIENTS_MAX; client++) {
        if (!client->place)
            return client;
        if (client->timeout.due_ms < oldest->timeout.due_ms)
            oldest = client;
    }
    if (!oldest->answered)
        sightings_note_loss();
    drop(oldest);
    return oldest;
}

void clients_accept(struct place *place)
{
    union socket_address peer = {0}, own = {0};
    int fd = accept4(place->watch.fd, &peer.any, &(socklen_t){sizeof peer},
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        place->watch.readable = errno != EAGAIN;
        return;
    }
    struct client *client = make_room();
    client->place = place;
    getsockname(fd, &own.any, &(socklen_t){sizeof own});
    endpoint_from_socket(&client->from, &peer);
    endpoint_from_socket(&client->to, &own);
    http1_parser_start(&client->parser, HTTP_REQUEST, &client->request);
    timeout_start(&client->timeout, PATIENCE_MS, on_impatient);
    if (watch_start(&client->stream.watch, fd, on_ready) < 0 ||
        (place->kind == CANARY_HTTPS &&
         tls_accept_as(&client->stream.tls, place->config->tls) < 0)) {
        sightings_note_loss();
        drop(client);
    }
}

void clients_close(void)
{
    for (size_t i = 0; i < CLIENTS_MAX; i++)
        drop(&clients[i]);
    tls_close();
}
