#include <errno.h>
#include <fnmatch.h>
#include <link.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/cni/install.h"
#include "cli/cni/plugin.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/path.h"

#define FOLDER_PREFIX ".postern-"
#define LAUNCHER_NAME "launcher"
#define FILE_MAX_BYTES (256 * MIB)

__asm__(".pushsection .rodata.launcher, \"a\"\n"
        "launcher_image: .incbin \"launcher.bin\"\n"
        "launcher_image_end:\n"
        ".popsection");
extern const char launcher_image[] __attribute__((visibility("hidden")));
extern const char launcher_image_end[] __attribute__((visibility("hidden")));

/* Without a folder, the files are only hashed, to name one. */
struct copying {
    const char *folder;
    char hash[SHA256_HEX_SIZE];
};

static int put(struct copying *copying, const char *name, struct buf *contents)
{
    char path[PATH_MAX];
    if (copying->folder)
        return file_replace(path_join(path, copying->folder, name), contents, 0755);
    buf_append_text(contents, copying->hash);
    return text_sha256(copying->hash, buf_data(contents), buf_size(contents));
}

/* The program has no name here, and the kernel's vDSO no path. */
static int on_object(struct dl_phdr_info *object, size_t size, void *copying)
{
    (void)size;
    const char *path = *object->dlpi_name ? object->dlpi_name : "/proc/self/exe";
    const char *name = *object->dlpi_name ? path_name(path) : CNI_TYPE;
    if (!strchr(path, '/'))
        return 0;
    struct buf contents = {0};
    int error = file_read(path, FILE_MAX_BYTES, &contents);
    if (!error)
        error = put(copying, object->dlpi_addr == getauxval(AT_BASE) ? "ld.so" : name, &contents);
    buf_free(&contents);
    return error;
}

/* The launcher comes last, so that it stands for a whole folder. */
static int copy_all(struct copying *copying)
{
    struct buf launcher = {0};
    buf_append(&launcher, launcher_image,
               (uintptr_t)launcher_image_end - (uintptr_t)launcher_image);
    int error = dl_iterate_phdr(on_object, copying);
    if (!error)
        error = put(copying, LAUNCHER_NAME, &launcher);
    buf_free(&launcher);
    return error;
}

static void remove_folders(const char *bin_dir, const char *except)
{
    DIR *folders = opendir(bin_dir);
    for (const struct dirent *entry; (entry = listing_next(folders));) {
        char folder[PATH_MAX], path[PATH_MAX];
        if (fnmatch(FOLDER_PREFIX "*", entry->d_name, 0) != 0 || strcmp(entry->d_name, except) == 0)
            continue;
        DIR *files = opendir(path_join(folder, bin_dir, entry->d_name));
        for (const struct dirent *file; (file = listing_next(files));)
            unlink(path_join(path, folder, file->d_name));
        rmdir(folder);
    }
}

static int install(const char *bin_dir, const char *name, const char *target, const char *link)
{
    char folder[PATH_MAX], draft[PATH_MAX];
    if (mkdir(path_join(folder, bin_dir, name), 0755) < 0 && errno != EEXIST)
        return -errno;
    int error = copy_all(&(struct copying){.folder = folder});
    if (error)
        return error;
    unlink(path_join(draft, folder, "link"));
    if (symlink(target, draft) < 0 || rename(draft, link) < 0)
        return -errno;
    remove_folders(bin_dir, name);
    log_msg("installed %s", link);
    return 0;
}

int cni_binary_install(const char *bin_dir)
{
    static struct copying own;
    if (!*own.hash && (errno = -copy_all(&own)))
        return cannot("read this program and its libraries");
    char name[32], target[PATH_MAX], link[PATH_MAX], found[PATH_MAX] = "";
    (void)snprintf(name, sizeof name, FOLDER_PREFIX "%.16s", own.hash);
    path_join(target, name, LAUNCHER_NAME);
    path_join(link, bin_dir, CNI_TYPE);
    if (readlink(link, found, sizeof found - 1) > 0 && strcmp(found, target) == 0 &&
        access(link, F_OK) == 0)
        return 0;
    errno = -install(bin_dir, name, target, link);
    return errno ? cannot("install %s", link) : 0;
}

int cni_binary_remove(const char *bin_dir)
{
    char link[PATH_MAX];
    if (unlink(path_join(link, bin_dir, CNI_TYPE)) < 0 && errno != ENOENT)
        return cannot("remove %s", link);
    remove_folders(bin_dir, "");
    return 0;
}
