#include "cli/held.h"

#include <stdio.h>

#include "cli/printing.h"

static void print_label(const char *label)
{
    printf("  %-10s", label);
}

static void print_line(const char *label, const json_t *request, const char *key)
{
    print_label(label);
    print_member(request, key);
    putchar('\n');
}

static void print_fields(const char *label, const json_t *fields)
{
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        print_label(label);
        print_string(json_array_get(field, 0));
        fputs(": ", stdout);
        print_string(json_array_get(field, 1));
        putchar('\n');
    }
}

static void print_body(const json_t *request)
{
    json_int_t size = json_integer_value(json_object_get(request, "body_size"));
    print_label("body");
    if (size == 0) {
        puts("none");
        return;
    }
    printf("%lld bytes, SHA-256 ", size);
    print_member(request, "body_sha256");
    putchar('\n');
    print_line("preview", request, "body_preview");
}

/* What an approval lets out beyond what was shown. */
static void print_warnings(const json_t *request)
{
    if (json_is_true(json_object_get(request, "headers_cut")))
        puts("  warning   some headers or trailers are not shown");
    if (json_is_true(json_object_get(request, "body_preview_cut")))
        puts("  warning   the rest of the body is not shown");
    if (json_string_length(json_object_get(request, "upgrade"))) {
        fputs("  warning   an upgrade to ", stdout);
        print_member(request, "upgrade");
        puts(": approval opens a two-way stream, and nothing sent on it is held");
    }
}

/* Unnamed runs all have the same sandbox name. */
static void print_sandbox(const json_t *request)
{
    print_member(request, "sandbox");
    if (json_object_get(request, "pid"))
        printf(" (pid %lld)", json_integer_value(json_object_get(request, "pid")));
}

void held_print(const json_t *request)
{
    print_member(request, "id");
    fputs(": sandbox ", stdout);
    print_sandbox(request);
    fputs(", lapses in ", stdout);
    print_duration(json_integer_value(json_object_get(request, "expires_in_ms")));
    putchar('\n');

    print_label("request");
    print_member(request, "method");
    putchar(' ');
    print_member(request, "url");
    putchar('\n');
    print_line("rule", request, "rule");
    print_fields("header", json_object_get(request, "headers"));
    print_body(request);
    print_fields("trailer", json_object_get(request, "trailers"));
    print_warnings(request);
}

void held_print_summary(const json_t *request)
{
    print_member(request, "method");
    fputs(" to ", stdout);
    print_member(request, "host");
    fputs(" from sandbox ", stdout);
    print_sandbox(request);
}
