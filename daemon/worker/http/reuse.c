#include "worker/http/reuse.h"

#include <stdlib.h>

#include "sys/sockets.h"
#include "worker/sandbox/descriptors.h"

enum {
    IDLE_MAX = 32,
    IDLE_MS = 4000, /* Node's and Apache's servers close after 5 s */
    TICKETS_MAX = 16,
    TICKET_MS = 600000, /* so long after an origin has shown its certificate */
};

struct idle {
    struct peer *origin; /* NULL in a free place */
    struct sandbox *sandbox;
    struct watch watch;
    struct timeout timeout;
    char name[NAME_SIZE];
};

struct ticket {
    SSL_SESSION *session;
    uint64_t until_ms;
    uint16_t port;
    char name[NAME_SIZE];
};

struct reuse {
    struct idle idle[IDLE_MAX];
    struct ticket tickets[TICKETS_MAX];
};

static struct reuse *reuse_of(const struct peer *origin)
{
    struct sandbox *sandbox = origin->session->conn->sandbox;
    if (!sandbox->reuse)
        sandbox->reuse = calloc(1, sizeof *sandbox->reuse);
    return sandbox->reuse;
}

static bool is_for(const struct ticket *ticket, const struct peer *origin)
{
    return ticket->port == origin->session->conn->destination.port &&
           strcmp(ticket->name, origin->session->name) == 0;
}

void reuse_keep_ticket(struct peer *origin)
{
    struct reuse *reuse = reuse_of(origin);
    if (!reuse)
        return;
    struct ticket *place = reuse->tickets;
    for (struct ticket *each = place; each < reuse->tickets + TICKETS_MAX; each++)
        if (!is_for(place, origin) && (is_for(each, origin) || each->until_ms < place->until_ms))
            place = each;
    SSL_SESSION_free(place->session);
    *place = (struct ticket){origin->stream.tls->ticket, loop_now_ms() + TICKET_MS,
                             origin->session->conn->destination.port, ""};
    memcpy(place->name, origin->session->name, NAME_SIZE);
    origin->stream.tls->ticket = NULL;
}

const SSL_SESSION *reuse_find_ticket(const struct peer *origin)
{
    const struct reuse *reuse = origin->session->conn->sandbox->reuse;
    for (size_t i = 0; reuse && i < TICKETS_MAX; i++)
        if (is_for(&reuse->tickets[i], origin) && loop_now_ms() < reuse->tickets[i].until_ms)
            return reuse->tickets[i].session;
    return NULL;
}

static void ignore(struct watch *watch)
{
    (void)watch;
}

static struct peer *release(struct idle *idle)
{
    struct peer *origin = idle->origin;
    idle->origin = NULL;
    timeout_stop(&idle->timeout);
    descriptors_give_back(idle->sandbox);
    watch_move(&origin->stream.watch, &idle->watch, ignore);
    return origin;
}

static void close_idle(struct idle *idle)
{
    struct peer *origin = release(idle);
    stream_shut(&origin->stream);
    stream_flush(&origin->stream);
    socket_finish(&origin->stream.watch);
    peer_free(origin);
}

/* What an origin says unasked is a farewell, or else must not be taken for the next response. */
static void on_idle_ready(struct watch *watch)
{
    if (watch->readable || watch->broken)
        close_idle(CONTAINER_OF(watch, struct idle, watch));
}

static void on_idle_timeout(struct timeout *timeout)
{
    close_idle(CONTAINER_OF(timeout, struct idle, timeout));
}

static bool is_at_rest(const struct peer *origin)
{
    const struct stream *stream = &origin->stream;
    return origin->reused && !origin->finished && !origin->is_personal && stream->tls &&
           !SSL_has_pending(stream->tls->ssl) && !stream->watch.readable && !stream->ended &&
           !stream->shut && !stream->write_error && buf_size(&stream->in) == 0 &&
           stream_unsent(stream) == 0 && origin->upstream.addr.family;
}

/* A free place, or else the oldest. */
static struct idle *make_room(struct reuse *reuse)
{
    struct idle *oldest = reuse->idle;
    for (struct idle *each = reuse->idle; each < reuse->idle + IDLE_MAX; each++) {
        if (!each->origin)
            return each;
        oldest = each->timeout.due_ms < oldest->timeout.due_ms ? each : oldest;
    }
    close_idle(oldest);
    return oldest;
}

bool reuse_park(struct peer *origin)
{
    struct conn *conn = origin->session->conn;
    struct reuse *reuse = is_at_rest(origin) ? reuse_of(origin) : NULL;
    if (!reuse || !(origin->borrowed || descriptors_take(conn->sandbox)))
        return false;
    struct idle *idle = make_room(reuse);
    *idle = (struct idle){.origin = origin, .sandbox = conn->sandbox};
    memcpy(idle->name, origin->session->name, NAME_SIZE);
    watch_move(&idle->watch, &origin->stream.watch, on_idle_ready);
    timeout_start(&idle->timeout, IDLE_MS, on_idle_timeout);
    conn->up.bytes += origin->stream.bytes_out;
    conn->down.bytes += origin->stream.bytes_in;
    origin->stream.bytes_out = origin->stream.bytes_in = 0;
    origin->session = NULL;
    decision_clear(&origin->decision);
    list_remove(&origin->link);
    return true;
}

struct peer *reuse_take(const struct peer *wanted, const struct endpoint *upstream)
{
    struct reuse *reuse = wanted->session->conn->sandbox->reuse;
    for (size_t i = 0; reuse && i < IDLE_MAX; i++) {
        struct idle *idle = &reuse->idle[i];
        if (idle->origin && idle->origin->offer == wanted->offer &&
            endpoint_equal(&idle->origin->upstream, upstream) &&
            strcmp(idle->name, wanted->session->name) == 0)
            return release(idle);
    }
    return NULL;
}

void reuse_forget(struct sandbox *sandbox)
{
    struct reuse *reuse = sandbox->reuse;
    if (!reuse)
        return;
    for (size_t i = 0; i < IDLE_MAX; i++)
        if (reuse->idle[i].origin)
            peer_free(release(&reuse->idle[i]));
    for (size_t i = 0; i < TICKETS_MAX; i++)
        SSL_SESSION_free(reuse->tickets[i].session);
    free(reuse);
    sandbox->reuse = NULL;
}
