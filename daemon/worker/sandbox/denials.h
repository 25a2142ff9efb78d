/* What was denied to a sandbox or failed for it, counted by target, for the summary of `run`. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* `hostname` is this machine's. */
struct denials *denials_new(const char *hostname);
void denials_free(struct denials *denials);

/* recent_note(), and denials_count(). */
void denials_note(struct sandbox *sandbox, const struct audit_record *record);

/*
 * The next four do nothing for a sandbox that has no summary. This one takes a denial or a
 * failure. It keeps a bounded number of targets, and counts the rest.
 */
void denials_count(const struct sandbox *sandbox, const struct audit_record *record);

/* Takes a name that has addresses, and so may have ended a search. */
void denials_note_resolved(const struct sandbox *sandbox, const char *host);

/* Takes a `close` record. A connection that worked shows that some failures did no harm. */
void denials_note_close(struct sandbox *sandbox, const struct audit_record *record);

/* Takes a port of the sandbox's own loopback that refused a connection. */
void denials_note_refused(const struct sandbox *sandbox, const struct endpoint *loopback);

/*
 * Appends lines for a terminal, each with what would permit it; nothing if all went well. Appends
 * the refused ports to the array `refused`.
 */
void denials_report(const struct sandbox *sandbox, struct buf *out, json_t *refused);

/* Whether that report has a denial, and not only failures. */
bool denials_any(const struct sandbox *sandbox);
