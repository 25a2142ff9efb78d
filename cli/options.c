/* Options are spelled in full: an abbreviation would change its meaning as options are added. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/cli.h"
#include "sys/log.h"

struct parser {
    const struct command *command;
    struct options *options;
    char **next;  /* the arguments that remain, up to a NULL */
    size_t limit; /* no list can be longer */
};

int command_misused(const char *name, const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    log_msg("%s; see 'postern %s --help'", cause, name);
    return command_find(name)->usage_status;
}

static const struct option_spec *find_option(const struct command *command, const char *argument)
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

/* Returns what is wrong, or NULL. */
static const char *store(struct parser *parser, const struct option_spec *spec, const char *value)
{
    void *member = (char *)parser->options + spec->offset;
    if (spec->kind == OPTION_FLAG) {
        *(bool *)member = true;
        return value ? "takes no value" : NULL;
    }
    if (!value && *parser->next && strncmp(*parser->next, "--", 2) != 0)
        value = *parser->next++;
    if (!value || !*value)
        return "needs a value";

    if (spec->kind == OPTION_VALUE) {
        const char **slot = member;
        if (*slot)
            return "can be given only once";
        *slot = value;
        return NULL;
    }
    struct option_list *list = member;
    if (!list->items && !(list->items = calloc(parser->limit, sizeof(*list->items))))
        return "does not fit in memory";
    list->items[list->count++] = value;
    return NULL;
}

/* Returns zero or an exit status. */
static int take_option(struct parser *parser, const char *argument)
{
    const char *command = parser->command->name;
    const struct option_spec *spec = find_option(parser->command, argument);
    if (!spec)
        return command_misused(command, "unknown option '%s'", argument);
    const char *equals = strchr(argument, '=');
    const char *fault = store(parser, spec, equals ? equals + 1 : NULL);
    return fault ? command_misused(command, "--%s %s", spec->name, fault) : 0;
}

bool options_parse(struct options *options, int argc, char **argv, int *status)
{
    const struct command *command = command_find(argv[0]);
    struct parser parser = {command, options, argv + 1, (size_t)argc};

    /* Operands are gathered at the front of argv, in slots that were read already. */
    *options = (struct options){.command = command, .operands = argv + 1};
    *status = 0;
    bool ended = false, help = false;
    while (*parser.next && !*status && !help) {
        char *argument = *parser.next++;
        if (ended || argument[0] != '-' || argument[1] == '\0') {
            if (options->operand_count == command->max_operands)
                *status = command_misused(command->name, "unexpected argument '%s'", argument);
            options->operands[options->operand_count++] = argument;
            ended = ended || command->wraps_command;
        } else if (strcmp(argument, "--") == 0) {
            ended = true;
        } else if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
            help = true;
        } else {
            *status = take_option(&parser, argument);
        }
    }
    options->operands[options->operand_count] = NULL;

    if (help)
        command_print_help(command);
    if (help || *status)
        options_free(options);
    return !help && !*status;
}

void options_free(struct options *options)
{
    for (const struct option_spec *const *each = options->command->options; *each; each++)
        if ((*each)->kind == OPTION_LIST)
            free(((struct option_list *)(void *)((char *)options + (*each)->offset))->items);
    *options = (struct options){0};
}

int options_apply(int argc, char **argv, int (*action)(const struct options *options))
{
    struct options options;
    int status;
    if (options_parse(&options, argc, argv, &status)) {
        status = action(&options);
        options_free(&options);
    }
    return status;
}

struct supervisor_config options_instance(const struct options *options)
{
    return (struct supervisor_config){
        .policy = options->policy,
        .allow = options->allow.items,
        .allow_count = options->allow.count,
        .observe = options->observe,
        .resolvers = options->resolver.items,
        .resolver_count = options->resolver.count,
        .audit = options->audit,
        .approval_timeout = options->approval_timeout,
        .state_dir = options->state_dir,
        .name = options->name,
        .argv = options->operands,
    };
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
