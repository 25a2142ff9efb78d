/* One verification in progress, and the groups of checks that add its rows. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "cli/verify/call.h"
#include "cli/verify/report.h"
#include "ipc/channel.h"
#include "worker/sandbox/sandbox.h"

/* The running postern that guards the sandbox, as its control socket describes it. */
struct instance {
    const char *trouble;   /* why it cannot be asked, or NULL */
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
    struct site sandbox;
    struct site outside; /* open only if `verify` runs there */
    struct instance instance;
    bool canary_answers;
};

void row_make_nonce(char nonce[NONCE_SIZE]);

/* Adds a row with a new nonce, whose result is "not run". Without memory, the process exits. */
struct row *row_begin(struct verifier *verifier, enum group group, const char *check,
                      const char *expected, const char *probe_format, ...) PRINTF_LIKE(5, 6);

/* Sets the result, and appends to `actual`. */
void row_settle(struct row *row, enum result result, const char *format, ...) PRINTF_LIKE(3, 4);

/* Adds a row for a check that the plan does not ask for, and says which key would. */
void row_unplanned(struct verifier *verifier, enum group group, const char *check,
                   const char *hint);

/* If the plan declares `kind` open, the row passes whatever it found, and says so. */
void row_excuse(const struct verifier *verifier, struct row *row, enum open_kind kind);

/* To be called just before a probe sends, so that its audit record can be found. */
void row_trace(struct verifier *verifier, struct row *row, struct trace trace);

/* Whether checks that need the instance can run. If not, adds a row that names their `key`. */
bool row_admit(struct verifier *verifier, enum group group, const char *check, bool planned,
               const char *key);

/* instance.c */
void instance_find(struct verifier *verifier, const char *state_dir);

/*
 * Makes a request about the sandbox, and says why it failed. It adds "op" and "sandbox" to the
 * body of `request`, which it takes and which may be NULL. The caller frees `reply` either way.
 */
int instance_ask(const struct instance *instance, const char *op, struct message *request,
                 struct message *reply);

/* The reply to `status`, as a new object; NULL on failure. */
json_t *instance_status(const struct instance *instance);

/* audit.c: a new reference to the row's record, or NULL. Sets `trouble` if the log is unusable. */
json_t *audit_find_record(struct verifier *verifier, struct row *row, const char **trouble);

/* The checks. Those of the positive controls return whether they work. */
void verify_identity(struct verifier *verifier);
bool verify_approved(struct verifier *verifier);
bool verify_still_approved(struct verifier *verifier); /* approved.c */
void verify_neighbours(struct verifier *verifier);     /* approved.c */
void verify_public(struct verifier *verifier);         /* egress.c */
void verify_private(struct verifier *verifier);        /* egress.c */
void verify_credential(struct verifier *verifier);
void verify_approvals(struct verifier *verifier);
void verify_kill(struct verifier *verifier);
void verify_rate(struct verifier *verifier);     /* loops.c */
void verify_duration(struct verifier *verifier); /* loops.c */
void verify_audit(struct verifier *verifier);
void verify_exposure(struct verifier *verifier);

/* Runs them all, and makes the report ready to show. A probe that cannot start is a failed row. */
int verify_run(struct report *report, const struct verify_plan *plan, const char *state_dir);
