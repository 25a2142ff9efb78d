#include "worker/http/aws.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "wire/sigv4.h"
#include "worker/http/credential_inject.h"

#define PAYLOAD_FIELD "x-amz-content-sha256"
#define SIGNED_CHUNKS "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"

struct aws {
    struct sigv4 signer;
    char payload[SHA256_HEX_SIZE];
    bool has_chunks, is_signed;
    uint64_t seen;      /* bytes of the body that have been taken for signing */
    struct buf partial; /* a chunk that is not whole yet */
};

static const struct credential *find_credential(const struct exchange *exchange)
{
    const struct credential *credential =
        policy_next_credential(exchange->decision.policy, exchange_host(exchange), &(size_t){0});
    return credential && credential->aws_services ? credential : NULL;
}

static bool refuse(struct exchange *exchange, enum reason reason, const char *detail)
{
    exchange_refuse(exchange, (struct verdict){false, reason, exchange->decision.verdict.rule}, 0,
                    detail);
    return false;
}

/* A request that was not signed goes on as it is, with no credential. */
bool aws_admit(struct exchange *exchange)
{
    const struct credential *credential = find_credential(exchange);
    const struct buf *fields = &exchange->request.head.fields;
    const char *authorization = credential ? http_fields_get(fields, "authorization") : NULL;
    if (!authorization)
        return true;
    struct aws *aws = exchange->aws = calloc(1, sizeof *aws);
    if (!aws)
        return refuse(exchange, REASON_LIMIT, BODY_NO_MEMORY);
    const char *payload = http_fields_get(fields, PAYLOAD_FIELD);
    if (!sigv4_read_scope(&aws->signer, authorization))
        return refuse(exchange, REASON_MALFORMED, "its Authorization is not AWS4-HMAC-SHA256");
    if (!text_matches_any(aws->signer.service, (const char *const *)credential->aws_services))
        return refuse(exchange, REASON_SERVICE_NOT_ALLOWED, "`aws.services` does not list it");
    if (payload && (strlen(payload) >= sizeof aws->payload || strstr(payload, "-EVENTS")))
        return refuse(exchange, REASON_MALFORMED, "postern cannot sign that kind of payload");
    if (payload)
        memcpy(aws->payload, payload, strlen(payload));
    aws->has_chunks = strncmp(aws->payload, SIGNED_CHUNKS, strlen(SIGNED_CHUNKS)) == 0;
    return true;
}

bool aws_needs_body(const struct exchange *exchange)
{
    return exchange->aws && !exchange->aws->payload[0] && exchange->request.head.has_body;
}

void aws_hash_body(struct exchange *exchange, struct reader body)
{
    struct aws *aws = exchange->aws;
    if (aws && !aws->payload[0] && text_sha256(aws->payload, body.data, body.size) < 0)
        refuse(exchange, REASON_LIMIT, BODY_NO_MEMORY);
}

/* A reload may have changed the credential since the request was admitted. */
int aws_sign(struct exchange *exchange)
{
    struct aws *aws = exchange->aws;
    const struct credential *credential = find_credential(exchange);
    const char *value = credential ? credential_value(credential) : NULL;
    if (!value || aws->seen > 0 ||
        !text_matches_any(aws->signer.service, (const char *const *)credential->aws_services))
        return -ENOKEY;
    struct tm utc;
    struct buf words = BUF_SECRET;
    buf_append(&words, value, strlen(value) + 1);
    char *rest = (char *)words.memory;
    struct sigv4_keys keys = {.id = strsep(&rest, " ")};
    keys.secret = strsep(&rest, " ");
    keys.token = rest ? rest : "";
    aws->is_signed =
        keys.secret && strftime(aws->signer.time, sizeof aws->signer.time, "%Y%m%dT%H%M%SZ",
                                gmtime_r(&(time_t){time(NULL)}, &utc));
    int count = aws->is_signed
                    ? sigv4_sign(&aws->signer, &exchange->request.head, aws->payload, keys)
                    : -ENOKEY;
    buf_free(&words);
    return count;
}

void aws_advance(struct exchange *exchange)
{
    struct aws *aws = exchange->aws;
    if (!aws || !aws->has_chunks || !aws->is_signed || !exchange->origin)
        return;
    struct http_message *request = &exchange->request;
    const struct spooled *rest = &exchange->whole.rest;
    struct buf *body = &request->body;
    size_t fresh = (size_t)(request->body_total - (rest->size - rest->taken) - aws->seen);
    const char *fault = body->failed ? BODY_NO_MEMORY : NULL;
    if (!fault && fresh > 0) {
        assert(fresh <= buf_size(body));
        buf_append(&aws->partial, buf_data(body) + buf_size(body) - fresh, fresh);
        body->end -= fresh;
        aws->seen += fresh;
        exchange->session->moved = true;
        fault = sigv4_sign_chunks(&aws->signer, &aws->partial, body);
    }
    if (!fault && (aws->partial.failed ||
                   (request->received && !request->is_spooled && buf_size(&aws->partial) > 0)))
        fault = "the body ends within a chunk";
    if (fault)
        refuse(exchange, REASON_MALFORMED, fault);
}

size_t aws_memory(const struct aws *aws)
{
    return aws ? sizeof *aws + aws->partial.capacity : 0;
}

void aws_free(struct exchange *exchange)
{
    struct aws *aws = exchange->aws;
    if (!aws)
        return;
    buf_free(&aws->partial);
    buf_free(&aws->signer.trailer);
    explicit_bzero(aws, sizeof *aws);
    free(aws);
}
