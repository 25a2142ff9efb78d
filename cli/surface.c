/* `postern surface`: everything that a policy leaves reachable, and what can carry data out. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/surface/surface.h"
#include "sys/log.h"

enum {
    EXIT_FOUND = 1
};

static int refuse_kind(const struct options *options, const char *text, size_t size)
{
    struct buf kinds = {0};
    for (enum surface_kind kind = 0; kind < SURFACE_KINDS; kind++)
        buf_printf(&kinds, "%s%s", kind > 0 ? ", " : "", surface_kind_name(kind));
    int status = options_misused(options, "--fail-on takes %s, not '%.*s'", buf_text(&kinds),
                                 (int)size, text);
    buf_free(&kinds);
    return status;
}

/* Returns zero or an exit status. */
static int read_kinds(const struct options *options, bool chosen[SURFACE_KINDS], const char *text)
{
    do {
        text += strspn(text, " ");
        size_t size = strcspn(text, ", ");
        enum surface_kind kind = 0;
        while (kind < SURFACE_KINDS && (strlen(surface_kind_name(kind)) != size ||
                                        strncasecmp(text, surface_kind_name(kind), size) != 0))
            kind++;
        if (kind == SURFACE_KINDS)
            return refuse_kind(options, text, size);
        chosen[kind] = true;
        text += size + strspn(text + size, ", ");
    } while (*text);
    return 0;
}

static int judge(const json_t *report, const bool chosen[SURFACE_KINDS])
{
    int status = EXIT_SUCCESS;
    for (enum surface_kind kind = 0; kind < SURFACE_KINDS; kind++) {
        const char *name = surface_kind_name(kind);
        const json_t *found = json_object_get(json_object_get(report, "found"), name);
        size_t count = json_array_size(found);
        if (!chosen[kind] || count == 0)
            continue;
        const char *first = json_string_value(json_array_get(found, 0));
        if (count == 1)
            log_msg("--fail-on %s: %s", name, first);
        else
            log_msg("--fail-on %s: %s and %zu more", name, first, count - 1);
        status = EXIT_FOUND;
    }
    const json_t *wildcards = json_object_get(json_object_get(report, "found"), "dns");
    if (status == EXIT_SUCCESS && chosen[SURFACE_PUBLIC_SUFFIX] && json_array_size(wildcards) > 0 &&
        !field_flag(report, "suffix_list")) {
        log_msg("--fail-on public-suffix cannot judge a wildcard without the package publicsuffix");
        return EXIT_USAGE;
    }
    return status;
}

static int print_table(const json_t *report)
{
    struct buf text = {0};
    surface_draw(&text, report);
    if (print_buf(&text) == 0)
        return EXIT_SUCCESS;
    log_msg("cannot write the report: %s", strerror(ENOMEM));
    return EXIT_USAGE;
}

int command_surface(const struct options *options)
{
    if (!options_name_policy(options))
        return options_misused(options, "give a policy, with --policy FILE or --allow RULE");
    bool chosen[SURFACE_KINDS] = {0};
    for (size_t i = 0; i < options->fail_on.count; i++) {
        if (read_kinds(options, chosen, options->fail_on.items[i]))
            return EXIT_USAGE;
    }
    struct policy *policy = offline_load(options);
    json_t *report = policy ? surface_report(policy, options) : NULL;
    if (report && json_object_set_new(report, "files", surface_files(policy, options)) < 0) {
        json_decref(report);
        report = NULL;
    }
    policy_unref(policy);
    if (!report)
        return EXIT_USAGE;

    int status = options->json ? offline_print_json(json_incref(report), 0) : print_table(report);
    (void)fflush(stdout);
    if (status == EXIT_SUCCESS)
        status = judge(report, chosen);
    json_decref(report);
    return status;
}
