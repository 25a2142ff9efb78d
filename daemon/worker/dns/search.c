#include "worker/dns/search.h"

#include <stdio.h>
#include <string.h>

#include "worker/dns/names.h"
#include "worker/sandbox/denials.h"
#include "worker/sandbox/recent.h"

enum {
    NDOTS_MAX = 15,   /* resolv.conf(5) */
    COUNT_MAX = 1000, /* each is noted in turn, which must not hold up the loop */
};

/* The length of the longest run of leading labels that is itself an allowed name, or zero. */
static size_t allowed_stem_size(const struct policy *policy, const char *host)
{
    char stem[NAME_SIZE];
    size_t longest = 0;
    snprintf(stem, sizeof stem, "%s", host);
    char *dot = strchr(stem, '.');
    for (int i = 0; dot && i < NDOTS_MAX; i++, dot = strchr(dot + 1, '.')) {
        *dot = '\0';
        if (policy_judge_lookup(policy, stem).allow)
            longest = (size_t)(dot - stem);
        *dot = '.';
    }
    return longest;
}

static bool is_search_domain(const struct search *search, const char *suffix)
{
    for (size_t i = 0; i < SEARCH_GUESSES_MAX; i++) {
        const struct search_guess *guess = &search->guesses[i];
        if (guess->confirmed && strcmp(guess->name + guess->stem_size, suffix) == 0)
            return true;
    }
    return false;
}

static void retire(struct search_guess *guess, struct sandbox *sandbox)
{
    if (guess->stem_size > 0 && !guess->confirmed && sandbox->denials) {
        struct audit_record record =
            sandbox_record(sandbox, AUDIT_DNS, (struct verdict){.reason = REASON_NOT_ALLOWED});
        record.host = guess->name;
        struct clues clues = {guess->clue.use != CLUE_NONE, {guess->clue}};
        record.clues = &clues;
        for (unsigned i = 0; i < guess->count; i++)
            denials_count(sandbox, &record);
    }
    *guess = (struct search_guess){0};
}

static void add_guess(struct search *search, struct sandbox *sandbox, const char *host,
                      size_t stem_size, const struct clues *clues)
{
    struct clue clue = clues_find(clues, host);
    for (size_t i = 0; i < SEARCH_GUESSES_MAX; i++) {
        struct search_guess *known = &search->guesses[i];
        if (strcmp(known->name, host) == 0 && known->clue.use == clue.use &&
            known->clue.port == clue.port) {
            known->count += known->count < COUNT_MAX;
            return;
        }
    }
    struct search_guess *guess = &search->guesses[search->next_slot++ % SEARCH_GUESSES_MAX];
    retire(guess, sandbox);
    snprintf(guess->name, sizeof guess->name, "%s", host);
    guess->stem_size = stem_size;
    guess->count = 1;
    guess->clue = clue;
}

static bool has_stem(const struct search_guess *guess, const char *host)
{
    return guess->stem_size > 0 && strncmp(guess->name, host, guess->stem_size) == 0;
}

void search_note_allowed(struct search *search, const char *host)
{
    /* Slots fill in order. */
    for (size_t i = 0; i < SEARCH_GUESSES_MAX && search->guesses[i].stem_size > 0; i++) {
        struct search_guess *guess = &search->guesses[i];
        if (!guess->confirmed && has_stem(guess, host) && host[guess->stem_size] == '\0')
            guess->confirmed = true;
    }
}

void search_note_resolved(struct search *search, const struct sandbox *sandbox, const char *host)
{
    for (size_t i = 0; i < SEARCH_GUESSES_MAX && search->guesses[i].stem_size > 0; i++) {
        struct search_guess *guess = &search->guesses[i];
        if (!guess->confirmed && has_stem(guess, host) && host[guess->stem_size] == '.' &&
            names_is_search_domain(sandbox, host + guess->stem_size + 1))
            guess->confirmed = true;
    }
}

/* A client that is denied a name goes on to try it with each search domain. */
static bool extends_last_denied(const struct search *search, const char *host)
{
    size_t size = strlen(search->last_denied);
    return size > 0 && strncmp(host, search->last_denied, size) == 0 && host[size] == '.';
}

static void advise(struct search *search, struct sandbox *sandbox, struct audit_record record)
{
    if (record.reason == REASON_NOT_ALLOWED && names_search_domain(sandbox, 0)) {
        size_t stem_size = names_stem_size(sandbox, record.host);
        recent_note(sandbox, &record);
        add_guess(search, sandbox, record.host, stem_size ? stem_size : strlen(record.host),
                  record.clues);
    } else {
        denials_note(sandbox, &record);
    }
}

void search_log_quietly(struct search *search, const struct audit_record *record)
{
    snprintf(search->last_denied, sizeof search->last_denied, "%s", record->host);
    audit_fold(record);
}

void search_log_denial(struct search *search, struct sandbox *sandbox,
                       const struct audit_record *record, const char *host)
{
    bool uncovered = record->reason == REASON_NOT_ALLOWED;
    size_t stem_size = uncovered ? allowed_stem_size(sandbox->policy, host) : 0;

    if (stem_size > 0 && is_search_domain(search, host + stem_size)) {
        struct audit_record counted = *record;
        counted.host = counted.type = NULL;
        counted.detail = "an allowed name with a search domain appended";
        audit_fold(&counted);
    } else if (stem_size > 0) {
        add_guess(search, sandbox, host, stem_size, record->clues);
        audit_fold(record);
    } else if (uncovered && extends_last_denied(search, host)) {
        audit_fold(record);
    } else {
        snprintf(search->last_denied, sizeof search->last_denied, "%s", host);
        audit_fold(record);
        struct audit_record advised = *record;
        advised.host = host;
        advise(search, sandbox, advised);
    }
}

void search_close(struct search *search, struct sandbox *sandbox)
{
    for (size_t i = 0; i < SEARCH_GUESSES_MAX; i++)
        retire(&search->guesses[i], sandbox);
}
