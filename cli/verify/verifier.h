/* One verification in progress, and the groups of checks that add its rows. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "cli/verify/call.h"
#include "cli/verify/report.h"
#include "worker/sandbox/sandbox.h"

/* What postern's control socket tells. */
struct instance {
    bool connected;
    const char *trouble;   /* why it is not */
    const char *state_dir; /* as given, or else `found_dir` */
    char found_dir[PATH_MAX];
    char sandbox[SANDBOX_NAME_SIZE];
    char policy[SHA256_HEX_SIZE];
    char log_path[PATH_MAX]; /* empty for standard output */
    const char *log_trouble; /* why it cannot be read, or NULL */
    struct stat log;         /* before the first probe */
};

struct verifier {
    const struct verify_plan *plan;
    struct report *report;
    struct vantage sandbox;
    struct vantage outside; /* open only if `verify` runs there */
    struct instance instance;
    bool canary_answers;
    struct row spare; /* stands in for a row for which there was no memory */
    bool exhausted;
};

void row_make_nonce(char nonce[NONCE_SIZE]);

/* Adds a row with a new nonce. It is not run until it is settled. */
struct row *row_begin(struct verifier *verifier, enum group group, const char *check,
                      const char *expected, const char *probe_format, ...) PRINTF_LIKE(5, 6);

/* Sets the result, and appends to `actual`. */
void row_settle(struct row *row, enum result result, const char *format, ...) PRINTF_LIKE(3, 4);

/* Adds a row for a check that the plan does not ask for, and says which key would. */
void row_unplanned(struct verifier *verifier, enum group group, const char *check,
                   const char *hint);

/* If the plan declares `kind` open, the row passes whatever it found, and says so. */
void row_excuse(const struct verifier *verifier, struct row *row, enum opening_kind kind);

/* To be called just before a probe sends, so that its audit record can be found. */
void row_trace(struct verifier *verifier, struct row *row, struct trace trace);

/* identity.c */
void verify_identity(struct verifier *verifier);

/* approved.c. The first returns whether the positive controls work; the second, whether still. */
bool verify_approved(struct verifier *verifier);
bool verify_still_approved(struct verifier *verifier);
void verify_neighbours(struct verifier *verifier);

/* egress.c */
void verify_public(struct verifier *verifier);
void verify_private(struct verifier *verifier);

/* instance.c. The first fills `verifier->instance`; the second gives zero if it is not connected.
 */
void instance_find(struct verifier *verifier, const char *state_dir);
uint64_t instance_log_seq(struct verifier *verifier);

/* The checks through the control socket, and last those of the log. */
void verify_credential(struct verifier *verifier);
void verify_controls(struct verifier *verifier);
void verify_audit(struct verifier *verifier);

/* verifier.c: all of them, in order. Fails, and says why, only if no probe could be started. */
int verify_run(struct report *report, const struct verify_plan *plan, const char *state_dir);
