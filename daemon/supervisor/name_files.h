/*
 * The machine's resolv.conf and hosts file. Whoever writes them chooses where allowed names lead,
 * so one that a workload could write is not followed: it is read before the workload starts.
 */
#pragma once

#include "supervisor/config.h"
#include "sys/state_dir.h"
#include "wire/resolv_conf.h"

#define RESOLV_CONF_PATH "/etc/resolv.conf"
#define HOSTS_PATH "/etc/hosts"

struct name_files {
    const struct supervisor_config *config;
    struct resolv_conf conf; /* in force: it has a server, and those of --resolver if any */
    struct buf hosts;
    bool conf_fixed, hosts_fixed;
    bool serverless, hosts_too_long; /* so that each is warned of once */
};

/* `files` starts zeroed. Says why it failed; -EINVAL is a bad --resolver. */
int name_files_open(struct name_files *files, const struct supervisor_config *config);

/*
 * If a workload could write a file, what it held at the first start is kept in the state directory,
 * and used from then on. Says why it failed.
 */
int name_files_keep(struct name_files *files, const struct state_dir *dir);

/* Reads again what is not fixed, and returns whether anything changed. */
bool name_files_refresh(struct name_files *files);
