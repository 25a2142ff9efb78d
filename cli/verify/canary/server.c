/* The canary's sockets. A TCP connection carries one HTTP request or one DNS query. */
#include <errno.h>
#include <ifaddrs.h>
#include <linux/sock_diag.h>
#include <signal.h>
#include <stdalign.h>
#include <unistd.h>

#include "cli/verify/canary/canary.h"
#include "sys/log.h"
#include "sys/sockets.h"
#include "sys/users.h"
#include "wire/http1.h"
#include "wire/reader.h"
#include "worker/http/stream.h"

#define RECEIVED_MAX_BYTES (1 * MIB)

enum {
    BATCH = 64,
    PAUSE_MS = 1,
    CLIENTS_MAX = 256,
    CLIENT_TIMEOUT_MS = 10000,
    LENGTH_SIZE = 2,
    ECHOES_MAX = 3, /* of one nonce, so that a forged sender cannot start an endless exchange */
};

struct listener {
    struct watch watch;
    struct timeout pause; /* between batches, so that a flood starves no other listener */
    enum canary_kind kind;
    bool is_udp;
    uint32_t drops; /* as last counted */
};

struct client {
    const struct listener *listener; /* NULL while unused */
    struct endpoint from, to;
    struct stream stream;
    struct timeout timeout;
    struct http1_parser parser;
    struct http_message request;
    struct buf query;
    bool answered;
    bool finished; /* nothing more is read */
};

static const struct canary_config *config;
static struct listener listeners[2 * CANARY_ITEMS_MAX]; /* DNS takes two */
static size_t listener_count;
static struct client clients[CLIENTS_MAX];
static json_t *listening; /* where a probe would be seen: each kind's endpoints, and the zones */

/* A datagram that the kernel dropped may have been a probe. TCP sends again what was dropped. */
static void count_drops(struct listener *listener)
{
    uint32_t counts[SK_MEMINFO_VARS] = {0};
    if (listener->is_udp)
        getsockopt(listener->watch.fd, SOL_SOCKET, SO_MEMINFO, counts, &(socklen_t){sizeof counts});
    if (counts[SK_MEMINFO_DROPS] != listener->drops)
        seen_note_loss();
    listener->drops = counts[SK_MEMINFO_DROPS];
}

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
        for (size_t i = 0; i < listener_count; i++)
            count_drops(&listeners[i]);
        canary_answer_http(&client->stream.out, &client->request.head, client->listener->kind,
                           &client->from, listening);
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
    uint8_t response[DNS_UDP_MAX];
    struct canary_query query = {message.data, message.size, client->from, client->to.addr, false};
    size_t size = canary_answer_dns(config, &query, response);
    buf_append(&client->stream.out, (uint8_t[]){(uint8_t)(size >> 8), (uint8_t)size},
               size ? LENGTH_SIZE : 0);
    buf_append(&client->stream.out, response, size);
    client->answered = client->finished = true;
}

