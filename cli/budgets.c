/* postern budgets: each limit, and what is spent of it. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "policy/quantity.h"

static void print_rate(const json_t *limit)
{
    struct buf text = {0};
    policy_format_rate(
        &text, (struct rate){field_number(limit, "limit"), field_number(limit, "period_ms")});
    print_buf(&text);
}

static void print_time(const json_t *limit)
{
    print_duration(field_number(limit, "spent"));
    fputs(" of ", stdout);
    print_duration(field_number(limit, "limit"));
}

static void print_budget(const json_t *budget)
{
    static const struct {
        const char *key, *pattern;
        void (*print_rest)(const json_t *limit);
    } rows[] = {
        {"connections", "  connections  {#spent} of ", print_rate},
        {"requests", "  requests     {#spent} of ", print_rate},
        {"concurrent", "  concurrent   {#spent} of {#limit}", NULL},
        {"upload", "  upload       {#spent} of {#limit} bytes", NULL},
        {"url", "  url          at most {#limit} bytes", NULL},
        {"duration_ms", "  duration     ", print_time},
    };
    print_fields(budget, *field_text(budget, "rule") ? "sandbox {sandbox}, rule {rule}\n"
                                                     : "sandbox {sandbox}\n");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const json_t *limit = json_object_get(budget, rows[i].key);
        if (!limit)
            continue;
        print_fields(limit, rows[i].pattern);
        if (rows[i].print_rest)
            rows[i].print_rest(limit);
        puts(field_number(limit, "spent") >= field_number(limit, "limit") ? " (reached)" : "");
    }
}

int command_budgets(const struct options *options)
{
    struct message reply;
    json_t *body = json_pack("{ss sb so*}", "op", "budgets", "reset", options->reset, "sandbox",
                             options->sandbox ? message_string(options->sandbox) : NULL);
    if (client_request(options->state_dir, options->sandbox, body, &reply))
        return EXIT_FAILURE;
    json_t *budgets = client_take_report(&reply, JSON_ARRAY);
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
