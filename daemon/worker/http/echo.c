#include "worker/http/echo.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>
#define ZLIB_CONST
#include <zlib.h>

#include "wire/range.h"
#include "wire/redact.h"
#include "worker/http/credential_inject.h"
#include "worker/http/stream.h"

#define INFLATER_BYTES (40 * KIB)

enum {
    WORD_WAIT_MS = 200, /* of silence, after which a word that begins no secret is released */
    GZIP_OR_ZLIB = MAX_WBITS + 32,
};

struct echo {
    struct exchange *exchange;
    struct http_message reply;
    struct redactor redactor;
    unsigned generation; /* of the credentials' values that the redactor has */
    struct range range;
    struct frames frames;
    z_stream inflater;
    bool inflates, inflater_full;
    struct timeout silence;
    bool silent;
    bool stopped; /* by a fault */
};

static bool offers_compression(const char *name, const void *unused)
{
    (void)unused;
    return http_names_alike(name, "accept-encoding") ||
           http_names_alike(name, "grpc-accept-encoding") ||
           http_names_alike(name, "connect-accept-encoding") ||
           http_names_alike(name, "sec-websocket-extensions");
}

static void learn_secrets(struct echo *echo)
{
    const struct exchange *exchange = echo->exchange;
    credential_add_secrets(&echo->redactor, exchange->decision.policy, exchange_host(exchange));
    echo->generation = credential_generation();
}

int echo_prepare(struct exchange *exchange)
{
    if (!exchange->echo && !(exchange->echo = calloc(1, sizeof *exchange->echo)))
        return -ENOMEM;
    struct echo *echo = exchange->echo;
    struct http_head *request = &exchange->request.head;
    echo->exchange = exchange;
    exchange->reply = &echo->reply;
    learn_secrets(echo);
    http_fields_drop(&request->fields, offers_compression, NULL);
    http_fields_add(&request->fields, "Accept-Encoding", "identity");
    range_widen(&echo->range, request, MAX(echo->redactor.match_max_bytes, 1));
    return echo->redactor.secrets.failed ? -ENOMEM : 0;
}

static void blank_buf(const struct echo *echo, struct buf *buf)
{
    buf->failed |= echo->redactor.secrets.failed;
    if (buf->memory)
        redactor_blank(&echo->redactor, buf->memory + buf->start, buf_size(buf));
}

static void blank_head(const struct echo *echo, struct http_head *head)
{
    blank_buf(echo, &head->phrase);
    blank_buf(echo, &head->fields);
    redactor_blank(&echo->redactor, head->upgrade, strlen(head->upgrade));
}

static bool is_among(const char *word, const char *const *words)
{
    while (*words && strcasecmp(word, *words) != 0)
        words++;
    return *words != NULL;
}

static bool is_coding_field(const char *name, const void *unused)
{
    (void)unused;
    return strcasecmp(name, "content-encoding") == 0;
}

/* Object stores send what was uploaded, with its uploader's Content-Encoding, whatever is asked. */
static const char *choose_decoder(struct echo *echo, struct http_head *head)
{
    static const char *const plain[] = {"", "identity", "none", "utf-8", "aws-chunked", NULL};
    static const char *const deflated[] = {"gzip", "x-gzip", "deflate", NULL};
    bool inflates = false;
    for (struct http_field field = {0}; http_fields_next(&head->fields, &field);) {
        if (!is_coding_field(field.name, NULL) || is_among(field.value, plain))
            continue;
        if (inflates || !is_among(field.value, deflated) || head->status == 206)
            return "the origin compressed its response unasked, which could hide the credential";
        inflates = true;
    }
    if (!inflates)
        return NULL;
    if (inflateInit2(&echo->inflater, GZIP_OR_ZLIB) != Z_OK)
        return strerror(ENOMEM);
    echo->inflates = true;
    head->has_length = false;
    http_fields_drop(&head->fields, is_coding_field, NULL);
    return NULL;
}

static enum framing framing_of(const struct http_head *head)
{
    const char *type = http_fields_get(&head->fields, "content-type");
    if (head->status == 101)
        return strcasecmp(head->upgrade, "websocket") == 0 ? FRAMING_WEBSOCKET : FRAMING_NONE;
    if (!type || head->status != 200 || strcasestr(type, "grpc-web-text"))
        return FRAMING_NONE;
    bool is_grpc = strcasestr(type, "application/grpc") == type ||
                   strcasestr(type, "application/connect+") == type;
    return is_grpc ? FRAMING_GRPC : FRAMING_NONE;
}

static const char *pass_head(struct echo *echo, struct http_head *from)
{
    struct http_head *head = &echo->reply.head;
    *head = *from;
    from->phrase = from->fields = (struct buf){0};
    const char *fault = head->has_body ? choose_decoder(echo, head) : NULL;
    if (!fault)
        fault = range_narrow(&echo->range, head);
    echo->frames.framing = echo->inflates ? FRAMING_NONE : framing_of(head);
    blank_head(echo, head);
    echo->reply.head_received = !fault;
    return fault;
}