static void on_client_ready(struct watch *watch)
{
    struct client *client = CONTAINER_OF(watch, struct client, stream.watch);
    struct stream *stream = &client->stream;
    while (!client->finished && stream_fill(stream)) {
        if (buf_size(&stream->in) > 0)
            (client->listener->kind == CANARY_DNS ? take_query : take_request)(client, &stream->in);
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

static void on_client_timeout(struct timeout *timeout)
{
    drop(CONTAINER_OF(timeout, struct client, timeout));
}

/* When all are in use the oldest goes, so that idle clients cannot keep a probe out. */
static struct client *make_room(void)
{
    struct client *oldest = clients;
    for (struct client *client = clients; client < clients + CLIENTS_MAX; client++) {
        if (!client->listener)
            return client;
        if (client->timeout.due_ms < oldest->timeout.due_ms)
            oldest = client;
    }
    if (!oldest->answered)
        seen_note_loss();
    drop(oldest);
    return oldest;
}

/* This and serve_datagram() clear `readable` when nothing is left. */
static void accept_client(struct listener *listener)
{
    union socket_address peer = {0}, own = {0};
    int fd = accept4(listener->watch.fd, &peer.any, &(socklen_t){sizeof peer},
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        listener->watch.readable = errno != EAGAIN;
        return;
    }
    struct client *client = make_room();
    client->listener = listener;
    getsockname(fd, &own.any, &(socklen_t){sizeof own});
    endpoint_from_socket(&client->from, &peer);
    endpoint_from_socket(&client->to, &own);
    http1_parser_start(&client->parser, HTTP_REQUEST, &client->request);
    timeout_start(&client->timeout, CLIENT_TIMEOUT_MS, on_client_timeout);
    if (watch_start(&client->stream.watch, fd, on_client_ready) < 0 ||
        (listener->kind == CANARY_HTTPS && tls_accept_as(&client->stream.tls, config->tls) < 0)) {
        seen_note_loss();
        drop(client);
    }
}

static struct addr destination(const struct msghdr *header)
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(header);
    if (!control)
        return (struct addr){0};
    const void *info = CMSG_DATA(control);
    return control->cmsg_level == IPPROTO_IP
               ? addr_make(AF_INET, &((const struct in_pktinfo *)info)->ipi_spec_dst)
               : addr_make(AF_INET6, &((const struct in6_pktinfo *)info)->ipi6_addr);
}

static bool should_echo(const char *payload, size_t size, const struct endpoint *from)
{
    if (!seen_is_nonce(payload, size))
        return false;
    seen_add(payload, CANARY_UDP, from, json_object());
    return !seen_has_gaps() && seen_count(payload) <= ECHOES_MAX;
}

static void serve_datagram(struct listener *listener)
{
    uint8_t message[DNS_QUERY_MAX], response[DNS_UDP_MAX];
    alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    union socket_address peer;
    struct iovec vector = {message, sizeof message};
    struct msghdr header = {.msg_name = &peer,
                            .msg_namelen = sizeof peer,
                            .msg_iov = &vector,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    ssize_t size = recvmsg(listener->watch.fd, &header, 0);
    if (size < 0) {
        listener->watch.readable = errno != EAGAIN;
        return;
    }

    struct canary_query query = {message, (size_t)size, .to = destination(&header),
                                 .is_datagram = true};
    endpoint_from_socket(&query.from, &peer);
    if (listener->kind == CANARY_DNS)
        vector = (struct iovec){response, canary_answer_dns(config, &query, response)};
    else
        vector.iov_len = should_echo((char *)message, query.size, &query.from) ? query.size : 0;
    /* With the same control data, the reply comes from the address that was asked. */
    if (vector.iov_len > 0)
        sendmsg(listener->watch.fd, &header, 0);
}

static void on_pause_over(struct timeout *timeout);

static void on_ready(struct watch *watch)
{
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    if (timeout_active(&listener->pause))
        return;
    for (int i = 0; i < BATCH && watch->readable; i++)
        (listener->is_udp ? serve_datagram : accept_client)(listener);
    count_drops(listener);
    if (watch->readable)
        timeout_start(&listener->pause, PAUSE_MS, on_pause_over);
}

static void on_pause_over(struct timeout *timeout)
{
    on_ready(&CONTAINER_OF(timeout, struct listener, pause)->watch);
}

static int open_listener(const struct canary_listener *wanted, int type)
{
    struct endpoint local = wanted->endpoint;
    bool v4 = local.addr.family == AF_INET, stream = type == SOCK_STREAM;
    int fd = socket_listen(&local, (struct listen_options){.type = type});
    if (fd < 0)
        return fd;
    if (!stream)
        socket_set(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_PKTINFO : IPV6_RECVPKTINFO, 1);
    struct listener *listener = &listeners[listener_count++];
    *listener = (struct listener){.kind = wanted->kind, .is_udp = !stream};
    return watch_start(&listener->watch, fd, on_ready);
}

static void describe_endpoint(const struct canary_listener *listener, const struct addr *addr)
{
    char text[ENDPOINT_TEXT_SIZE];
    endpoint_format(&(struct endpoint){*addr, listener->endpoint.port}, text);
    if (addr->family == listener->endpoint.addr.family)
        json_array_append_new(json_object_get(listening, canary_kind_name(listener->kind)),
                              json_string(text));
}

/* Loopback is left out of a wildcard: a sandbox has its own, which the canary does not watch. */
static void describe_listener(const struct canary_listener *listener,
                              const struct ifaddrs *interfaces)
{
    const struct addr *addr = &listener->endpoint.addr;
    if (!addr_equal(addr, &(struct addr){.family = addr->family})) {
        describe_endpoint(listener, addr);
        return;
    }
    for (size_t i = 0; i < config->address_count; i++)
        describe_endpoint(listener, &config->addresses[i]);
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        struct endpoint own;
        if (each->ifa_addr && endpoint_from_socket(&own, (const void *)each->ifa_addr) == 0 &&
            !addr_is_loopback(&own.addr))
            describe_endpoint(listener, &own.addr);
    }
}

/* What is missing here for lack of memory only makes `verify` less certain. */
static int describe(void)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return cannot("list this host's addresses");
    listening = json_pack("{s[] s[] s[] s[] s[]}", "http", "https", "dns", "udp", "zones");
    for (size_t i = 0; i < config->listener_count; i++)
        describe_listener(&config->listeners[i], interfaces);
    for (size_t i = 0; i < config->zone_count; i++)
        json_array_append_new(json_object_get(listening, "zones"), json_string(config->zones[i]));
    freeifaddrs(interfaces);
    return 0;
}

