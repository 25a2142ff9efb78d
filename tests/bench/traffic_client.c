/* The load generator. It prints how many operations it finished, and in how many seconds.
 *
 *   connect   opens a connection, makes one exchange and closes it, again and again
 *   greet     the same, but resets it at the first byte of the answer to its opening
 *   exchange  repeats the exchange on connections that stay open
 *   ask       repeats a DNS query
 *   hold      opens connections, makes one exchange on each, and keeps them until its input ends
 *   replay    makes one connection for each job, and prints the port of each that is cut
 *
 * The others repeat the plan's first job, and fail if a connection is cut. */
#include "traffic.h"

#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define STALL_MS 30000
#define DNS_HEADER_BYTES 12
#define FIRST_PORT 4000 /* of its own, up to the kernel's range */
#define PORTS 12000

/* A plan is a series of these, each followed by its opening. traffic.py writes it. */
struct job {
    struct in_addr address;
    uint16_t port, opening_bytes;
    uint32_t flight_bytes; /* what the origin answers to the opening; 0 unless that is a hello */
    uint32_t tunnel_bytes; /* of a CONNECT ahead of that hello, as part of the opening; or 0 */
    struct order order;
};

struct client {
    struct stream stream;
    struct job job;
    uint8_t status[sizeof("HTTP/1.1 200") - 1];
    uint8_t text[]; /* the opening, a record header and the order */
};

enum mode {
    CONNECT,
    GREET,
    EXCHANGE,
    ASK,
    HOLD,
    REPLAY,
    MODES
};
static const char *const MODE_NAMES[MODES] = {"connect", "greet", "exchange",
                                              "ask",     "hold",  "replay"};
static const uint8_t ORDER_HEADER[] = {RECORD_DATA, 3, 3, 0, sizeof(struct order)};
#define ORDER_BYTES (sizeof(ORDER_HEADER) + sizeof(struct order))

static enum mode mode;
static const uint8_t *plan;
static size_t plan_bytes;
static double amount, began_s; /* seconds or connections, by mode */
static long started, active, finished;

static double now_s(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool wants_more(void)
{
    return (mode == HOLD || mode == REPLAY ? (double)started : now_s() - began_s) < amount;
}

static void on_end(struct stream *stream, enum ending ending)
{
    const struct job *job = &((struct client *)stream)->job;
    if (ending == ENDING_DAMAGED)
        errx(EXIT_FAILURE, "download %u is damaged", job->order.seed);
    if (ending == ENDING_CUT && mode != REPLAY)
        errx(EXIT_FAILURE, "a connection was cut, after %ld operations", finished);
    if (ending == ENDING_CUT)
        printf("cut %u\n", job->port);
    close(stream->fd);
    free(stream);
    active--;
}

static void on_surplus(struct stream *stream)
{
    on_end(stream, ENDING_DAMAGED);
}

static void on_download(struct stream *stream)
{
    const struct order *order = &((struct client *)stream)->job.order;
    finished++;
    if (mode == HOLD) {
        stream_expect(stream, NULL, 1, on_surplus);
        active--;
    } else if (mode == EXCHANGE && wants_more()) {
        stream_send(stream, "", 0, order->seed, order->up_bytes);
        stream_expect_payload(stream, order->seed, order->down_bytes, on_download);
    } else {
        on_end(stream, ENDING_COMPLETE);
    }
}

static void expect_download(struct stream *stream)
{
    const struct order *order = &((struct client *)stream)->job.order;
    stream_expect_payload(stream, order->seed, order->down_bytes, on_download);
}

static void on_status(struct stream *stream)
{
    const struct client *client = (struct client *)stream;
    if (memcmp(client->status, "HTTP/1.1 200", sizeof(client->status)) == 0)
        stream_expect_head(stream, expect_download);
    else
        on_end(stream, ENDING_CUT);
}

static void on_flight(struct stream *stream)
{
    const struct client *client = (struct client *)stream;
    const struct job *job = &client->job;
    stream_send(stream, client->text + job->opening_bytes, ORDER_BYTES, job->order.seed,
                job->order.up_bytes);
    expect_download(stream);
}

/* An alert does not count. */
static void on_greeted(struct stream *stream)
{
    finished += ((struct client *)stream)->status[0] == RECORD_HANDSHAKE;
    on_end(stream, ENDING_COMPLETE);
}

static void send_hello(struct stream *stream)
{
    const struct client *client = (struct client *)stream;
    const struct job *job = &client->job;
    stream_send(stream, client->text + job->tunnel_bytes, job->opening_bytes - job->tunnel_bytes, 0,
                0);
    stream_expect(stream, NULL, job->flight_bytes, on_flight);
}

static void ask(struct client *client)
{
    client->text[1]++; /* The ID's low byte. */
    must((int)send(client->stream.fd, client->text, client->job.opening_bytes, 0), "send");
}

static void on_answer(struct stream *stream)
{
    struct client *client = (struct client *)stream;
    uint8_t header[DNS_HEADER_BYTES];
    int got = must((int)recv(stream->fd, header, sizeof(header), 0), "recv");
    if (got < DNS_HEADER_BYTES || memcmp(header, client->text, 2) != 0 || !header[7])
        errx(EXIT_FAILURE, "a DNS response has another ID, or no answer");
    finished++;
    if (wants_more())
        ask(client);
    else
        on_end(stream, ENDING_COMPLETE);
}

static struct client *take_job(void)
{
    struct job job;
    if (plan_bytes < sizeof(job))
        errx(EXIT_FAILURE, "the plan is too short");
    memcpy(&job, plan, sizeof(job));
    size_t job_bytes = sizeof(job) + job.opening_bytes;
    if (plan_bytes < job_bytes)
        errx(EXIT_FAILURE, "the plan ends within an opening");

    struct client *client = allocate(sizeof(*client) + job.opening_bytes + ORDER_BYTES);
    client->job = job;
    uint8_t *end = mempcpy(client->text, plan + sizeof(job), job.opening_bytes);
    memcpy(mempcpy(end, ORDER_HEADER, sizeof(ORDER_HEADER)), &job.order, sizeof(job.order));
    if (mode == REPLAY) {
        plan += job_bytes;
        plan_bytes -= job_bytes;
    }
    return client;
}

/* A bound socket can take a port that is in TIME_WAIT, so the load itself never runs out. */
static void bind_next_port(int fd)
{
    static long turn;
    turn = turn ? turn + 1 : (long)(began_s * 1e6);
    struct sockaddr_in local = {.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)(FIRST_PORT + turn % PORTS))};
    must(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), "SO_REUSEADDR");
    must(bind(fd, (struct sockaddr *)&local, sizeof(local)), "bind");
}

