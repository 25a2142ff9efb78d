#include <stdio.h>
#include <string.h>

#include "cli/log/record.h"
#include "cli/operate.h"

static void print_lines(char sign, const json_t *lines, const json_t *count)
{
    size_t i;
    const json_t *each;
    json_array_foreach (lines, i, each)
        printf("  %c %s\n", sign, json_string_value(each));
    long long unlisted = json_integer_value(count) - (long long)i;
    if (unlisted > 0)
        printf("  %c %lld more\n", sign, unlisted);
}

static void print_change(const json_t *change)
{
    const char *name = record_text(change, "name");
    const char *old = record_text(change, "old"), *fresh = record_text(change, "new");
    printf("The policy%s%s ", *name ? " of " : "", name);
    if (strcmp(old, fresh) == 0) {
        printf("is still %.12s.\n", old);
        return;
    }
    printf("was %.12s, and is now %.12s.\n", old, fresh);
    print_lines('-', json_object_get(change, "removed"), json_object_get(change, "removed_count"));
    print_lines('+', json_object_get(change, "added"), json_object_get(change, "added_count"));
}

static void print_report(const json_t *report)
{
    print_change(report);
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(report, "sandboxes"), i, each)
        print_change(each);
}

static int reload(const struct options *options)
{
    return operate(options, json_pack("{ss}", "op", "reload"), print_report);
}

int command_reload(int argc, char **argv)
{
    return options_apply(argc, argv, reload);
}
