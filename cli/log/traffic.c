/* Gathers the traffic in a log by target, for `learn`. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/log/learn.h"
#include "policy/guard.h"
#include "policy/policy.h"
#include "policy/sibling.h"
#include "wire/dns_query.h"

#define PATH_BYTES_MAX MIB

enum {
    DENIALS_MAX = 200,
    DENIAL_TEXT_MAX = 400,
    UNNAMED_MAX = 65536,
    UPSTREAMS_MAX = 256,
    METHODS_MAX = 64, /* this and the next two are as many as a policy takes */
    PATHS_MAX = 1024,
    PATH_SIZE_MAX = 512,
    LOGGED_TEXT_MAX = 2048, /* past it, the log has only a beginning */
    SERIAL_DIGITS = 5
};

/* The object in `*slot`, made on first use. */
static json_t *object_at(json_t **slot)
{
    return *slot ? *slot : (*slot = json_object());
}

static bool fits(const json_t *object, const char *key, size_t limit)
{
    return json_object_size(object) < limit || json_object_get(object, key);
}

struct traffic_target *traffic_find(const struct traffic *traffic, const char *name, uint16_t port)
{
    struct target_key key = {.port = port};
    memcpy(key.name, name, strnlen(name, NAME_SIZE - 1));
    struct map_node *node = map_find(&traffic->targets, &key, sizeof key);
    return node ? CONTAINER_OF(node, struct traffic_target, node) : NULL;
}

static int find_or_add(struct traffic *traffic, const char *name, uint16_t port,
                       struct traffic_target **target)
{
    if ((*target = traffic_find(traffic, name, port)))
        return 0;
    if (traffic->targets.count >= TRAFFIC_TARGETS_MAX)
        return -E2BIG;
    struct traffic_target *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return -ENOMEM;
    memcpy(fresh->key.name, name, strnlen(name, NAME_SIZE - 1));
    fresh->key.port = port;
    fresh->is_address = addr_parse(&(struct addr){0}, name) == 0;
    if (map_insert(&traffic->targets, &fresh->node, &fresh->key, sizeof fresh->key) < 0) {
        free(fresh);
        return -ENOMEM;
    }
    *target = fresh;
    return 0;
}

/* What a record is about. Only a canonical name or an address gets in, and so no wildcard. */
struct subject {
    char name[NAME_SIZE];
    uint16_t port;
    enum protocol protocol; /* the one that a rule must have */
};

static bool read_subject(struct subject *subject, const json_t *record)
{
    *subject = (struct subject){0};
    for (enum protocol each = PROTOCOL_TCP; each <= PROTOCOL_UDP; each++)
        if (field_is(record, "protocol", protocol_name(each)))
            subject->protocol = each;
    uint64_t port = field_number(record, "port");
    subject->port = port <= UINT16_MAX ? (uint16_t)port : 0;

    const char *host = field_text(record, "host");
    bool udp = subject->protocol == PROTOCOL_UDP;
    if (subject->protocol && !udp && (!*host || field_flag(record, "nameless")))
        subject->protocol = PROTOCOL_TCP;
    if (*host)
        return name_canonical(subject->name, host, strlen(host)) == 0;
    struct addr address;
    return (record_address(record, "upstream", &address) ||
            record_address(record, "destination", &address)) &&
           addr_format(&address, subject->name);
}

static bool is_made_of(const char *text, int (*is_class)(int), const char *others)
{
    while (*text && (is_class((unsigned char)*text) || strchr(others, *text)))
        text++;
    return !*text;
}

/* A number, or a segment with as many digits as an ID, a time or a hash has. */
static bool looks_generated(const char *path)
{
    while (*path == '/') {
        size_t size = strcspn(++path, "/"), digits = 0;
        for (size_t i = 0; i < size; i++)
            digits += isdigit((unsigned char)path[i]) != 0;
        if (digits >= SERIAL_DIGITS || (size > 0 && digits == size))
            return true;
        path += size;
    }
    return false;
}

static bool has_room(const struct traffic *traffic, const struct traffic_target *target,
                     const char *path)
{
    return strlen(path) <= PATH_SIZE_MAX && target->path_count < PATHS_MAX &&
           traffic->path_bytes <= PATH_BYTES_MAX;
}

