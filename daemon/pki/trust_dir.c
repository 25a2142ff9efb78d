#include "pki/trust_dir.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sys/files.h"
#include "sys/log.h"
#include "sys/path.h"

/* Another user could make postern write wherever their link leads. */
static int refuse_foreign_link(void *context, const char *entry, const struct stat *status,
                               const char *target)
{
    (void)context, (void)entry;
    return target && status->st_uid != 0 && status->st_uid != geteuid() ? -ELOOP : 0;
}

/* The descriptor keeps naming the directory that was checked; the last name is never followed. */
static int replace(int directory, const char *name, const struct buf *contents)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof(path), "/proc/self/fd/%d/%s", directory, name);
    return contents->failed ? -ENOMEM : file_replace(path, contents, 0644);
}

static int write_files(int directory, const struct bundle *ca, const struct bundle *all)
{
    const struct {
        const char *name;
        void (*print)(const struct bundle *bundle, struct buf *out);
        const struct bundle *bundle;
    } files[] = {
        {TRUST_CA_NAME, bundle_print_pem, ca},
        {TRUST_CHROMIUM_NAME, bundle_print_chromium, ca},
        {TRUST_JAVA_NAME, bundle_print_java, all},
        {TRUST_BUNDLE_NAME, bundle_print_pem, all},
    };
    int error = 0;
    for (size_t i = 0; !error && i < COUNT_OF(files); i++) {
        struct buf contents = {0};
        files[i].print(files[i].bundle, &contents);
        error = replace(directory, files[i].name, &contents);
        buf_free(&contents);
    }
    return error;
}

int trust_dir_write(const char *path, const struct buf *ca, struct bundle *roots)
{
    struct bundle own = {0};
    bundle_add_pem(&own, ca);
    bundle_add_pem(roots, ca);
    mode_t mask = umask(022);
    int directory = path_make_directory(path, 0755, refuse_foreign_link, NULL);
    int error = directory < 0 ? directory : write_files(directory, &own, roots);
    umask(mask);
    if (directory >= 0)
        close(directory);
    buf_free(&own.entries);
    if (error)
        log_msg("cannot write the trust directory %s: %s", path,
                error == -ELOOP ? "the way there has another user's symbolic link, or a loop"
                                : strerror(-error));
    return error;
}
