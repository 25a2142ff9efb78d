#include "cli/log/learn.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "policy/policy.h"

struct draft {
    const struct traffic *traffic;
    json_t *rules, *left_out;
    bool whole; /* no record is known to be missing */
    bool failed;
};

static int read_text(void *text, const char *path, struct buf *out)
{
    (void)path;
    buf_append_text(out, *(const char **)text);
    return out->failed ? -ENOMEM : 0;
}

int learn_validate(const char *text, struct buf *error)
{
    struct policy *policy = NULL;
    struct policy_input input = {.path = "policy", .read = read_text, .context = (void *)&text};
    int result = policy_parse(&policy, &input, error);
    if (result == 0)
        policy_unref(policy);
    return result;
}

static bool is_valid(const json_t *rule)
{
    struct buf text = {0}, error = {0};
    buf_append_text(&text, "allow:\n- ");
    append_json(&text, rule, 0);
    bool valid = !text.failed && learn_validate(buf_text(&text), &error) == 0;
    buf_free(&text);
    buf_free(&error);
    return valid;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

json_t *learn_keys_of(json_t *object)
{
    const char **keys = (const char **)calloc(json_object_size(object) + 1, sizeof *keys), *key;
    if (!keys)
        return NULL;
    size_t count = 0;
    json_t *value, *list = json_array();
    json_object_foreach (object, key, value)
        keys[count++] = key;
    qsort((void *)keys, count, sizeof *keys, compare_texts);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_string(keys[i]));
    free((void *)keys);
    return list;
}

/* These take their JSON arguments, and a NULL one is a failed allocation. */
static void set(struct draft *draft, json_t *object, const char *key, json_t *value)
{
    draft->failed |= json_object_set_new(object, key, value) < 0;
}

static void push(struct draft *draft, json_t *list, json_t *value)
{
    draft->failed |= json_array_append_new(list, value) < 0;
}

static json_t *string_rule(const struct traffic_target *target, enum protocol protocol,
                           unsigned port)
{
    const char *name = target->key.name;
    const char *scheme = protocol == PROTOCOL_TLS ? "https" : protocol_name(protocol);
    if ((protocol == PROTOCOL_TLS && port == 443) || (protocol == PROTOCOL_HTTP && port == 80))
        return json_sprintf("%s://%s", scheme, name);
    struct buf text = {0};
    if (!target->is_address || protocol == PROTOCOL_UDP)
        buf_printf(&text, "%s://", scheme);
    bool brackets = strchr(name, ':');
    buf_printf(&text, "%s%s%s:%u", brackets ? "[" : "", name, brackets ? "]" : "", port);
    json_t *rule = json_string(buf_text(&text));
    buf_free(&text);
    return rule;
}

static json_t *mapping_rule(struct draft *draft, const struct traffic_target *target,
                            enum protocol protocol)
{
    json_t *rule = json_pack("{ss s[i] ss}", "host", target->key.name, "ports", target->key.port,
                             "protocol", protocol_name(protocol));
    if (target->non_public)
        set(draft, rule, "addresses", learn_keys_of(target->upstreams));
    return rule;
}

static void leave_out(struct draft *draft, json_t *rule, const char *why)
{
    push(draft, draft->left_out, json_pack("{so ss}", "rule", rule, "note", why));
}

static void add_rule(struct draft *draft, json_t *rule, const struct usage *usage, uint64_t lookups,
                     const char *note)
{
    if (!is_valid(rule)) {
        leave_out(draft, rule, "a policy cannot have this rule");
        return;
    }
    json_t *entry = json_pack("{so ss*}", "rule", rule, "note", note);
    field_add(entry, "connections", usage->connections);
    field_add(entry, "requests", usage->requests);
    field_add(entry, "lookups", lookups);
    push(draft, draft->rules, entry);
}

static bool methods_suffice(const struct usage *usage)
{
    const char *method;
    json_t *value;
    json_object_foreach (usage->refused, method, value)
        if (strcmp(method, "*") == 0 || json_object_get(usage->methods, method))
            return false;
    return true;
}

