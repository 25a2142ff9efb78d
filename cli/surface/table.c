/* Every string of the report is printable ASCII, or a public suffix, which ends its line. */
#include <string.h>

#include "cli/common/json.h"
#include "cli/surface/surface.h"
#include "wire/body.h"

enum {
    MAX_COLUMNS = 8,
    MAX_WIDTH = 48, /* a longer cell shifts its own row, and not all */
};

/* A tab ends each cell but a row's last, which takes no part in the widths. */
static void align(struct buf *out, struct buf *rows)
{
    size_t widths[MAX_COLUMNS] = {0};
    for (int pass = 0; pass < 2; pass++) {
        size_t column = 0;
        for (const char *cell = buf_text(rows); *cell;) {
            size_t size = strcspn(cell, "\t\n");
            bool is_last = cell[size] != '\t';
            if (pass == 1)
                buf_printf(out, "%-*.*s%s", is_last ? 0 : (int)widths[column], (int)size, cell,
                           is_last ? "\n" : "  ");
            else if (!is_last && size > widths[column] && size <= MAX_WIDTH)
                widths[column] = size;
            column = is_last ? 0 : column + 1;
            cell += size + (cell[size] != '\0');
        }
    }
    out->failed |= rows->failed;
    buf_free(rows);
}

static const char *yes_or_no(bool value)
{
    return value ? "yes" : "no";
}

static bool is_set(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_true(value) || json_array_size(value) > 0;
}

static bool is_flagged(const json_t *entry, enum surface_kind kind)
{
    const json_t *flags = json_object_get(entry, "flags");
    for (size_t i = 0; i < json_array_size(flags); i++) {
        if (strcmp(json_string_value(json_array_get(flags, i)), surface_kind_name(kind)) == 0)
            return true;
    }
    return false;
}

static void draw_target(struct buf *rows, const json_t *entry)
{
    buf_printf(rows, "%s\t", field_text(entry, "target"));
    append_joined(rows, entry, "protocols", ",");
    buf_append_text(rows, " ");
    append_joined(rows, entry, "ports", ",");
    buf_append_text(rows, "\t");
}

static void draw_bypasses(struct buf *rows, const json_t *entry)
{
    const json_t *ways = json_object_get(entry, "bypass");
    for (size_t i = 0; i < json_array_size(ways); i++)
        buf_printf(rows, "    ! bypass: %s: %s\n", field_text(json_array_get(ways, i), "rule"),
                   field_text(json_array_get(ways, i), "detail"));
}

static void draw_notes(struct buf *rows, const json_t *entry)
{
    static const char *const lists[] = {"methods", "paths", "addresses"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (!is_set(entry, lists[i]))
            continue;
        buf_printf(rows, "    %s: ", lists[i]);
        append_joined(rows, entry, lists[i], ", ");
        buf_append_text(rows, "\n");
    }
    for (enum body_kind kind = BODY_GIT; kind < BODY_KINDS; kind++) {
        const json_t *terms = json_object_get(entry, body_kind_name(kind));
        if (!terms)
            continue;
        buf_printf(rows, "    %s: ", body_kind_name(kind));
        append_json(rows, terms, 0);
        buf_append_text(rows, "\n");
    }
    if (is_set(entry, "upgrade"))
        buf_append_text(rows, "    upgrade: true\n");
    const json_t *credentials = json_object_get(entry, "credentials");
    for (size_t i = 0; i < json_array_size(credentials); i++)
        buf_printf(rows, "    credential: %s for %s\n",
                   field_text(json_array_get(credentials, i), "header"),
                   field_text(json_array_get(credentials, i), "host"));
    if (json_object_get(entry, "limits"))
        buf_printf(rows, "    limits: {%s}\n",
                   field_text(json_object_get(entry, "limits"), "text"));
    if (is_flagged(entry, SURFACE_WIDE))
        buf_append_text(rows, "    ! wide: it covers all or much of the internet\n");
    if (json_object_get(entry, "public_suffix"))
        buf_printf(rows, "    ! public-suffix: anyone can get a name under %s\n",
                   field_text(entry, "public_suffix"));
    if (is_flagged(entry, SURFACE_DNS))
        buf_append_text(rows, "    ! dns: data can leave in the names that are looked up\n");
    draw_bypasses(rows, entry);
}

static uint64_t upload_limit(const json_t *owner)
{
    const json_t *bytes = json_object_get(json_object_get(owner, "limits"), "upload_bytes");
    return bytes ? (uint64_t)json_integer_value(bytes) : UINT64_MAX;
}

