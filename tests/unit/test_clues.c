#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/buf.h"
#include "base/macros.h"
#include "wire/clues.h"

/* Each space ends a word. The copy has no byte to spare, so a sanitizer sees a read past it. */
static struct clue_source source_of(const char *words)
{
    size_t size = strlen(words);
    char *text = size ? malloc(size) : NULL;
    for (size_t i = 0; text && i < size; i++)
        text[i] = (char)(words[i] == ' ' ? '\0' : words[i]);
    return (struct clue_source){text, size};
}

static struct clue find(const char *arguments, const char *variables, const char *host)
{
    struct clue_source first = source_of(arguments), second = source_of(variables);
    struct clues clues;
    clues_read(&clues, first, second);
    free((void *)first.text);
    free((void *)second.text);
    return clues_find(&clues, host);
}

static void commands_give_the_port_that_they_would_use(void **state)
{
    (void)state;
    static const struct {
        const char *arguments, *variables;
        enum clue_use use;
        uint16_t port;
    } cases[] = {
        {"curl https://DB.example.com./a ", "", CLUE_WEB, 443},
        {"curl db.example.com:8080 ", "", CLUE_WEB, 8080},
        {"curl db.example.com ", "", CLUE_WEB, 0},
        {"pip git+ssh://git@db.example.com/a@v1 ", "", CLUE_TCP, 22},
        {"java jdbc:postgresql://me:p@ss@db.example.com:5433/a ", "", CLUE_TCP, 5433},
        {"/usr/bin/ssh -L db.example.com:80 db.example.com ", "", CLUE_TCP, 22},
        {"ssh -o Port=2222 db.example.com ", "", CLUE_TCP, 2222},
        {"psql -p5434 ", "PGPORT=5433 ", CLUE_TCP, 5434},
        {"psql ", "PGPORT=5433 ", CLUE_TCP, 5433},
        {"psql -p 65536 -p ", "", CLUE_TCP, 5432},
        {"nc db.example.com 25 ", "", CLUE_TCP, 25},
        {"node ", "CACHE=redis://db ", CLUE_TCP, 6379},
        {"dig db.example.com ", "", CLUE_LOOKUP, 0},
        {"node ", "CACHE=redis://d A=db.example.org:1 ", CLUE_NONE, 0},
        {"node db.example.com:25", "", CLUE_NONE, 0}, /* cut short, perhaps from 2525 */
        {"node :// @: = ", "", CLUE_NONE, 0},
        {"", "A=db.example.com:25 ", CLUE_NONE, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct clue clue = find(cases[i].arguments, cases[i].variables, "db.example.com");
        if (clue.use != cases[i].use || clue.port != cases[i].port)
            fail_msg("%s: use %u, port %u", cases[i].arguments, clue.use, clue.port);
    }
}

static void clues_past_the_bound_are_left_out(void **state)
{
    (void)state;
    struct buf words = {0};
    buf_append_text(&words, "node ");
    for (unsigned i = 1; i <= CLUES_MAX + 1; i++)
        buf_printf(&words, "h%u:%u ", i, i);
    assert_int_equal(find(buf_text(&words), "", "h32").port, CLUES_MAX);
    assert_int_equal(find(buf_text(&words), "", "h33").use, CLUE_NONE);
    buf_free(&words);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commands_give_the_port_that_they_would_use),
        cmocka_unit_test(clues_past_the_bound_are_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