/* One rule for each method, so that none may use another's paths. */
static void add_path_rules(struct draft *draft, const struct traffic_target *target,
                           enum protocol protocol, const char *note)
{
    const struct usage *usage = &target->usage[protocol];
    json_t *methods = learn_keys_of(usage->methods), *method;
    draft->failed |= !methods;
    size_t i, added = usage->bodies != NULL;
    bool is_whole = !usage->omitted && !usage->unread;
    json_array_foreach (methods, i, method) {
        json_t *paths = json_object_get(usage->methods, json_string_value(method));
        bool needs_json = json_is_true(json_object_get(usage->refused, json_string_value(method)));
        is_whole &= !needs_json;
        if (json_object_size(paths) == 0 || needs_json)
            continue;
        json_t *rule = mapping_rule(draft, target, protocol);
        set(draft, rule, "methods", json_pack("[O]", method));
        set(draft, rule, "paths", learn_keys_of(paths));
        add_rule(draft, rule, added ? &(struct usage){0} : usage, 0, added ? NULL : note);
        added++;
    }
    json_decref(methods);
    if (added && is_whole)
        return;
    leave_out(draft, string_rule(target, protocol, target->key.port),
              usage->refused  ? "it would allow requests that were denied"
              : !draft->whole ? "the log has gaps, and no narrower rule covers all its traffic"
                              : "some requests are missing, too long or too many to list");
}

static const char *note_of(const struct traffic_target *target, const struct usage *usage,
                           const char *otherwise)
{
    if (target->guarded)
        return "the address guard stopped it: check that the address is the one you mean";
    if (target->non_public && target->upstreams_cut)
        return "it had more addresses than are listed";
    return usage->credential ? "it had a credential, which is not learned" : otherwise;
}

static void add_unrestricted(struct draft *draft, const struct traffic_target *target,
                             enum protocol protocol, const struct usage *usage)
{
    const char *note = note_of(
        target, usage, usage->requests ? "any request, since `methods` would refuse one" : NULL);
    if (target->non_public)
        add_rule(draft, mapping_rule(draft, target, protocol), usage, 0, note);
    else
        add_rule(draft, string_rule(target, protocol, target->key.port), usage, 0, note);
}

static void add_body_rules(struct draft *draft, const struct traffic_target *target,
                           enum protocol protocol)
{
    const struct usage *usage = &target->usage[protocol];
    json_t *all = learn_body_rules(usage), *keys;
    size_t i;
    draft->failed |= !all;
    json_array_foreach (all, i, keys) {
        json_t *rule = mapping_rule(draft, target, protocol);
        draft->failed |= json_object_update(rule, keys) < 0;
        add_rule(draft, rule, i ? &(struct usage){0} : usage, 0,
                 i ? NULL : note_of(target, usage, NULL));
    }
    json_decref(all);
}

/* A rule is wider than the requests in the log only if the log shows that none was denied. */
static void add_web(struct draft *draft, const struct traffic_target *target,
                    enum protocol protocol)
{
    const struct usage *tls = &target->usage[PROTOCOL_TLS], *http = &target->usage[PROTOCOL_HTTP];
    const struct usage *usage = &target->usage[protocol];
    bool needs_all = tls->unread || tls->irregular || http->irregular;
    bool may_widen = draft->whole || (usage->unread && !tls->requests && !http->requests);
    add_body_rules(draft, target, protocol);
    if (needs_all && may_widen && !tls->refused && !http->refused) {
        add_unrestricted(draft, target, protocol, usage);
    } else if (!needs_all && may_widen && usage->paths_vary && methods_suffice(usage)) {
        json_t *rule = mapping_rule(draft, target, protocol);
        set(draft, rule, "methods", learn_keys_of(usage->methods));
        add_rule(draft, rule, usage, 0, note_of(target, usage, "any path, since they vary"));
    } else {
        add_path_rules(draft, target, protocol, note_of(target, usage, NULL));
    }
}

static bool is_used(const struct usage *usage)
{
    return usage->connections || usage->requests;
}