/* One piece at a time, so that a small body cannot swell in memory. */
static const char *inflate_some(struct echo *echo, struct buf *in)
{
    static uint8_t piece[STREAM_FULL];
    z_stream *inflater = &echo->inflater;
    size_t size = MIN(buf_size(in), STREAM_FULL);
    inflater->next_in = buf_data(in);
    inflater->avail_in = (uInt)size;
    inflater->next_out = piece;
    inflater->avail_out = sizeof piece;
    int result = inflate(inflater, Z_SYNC_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        return "the origin's compressed response is not valid";
    buf_consume(in, size - inflater->avail_in);
    redactor_feed(&echo->redactor, piece, sizeof piece - inflater->avail_out);
    echo->inflater_full = inflater->avail_out == 0;
    /* Another member may follow (RFC 1952, 2.2). This also sets `total_in` to zero. */
    if (result == Z_STREAM_END)
        inflateReset(inflater);
    return NULL;
}

static const char *take_body(struct echo *echo, struct buf *in)
{
    if (echo->frames.framing != FRAMING_NONE)
        return redact_frames(&echo->frames, &echo->redactor, in, &echo->reply.body);
    if (echo->inflates)
        return buf_size(in) > 0 || echo->inflater_full ? inflate_some(echo, in) : NULL;
    redactor_feed(&echo->redactor, buf_data(in), buf_size(in));
    buf_consume(in, buf_size(in));
    return NULL;
}

/* Of what was added to the reply's body past `old_size`, keeps what the client asked for. */
static void cut_to_range(struct echo *echo, size_t old_size)
{
    struct range *range = &echo->range;
    struct buf *body = &echo->reply.body;
    size_t added = buf_size(body) - old_size;
    size_t skipped = (size_t)MIN(range->skip, added);
    size_t taken = (size_t)MIN(range->take, added - skipped);
    body->end -= added - skipped - taken;
    buf_consume(body, skipped); /* until all is skipped, the body is otherwise empty */
    range->skip -= skipped;
    range->take -= range->take == UINT64_MAX ? 0 : taken;
    echo->reply.body_total += taken;
}

static void on_silence(struct timeout *timeout)
{
    struct echo *echo = CONTAINER_OF(timeout, struct echo, silence);
    echo->silent = true;
    session_wake(echo->exchange->session);
}

/* Silence counts only once the client has had all the rest, so that it cannot cause it. */
static void await_silence(struct echo *echo, bool heard)
{
    bool waits = echo->redactor.settled > 0 && echo->frames.framing == FRAMING_NONE;
    if (heard || !waits)
        timeout_stop(&echo->silence);
    if (waits && buf_size(&echo->reply.body) == 0 && !timeout_active(&echo->silence))
        timeout_start(&echo->silence, WORD_WAIT_MS, on_silence);
}

static const char *pass_end(struct echo *echo, struct http_message *response)
{
    bool lacks_bytes = echo->range.take != UINT64_MAX && echo->range.take > 0;
    bool in_frame = buf_size(&response->body) > 0 || buf_size(&echo->redactor.pending) > 0;
    if (lacks_bytes || in_frame || echo->inflater.total_in > 0)
        return "the origin's response stops short";
    echo->reply.trailers = response->trailers;
    response->trailers = (struct buf){0};
    blank_buf(echo, &echo->reply.trailers);
    echo->reply.received = true;
    echo->reply.truncated = response->truncated;
    return NULL;
}

static const char *pass_body(struct echo *echo, struct http_message *response)
{
    struct buf *in = &response->body, *out = &echo->reply.body;
    size_t in_size = buf_size(in), out_size = buf_size(out);
    bool was_full = echo->inflater_full;
    const char *fault = in->failed ? strerror(ENOMEM) : take_body(echo, in);
    if (fault)
        return fault;
    bool heard = buf_size(in) != in_size || was_full;
    bool ends = response->received && !echo->inflater_full && (!heard || buf_size(in) == 0);
    /* An upgraded stream may be a terminal's, which cannot wait. */
    bool urgent =
        (echo->silent && !heard) || echo->exchange->broken || response->head.status == 101;
    if (echo->frames.framing == FRAMING_NONE) {
        enum release how = urgent ? RELEASE_SETTLED : RELEASE_WORDS;
        redactor_release(&echo->redactor, ends ? RELEASE_ALL : how, out);
    }
    echo->silent = false;
    cut_to_range(echo, out_size);
    await_silence(echo, heard);
    echo->exchange->session->moved |= heard || ends || buf_size(out) != out_size;
    return ends ? pass_end(echo, response) : NULL;
}

void echo_advance(struct exchange *exchange)
{
    struct echo *echo = exchange->echo;
    if (!echo || echo->reply.received || echo->stopped)
        return;
    if (echo->generation != credential_generation())
        learn_secrets(echo);
    if (exchange->interim.status)
        blank_head(echo, &exchange->interim);
    struct http_message *response = &exchange->response;
    if (!response->head_received || buf_size(&echo->reply.body) >= STREAM_FULL)
        return;

    const char *fault = echo->reply.head_received ? NULL : pass_head(echo, &response->head);
    if (!fault)
        fault = pass_body(echo, response);
    if (!fault)
        return;
    echo->stopped = true;
    exchange_refuse(exchange, (struct verdict){.reason = REASON_RESPONSE_UNREADABLE}, 0, fault);
}

size_t echo_memory(const struct echo *echo)
{
    return sizeof *echo + echo->redactor.secrets.capacity + echo->redactor.pending.capacity +
           (echo->inflates ? INFLATER_BYTES : 0);
}

void echo_free(struct exchange *exchange)
{
    struct echo *echo = exchange->echo;
    exchange->reply = &exchange->response;
    exchange->echo = NULL;
    if (!echo)
        return;
    if (echo->inflates)
        inflateEnd(&echo->inflater);
    timeout_stop(&echo->silence);
    redactor_free(&echo->redactor);
    http_message_free(&echo->reply);
    free(echo);
}
