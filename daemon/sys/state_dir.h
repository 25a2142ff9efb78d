/* An instance's private directory: its lock, its control socket, its log's head and its CA. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* Not under /run, since the log's chain outlives a reboot. */
#define STATE_DIR_DAEMON "/var/lib/postern"
#define RUNS_DIR_PREFIX "/tmp/postern-"
#define RUN_DIR_PREFIX "run-"
#define STATE_CONTROL_NAME "control"
#define STATE_KILLED_NAME "killed"
#define STATE_ANSWERS_NAME "answers"
#define STATE_HEAD_NAME "audit-head"
#define STATE_LEDGER_NAME "budgets"
#define STATE_CA_NAME "ca.pem"         /* the certificate that the daemon last used */
#define STATE_CA_KEY_NAME "ca-key.pem" /* the key and certificate that it made itself */

enum {
    RUNS_DIR_SIZE = 32
};

/* A zeroed state_dir is closed. */
struct state_dir {
    char *path; /* absolute */
    int fd;     /* holds the lock */
    bool temporary;
};

/* These two say why they failed; -EBUSY means that another instance has the directory. */
int state_dir_open(struct state_dir *dir, const char *path);
int state_dir_open_temporary(struct state_dir *dir);

/* KIND-SANDBOX@INSTANCE, the name of a file that belongs to one sandbox. */
const char *state_name_for(char name[NAME_MAX + 1], const char *kind, const char *sandbox,
                           uint32_t instance);

/* Removes a temporary directory. */
void state_dir_close(struct state_dir *dir);

/*
 * The parent of this user's temporary directories. It does not depend on the environment, so that
 * each run can hide all the others from its command, however they were started.
 */
const char *runs_dir_path(char path[RUNS_DIR_SIZE]);

/* Returns a descriptor for it, once it is known to be this user's alone. */
int runs_dir_open(bool create);
int directory_open_private(const char *path, bool create);

/* As mkdir -p, with mode 0700. */
int directory_make(const char *path);