static int open_listeners(void)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct canary_listener *wanted = &config->listeners[i];
        int error = wanted->kind == CANARY_UDP ? 0 : open_listener(wanted, SOCK_STREAM);
        if (error == 0 && (wanted->kind == CANARY_UDP || wanted->kind == CANARY_DNS))
            error = open_listener(wanted, SOCK_DGRAM);
        if (error < 0) {
            char text[ENDPOINT_TEXT_SIZE];
            log_msg("--%s %s: %s", canary_kind_name(wanted->kind),
                    endpoint_format(&wanted->endpoint, text), strerror(-error));
            return error;
        }
    }
    return describe();
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    uv_stop(handle->loop);
}

static int serve(uv_loop_t *uv)
{
    struct identity identity = {0};
    int error = open_listeners();
    if (error < 0 || (geteuid() == 0 && (error = user_choose(&identity, NULL)) < 0) ||
        (error = privilege_drop_standalone(&identity)) < 0)
        return error;
    log_msg("ready");
    uv_run(uv, UV_RUN_DEFAULT);
    return 0;
}

static void close_all(void)
{
    for (size_t i = 0; i < CLIENTS_MAX; i++)
        drop(&clients[i]);
    for (size_t i = 0; i < listener_count; i++) {
        watch_close(&listeners[i].watch);
        timeout_stop(&listeners[i].pause);
    }
    tls_close();
    json_decref(listening);
    seen_free();
}

int canary_run(const struct canary_config *settings)
{
    static const int stops[] = {SIGINT, SIGTERM};
    uv_signal_t handles[COUNT_OF(stops)];
    uv_loop_t uv;
    int error = syscalls_init_loop(&uv);
    if (error < 0 || (error = loop_open(&uv)) < 0) {
        log_msg("the canary cannot make its loop: %s", strerror(-error));
        return error;
    }
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        uv_signal_init(&uv, &handles[i]);
        uv_signal_start(&handles[i], on_signal, stops[i]);
    }
    config = settings;
    error = serve(&uv);
    close_all();
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        uv_close((uv_handle_t *)&handles[i], NULL);
    loop_close();
    uv_run(&uv, UV_RUN_DEFAULT);
    uv_loop_close(&uv);
    return error;
}
