#include "worker/packets.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "sys/loop.h"
#include "wire/packet.h"
#include "worker/owner/attribution.h"
#include "worker/sandbox/denials.h"
#include "worker/udp.h"

enum {
    READS_PER_TURN = 64,
    READS_AT_CLOSE = 16384, /* more than the socket holds, but a flood cannot prolong it */
};

struct packets {
    struct watch watch;
    struct task resume;
};

static struct packets shared;
static struct sandbox *(*find)(uint32_t id);

/* The kernel has decided already. The policy only supplies the rule and the reason. */
static struct verdict explain(const struct packet_report *report, struct verdict judged)
{
    bool allowed = report->verdict == PACKET_ALLOWED;
    if (report->packet.protocol == IPPROTO_UDP && judged.allow == allowed)
        return judged;
    return (struct verdict){.allow = allowed, .reason = allowed ? REASON_NONE : REASON_NOT_ALLOWED};
}

static void log_report(struct owner *owner, void *context)
{
    const struct packet_report *report = context;
    struct sandbox *sandbox = find(report->sandbox_id);
    if (!sandbox)
        return;
    char protocol[PACKET_PROTOCOL_SIZE];
    struct decision judged = {0};
    if (report->packet.protocol == IPPROTO_UDP)
        judged = udp_judge(sandbox, &report->packet.destination, "");
    struct audit_record record =
        sandbox_record(sandbox, AUDIT_PACKET, explain(report, judged.verdict));
    record.host = judged.host[0] ? judged.host : NULL;
    record.protocol = packet_protocol_name(report->packet.protocol, protocol);
    record.destination = report->packet.destination;
    record.port = report->packet.destination.port;
    record.has_uid = report->has_uid;
    record.uid = report->uid;
    owner_describe(owner, &record);
    if (report->verdict == PACKET_ALLOWED)
        audit_fold(&record);
    else
        sandbox_log_denial(sandbox, &record);
}

static void note_refused(const struct packet_report *report)
{
    const struct sandbox *sandbox = find(report->sandbox_id);
    if (sandbox)
        denials_note_refused(sandbox, &report->packet.source);
}

static void note_opener(const struct packet_report *report)
{
    if (report->has_uid)
        attribution_note_opener(report->sandbox_id, &report->packet.source, report->uid);
}

/* The report has the uid. Only the finder can add to that, and only if there was a socket. */
static void on_report(struct packet_report *report)
{
    const struct packet *packet = &report->packet;
    struct flow flow = {packet->protocol, packet->source, packet->destination};
    if (report->verdict == PACKET_RELAYED)
        udp_expect(find(report->sandbox_id), &flow, report->mark);
    else if (report->verdict == PACKET_OPENING)
        note_opener(report);
    else if (report->verdict == PACKET_REFUSED)
        note_refused(report);
    else if (!report->has_uid || !attribution_ask(&flow, log_report, report, sizeof *report))
        log_report(NULL, report);
}

static void log_overflow(void)
{
    attribution_forget_openers();
    audit_fold(&(struct audit_record){
        .event = AUDIT_PACKET,
        .reason = REASON_LIMIT,
        .detail = "the kernel reported packets faster than they were read, and some are not logged",
    });
}

/* Returns whether the socket is empty. */
static bool read_reports(const struct packets *packets, unsigned reads)
{
    while (reads--) {
        alignas(uint32_t) uint8_t datagram[8 * KIB];
        ssize_t size = recv(packets->watch.fd, datagram, sizeof(datagram), MSG_DONTWAIT);
        if (size < 0 && errno != ENOBUFS)
            return true;
        if (size < 0)
            log_overflow();
        else
            packet_read_reports(datagram, (int)size, on_report);
    }
    return false;
}

static bool read_one_more(void)
{
    return shared.watch.on_ready && !read_reports(&shared, 1);
}

static void on_resume(struct task *task)
{
    struct packets *packets = CONTAINER_OF(task, struct packets, resume);
    if (read_reports(packets, READS_PER_TURN))
        packets->watch.readable = false;
    else
        task_post(task, on_resume);
}

static void on_ready(struct watch *watch)
{
    task_post(&CONTAINER_OF(watch, struct packets, watch)->resume, on_resume);
}

int packets_open(struct sandbox *only, int nflog_fd, struct sandbox *(*finder)(uint32_t id))
{
    find = finder;
    attribution_use_reports(read_one_more);
    if (only && !(only->packets = calloc(1, sizeof *only->packets))) {
        close(nflog_fd);
        return -ENOMEM;
    }
    return watch_start(only ? &only->packets->watch : &shared.watch, nflog_fd, on_ready);
}

void packets_read_now(const struct sandbox *sandbox)
{
    const struct packets *packets = sandbox->packets ? sandbox->packets : &shared;
    if (packets->watch.on_ready)
        read_reports(packets, READS_PER_TURN);
}

void packets_close(struct sandbox *only)
{
    struct packets *packets = only ? only->packets : &shared;
    if (packets && packets->watch.on_ready) {
        read_reports(packets, READS_AT_CLOSE);
        task_cancel(&packets->resume);
        watch_close_shared(&packets->watch);
    }
    if (only) {
        free(only->packets);
        only->packets = NULL;
    }
}