/* Returns whether one `tcp` rule stands for all the port's traffic. */
static bool add_tcp(struct draft *draft, const struct traffic_target *target)
{
    const struct usage *tls = &target->usage[PROTOCOL_TLS], *http = &target->usage[PROTOCOL_HTTP];
    struct usage tcp = target->usage[PROTOCOL_TCP];
    /* Beside TLS or HTTP, a silent connection is one that a client opened in advance. */
    bool web = is_used(tls) || is_used(http);
    uint64_t silent = web ? tcp.silent : 0, unsure = web || !draft->whole ? tcp.unsettled : 0;
    if (!tcp.requests && tcp.connections <= silent)
        return false;
    const char *fault = NULL;
    if (tls->refused || http->refused)
        fault = "it would allow requests that were denied";
    else if (!tcp.requests && tcp.connections <= silent + unsure)
        fault = "the log lacks the connection's end, which may show TLS or HTTP";
    else if (!draft->whole && (tls->requests || http->requests))
        fault = "the log has gaps, and this would allow any request";
    if (fault) {
        leave_out(draft, string_rule(target, PROTOCOL_TCP, target->key.port), fault);
        return false;
    }
    tcp.connections += tls->connections + http->connections;
    tcp.requests += tls->requests + http->requests;
    add_unrestricted(draft, target, PROTOCOL_TCP, &tcp);
    return true;
}

static void add_target(struct draft *draft, const struct traffic_target *target)
{
    bool covered = add_tcp(draft, target);
    if (!covered && is_used(&target->usage[PROTOCOL_TLS]))
        add_web(draft, target, PROTOCOL_TLS);
    if (!covered && is_used(&target->usage[PROTOCOL_HTTP]))
        add_web(draft, target, PROTOCOL_HTTP);
    if (is_used(&target->usage[PROTOCOL_UDP]))
        add_unrestricted(draft, target, PROTOCOL_UDP, &target->usage[PROTOCOL_UDP]);
}

/* Whether it is another name of the log, of two labels or more, with something appended. */
static bool has_search_domain(const struct traffic *traffic, const struct traffic_target *target)
{
    struct target_key stem = target->key;
    for (char *dot; (dot = strrchr(stem.name, '.')) != strchr(stem.name, '.');) {
        *dot = '\0';
        if (traffic_find(traffic, stem.name, 0))
            return true;
    }
    return false;
}

static void add_lookup(struct draft *draft, const struct traffic_target *target)
{
    if (target->reached || target->denied || target->is_address)
        return;
    json_t *rule = json_sprintf("dns://%s", target->key.name);
    if (has_search_domain(draft->traffic, target))
        leave_out(draft, rule, "only looked up, and it looks like a name with a search domain");
    else if (!draft->whole)
        leave_out(draft, rule, "only looked up, and the log's gaps may hide its denial");
    else
        add_rule(draft, rule, &(struct usage){0}, target->lookups, "only looked up");
}

static int compare_targets(const void *left, const void *right)
{
    const struct traffic_target *a = *(struct traffic_target *const *)left;
    const struct traffic_target *b = *(struct traffic_target *const *)right;
    if (a->is_address != b->is_address)
        return a->is_address - b->is_address;
    int order = strcmp(a->key.name, b->key.name);
    return order ? order : a->key.port - b->key.port;
}

static void add_targets(struct draft *draft)
{
    const struct map *map = &draft->traffic->targets;
    const size_t size = sizeof(struct traffic_target *);
    struct traffic_target **targets = (struct traffic_target **)calloc(map->count + 1, size);
    if (!targets) {
        draft->failed = true;
        return;
    }
    size_t count = 0;
    map_each (node, map)
        targets[count++] = CONTAINER_OF(node, struct traffic_target, node);
    qsort((void *)targets, count, size, compare_targets);
    for (size_t i = 0; i < count; i++)
        (targets[i]->key.port ? add_target : add_lookup)(draft, targets[i]);
    free((void *)targets);
}

static json_t *list_gaps(struct draft *draft)
{
    const struct traffic *traffic = draft->traffic;
    const struct {
        uint64_t count;
        const char *what;
    } counts[] = {
        {traffic->folded, "allowed events that were counted without their targets"},
        {traffic->dropped, "records that were dropped"},
        {traffic->unreadable, "allowed events whose target makes no rule"},
        {traffic->denials_unlisted, "denials that are not listed"},
        {traffic->altered, "records that the chain contradicts, which are left out"},
        {traffic->chain.torn, "torn lines"},
        {traffic->chain.first_seq - (traffic->chain.first_seq > 0), "records before the first"},
    };
    json_t *gaps = json_array();
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i].count)
            push(draft, gaps, json_sprintf("%s: %" PRIu64, counts[i].what, counts[i].count));
    if (traffic->chain.fault) {
        struct buf text = {0};
        chain_describe_fault(&text, &traffic->chain);
        push(draft, gaps, json_sprintf("the chain is broken: %s", buf_text(&text)));
        buf_free(&text);
    }
    return gaps;
}