static void draw_upload(struct buf *rows, const json_t *entry, const json_t *report)
{
    uint64_t own = upload_limit(entry), shared = upload_limit(report);
    if (is_flagged(entry, SURFACE_UNBOUNDED)) {
        buf_append_text(rows, "unbounded");
        return;
    }
    if (own == UINT64_MAX && shared == UINT64_MAX) { /* a lookup of one name */
        buf_append_text(rows, "none");
        return;
    }
    policy_format_size(rows, own <= shared ? own : shared);
    buf_append_text(rows, own <= shared ? "" : " shared");
}

static void draw_entries(struct buf *out, const json_t *report)
{
    const json_t *entries = json_object_get(report, "entries");
    struct buf rows = {0};
    buf_append_text(&rows,
                    json_array_size(entries) > 0
                        ? "REACHABLE\tPORTS\tWRITES\tINSPECTED\tASKS\tCREDENTIAL\tUPLOAD\tRULE\n"
                        : "No rule allows anything.\n");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        draw_target(&rows, entry);
        buf_printf(&rows, "%s\t%s\t%s\t%s\t", yes_or_no(is_set(entry, "writes")),
                   yes_or_no(is_set(entry, "inspected")), yes_or_no(is_set(entry, "asks")),
                   yes_or_no(is_set(entry, "credentials")));
        draw_upload(&rows, entry, report);
        buf_printf(&rows, "\t%s\n", field_text(entry, "rule"));
        draw_notes(&rows, entry);
    }
    align(out, &rows);
}

static void draw_denied(struct buf *out, const json_t *denied)
{
    struct buf rows = {0};
    if (json_array_size(denied) > 0)
        buf_append_text(&rows, "\nDENIED\tPORTS\tRULE\n");
    for (size_t i = 0; i < json_array_size(denied); i++) {
        draw_target(&rows, json_array_get(denied, i));
        buf_printf(&rows, "%s\n", field_text(json_array_get(denied, i), "rule"));
        draw_bypasses(&rows, json_array_get(denied, i));
    }
    align(out, &rows);
}

static void draw_channels(struct buf *out, const json_t *channels)
{
    struct buf rows = {0};
    buf_append_text(&rows, "\nCHANNEL\tWHAT PASSES\n");
    for (size_t i = 0; i < json_array_size(channels); i++) {
        const json_t *channel = json_array_get(channels, i);
        const char *target = field_text(channel, "target");
        buf_printf(&rows, "%s\t%s%s%s%s\n", field_text(channel, "channel"),
                   is_flagged(channel, SURFACE_WIDE) ? "! wide: " : "", target,
                   target[0] ? ": " : "", field_text(channel, "detail"));
    }
    align(out, &rows);
}

static void draw_files(struct buf *out, const json_t *files)
{
    static const char *const groups[][2] = {
        {"writable", "writable"},
        {"temporary", "writable, moved at exit"},
        {"caches", "private cache"},
        {"private", "writable, kept from the host"},
        {"read_only", "read-only"},
        {"hidden", "hidden"},
        {"removed_variables", "removed variable"},
        {"kept_variables", "kept variable"},
    };
    struct buf rows = {0};
    buf_append_text(&rows, "\nUNDER RUN, FROM HERE\tWHAT\n");
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        const json_t *list = json_object_get(files, groups[i][0]);
        for (size_t j = 0; j < json_array_size(list); j++)
            buf_printf(&rows, "%s\t%s\n", groups[i][1], json_string_value(json_array_get(list, j)));
    }
    buf_append_text(&rows, "read-only\tall else\n");
    align(out, &rows);
}

static void draw_totals(struct buf *out, const json_t *report)
{
    size_t shown = 0;
    buf_append_text(out, "\nfound:");
    for (enum surface_kind kind = 0; kind < SURFACE_KINDS; kind++) {
        const char *name = surface_kind_name(kind);
        size_t count = field_count(json_object_get(report, "found"), name);
        if (count > 0)
            buf_printf(out, "%s %s %zu", shown++ > 0 ? "," : "", name, count);
    }
    buf_append_text(out, shown > 0 ? "\n" : " nothing to flag\n");
    if (!is_set(report, "suffix_list"))
        buf_append_text(out, "A public suffix beneath a wildcard is not looked for: install the "
                             "package publicsuffix.\n");
}

void surface_draw(struct buf *out, const json_t *report)
{
    const char *limits = field_text(json_object_get(report, "limits"), "text");
    buf_printf(out, "policy: %s\nmode: %s\n", field_text(report, "policy"),
               field_text(report, "mode"));
    buf_printf(out, "limits of each sandbox: %s\n\n", limits[0] ? limits : "none");
    draw_entries(out, report);
    draw_denied(out, json_object_get(report, "denied"));
    draw_channels(out, json_object_get(report, "channels"));
    draw_files(out, json_object_get(report, "files"));
    draw_totals(out, report);
}
