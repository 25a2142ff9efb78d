/*
 * Logs denied names without letting a client's search list bury the log. This changes only what is
 * logged, never a verdict.
 *
 * With ndots:5, each lookup of api.example.com starts with api.example.com.svc.cluster.local and
 * the like. postern cannot read a guest's resolv.conf, so it learns the search list: a denied name
 * that is an allowed name plus a suffix is a guess, confirmed when the allowed name itself is asked
 * for. Every guess is logged in full, so each new suffix leaves a trace, whatever is spelled into
 * it. Only an allowed name plus a confirmed suffix is merely counted.
 *
 * Where the machine has a search list, any denied name may be a step towards a short name's allowed
 * expansion. It is a guess too, confirmed when that expansion resolves, so that it draws no advice.
 */
#pragma once

#include "wire/clues.h"
#include "wire/name.h"
#include "worker/sandbox/sandbox.h"

enum {
    SEARCH_GUESSES_MAX = 16
};

struct search_guess {
    char name[NAME_SIZE];
    size_t stem_size; /* of what the client was asked to find; zero for an empty slot */
    unsigned count;   /* of its denials */
    struct clue clue; /* for the advice that it may come to */
    bool confirmed;
};

/* One sandbox's. Zeroed at first. */
struct search {
    struct search_guess guesses[SEARCH_GUESSES_MAX];
    size_t next_slot;
    char last_denied[NAME_SIZE];
};

void search_note_allowed(struct search *search, const char *host);
void search_note_resolved(struct search *search, const struct sandbox *sandbox, const char *host);

/* `host` is the name that a rule would have to allow: the record's, less a service's labels. */
void search_log_denial(struct search *search, struct sandbox *sandbox,
                       const struct audit_record *record, const char *host);

/* Neither this denial draws advice, nor those of its name with a search domain. */
void search_log_quietly(struct search *search, const struct audit_record *record);

/* Guesses that were never confirmed were real denials, and join the summary that `run` prints. */
void search_close(struct search *search, struct sandbox *sandbox);
