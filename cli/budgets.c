/* postern budgets. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/client/client.h"
#include "cli/printing.h"
#include "policy/quantity.h"

static json_int_t number(const json_t *limit, const char *key)
{
    return json_integer_value(json_object_get(limit, key));
}

static void print_rate(const json_t *limit)
{
    struct buf text = {0};
    policy_format_rate(&text, (struct rate){(uint64_t)number(limit, "limit"),
                                            (uint64_t)number(limit, "period_ms")});
    printf("%lld of %s", number(limit, "spent"), buf_text(&text));
    buf_free(&text);
}

static void print_count(const json_t *limit)
{
    printf("%lld of %lld", number(limit, "spent"), number(limit, "limit"));
}

static void print_bytes(const json_t *limit)
{
    print_count(limit);
    fputs(" bytes", stdout);
}

static void print_length(const json_t *limit)
{
    printf("at most %lld bytes", number(limit, "limit"));
}

static void print_time(const json_t *limit)
{
    print_duration(number(limit, "spent"));
    fputs(" of ", stdout);
    print_duration(number(limit, "limit"));
}

static void print_budget(const json_t *budget)
{
    static const struct {
        const char *key, *label;
        void (*print)(const json_t *limit);
    } rows[] = {
        {"connections", "connections", print_rate},
        {"requests", "requests", print_rate},
        {"concurrent", "concurrent", print_count},
        {"upload", "upload", print_bytes},
        {"url", "url", print_length},
        {"duration_ms", "duration", print_time},
    };
    fputs("sandbox ", stdout);
    print_member(budget, "sandbox");
    fputs(json_is_string(json_object_get(budget, "rule")) ? ", rule " : "", stdout);
    print_member(budget, "rule");
    putchar('\n');
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const json_t *limit = json_object_get(budget, rows[i].key);
        if (!limit)
            continue;
        printf("  %-13s", rows[i].label);
        rows[i].print(limit);
        puts(number(limit, "spent") >= number(limit, "limit") ? " (reached)" : "");
    }
}

static int report(const struct options *options)
{
    struct message reply;
    json_t *body = json_pack("{ss sb so*}", "op", "budgets", "reset", options->reset, "sandbox",
                             options->sandbox ? message_string(options->sandbox) : NULL);
    if (client_request(options->state_dir, options->sandbox, body, &reply))
        return EXIT_FAILURE;
    json_t *budgets = take_report(&reply, JSON_ARRAY);
    if (!budgets)
        return EXIT_FAILURE;
    if (options->json)
        print_json(budgets);
    else if (json_array_size(budgets) == 0)
        puts("No policy in force has limits.");
    for (size_t i = 0; !options->json && i < json_array_size(budgets); i++)
        print_budget(json_array_get(budgets, i));
    json_decref(budgets);
    return EXIT_SUCCESS;
}

int command_budgets(int argc, char **argv)
{
    return options_apply(argc, argv, report);
}