/* Returns false if it is past a limit. */
static bool keep_request(struct traffic *traffic, struct traffic_target *target,
                         struct usage *usage, const char *method, const char *path)
{
    if (!fits(usage->methods, method, METHODS_MAX))
        return false;
    if (!json_object_get(usage->methods, method))
        json_object_set_new(object_at(&usage->methods), method, json_object());
    json_t *paths = json_object_get(usage->methods, method);
    /* Only characters that stand for themselves in a pattern. */
    bool literal = path[0] == '/' && is_made_of(path, isalnum, "/-._~@%+=:") && !strstr(path, "//");
    usage->paths_vary |= !literal || looks_generated(path);
    if (json_object_get(paths, path))
        return true;
    if (!literal || !has_room(traffic, target, path))
        return false;
    target->path_count++;
    traffic->path_bytes += strlen(path);
    return json_object_set_new(paths, path, json_true()) == 0;
}

/* Whether `methods` can name it. The policy refuses ALL and ANY, as likely mistakes. */
static bool is_listable(const char *method)
{
    return isupper((unsigned char)method[0]) && is_made_of(method, isupper, "-_.0123456789") &&
           strlen(method) < HTTP_METHOD_SIZE && strcmp(method, "ALL") != 0 &&
           strcmp(method, "ANY") != 0;
}

/* The log has a byte that is not ASCII as \xNN. To `paths`, that byte and %NN are the same. */
static void respell_path(char path[LOGGED_TEXT_MAX + 1], const char *logged)
{
    size_t size = 0;
    for (const char *c = logged; *c && size < LOGGED_TEXT_MAX; c++) {
        bool is_high = c[0] == '\\' && c[1] == 'x' && c[2] && strchr("89abcdef", c[2]);
        path[size++] = *(is_high ? "%" : c);
        c += is_high;
    }
    path[size] = '\0';
}

static void add_request(struct traffic *traffic, struct traffic_target *target, struct usage *usage,
                        const json_t *record)
{
    const char *method = field_text(record, "method"), *logged = field_text(record, "path");
    char path[LOGGED_TEXT_MAX + 1];
    respell_path(path, logged);
    usage->requests += record_count(record);
    usage->credential |= field_flag(record, "credential");
    bool cut = !*method || strlen(logged) > LOGGED_TEXT_MAX;
    bool irregular = !cut && (field_flag(record, "irregular") || !is_listable(method) ||
                              policy_path_is_irregular(path));
    usage->irregular |= irregular;
    if (!cut && !irregular && learn_note_body(usage, record, path))
        return;
    if (cut || irregular || !keep_request(traffic, target, usage, method, path))
        usage->omitted += record_count(record);
}

/* A datagram, or a connection that was denied before any dial, has only its destination. */
static bool read_upstream(const json_t *record, struct addr *address)
{
    bool undialled = field_is(record, "event", "packet") || field_is(record, "verdict", "deny");
    return record_address(record, "upstream", address) ||
           (undialled && record_address(record, "destination", address));
}

static void add_upstream(struct traffic_target *target, const json_t *record)
{
    struct addr address;
    char text[ADDR_TEXT_SIZE];
    if (target->is_address || !read_upstream(record, &address))
        return;
    target->non_public |= guard_classify(&address, (struct own_network){0}) != ADDRESS_PUBLIC;
    if (fits(target->upstreams, addr_format(&address, text), UPSTREAMS_MAX))
        json_object_set_new(object_at(&target->upstreams), text, json_true());
    else
        target->upstreams_cut = true;
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): the analyser does not see that the map keeps targets.
static int add_flow(struct traffic *traffic, const struct subject *subject, const json_t *record)
{
    struct traffic_target *target, *whole;
    int error = find_or_add(traffic, subject->name, subject->port, &target);
    if (error || (error = find_or_add(traffic, subject->name, 0, &whole)))
        return error;
    whole->reached = true;
    add_upstream(target, record);
    struct usage *usage = &target->usage[subject->protocol];
    if (field_is(record, "event", "request")) {
        add_request(traffic, target, usage, record);
    } else {
        usage->connections += record_count(record);
        usage->unsettled += field_is(record, "protocol", "tcp");
        usage->unread |= subject->protocol != PROTOCOL_HTTP && !field_flag(record, "inspected");
    }
    return 0;
}

/*
 * A client that is slow to speak is dialled as plain TCP, and only a later record of its connection
 * shows that it was TLS or HTTP after all. Returns whether this record is such a one.
 */
