#include "policy/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "policy/spelling.h"

#define KB UINT64_C(1000)
#define KIB_BYTES UINT64_C(1024)
#define SECOND_MS UINT64_C(1000)
#define DAY_MS (SECOND_MS * 60 * 60 * 24)

enum {
    UNIT_SIZE = 16,
    FRACTION_MAX_DIGITS = 6, /* so that a fraction times any unit fits 64 bits */
};

/* The first name is the one that is printed. A table runs from its largest unit to its smallest. */
struct unit {
    uint64_t factor;
    const char *names[5];
};

static const struct unit size_units[] = {
    {KIB_BYTES << 30, {"TiB", "Ti"}}, {KB * 1000000000, {"TB"}},
    {KIB_BYTES << 20, {"GiB", "Gi"}}, {KB * 1000000, {"GB"}},
    {KIB_BYTES << 10, {"MiB", "Mi"}}, {KB * 1000, {"MB"}},
    {KIB_BYTES, {"KiB", "Ki"}},       {KB, {"KB"}},
    {1, {"B", "", "byte", "bytes"}},  {0},
};

static const struct unit time_units[] = {
    {DAY_MS, {"d", "day", "days"}},
    {SECOND_MS * 60 * 60, {"h", "hr", "hrs", "hour", "hours"}},
    {SECOND_MS * 60, {"m", "min", "mins", "minute", "minutes"}},
    {SECOND_MS, {"s", "sec", "secs", "second", "seconds"}},
    {1, {"ms"}},
    {0},
};

/* A decimal number and the letters after it. `whole` stops growing once it is past any limit. */
struct amount {
    uint64_t whole, numerator, denominator;
    char unit[UNIT_SIZE];
};

static const char *skip_spaces(const char *text)
{
    static const char no_break_space[] = "\xc2\xa0";
    while (*text == ' ' || strncmp(text, no_break_space, 2) == 0)
        text += *text == ' ' ? 1 : 2;
    return text;
}

/* Returns what follows the unit, or NULL. */
static const char *read_unit(struct amount *amount, const char *text)
{
    text = skip_spaces(text);
    size_t size = 0;
    while (isalpha((unsigned char)text[size]))
        size++;
    if (size >= UNIT_SIZE)
        return NULL;
    memcpy(amount->unit, text, size);
    amount->unit[size] = '\0';
    return skip_spaces(text + size);
}

/* Returns what follows the amount, or NULL if there is none. */
static const char *read_amount(struct amount *amount, const char *text)
{
    *amount = (struct amount){.denominator = 1};
    text = skip_spaces(text);
    if (!isdigit((unsigned char)*text))
        return NULL;
    for (; isdigit((unsigned char)*text); text++) {
        if (amount->whole <= QUANTITY_MAX)
            amount->whole = amount->whole * 10 + (uint64_t)(*text - '0');
    }
    if (text[0] == '.' && isdigit((unsigned char)text[1])) {
        text++;
        for (int i = 0; i < FRACTION_MAX_DIGITS && isdigit((unsigned char)*text); i++, text++) {
            amount->numerator = amount->numerator * 10 + (uint64_t)(*text - '0');
            amount->denominator *= 10;
        }
    }
    return read_unit(amount, text);
}

/* Zero for a name that the table does not have. */
static uint64_t find_factor(const struct unit *units, const char *name)
{
    for (; units->factor; units++) {
        for (size_t i = 0; i < COUNT_OF(units->names) && units->names[i]; i++) {
            if (strcasecmp(name, units->names[i]) == 0)
                return units->factor;
        }
    }
    return 0;
}

/* Rounds down, which never widens a limit. Anything too large becomes QUANTITY_MAX + 1. */
static uint64_t scale(const struct amount *amount, uint64_t factor)
{
    if (amount->whole > QUANTITY_MAX / factor)
        return QUANTITY_MAX + 1;
    return amount->whole * factor + amount->numerator * factor / amount->denominator;
}

static int refuse_form(const char *text, const char *form, struct buf *cause)
{
    if (*skip_spaces(text) == '-')
        return refuse(cause, "\"%.80s\" is negative: it must be above zero", text);
    return refuse(cause, "\"%.80s\" is not %s", text, form);
}

static int check_range(uint64_t value, const char *text, struct buf *cause)
{
    if (value == 0)
        return refuse(cause, "\"%.80s\" is zero: it must be above zero", text);
    if (value > QUANTITY_MAX)
        return refuse(cause, "\"%.80s\" is too large: the most is %" PRIu64, text, QUANTITY_MAX);
    return 0;
}

