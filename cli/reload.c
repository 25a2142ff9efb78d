/* postern reload: reads the policy again, and prints the rules that changed. */
#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"

enum {
    HASH_DIGITS_SHOWN = 12
};

static void print_rules(char sign, const json_t *rules, uint64_t count)
{
    size_t i;
    const json_t *each;
    json_array_foreach (rules, i, each) {
        printf("  %c ", sign);
        print_string(each, SIZE_MAX);
        putchar('\n');
    }
    if (count > i)
        printf("  %c %zu more\n", sign, (size_t)count - i);
}

static void print_change(const json_t *change)
{
    bool same = field_is(change, "old", field_text(change, "new"));
    print_fields(change, *field_text(change, "name") ? "The policy of {name} " : "The policy ");
    if (!same) {
        fputs("was ", stdout);
        print_string(json_object_get(change, "old"), HASH_DIGITS_SHOWN);
    }
    fputs(same ? "is still " : ", and is now ", stdout);
    print_string(json_object_get(change, "new"), HASH_DIGITS_SHOWN);
    puts(".");
    if (same)
        return;
    print_rules('-', json_object_get(change, "removed"), field_number(change, "removed_count"));
    print_rules('+', json_object_get(change, "added"), field_number(change, "added_count"));
}

static void print_report(const json_t *report)
{
    print_change(report);
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(report, "sandboxes"), i, each)
        print_change(each);
}

int command_reload(const struct options *options)
{
    return client_operate(options, json_pack("{ss}", "op", "reload"), print_report);
}
