/*
 * Tells a shell how to complete a word. It is given the words after "postern", up to and including
 * the one at the cursor. The first line of the output is what the shell should list by itself:
 *
 *     text (nothing), file, directory, user, interface
 *     command N      the word is the Nth of another command's line
 *
 * Each further line is a candidate, as WORD or WORD:DESCRIPTION. The shell filters them.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "audit/format.h"
#include "cli/commands.h"
#include "cli/surface/surface.h"
#include "policy/shipped.h"
#include "wire/secret_detect.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static const char *const value_lines[] = {
    [VALUE_TEXT] = "text",
    [VALUE_FILE] = "file",
    [VALUE_DIRECTORY] = "directory",
    [VALUE_USER] = "user",
    [VALUE_INTERFACE] = "interface",
    [VALUE_METHOD] = "text\nGET\nHEAD\nPOST\nPUT\nPATCH\nDELETE\nOPTIONS",
    [VALUE_FRAGMENT] = "file",
    [VALUE_FORMAT] = "text\ntext\njson\nmarkdown",
    [VALUE_DURATION] = "text\n10m\n1h\n8h\nrun",
    [VALUE_COMMAND] = "command 1",
};

static void list_values(enum value_kind kind)
{
    puts(value_lines[kind] ? value_lines[kind] : "text");
    const struct shipped *shipped = kind == VALUE_PROFILE ? shipped_profiles : shipped_fragments;
    for (; (kind == VALUE_PROFILE || kind == VALUE_FRAGMENT) && shipped->name; shipped++)
        puts(shipped->name);
    for (enum surface_kind each = 0; kind == VALUE_FINDING && each < SURFACE_KINDS; each++)
        puts(surface_kind_name(each));
    for (enum audit_event each = 0; kind == VALUE_EVENT && each <= AUDIT_TAMPER; each++)
        puts(audit_event_name(each));
    for (enum reason each = REASON_NONE + 1; kind == VALUE_REASON && each < REASON_COUNT; each++)
        puts(reason_name(each));
    /* bash would expand anything in a name but these. */
    for (char **entry = environ; kind == VALUE_VARIABLE && *entry; entry++) {
        int size = (int)strspn(*entry, NAME_CHARACTERS);
        if ((*entry)[size] == '=' && secret_in_variable(*entry))
            printf("%.*s\n", size, *entry);
    }
}

/* The commands whose name is `parent` and one more word; without a parent, those of one word. */
static void list_commands(const char *parent)
{
    size_t size = strlen(parent);
    for (const struct command *command = commands; command->name; command++) {
        const char *space = strchr(command->name, ' '), *word = space ? space + 1 : command->name;
        if ((size_t)(word - command->name) == size + (size > 0) &&
            strncmp(command->name, parent, size) == 0)
            printf("%s:%s\n", word, command->summary);
    }
}

static void complete_argument(const struct command *command, char **words, const char *current)
{
    const struct option_spec *pending = NULL; /* it still needs its value */
    char **word = words;
    for (; *word && strcmp(*word, "--") != 0; word++) {
        if (!pending && **word != '-' && command->operand_kind == VALUE_COMMAND)
            break;
        const struct option_spec *spec = options_find(command, *word);
        pending = spec && spec->kind != OPTION_FLAG && !strchr(*word, '=') ? spec : NULL;
    }
    if (*word && command->operand_kind == VALUE_COMMAND) {
        size_t position = strcmp(*word, "--") != 0;
        while (*word++)
            position++;
        printf("command %zu\n", position);
        return;
    }
    if (strchr(current, '=') && !pending)
        pending = options_find(command, current);
    if (pending) {
        list_values(pending->value_kind);
        return;
    }

    /* Every program on the PATH would bury the options. */
    bool wraps = command->operand_kind == VALUE_COMMAND;
    list_values(*current == '-' || (wraps && !*current) ? VALUE_TEXT : command->operand_kind);
    if (!words[0])
        list_commands(command->name);
    for (const struct option_spec *const *each = command->options; *each; each++)
        printf("--%s:%s\n", (*each)->name, (*each)->help);
    puts("--help:show this help");
}

int complete_print(char **words)
{
    size_t count = 0;
    while (words[count])
        count++;
    if (count == 0)
        return EXIT_USAGE;
    const char *current = words[count - 1];
    words[count - 1] = NULL;

    const struct command *command = commands_find(&words);
    if (command) {
        complete_argument(command, words, current);
    } else if (count == 1) {
        puts("text\n--help:list the commands\n--version:print the version");
        list_commands("");
        puts("cni:Add postern to this node's CNI configuration, or take it out");
    } else if (count == 2) {
        puts("text");
        list_commands(words[0]);
    }
    return EXIT_SUCCESS;
}
