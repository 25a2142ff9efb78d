/* A learned policy as YAML. Values are written as JSON, which YAML reads the same. */
#include <inttypes.h>
#include <string.h>

#include "cli/log/learn.h"
#include "cli/log/record.h"

static void write_comment(struct buf *out, const json_t *entry)
{
    static const char *const units[] = {"connections", "requests", "lookups"};
    const char *lead = "  # ";
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        uint64_t count = record_number(entry, units[i]);
        if (!count)
            continue;
        buf_printf(out, "%s%" PRIu64 " %.*s", lead, count, (int)strlen(units[i]) - (count == 1),
                   units[i]);
        lead = ", ";
    }
    if (*record_text(entry, "note"))
        buf_printf(out, "%s%s", lead, record_text(entry, "note"));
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

void learn_write(struct buf *out, const json_t *report)
{
    size_t i;
    const json_t *each, *rules = json_object_get(report, "rules");
    buf_printf(out,
               "# Learned from %" PRIu64 " audit records. It allows whatever the workload did:\n"
               "# read it before you enforce it.\n",
               record_number(report, "records"));
    if (!record_flag(report, "observed"))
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
        buf_printf(out, ": %s\n", record_text(each, "note"));
    }
    json_array_foreach (json_object_get(report, "denied"), i, each)
        buf_printf(out, "%s#   %" PRIu64 " x %s\n", i ? "" : "\n# Denied, and not learned:\n",
                   record_number(each, "count"), record_text(each, "what"));
}
