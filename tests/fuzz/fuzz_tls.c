/*
 * The input is a script for someone between the two ends of worker/http/tls.h. Whatever they do, an
 * end reads only a beginning of what the other wrote, and a clean end only after all of it. A
 * client accepts only the name that it wanted, and a session resumes only for its own sandbox and
 * host.
 *
 * A step is '~', a letter and its argument, where N is one byte. nN starts a new connection, whose
 * bits choose the client's host, the server's, the sandbox, and whether a ticket is offered. The
 * others act on the client, or as capitals on the server:
 *
 *   dN  delivers N * N bytes to it; without N, all      sBYTES  has it write them
 *   fN  flips a bit in the Nth byte on its way to it    e       has it end
 *   iBYTES  gives it these bytes in the other's name    kN      drops N bytes on their way to it
 */
#include <ctype.h>
#include <sys/param.h>

#include "pki/ca_sign.h"
#include "tests/fuzz/fuzz.h"
#include "worker/http/certificates.h"
#include "worker/http/tls.h"

enum {
    CONNECTIONS_MAX = 4
};

static const char *const hosts[] = {"a.example.com", "b.example.com"};

struct end {
    struct tls *tls;
    struct buf written, read;
    bool has_ended, is_over;
};

static struct run {
    struct end ends[2]; /* the client, and the server */
    size_t count;
    unsigned choice, ticket_choice;
    bool is_disturbed;
    SSL_SESSION *ticket;
} run;

static unsigned client_host(unsigned choice)
{
    return choice & 1;
}

static unsigned server_host(unsigned choice)
{
    return choice >> 1 & 1;
}

static unsigned sandbox_of(unsigned choice)
{
    return choice >> 2 & 1;
}

static void disconnect(void)
{
    struct tls *client = run.ends[0].tls;
    if (client && client->ticket) {
        SSL_SESSION_free(run.ticket);
        run.ticket = client->ticket;
        run.ticket_choice = run.choice;
        client->ticket = NULL;
    }
    for (struct end *end = run.ends; end < run.ends + COUNT_OF(run.ends); end++) {
        tls_free(end->tls);
        buf_free(&end->written);
        buf_free(&end->read);
        *end = (struct end){0};
    }
}

/* As worker/http/reuse.c does, the client offers a ticket only to the host that gave it. */
static void connect_anew(unsigned choice)
{
    disconnect();
    run.choice = choice;
    run.is_disturbed = false;
    bool offers = (choice & 8) && client_host(choice) == client_host(run.ticket_choice);
    int error = tls_connect(&run.ends[0].tls, hosts[client_host(choice)], TLS_HTTP2_FIRST,
                            offers ? run.ticket : NULL);
    error = error ? error
                  : tls_accept(&run.ends[1].tls, hosts[server_host(choice)], sandbox_of(choice));
    assert(error == 0);
}

static void give(struct end *end, const struct end *other, struct reader bytes)
{
    if (end->is_over || bytes.size == 0)
        return;
    enum wire_status status = tls_open(end->tls, bytes.data, bytes.size, &end->read);
    bool names_match = client_host(run.choice) == server_host(run.choice);
    size_t size = buf_size(&end->read);
    end->is_over = status != WIRE_MORE;
    assert(size <= buf_size(&other->written));
    assert(size == 0 || memcmp(buf_data(&end->read), buf_data(&other->written), size) == 0);
    if (status == WIRE_DONE && end->tls->established)
        assert(other->has_ended && size == buf_size(&other->written));
    if (status == WIRE_INVALID)
        assert((run.is_disturbed || !names_match) && end->tls->fault);
    assert(names_match || !run.ends[0].tls->established);
    if (run.ends[1].tls->established && SSL_session_reused(run.ends[1].tls->ssl))
        assert(sandbox_of(run.choice) == sandbox_of(run.ticket_choice));
}

static void write_some(struct end *end, struct reader bytes)
{
    struct buf plain = {0};
    buf_append(&plain, bytes.data, bytes.size);
    if (!end->has_ended && tls_seal(end->tls, &plain) == 0)
        buf_append(&end->written, bytes.data, bytes.size);
    assert(end->tls->established || buf_size(&end->written) == 0);
    buf_free(&plain);
}

static void take_step(struct reader step)
{
    int letter = (int)reader_uint(&step, 1);
    size_t number = step.size ? step.data[0] : 0;
    struct end *end = &run.ends[isupper(letter) != 0], *other = &run.ends[!isupper(letter)];
    struct buf *wire = &other->tls->sealed;
    letter = tolower(letter);
    run.is_disturbed |= letter == 'f' || letter == 'i' || letter == 'k';
    if (letter == 'n' && run.count++ < CONNECTIONS_MAX) {
        connect_anew((unsigned)number);
    } else if (letter == 'd') {
        size_t size = MIN(step.size ? number * number : SIZE_MAX, buf_size(wire));
        give(end, other, reader_make(buf_data(wire), size));
        buf_consume(wire, size);
    } else if (letter == 's') {
        write_some(end, step);
    } else if (letter == 'e' && !end->has_ended) {
        end->has_ended = true;
        tls_end(end->tls);
    } else if (letter == 'f' && number < buf_size(wire)) {
        ((uint8_t *)buf_data(wire))[number] ^= 1;
    } else if (letter == 'i') {
        give(end, other, step);
    } else if (letter == 'k') {
        buf_consume(wire, MIN(number, buf_size(wire)));
    }
}

/* The roots are read first, or they would leave out the worker's own CA. */
static void make_authority(void)
{
    struct ca issuer = {0};
    struct buf pem = {0};
    int error = ca_generate(&issuer, time(NULL));
    ca_write_chain(&issuer, &pem);
    assert(error == 0 && certificates_set_roots(&pem) == 0 && certificates_roots());
    ca_write_key(&issuer, &pem);
    error = certificates_set_authority(&pem);
    assert(error == 0);
    buf_free(&pem);
    ca_free(&issuer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool has_authority;
    if (!has_authority)
        make_authority();
    has_authority = true;
    run = (struct run){0};
    connect_anew(0);
    for (struct reader input = reader_make(data, size); input.size;)
        take_step(take_until(&input, '~'));
    disconnect();
    SSL_SESSION_free(run.ticket);
    return 0;
}
