/* postern allow: a grant that expires. */
#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"

static void print_grant(const json_t *grant)
{
    print_fields(grant, *field_text(grant, "sandbox")
                            ? "Granted {rule} to {sandbox}, until {expires}.\n"
                            : "Granted {rule} to every sandbox, until {expires}.\n");
}

int command_allow(const struct options *options)
{
    if (!options->operand_count)
        return options_misused(options, "no rule is given");
    if (!options->duration)
        return options_misused(options, "say how long the grant lasts, as in --for 10m");
    uint64_t duration_ms;
    int status = options_parse_duration(options, &duration_ms);
    if (status)
        return status;
    json_t *body = json_pack("{ss ss sI}", "op", "allow", "rule", options->operands[0],
                             "duration_ms", (json_int_t)duration_ms);
    return body ? client_operate(options, body, print_grant)
                : options_misused(options, "the rule is not UTF-8");
}
