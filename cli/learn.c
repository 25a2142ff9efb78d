/* postern learn: the narrowest policy for the traffic in an audit log. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/log/learn.h"
#include "sys/log.h"

static int explain(int error)
{
    if (error != -E2BIG)
        return error;
    log_msg("the log has more than %d hosts and ports; learn from a part of it",
            TRAFFIC_TARGETS_MAX);
    return -ECANCELED;
}

static int on_line(void *traffic, const struct line *line)
{
    return explain(traffic_add(traffic, line));
}

static int print_policy(struct traffic *traffic, bool json)
{
    struct buf text = {0}, cause = {0};
    json_t *report = learn_report(traffic);
    learn_write(&text, report);
    int error = !report || text.failed ? -ENOMEM : learn_validate(buf_text(&text), &cause);
    if (error) {
        log_msg("cannot make a policy of this log: %s",
                error == -ENOMEM ? "out of memory" : buf_text(&cause));
    } else if (json) {
        print_json(report);
    } else {
        (void)fputs(buf_text(&text), stdout);
    }
    if (!error && field_count(report, "gaps"))
        log_msg("warning: the log has gaps, so the policy may be too narrow; it lists them");
    json_decref(report);
    buf_free(&text);
    buf_free(&cause);
    return error;
}

static int learn(struct traffic *traffic, const struct options *options)
{
    int error = reader_read_files(
        (struct text_list){(const char *const *)options->operands, options->operand_count}, false,
        on_line, traffic);
    if (error || (error = explain(traffic_finish(traffic))))
        return error;
    if (traffic->records)
        return print_policy(traffic, options->json);
    log_msg("the log has no audit record%s", options->sandboxes.count ? " of that sandbox" : "");
    return -ENODATA;
}

int command_learn(const struct options *options)
{
    if (!options->operand_count)
        return options_misused(options, "no file is given");
    struct traffic traffic = {.filter.sandboxes = options->sandboxes, .chain.partial = true};
    int error = learn(&traffic, options);
    traffic_free(&traffic);
    if (error == -ENOENT)
        return EXIT_USAGE;
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
