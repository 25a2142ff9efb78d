/* Options are spelled in full: an abbreviation would change its meaning as options are added. */
#include "cli/common/options.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/suggest.h"
#include "sys/log.h"
#include "wire/addr.h"

int options_misused(const struct options *options, const char *format, ...)
{
    const struct command *command = options->command;
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    log_msg("%s; see 'postern %s --help'", cause, command->name);
    return command->usage_status ? command->usage_status : EXIT_USAGE;
}

const struct option_spec *options_find(const struct command *command, const char *argument)
{
    if (strncmp(argument, "--", 2) != 0)
        return NULL;
    const char *name = argument + 2;
    size_t size = strcspn(name, "=");
    for (const struct option_spec *const *each = command->options; *each; each++)
        if (strlen((*each)->name) == size && memcmp((*each)->name, name, size) == 0)
            return *each;
    return NULL;
}

static void *member_of(struct options *options, const struct option_spec *spec)
{
    return (char *)options + spec->offset;
}

/* `value` may be NULL. Returns what is wrong, or NULL. */
static const char *store(struct options *options, const struct option_spec *spec, const char *value)
{
    if (spec->kind == OPTION_FLAG) {
        *(bool *)member_of(options, spec) = true;
        return value ? "takes no value" : NULL;
    }
    if (!value || !*value)
        return "needs a value";
    if (spec->kind == OPTION_VALUE) {
        const char **slot = member_of(options, spec);
        if (*slot)
            return "can be given only once";
        *slot = value;
        return NULL;
    }
    struct text_list *list = member_of(options, spec);
    const char **items = reallocarray((void *)list->items, list->count + 1, sizeof *items);
    if (!items)
        return "does not fit in memory";
    items[list->count++] = value;
    list->items = items;
    return NULL;
}

static int refuse_unknown(const struct options *options, const char *argument)
{
    char name[64];
    const char *start = argument + strspn(argument, "-");
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    struct suggestion near = {.typed = name};
    for (const struct option_spec *const *each = options->command->options; *each; each++)
        suggest_consider(&near, (*each)->name);
    return options_misused(options, "unknown option '%s'%s", argument, suggest_text(&near, "--"));
}

int options_parse(struct options *options, const struct command *command, char **arguments)
{
    /* Operands are gathered at the front of `arguments`, in slots that were read already. */
    *options = (struct options){.command = command, .operands = arguments};
    bool ended = false;
    for (char *argument; (argument = *arguments++);) {
        if (ended || argument[0] != '-' || argument[1] == '\0') {
            if (!command->operands || (options->operand_count && !strstr(command->operands, "...")))
                return options_misused(options, "unexpected argument '%s'", argument);
            options->operands[options->operand_count++] = argument;
            ended |= command->operand_kind == VALUE_COMMAND;
            continue;
        }
        if ((ended = strcmp(argument, "--") == 0))
            continue;
        if ((options->help = strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0))
            break;

        const struct option_spec *spec = options_find(command, argument);
        if (!spec)
            return refuse_unknown(options, argument);
        const char *value = strchr(argument, '=');
        if (value)
            value++;
        else if (spec->kind != OPTION_FLAG && *arguments && strncmp(*arguments, "--", 2) != 0)
            value = *arguments++;
        const char *fault = store(options, spec, value);
        if (fault)
            return options_misused(options, "--%s %s", spec->name, fault);
    }
    options->operands[options->operand_count] = NULL;
    if (options->ask && options->observe)
        return options_misused(options, "--ask does not go with --observe");
    return 0;
}

void options_free(struct options *options)
{
    for (const struct option_spec *const *each = options->command->options; *each; each++)
        if ((*each)->kind == OPTION_LIST)
            free((void *)((struct text_list *)member_of(options, *each))->items);
}

enum policy_mode options_mode(const struct options *options)
{
    if (options->ask)
        return POLICY_ASK;
    return options->observe ? POLICY_OBSERVE : POLICY_ENFORCE;
}

bool options_name_policy(const struct options *options)
{
    return options->policy || options->profile || options->allow.count || options->include.count;
}

struct supervisor_config options_instance(const struct options *options)
{
    return (struct supervisor_config){
        .policy = options->policy,
        .allow = options->allow.items,
        .allow_count = options->allow.count,
        .include = options->include,
        .mode = options_mode(options),
        .profile = options->profile,
        .resolvers = options->resolver.items,
        .resolver_count = options->resolver.count,
        .proxy = options->proxy,
        .no_proxy = options->no_proxy,
        .proxy_auth_file = options->proxy_auth_file,
        .proxy_resolves = options->proxy_resolves,
        .audit = options->audit,
        .approval_timeout = options->approval_timeout,
        .state_dir = options->state_dir,
        .name = options->name,
        .argv = options->operands,
    };
}

int options_read_duration(const struct options *options, const char *name, const char *value,
                          uint64_t *duration_ms)
{
    struct buf cause = {0}, shown = {0};
    int status = 0;
    if (policy_parse_duration(duration_ms, value, &cause)) {
        text_escape(&shown, buf_data(&cause), buf_size(&cause));
        status = options_misused(options, "%s: %s", name, buf_text(&shown));
    }
    buf_free(&cause);
    buf_free(&shown);
    return status;
}

int options_parse_duration(const struct options *options, uint64_t *duration_ms)
{
    *duration_ms = DURATION_OF_RUN_MS;
    return strcmp(options->duration, "run") == 0
               ? 0
               : options_read_duration(options, "--for", options->duration, duration_ms);
}

int options_parse_publish(uint16_t *host, uint16_t *inside, const char *text)
{
    if (port_pair_parse(host, inside, text) == 0)
        return 0;
    struct buf shown = {0};
    text_escape(&shown, text, strlen(text));
    log_msg("--publish %s: expected PORT or HOSTPORT:PORT, each from 1 to 65535", buf_text(&shown));
    buf_free(&shown);
    return -EINVAL;
}
