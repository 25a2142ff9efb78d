#include "worker/sandbox/recent.h"

#include <stdlib.h>

#include "sys/loop.h"
#include "worker/sandbox/remedy.h"

enum {
    ENTRIES_MAX = 32,
    TEXT_MAX_BYTES = 256,
};

struct entry {
    struct buf key; /* the same for each repeat */
    json_t *description;
    uint64_t count, at_ms;
    bool has_uid;
    uint32_t uid;
};

struct recent {
    struct entry entries[ENTRIES_MAX]; /* the latest first */
};

static void entry_free(struct entry *entry)
{
    buf_free(&entry->key);
    json_decref(entry->description);
}

void recent_free(struct recent *recent)
{
    for (size_t i = 0; recent && i < ENTRIES_MAX; i++)
        entry_free(&recent->entries[i]);
    free(recent);
}

static json_t *escaped(const char *text)
{
    if (!text || !*text)
        return NULL;
    struct buf shown = {0};
    text_escape(&shown, text, strnlen(text, TEXT_MAX_BYTES));
    json_t *string = json_string(buf_text(&shown));
    buf_free(&shown);
    return string;
}

static json_t *describe(const struct sandbox *sandbox, const struct audit_record *record)
{
    char text[ADDR_TEXT_SIZE];
    const struct addr *address = &record->destination.addr;
    const char *host = remedy_host(sandbox, record);
    uint16_t port = remedy_port(record);
    struct remedy remedy;
    remedy_find(&remedy, sandbox, record);
    // clang-format off
    json_t *description = json_pack("{so* ss* so* ss* so* so* ss* ss sb so* so* ss*}",
        "host", escaped(host),
        "address", !host && address->family ? addr_format(address, text) : NULL,
        "port", port ? json_integer(port) : NULL,
        "protocol", record->event == AUDIT_DNS ? "dns" : record->protocol,
        "method", escaped(record->method),
        "path", escaped(record->path),
        "reason", reason_name(record->reason),
        "explanation", reason_explain(record->reason),
        "by_policy", !reason_is_failure(record->reason),
        "detail", escaped(record->detail),
        "rule", escaped(record->rule),
        "remedy", buf_size(&remedy.text) ? buf_text(&remedy.text) : NULL);
    // clang-format on
    remedy_free(&remedy);
    return description;
}

static void write_key(struct buf *key, const struct audit_record *record)
{
    const char *texts[] = {record->host, record->protocol, record->method,
                           record->path, record->rule,     record->detail};
    const uint32_t numbers[] = {record->reason, remedy_port(record), record->has_uid, record->uid};
    buf_append(key, numbers, sizeof numbers);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        buf_printf(key, "%.*s\n", TEXT_MAX_BYTES, texts[i] ? texts[i] : "");
    if (!record->host || !record->host[0])
        buf_append(key, &record->destination.addr, sizeof record->destination.addr);
}

void recent_note(struct sandbox *sandbox, const struct audit_record *record)
{
    if (!sandbox->recent && !(sandbox->recent = calloc(1, sizeof *sandbox->recent)))
        return;
    struct entry *entries = sandbox->recent->entries;
    struct entry fresh = {.has_uid = record->has_uid, .uid = record->uid};
    write_key(&fresh.key, record);
    size_t at = 0;
    while (at < ENTRIES_MAX - 1 && !buf_equal(&entries[at].key, &fresh.key))
        at++;
    if (buf_equal(&entries[at].key, &fresh.key)) {
        fresh.count = entries[at].count;
        fresh.description = json_incref(entries[at].description);
    } else {
        fresh.description = describe(sandbox, record);
    }
    entry_free(&entries[at]);
    memmove(entries + 1, entries, at * sizeof *entries);
    fresh.count++;
    fresh.at_ms = loop_now_ms();
    entries[0] = fresh;
}

void recent_write(struct buf *out, const struct sandbox *sandbox, const struct audit_record *reader)
{
    json_t *list = json_array();
    for (size_t i = 0; sandbox->recent && i < ENTRIES_MAX; i++) {
        const struct entry *entry = &sandbox->recent->entries[i];
        if (!entry->description || (entry->has_uid && reader->has_uid && entry->uid != reader->uid))
            continue;
        json_object_update_new(entry->description,
                               json_pack("{sI sI}", "count", (json_int_t)entry->count,
                                         "seconds_ago",
                                         (json_int_t)((loop_now_ms() - entry->at_ms) / 1000)));
        json_array_append(list, entry->description);
    }
    char *text = json_dumps(list, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    buf_printf(out, "%s\n", text ? text : "");
    out->failed |= !text;
    free(text);
    json_decref(list);
}