/* Returns what follows a whole number, or NULL. */
static const char *read_count(uint64_t *count, const char *text)
{
    struct amount amount;
    const char *rest = read_amount(&amount, text);
    *count = amount.whole;
    return amount.denominator == 1 && !amount.unit[0] ? rest : NULL;
}

int policy_parse_count(uint64_t *count, const char *text, struct buf *cause)
{
    const char *rest = read_count(count, text);
    if (!rest || *rest)
        return refuse_form(text, "a whole number", cause);
    return check_range(*count, text, cause);
}

int policy_parse_size(uint64_t *bytes, const char *text, struct buf *cause)
{
    struct amount amount;
    const char *rest = read_amount(&amount, text), *unit = amount.unit;
    uint64_t factor = rest && !*rest ? find_factor(size_units, unit) : 0;
    if (!factor && strlen(unit) == 1 && strchr("KMGTkmgt", unit[0]))
        return refuse(cause, "\"%.80s\" could be a power of 1000 or of 1024: write %cB or %ciB",
                      text, toupper(unit[0]), toupper(unit[0]));
    if (!factor || (factor == 1 && amount.denominator > 1))
        return refuse_form(text, "a size, such as 4096, 5MB, 1.5GB or 64KiB", cause);
    if (isupper((unsigned char)unit[0]) && unit[strlen(unit) - 1] == 'b')
        return refuse(cause, "\"%.80s\" could be bits or bytes: write bytes, with a capital B",
                      text);
    *bytes = scale(&amount, factor);
    return check_range(*bytes, text, cause);
}

/*
 * Adds up parts such as 1h30m, each in a smaller unit than the last. The period of a rate may be a
 * unit alone. Returns false for anything else, and for M, which could be months.
 */
static bool read_time(uint64_t *ms, const char *text, bool is_period)
{
    *ms = 0;
    uint64_t last_factor = UINT64_MAX;
    do {
        struct amount amount = {.whole = 1, .denominator = 1};
        bool bare = is_period && last_factor == UINT64_MAX && isalpha((unsigned char)*text);
        text = bare ? read_unit(&amount, text) : read_amount(&amount, text);
        uint64_t factor = find_factor(time_units, amount.unit);
        if (!text || !factor || factor >= last_factor || (bare && *text) ||
            strcmp(amount.unit, "M") == 0)
            return false;
        *ms += scale(&amount, factor);
        last_factor = factor;
    } while (*text);
    return true;
}

static int check_time(uint64_t ms, const char *text, struct buf *cause)
{
    if (ms > DURATION_MAX_DAYS * DAY_MS)
        return refuse(cause, "\"%.80s\" is too long: the most is %dd", text, DURATION_MAX_DAYS);
    return check_range(ms, text, cause);
}

int policy_parse_duration(uint64_t *ms, const char *text, struct buf *cause)
{
    if (!read_time(ms, text, false))
        return refuse_form(text, "a duration with a unit, such as 30s, 10m, 8h, 2d or 1h30m",
                           cause);
    return check_time(*ms, text, cause);
}

int policy_parse_rate(struct rate *rate, const char *text, struct buf *cause)
{
    const char *rest = read_count(&rate->count, text);
    const char *period = rest && *rest == '/' ? skip_spaces(rest + 1) : NULL;
    if (!period || !read_time(&rate->period_ms, period, true))
        return refuse_form(text, "a rate, such as 200/s, 100/min, 5/h, 10/day or 100/5min", cause);
    int result = check_range(rate->count, text, cause);
    return result < 0 ? result : check_time(rate->period_ms, period, cause);
}

void policy_format_size(struct buf *out, uint64_t bytes)
{
    const struct unit *unit = size_units;
    while (unit->factor > 1 && (bytes == 0 || bytes % unit->factor != 0))
        unit++;
    buf_printf(out, "%" PRIu64 "%s", bytes / unit->factor, unit->names[0]);
}

void policy_format_duration(struct buf *out, uint64_t ms)
{
    for (const struct unit *unit = time_units; unit->factor; ms %= unit->factor, unit++) {
        if (ms >= unit->factor)
            buf_printf(out, "%" PRIu64 "%s", ms / unit->factor, unit->names[0]);
    }
}

void policy_format_rate(struct buf *out, struct rate rate)
{
    static const char *const periods[] = {"day", "h", "min", "s"};
    buf_printf(out, "%" PRIu64 "/", rate.count);
    for (size_t i = 0; i < COUNT_OF(periods); i++) {
        if (rate.period_ms == find_factor(time_units, periods[i])) {
            buf_append_text(out, periods[i]);
            return;
        }
    }
    policy_format_duration(out, rate.period_ms);
}