static bool settle_unnamed(struct traffic *traffic, const struct subject *subject,
                           const json_t *record)
{
    char conn[24];
    snprintf(conn, sizeof conn, "%" PRIu64, field_number(record, "conn"));
    bool tcp = field_is(record, "protocol", "tcp"), closes = field_is(record, "event", "close");
    struct traffic_target *earlier =
        traffic_find(traffic, field_text(traffic->unnamed, conn), subject->port);
    json_object_del(traffic->unnamed, conn);
    if (tcp && !closes && field_number(record, "conn") && fits(traffic->unnamed, conn, UNNAMED_MAX))
        json_object_set_new(object_at(&traffic->unnamed), conn, json_string(subject->name));
    if (!earlier)
        return false;

    struct usage *usage = &earlier->usage[PROTOCOL_TCP];
    usage->unsettled -= usage->unsettled > 0;
    if (!tcp || !closes)
        usage->connections -= usage->connections > 0;
    else if (!field_number(record, "bytes_up") && !field_number(record, "bytes_down"))
        usage->silent++;
    return !tcp;
}

static bool goes_upstream(const char *type)
{
    static const char *const types[] = {"A", "AAAA", "SRV", "TXT", "MX"};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(type, types[i]) == 0)
            return true;
    return false;
}

static int add_allowed(struct traffic *traffic, const json_t *record)
{
    bool closes = field_is(record, "event", "close"), dns = field_is(record, "event", "dns");
    const char *type = field_text(record, "type");
    if (dns && *type && !goes_upstream(type))
        return 0;
    if (dns && field_is(record, "detail", SIBLING_LOOKUP))
        return 0;
    struct subject subject;
    if (!read_subject(&subject, record) || (!dns && !(subject.port && subject.protocol))) {
        traffic->unreadable += !closes;
        return 0;
    }
    if (dns) {
        struct traffic_target *whole;
        const char *name = strcmp(type, "SRV") == 0
                               ? dns_question_subject(subject.name, DNS_TYPE_SRV)
                               : subject.name;
        int error = find_or_add(traffic, name, 0, &whole);
        if (!error)
            whole->lookups += record_count(record);
        return error;
    }
    bool renamed = settle_unnamed(traffic, &subject, record);
    if (closes && (!renamed || *field_text(record, "reason")))
        return 0;
    return add_flow(traffic, &subject, record);
}

static void list_denial(struct traffic *traffic, const json_t *record)
{
    static const char *const words[] = {"protocol", "method", "path"};
    struct buf raw = {0}, text = {0};
    buf_printf(&raw, "%s: %s ", field_text(record, "reason"), field_text(record, "event"));
    record_append_target(&raw, record);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (*field_text(record, words[i]))
            buf_printf(&raw, " %s", field_text(record, words[i]));
    append_printable(&text, buf_text(&raw), strnlen(buf_text(&raw), DENIAL_TEXT_MAX));
    if (fits(traffic->denials, buf_text(&text), DENIALS_MAX))
        field_add(object_at(&traffic->denials), buf_text(&text), record_count(record));
    else
        traffic->denials_unlisted += record_count(record);
    buf_free(&raw);
    buf_free(&text);
}

/*
 * Whether the guard alone kept observe mode, which has no rule, from a named private service. This
 * machine's loopback and the metadata services are never learned.
 */
static bool is_guarded_service(const struct subject *subject, const json_t *record)
{
    struct addr address;
    return field_is(record, "reason", reason_name(REASON_ADDRESS_NOT_ALLOWED)) &&
           *field_text(record, "host") && !*field_text(record, "rule") && subject->port &&
           subject->protocol && read_upstream(record, &address) &&
           guard_classify(&address, (struct own_network){0}) <= ADDRESS_PRIVATE;
}

static int add_guarded(struct traffic *traffic, const struct subject *subject, const json_t *record)
{
    int error = add_flow(traffic, subject, record);
    if (error)
        return error;
    struct traffic_target *target = traffic_find(traffic, subject->name, subject->port);
    target->guarded = target->non_public = true;
    return 0;
}

