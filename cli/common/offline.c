#include "cli/common/offline.h"

#include <stdio.h>
#include <stdlib.h>

#include "policy/report.h"
#include "sys/files.h"
#include "sys/log.h"

static int on_read(void *context, const char *path, struct buf *text)
{
    (void)context;
    return file_read(path, POLICY_MAX_BYTES, text);
}

static void warn(void *context, const char *line)
{
    (void)context;
    log_msg("warning: %s", line);
}

struct policy *offline_load(const struct options *options)
{
    struct policy_input input = {.path = options->policy,
                                 .allow = options->allow.items,
                                 .allow_count = options->allow.count,
                                 .include = options->include,
                                 .mode = options_mode(options),
                                 .profile = options->profile,
                                 .getenv = getenv,
                                 .read = on_read};
    struct policy *policy;
    struct buf error = {0};
    if (policy_parse(&policy, &input, &error) < 0) {
        log_msg("%s", buf_text(&error));
        if (options->json)
            offline_print_json(json_pack("{s:b, s:s}", "valid", 0, "error", buf_text(&error)), 0);
    } else {
        policy_list_doubts(policy, warn, NULL);
    }
    buf_free(&error);
    return policy;
}

static json_t *amount(uint64_t value)
{
    return value ? json_integer((json_int_t)value) : NULL;
}

static json_t *rate(struct rate value)
{
    if (!value.count)
        return NULL;
    return json_pack("{s:o, s:o}", "count", amount(value.count), "period_ms",
                     amount(value.period_ms));
}

json_t *offline_limits(const struct limits *limits)
{
    if (!limits)
        return NULL;
    struct buf text = {0};
    limits_describe(&text, limits);
    json_t *object = json_pack("{s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:s}", "connections",
                               rate(limits->connections), "requests", rate(limits->requests),
                               "concurrent", amount(limits->concurrent), "upload_bytes",
                               amount(limits->upload_bytes), "url_bytes", amount(limits->url_bytes),
                               "duration_ms", amount(limits->duration_ms), "text", buf_text(&text));
    buf_free(&text);
    return object;
}

int offline_print_json(json_t *report, int status)
{
    int result = report ? json_dumpf(report, stdout, JSON_COMPACT) : -1;
    json_decref(report);
    if (result < 0) {
        log_msg("cannot write the report");
        return EXIT_USAGE;
    }
    putchar('\n');
    return status;
}
