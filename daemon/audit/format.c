#include "audit/format.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A record must stay small whatever the workload sent. */
enum {
    TEXT_MAX = 2048
};

static const char *const event_names[] = {
    [AUDIT_CONNECT] = "connect", [AUDIT_REQUEST] = "request", [AUDIT_CLOSE] = "close",
    [AUDIT_DNS] = "dns",         [AUDIT_PACKET] = "packet",   [AUDIT_POLICY] = "policy",
    [AUDIT_CONTROL] = "control", [AUDIT_TAMPER] = "tamper",
};

static const char *const verdict_names[] = {
    [AUDIT_NO_VERDICT] = NULL, [AUDIT_ALLOW] = "allow", [AUDIT_DENY] = "deny"};

const char *audit_event_name(enum audit_event event)
{
    return event_names[event];
}

const char *audit_verdict_name(enum audit_verdict verdict)
{
    return verdict_names[verdict];
}

static void put_key(struct buf *out, const char *key)
{
    buf_append(out, ",\"", 2);
    buf_append_text(out, key);
    buf_append(out, "\":", 2);
}

static bool is_plain(char c)
{
    return c >= ' ' && c <= '~' && c != '"' && c != '\\';
}

/*
 * Other bytes become the four characters \xNN, not a JSON escape, so that they are still harmless
 * after `jq -r` has decoded the string onto a terminal.
 */
static void put_text(struct buf *out, const char *key, const char *text)
{
    if (!text || !text[0])
        return;
    put_key(out, key);
    buf_append(out, "\"", 1);
    size_t size = strnlen(text, TEXT_MAX);
    for (size_t at = 0; at < size; at++) {
        size_t start = at;
        while (at < size && is_plain(text[at]))
            at++;
        buf_append(out, text + start, at - start);
        if (at == size)
            break;
        char escape[] = "\\\\x00";
        text_hex(escape + 3, text + at, 1);
        buf_append_text(out, text[at] == '"' ? "\\\"" : text[at] == '\\' ? "\\\\" : escape);
    }
    buf_append_text(out, text[size] ? "...\"" : "\"");
}

static void put_number(struct buf *out, const char *key, uint64_t number)
{
    put_key(out, key);
    buf_append_number(out, number);
}

static void put_flag(struct buf *out, const char *key, bool flag)
{
    if (!flag)
        return;
    put_key(out, key);
    buf_append_text(out, "true");
}

/* The last one is kept: the upstream is mostly the destination, and printing either is slow. */
static void put_endpoint(struct buf *out, const char *key, const struct endpoint *endpoint)
{
    static struct {
        struct endpoint endpoint;
        char text[ENDPOINT_TEXT_SIZE];
    } last;
    if (!endpoint->addr.family)
        return;
    if (!endpoint_equal(endpoint, &last.endpoint)) {
        last.endpoint = *endpoint;
        if (endpoint->port)
            endpoint_format(endpoint, last.text);
        else
            addr_format(&endpoint->addr, last.text);
    }
    put_text(out, key, last.text);
}

static void put_extra(struct buf *out, const json_t *extra)
{
    if (json_object_size(extra) == 0)
        return;
    char *members = json_dumps(extra, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_EMBED);
    if (!members) {
        out->failed = true;
        return;
    }
    buf_append(out, ",", 1);
    buf_append_text(out, members);
    free(members);
}

void audit_format_time(struct buf *out)
{
    static time_t cached_s;
    static char cached[40];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (now.tv_sec != cached_s) {
        struct tm utc;
        if (!strftime(cached, sizeof cached, ",\"time\":\"%Y-%m-%dT%H:%M:%S.",
                      gmtime_r(&now.tv_sec, &utc)))
            out->failed = true;
        cached_s = now.tv_sec;
    }
    long ms = now.tv_nsec / 1000000;
    char fraction[] = {(char)('0' + ms / 100), (char)('0' + ms / 10 % 10), (char)('0' + ms % 10),
                       'Z', '"'};
    buf_append_text(out, cached);
    buf_append(out, fraction, sizeof fraction);
}

/* Only a pod's name has a slash. */
static void put_pod(struct buf *out, const char *sandbox)
{
    const char *slash = sandbox ? strchr(sandbox, '/') : NULL;
    if (!slash)
        return;
    char namespace[64];
    (void)snprintf(namespace, sizeof namespace, "%.*s", (int)(slash - sandbox), sandbox);
    put_text(out, "namespace", namespace);
    put_text(out, "pod", slash + 1);
}

void audit_format_members(struct buf *out, const struct audit_record *record)
{
    put_text(out, "event", event_names[record->event]);
    put_text(out, "sandbox", record->sandbox);
    put_pod(out, record->sandbox);
    if (record->conn)
        put_number(out, "conn", record->conn);
    put_text(out, "verdict", verdict_names[record->verdict]);
    put_text(out, "reason", reason_name(record->reason));
    put_text(out, "host", record->host);
    if (record->port)
        put_number(out, "port", record->port);
    put_text(out, "protocol", record->protocol);
    put_flag(out, "ech", record->ech);
    put_flag(out, "inspected", record->inspected);
    put_flag(out, "credential", record->credential);
    put_flag(out, "nameless", record->nameless);
    put_flag(out, "irregular", record->irregular);
    put_text(out, "type", record->type);
    put_text(out, "method", record->method);
    put_text(out, "path", record->path);
    put_text(out, "approval", record->approval);
    if (record->status)
        put_number(out, "status", record->status);
    put_endpoint(out, "destination", &record->destination);
    put_endpoint(out, "upstream", &record->upstream);
    if (record->has_bytes) {
        put_number(out, "bytes_up", record->bytes_up);
        put_number(out, "bytes_down", record->bytes_down);
    }
    if (record->has_uid)
        put_number(out, "uid", record->uid);
    if (record->pid)
        put_number(out, "pid", record->pid);
    put_text(out, "exe", record->exe);
    put_text(out, "rule", record->rule);
    put_text(out, "detail", record->detail);
    put_extra(out, record->extra);
    put_text(out, "policy", record->policy);
}