static int add_denied(struct traffic *traffic, const json_t *record, bool altered)
{
    struct subject subject;
    bool readable = read_subject(&subject, record);
    if (readable && !altered && is_guarded_service(&subject, record))
        return add_guarded(traffic, &subject, record);
    list_denial(traffic, record);
    if (!readable)
        return 0;
    struct traffic_target *target = traffic_find(traffic, subject.name, 0);
    if (target)
        target->denied = true;

    const char *method = field_text(record, "method");
    bool by_body = field_is(record, "reason", reason_name(REASON_BODY_NOT_ALLOWED));
    bool by_request = by_body ||
                      field_is(record, "reason", reason_name(REASON_METHOD_NOT_ALLOWED)) ||
                      field_is(record, "reason", reason_name(REASON_PATH_NOT_ALLOWED)) ||
                      field_is(record, "reason", reason_name(REASON_NOT_APPROVED));
    if (!by_request || !subject.port || policy_method_is_barred(method))
        return 0;
    int error = find_or_add(traffic, subject.name, subject.port, &target);
    if (error)
        return error;
    json_t *refused = object_at(&target->usage[subject.protocol].refused);
    bool listed = strlen(method) < HTTP_METHOD_SIZE && fits(refused, method, METHODS_MAX);
    const char *key = listed ? method : "*";
    bool by_json = json_is_true(json_object_get(refused, key)) ||
                   (by_body && learn_body_kind(record) == BODY_JSON);
    return json_object_set_new(refused, key, json_boolean(by_json)) < 0 ? -ENOMEM : 0;
}

// NOLINTEND(clang-analyzer-unix.Malloc)

static int add_record(struct traffic *traffic, const json_t *record, bool altered)
{
    if (field_is(record, "event", "control") &&
        field_is(record, "reason", reason_name(REASON_AUDIT_UNAVAILABLE)))
        traffic->dropped += record_count(record);
    bool allowed = field_is(record, "verdict", "allow");
    bool denied = field_is(record, "verdict", "deny");
    if (field_is(record, "event", "packet") && !allowed && !denied)
        traffic->dropped += record_count(record);
    if (!*field_text(record, "event") || !filter_takes(&traffic->filter, record))
        return 0;

    traffic->records++;
    traffic->observed += field_is(record, "reason", reason_name(REASON_OBSERVED)) ||
                         field_is(record, "mode", "observe");
    if (!*field_text(record, "host") && !*field_text(record, "destination")) {
        traffic->folded += allowed ? record_count(record) : 0;
        traffic->denials_unlisted += denied ? record_count(record) : 0;
        traffic->refusals_folded |= denied && field_is(record, "event", "request");
        return 0;
    }
    if (denied)
        return add_denied(traffic, record, altered);
    traffic->altered += altered;
    if (altered)
        return 0;
    return allowed || field_is(record, "event", "close") ? add_allowed(traffic, record) : 0;
}

/* Whether their `seq` numbers are adjacent, so that their hashes must link them too. */
static bool are_neighbours(const json_t *record, const json_t *next)
{
    return record && field_number(next, "seq") - field_number(record, "seq") <= 1;
}

int traffic_add(struct traffic *traffic, const struct line *line)
{
    struct pending *last = &traffic->pending;
    chain_add(&traffic->chain, line);
    if (!line->record)
        return 0;
    if (!field_number(line->record, "seq"))
        return add_record(traffic, line->record, true);
    bool vouches = field_is(line->record, "prev", last->hash) ||
                   field_is(line->record, "prev_record", last->hash);
    bool conflicts = !vouches && are_neighbours(last->record, line->record);
    int error = add_record(traffic, last->record, conflicts || (last->unlinked && !vouches));
    json_decref(last->record);
    *last = (struct pending){json_incref(line->record), .unlinked = conflicts};
    return error ? error : text_sha256(last->hash, line->text, line->size);
}

int traffic_finish(struct traffic *traffic)
{
    return add_record(traffic, traffic->pending.record, traffic->pending.unlinked);
}

void traffic_free(struct traffic *traffic)
{
    map_each (node, &traffic->targets) {
        struct traffic_target *target = CONTAINER_OF(node, struct traffic_target, node);
        for (size_t i = 0; i < COUNT_OF(target->usage); i++) {
            json_decref(target->usage[i].methods);
            json_decref(target->usage[i].bodies);
            json_decref(target->usage[i].refused);
        }
        json_decref(target->upstreams);
        map_remove(&traffic->targets, node);
        free(target);
    }
    map_free(&traffic->targets);
    json_decref(traffic->pending.record);
    json_decref(traffic->denials);
    json_decref(traffic->unnamed);
}
