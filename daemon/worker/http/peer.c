#include "worker/http/peer.h"

#include <stdlib.h>
#include <string.h>

/* In the clear, a client that knows that its origin speaks HTTP/2 just begins (RFC 9113, 3.3). */
static bool speaks_http2(const struct peer *peer)
{
    const struct peer *client = peer->session->client;
    if (peer->stream.tls)
        return tls_chose_http2(peer->stream.tls);
    if (peer != client)
        return client->codec->multiplexes;
    return buf_size(&peer->stream.in) >= 4 && memcmp(buf_data(&peer->stream.in), "PRI ", 4) == 0;
}

static void choose_codec(struct peer *peer)
{
    if (peer->stream.tls && !peer->stream.tls->established) {
        const char *fault = stream_fault(&peer->stream);
        if (peer->stream.ended || fault)
            peer_finish(peer, fault ? fault : "the connection ended during the TLS handshake");
        return;
    }
    timeout_stop(&peer->handshake);
    int error;
    if (peer == peer->session->client)
        error = speaks_http2(peer) ? http2_client_open(peer) : http1_client_open(peer);
    else
        error = speaks_http2(peer) ? http2_origin_open(peer) : http1_origin_open(peer);
    if (error < 0)
        peer_finish(peer, strerror(-error));
    peer->session->moved = true;
}

void peer_advance(struct peer *peer)
{
    struct stream *stream = &peer->stream;
    if (peer->dial)
        return;
    if (!peer->finished)
        peer->session->moved |= stream_fill(stream);
    if (!peer->finished && !peer->codec)
        choose_codec(peer);
    if (!peer->finished && peer->codec)
        peer->codec->advance(peer);
    peer->session->moved |= stream_flush(stream);

    if (peer->finished && !peer->fault && stream->tls && !stream->shut) {
        stream_shut(stream);
        stream_flush(stream);
    }
}

void peer_finish(struct peer *peer, const char *fault)
{
    if (peer->finished)
        return;
    peer->finished = true;
    peer->fault = fault;
    peer->session->moved = true;
}

size_t peer_memory(const struct peer *peer)
{
    const struct stream *stream = &peer->stream;
    return sizeof *peer + stream->in.capacity + stream->out.capacity +
           (stream->tls ? tls_memory(stream->tls) : 0) +
           (peer->codec && peer->codec->memory ? peer->codec->memory(peer) : 0);
}

void peer_on_ready(struct watch *watch)
{
    session_wake(CONTAINER_OF(watch, struct peer, stream.watch)->session);
}

void peer_free(struct peer *peer)
{
    if (peer->codec)
        peer->codec->free(peer);
    if (peer->dial)
        dial_free(peer->dial);
    free(peer->dial);
    if (peer->spare)
        peer_free(peer->spare);
    timeout_stop(&peer->handshake);
    decision_clear(&peer->decision);
    stream_close(&peer->stream);
    list_remove(&peer->link);
    free(peer);
}
