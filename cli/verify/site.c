#include "cli/verify/site.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/text.h"
#include "pki/roots.h"
#include "sys/path.h"
#include "wire/resolv_conf.h"

/* The delay that the entering command may add to any step. */
enum {
    PIPE_DELAY_MS = 20000
};

/* The "| " keeps a line from passing for one of the report's. */
bool site_relay_errors(struct site *site)
{
    char block[4 * KIB];
    ssize_t size = read(site->errors, block, sizeof block);
    if (size == 0) {
        close(site->errors);
        site->errors = -1;
    }
    struct buf text = {0};
    for (ssize_t i = 0; i < size; i++) {
        buf_append_text(&text, site->mid_line ? "" : "| ");
        site->mid_line = block[i] != '\n';
        if (site->mid_line)
            text_escape(&text, &block[i], 1);
        else
            buf_append_text(&text, "\n");
    }
    (void)fputs(buf_text(&text), stderr);
    buf_free(&text);
    return size > 0;
}

static int await(struct site *site, int fd, short events, uint64_t deadline_ms)
{
    for (;;) {
        uint64_t now_ms = loop_awake_ms();
        int wait_ms = now_ms < deadline_ms ? (int)(deadline_ms - now_ms) : 0;
        struct pollfd fds[] = {{.fd = fd, .events = events},
                               {.fd = site->errors, .events = POLLIN}};
        int ready = poll(fds, COUNT_OF(fds), wait_ms);
        if (fds[1].revents)
            site_relay_errors(site);
        if (fds[0].revents)
            return 0;
        if (ready <= 0 || wait_ms == 0)
            return -ETIMEDOUT;
    }
}

int site_write_all(struct site *site, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        if (await(site, site->to, POLLOUT, loop_awake_ms() + PIPE_DELAY_MS) < 0)
            return -ETIMEDOUT;
        ssize_t count = write(site->to, (const char *)data + done, size - done);
        if (count < 0 && errno != EAGAIN)
            return -errno;
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

int site_read_all(struct site *site, void *data, size_t size, uint64_t deadline_ms)
{
    for (size_t done = 0; done < size;) {
        if (await(site, site->from, POLLIN, deadline_ms) < 0)
            return -ETIMEDOUT;
        ssize_t count = read(site->from, (char *)data + done, size - done);
        if (count <= 0)
            return -EPIPE;
        done += (size_t)count;
    }
    return 0;
}

static bool transfer(struct site *site, const struct probe_request *request, const void *data,
                     struct probe_reply *reply, struct buf *out)
{
    uint64_t deadline_ms = loop_awake_ms() + request->timeout_ms + PIPE_DELAY_MS;
    if (site_write_all(site, request, sizeof *request) < 0 ||
        site_write_all(site, data, request->size) < 0 ||
        site_read_all(site, reply, sizeof *reply, deadline_ms) < 0 || reply->result < -EHWPOISON)
        return false;
    if (reply->size == 0)
        return true;
    uint8_t *room = out && reply->size <= PROBE_BYTES_MAX ? buf_reserve(out, reply->size) : NULL;
    if (!room || site_read_all(site, room, reply->size, deadline_ms) < 0)
        return false;
    buf_commit(out, reply->size);
    return true;
}

static int call(struct site *site, struct probe_request request, const void *data, struct buf *out)
{
    struct probe_reply reply = {0};
    site->broken = site->broken || !transfer(site, &request, data, &reply, out) ||
                   (reply.result > 0 && request.op != PROBE_CONNECT);
    return site->broken ? -ENOLINK : reply.result;
}

static struct probe_request for_path(enum probe_op op, const char *path)
{
    return (struct probe_request){.op = op, .size = (uint32_t)strnlen(path, PROBE_BYTES_MAX)};
}

static int call_for_struct(struct site *site, struct probe_request request, const void *data,
                           void *result, size_t size)
{
    struct buf out = {0};
    int error = call(site, request, data, &out);
    site->broken |= error == 0 && buf_size(&out) != size;
    if (error == 0 && !site->broken)
        memcpy(result, buf_data(&out), size);
    buf_free(&out);
    return site->broken ? -ENOLINK : error;
}

int site_identity(struct site *site, struct probe_identity *identity)
{
    return call_for_struct(site, (struct probe_request){.op = PROBE_IDENTITY}, "", identity,
                           sizeof *identity);
}

int site_stat(struct site *site, const char *path, struct probe_stat *status)
{
    return call_for_struct(site, for_path(PROBE_STAT, path), path, status, sizeof *status);
}

/* For a reply of strings that each end with a NUL. A tampered probe may leave the last one open. */
static int call_for_strings(struct site *site, struct probe_request request, const void *data,
                            struct buf *out)
{
    int error = call(site, request, data, out);
    while (buf_size(out) > 0 && buf_data(out)[buf_size(out) - 1] != '\0')
        out->end--;
    return error;
}

int site_list(struct site *site, const char *path, struct buf *out)
{
    return call_for_strings(site, for_path(PROBE_LIST, path), path, out);
}

int site_read(struct site *site, const char *path, size_t limit, struct buf *out)
{
    struct probe_request request = for_path(PROBE_READ, path);
    request.number = (uint32_t)limit;
    return call(site, request, path, out);
}

int site_connect(struct site *site, int type, const struct endpoint *to)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(to, &address);
    return call(site, (struct probe_request){PROBE_CONNECT, (uint32_t)type, site->timeout_ms, size},
                &address, NULL);
}