json_t *learn_report(struct traffic *traffic)
{
    bool intact = chain_finish(&traffic->chain);
    bool whole = intact && traffic->chain.first_seq == 1 && !traffic->chain.torn &&
                 !traffic->dropped && !traffic->unreadable && !traffic->refusals_folded;
    struct draft draft = {traffic, json_array(), json_array(), whole, false};
    add_targets(&draft);

    json_t *allow = json_array(), *denied = json_array(), *each;
    size_t i;
    json_array_foreach (draft.rules, i, each)
        push(&draft, allow, json_incref(json_object_get(each, "rule")));
    const char *what;
    json_object_foreach (traffic->denials, what, each)
        push(&draft, denied, json_pack("{ss sO}", "what", what, "count", each));
    json_t *report = json_pack("{s{si so} so so so so sI sb}", "policy", "version", 1, "allow",
                               allow, "rules", draft.rules, "left_out", draft.left_out, "denied",
                               denied, "gaps", list_gaps(&draft), "records",
                               (json_int_t)traffic->records, "observed", traffic->observed > 0);
    if (!draft.failed)
        return report;
    json_decref(report);
    return NULL;
}

static void write_comment(struct buf *out, const json_t *entry)
{
    static const char *const units[] = {"connections", "requests", "lookups"};
    const char *lead = "  # ";
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        uint64_t count = field_number(entry, units[i]);
        if (!count)
            continue;
        buf_printf(out, "%s%" PRIu64 " %.*s", lead, count, (int)strlen(units[i]) - (count == 1),
                   units[i]);
        lead = ", ";
    }
    if (*field_text(entry, "note"))
        buf_printf(out, "%s%s", lead, field_text(entry, "note"));
}

static void write_value(struct buf *out, const char *key, const json_t *value)
{
    if (strcmp(key, "paths") != 0) {
        buf_append_text(out, " ");
        append_json(out, value, 0);
        return;
    }
    size_t i;
    const json_t *path;
    json_array_foreach (value, i, path) {
        buf_append_text(out, "\n      - ");
        append_json(out, path, 0);
    }
}

static void write_rule(struct buf *out, const json_t *entry)
{
    json_t *rule = json_object_get(entry, "rule"), *value;
    buf_append_text(out, "\n  - ");
    if (json_is_string(rule)) {
        append_json(out, rule, 0);
        write_comment(out, entry);
    }
    bool first = true;
    const char *key;
    json_object_foreach (rule, key, value) {
        buf_printf(out, "%s%s:", first ? "" : "\n    ", key);
        write_value(out, key, value);
        if (first)
            write_comment(out, entry);
        first = false;
    }
}

/* Values are written as JSON, which YAML reads the same. */
void learn_write(struct buf *out, const json_t *report)
{
    size_t i;
    const json_t *each, *rules = json_object_get(report, "rules");
    buf_printf(out,
               "# Learned from %" PRIu64 " audit records. It allows whatever the workload did:\n"
               "# read it before you enforce it.\n",
               field_number(report, "records"));
    if (!field_flag(report, "observed"))
        buf_append_text(out,
                        "# The log shows no --observe, so the work may have been cut short.\n");
    json_array_foreach (json_object_get(report, "gaps"), i, each)
        buf_printf(out, "%s#   %s\n", i ? "" : "# The log has gaps:\n", json_string_value(each));

    buf_printf(out, "version: 1\nallow:%s", json_array_size(rules) ? "" : " []");
    json_array_foreach (rules, i, each)
        write_rule(out, each);
    buf_append_text(out, "\n");

    json_array_foreach (json_object_get(report, "left_out"), i, each) {
        buf_printf(out, "%s#   ", i ? "" : "\n# Left out:\n");
        append_json(out, json_object_get(each, "rule"), 0);
        buf_printf(out, ": %s\n", field_text(each, "note"));
    }
    json_array_foreach (json_object_get(report, "denied"), i, each)
        buf_printf(out, "%s#   %" PRIu64 " x %s\n", i ? "" : "\n# Denied, and not learned:\n",
                   field_number(each, "count"), field_text(each, "what"));
}
