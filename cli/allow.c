/* postern allow: a grant that expires. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cli/log/record.h"
#include "cli/operate.h"

static void print_grant(const json_t *grant)
{
    const char *sandbox = record_text(grant, "sandbox");
    printf("Granted %s to %s, until %s.\n", record_text(grant, "rule"),
           *sandbox ? sandbox : "every sandbox", record_text(grant, "expires"));
}

static int parse_duration(uint64_t *duration_ms, const char *text)
{
    struct buf cause = {0}, shown = {0};
    int status = 0;
    if (policy_parse_duration(duration_ms, text, &cause)) {
        text_escape(&shown, buf_data(&cause), buf_size(&cause));
        status = command_misused("allow", "--for: %s", buf_text(&shown));
    }
    buf_free(&cause);
    buf_free(&shown);
    return status;
}

static int allow(const struct options *options)
{
    if (!options->operand_count)
        return command_misused("allow", "no rule is given");
    if (!options->duration)
        return command_misused("allow", "say how long the grant lasts, as in --for 10m");
    uint64_t duration_ms;
    int status = parse_duration(&duration_ms, options->duration);
    if (status)
        return status;
    json_t *body = json_pack("{ss ss sI}", "op", "allow", "rule", options->operands[0],
                             "duration_ms", (json_int_t)duration_ms);
    return body ? operate(options, body, print_grant)
                : command_misused("allow", "the rule is not UTF-8");
}

int command_allow(int argc, char **argv)
{
    return options_apply(argc, argv, allow);
}