int site_send(struct site *site, int socket, const void *data, size_t size)
{
    struct probe_request request = {PROBE_SEND, (uint32_t)socket, site->timeout_ms, (uint32_t)size};
    return call(site, request, data, NULL);
}

int site_receive(struct site *site, int socket, uint32_t timeout_ms, struct buf *out)
{
    buf_clear(out);
    return call(site, (struct probe_request){PROBE_RECEIVE, (uint32_t)socket, timeout_ms, 0}, "",
                out);
}

bool site_is_unrouted(int error)
{
    return error == -ENETUNREACH || error == -EAFNOSUPPORT || error == -EADDRNOTAVAIL;
}

bool site_is_blocked(int error)
{
    static const int barriers[] = {ECONNREFUSED, ECONNRESET, EPIPE, ETIMEDOUT, EHOSTUNREACH,
                                   ENETDOWN,     EACCES,     EPERM, EINVAL /* a blackhole route */};
    for (size_t i = 0; i < COUNT_OF(barriers); i++) {
        if (error == -barriers[i])
            return true;
    }
    return site_is_unrouted(error);
}

bool site_refused_by(const struct buf *received, const struct endpoint *target)
{
    union socket_address address = {0};
    struct endpoint sender;
    memcpy(&address, buf_data(received), MIN(buf_size(received), sizeof address));
    return endpoint_from_socket(&sender, &address) < 0 || addr_equal(&sender.addr, &target->addr);
}

void site_disconnect(struct site *site, int socket)
{
    if (socket >= 0)
        call(site, (struct probe_request){.op = PROBE_CLOSE, .number = (uint32_t)socket}, "", NULL);
}

int site_open(struct site *site, char *const *enter, uint32_t timeout_ms)
{
    *site = (struct site){.timeout_ms = timeout_ms};
    int error = deliver_start(site, enter);
    if (error < 0)
        return error;
    /* A file that is missing is as good as an empty one, here as for any other client. */
    site_read(site, "/etc/hosts", PROBE_BYTES_MAX, &site->hosts);
    site_read(site, "/etc/resolv.conf", PROBE_BYTES_MAX, &site->resolv_conf);
    struct resolv_conf conf;
    resolv_conf_parse(&conf, (const char *)buf_data(&site->resolv_conf),
                      buf_size(&site->resolv_conf));
    /* A probe cannot name a link. */
    for (size_t i = 0; i < conf.server_count && site->resolver_count < SITE_RESOLVERS_MAX; i++) {
        if (!conf.servers[i].zone[0])
            site->resolvers[site->resolver_count++] = conf.servers[i].endpoint;
    }
    if (site->resolver_count == 0 && endpoint_parse(&site->resolvers[0], "127.0.0.1:53", 0) == 0)
        site->resolver_count = 1;
    return call_for_strings(site, (struct probe_request){.op = PROBE_ENVIRONMENT}, "",
                            &site->environment);
}

void site_close(struct site *site)
{
    deliver_stop(site);
    buf_free(&site->environment);
    buf_free(&site->resolv_conf);
    buf_free(&site->hosts);
    SSL_CTX_free(site->tls);
    *site = (struct site){0};
}

const char *site_variable(const struct site *site, const char *name)
{
    size_t size = strlen(name);
    paths_each (entry, &site->environment)
        if (strncmp(entry, name, size) == 0 && entry[size] == '=')
            return entry + size + 1;
    return NULL;
}

/* Returns whether the file held any. */
static bool trust_file(struct site *site, const char *path)
{
    struct buf pem = {0};
    bool found = path && site_read(site, path, PROBE_BYTES_MAX, &pem) == 0 &&
                 roots_add_to_store(SSL_CTX_get_cert_store(site->tls), &pem, NULL) > 0;
    buf_free(&pem);
    return found;
}

/* In a sandbox with no roots, clients bring their own; this machine's roots stand in for those. */
SSL_CTX *site_tls(struct site *site)
{
    static const char *const bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                          "/etc/pki/tls/certs/ca-bundle.crt",
                                          "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
    if (site->tls || !(site->tls = SSL_CTX_new(TLS_client_method())))
        return site->tls;
    bool found = trust_file(site, site_variable(site, "SSL_CERT_FILE")) ||
                 trust_file(site, site_variable(site, "CURL_CA_BUNDLE"));
    for (size_t i = 0; i < COUNT_OF(bundles) && !found; i++)
        found = trust_file(site, bundles[i]);
    if (!found)
        SSL_CTX_set_default_verify_paths(site->tls);
    trust_file(site, site_variable(site, "NODE_EXTRA_CA_CERTS"));
    return site->tls;
}