/* Returns -1 if the port's last connection is still closing. */
static int dial(const struct job *job)
{
    const int on = 1;
    struct sockaddr_in remote = {AF_INET, htons(job->port), job->address, {0}};
    int kind = mode == ASK ? SOCK_DGRAM : SOCK_STREAM;
    int fd = must(socket(AF_INET, kind | SOCK_NONBLOCK, 0), "socket");
    if (kind == SOCK_STREAM)
        must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "TCP_NODELAY");
    if (mode == GREET)
        must(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)),
             "SO_LINGER");
    if (mode == CONNECT)
        bind_next_port(fd);
    if (connect(fd, (struct sockaddr *)&remote, sizeof(remote)) == 0 || errno == EINPROGRESS)
        return fd;
    if (mode != CONNECT || errno != EADDRNOTAVAIL)
        err(EXIT_FAILURE, "connect");
    close(fd);
    return -1;
}

static void start(void)
{
    struct client *client = take_job();
    struct stream *stream = &client->stream;
    const struct job *job = &client->job;
    *stream = (struct stream){.fd = -1, .on_end = on_end};
    while (stream->fd < 0)
        stream->fd = dial(job);
    stream_watch(stream);
    started++;
    active++;
    if (mode == ASK) {
        stream->on_readable = on_answer;
        ask(client);
    } else if (mode == GREET) {
        stream_send(stream, client->text, job->opening_bytes, 0, 0);
        stream_expect(stream, client->status, 1, on_greeted);
    } else if (job->tunnel_bytes) {
        stream_send(stream, client->text, job->tunnel_bytes, 0, 0);
        stream_expect_head(stream, send_hello);
    } else if (job->flight_bytes) {
        send_hello(stream);
    } else if (job->opening_bytes) {
        stream_send(stream, client->text, job->opening_bytes + ORDER_BYTES, job->order.seed,
                    job->order.up_bytes);
        stream_expect(stream, client->status, sizeof(client->status), on_status);
    } else {
        on_flight(stream);
    }
}

int client_main(const char *name, char **arguments)
{
    while (strcmp(name, MODE_NAMES[mode]) != 0)
        if (++mode == MODES)
            errx(EXIT_FAILURE, "no mode %s", name);
    plan = read_file(arguments[0], &plan_bytes);
    long parallel = strtol(arguments[1], NULL, 10);
    amount = strtod(arguments[2], NULL);

    began_s = now_s();
    for (;;) {
        while (active < parallel && wants_more())
            start();
        if (!active)
            break;
        if (!streams_poll(STALL_MS))
            errx(EXIT_FAILURE, "%ld connections stalled, after %ld operations", active, finished);
    }
    printf("finished %ld in %f\n", finished, now_s() - began_s);
    fflush(stdout);
    if (mode == HOLD && getchar() == EOF)
        streams_poll(0); /* Fails if any was closed meanwhile. */
    return EXIT_SUCCESS;
}
