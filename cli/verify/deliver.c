/*
 * Starts a probe. From outside, the command is given one more argument, `sh`, and all else goes to
 * its standard input: that passes through docker, kubectl and ssh alike, with no quoting. Each step
 * waits for the one before, so that no reader can take bytes that are meant for the next.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#include "base/random.h"
#include "base/text.h"
#include "cli/verify/site.h"
#include "sys/log.h"

#define READY "postern wants the probe\n"
#define BANNER_MAX_BYTES (16 * KIB)

enum {
    START_MS = 60000,
    EXIT_MS = 5000,
    EXIT_POLL_MS = 5,
    LAST_READS = 16, /* a full pipe */
};

__asm__(".pushsection .rodata.probe, \"a\"\n"
        "probe_image: .incbin \"probe.bin\"\n"
        "probe_image_end:\n"
        ".popsection");
extern const char probe_image[] __attribute__((visibility("hidden")));
extern const char probe_image_end[] __attribute__((visibility("hidden")));

/* A hardened container lets nothing that it can write be executed, except an anonymous file. */
static const char script[] =
    "{ n=%zu; for d in \"$TMPDIR\" /tmp /var/tmp /dev/shm \"$HOME\" .; do "
    "f=\"$d/.postern-probe-%08x\"; "
    "if [ -d \"$d\" ] && (set -C; umask 077; echo : >\"$f\") 2>/dev/null; then "
    "if chmod 700 \"$f\" && \"$f\" 2>/dev/null; then printf '%%s' '" READY "'; "
    "trap 'rm -f \"$f\"' EXIT; head -c $n >\"$f\" && exec \"$f\" \"$f\"; exit 1; fi; "
    " rm -f \"$f\"; fi; done; "
    "if command -v perl >/dev/null; then exec perl -e '"
    "$m = \"probe\"; $f = syscall(%d, $m, 0); open(F, \">&=$f\") or die; syswrite(STDOUT, "
    "$ARGV[1]); "
    "for ($n = $ARGV[0]; $n > 0; $n -= syswrite(F, $b)) { sysread(STDIN, $b, $n) or die } "
    "exec \"/proc/self/fd/$f\"' $n '" READY "'; fi; "
    "if command -v python3 >/dev/null; then exec python3 -c '"
    "import os, sys; f = os.memfd_create(\"probe\"); os.write(1, sys.argv[2].encode()); "
    "os.write(f, sys.stdin.buffer.read(int(sys.argv[1]))); os.execve(f, [\"probe\"], os.environ)"
    "' $n '" READY "'; fi; "
    "echo 'it has no directory to run a file from, and neither perl nor python3'; exit 1; }\n";

/* Reads through `mark`. What comes before it, such as a login banner, is left in `output`. */
static int await_mark(struct site *site, const char *mark, struct buf *output)
{
    uint64_t deadline_ms = loop_awake_ms() + START_MS;
    size_t size = strlen(mark);
    buf_clear(output);
    while (buf_size(output) < size ||
           memcmp(buf_data(output) + buf_size(output) - size, mark, size) != 0) {
        char byte;
        int error = site_read_all(site, &byte, 1, deadline_ms);
        if (error < 0)
            return error;
        buf_append(output, &byte, 1);
        if (output->failed || buf_size(output) > BANNER_MAX_BYTES)
            return -EPROTO;
    }
    return 0;
}

static int send_probe(struct site *site, struct buf *output)
{
    size_t size = (uintptr_t)probe_image_end - (uintptr_t)probe_image;
    struct buf text = {0};
    buf_printf(&text, script, size, random_u32(), (int)SYS_memfd_create);
    int error = text.failed ? -ENOMEM : site_write_all(site, buf_data(&text), buf_size(&text));
    buf_free(&text);
    if (error < 0 || (error = await_mark(site, READY, output)) < 0)
        return error;
    return site_write_all(site, probe_image, size);
}

static _Noreturn void run_child(char *const *enter, int input, int output, int errors)
{
    signal(SIGPIPE, SIG_DFL);
    if (dup2(input, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
        dup2(errors, STDERR_FILENO) < 0)
        _exit(EXIT_FAILURE);
    if (syscall(__NR_close_range, STDERR_FILENO + 1, ~0U, 0))
        _exit(EXIT_FAILURE);
    if (!enter)
        _exit(probe_serve(STDIN_FILENO, STDOUT_FILENO));

    size_t count = 1;
    while (enter[count])
        count++;
    char **command = calloc(count + 2, sizeof *command);
    if (command) {
        memcpy(command, enter, count * sizeof *command);
        command[count] = "sh";
        execvp(enter[0], command);
    }
    log_msg("cannot run %s: %s", enter[0], strerror(errno));
    _exit(EXIT_FAILURE);
}

static int spawn(struct site *site, char *const *enter)
{
    int down[2] = {-1, -1}, up[2] = {-1, -1}, errors[2] = {-1, -1};
    site->pid = -1;
    if (pipe2(down, O_CLOEXEC) == 0 && pipe2(up, O_CLOEXEC) == 0 && pipe2(errors, O_CLOEXEC) == 0 &&
        fcntl(down[1], F_SETFL, O_NONBLOCK) == 0 && fcntl(errors[0], F_SETFL, O_NONBLOCK) == 0)
        site->pid = fork();
    if (site->pid == 0)
        run_child(enter, down[0], up[1], errors[1]);
    int error = site->pid < 0 ? -errno : 0;
    close(down[0]);
    close(up[1]);
    close(errors[1]);
    site->to = down[1];
    site->from = up[0];
    site->errors = errors[0];
    return error;
}

static int start_probe(struct site *site, char *const *enter, struct buf *output)
{
    int error = spawn(site, enter);
    if (error < 0 || (enter && (error = send_probe(site, output)) < 0))
        return error;
    return await_mark(site, PROBE_GREETING, output);
}

static void end_line(struct site *site)
{
    if (site->mid_line)
        (void)fputc('\n', stderr);
    site->mid_line = false;
}

static void explain(int error, const struct buf *output)
{
    struct buf text = {0};
    text_escape(&text, buf_data(output), buf_size(output) < 300 ? buf_size(output) : 300);
    log_msg("cannot start the probe in the sandbox: %s%s%s",
            error == -EPIPE ? "the command ended" : strerror(-error),
            buf_size(&text) ? "; it said: " : "", buf_text(&text));
    log_msg("the command must pass on its standard input, without a terminal (-i, not -t), to a "
            "sandbox that has sh, head and chmod, and this machine's architecture");
    buf_free(&text);
}

int deliver_start(struct site *site, char *const *enter)
{
    signal(SIGPIPE, SIG_IGN);
    struct buf output = {0};
    int error = start_probe(site, enter, &output);
    end_line(site);
    if (error < 0 && enter)
        explain(error, &output);
    else if (error < 0)
        log_msg("cannot start the probe: %s", strerror(-error));
    site->broken = error < 0;
    buf_free(&output);
    return error;
}

void deliver_stop(struct site *site)
{
    if (site->pid == 0)
        return;
    close(site->to);
    close(site->from);
    for (int waited_ms = 0; site->pid > 0 && waitpid(site->pid, NULL, WNOHANG) == 0;
         waited_ms += EXIT_POLL_MS) {
        if (waited_ms >= EXIT_MS)
            kill(site->pid, SIGKILL);
        site_relay_errors(site);
        uv_sleep(EXIT_POLL_MS);
    }
    /* What the command left behind may never stop writing. */
    for (int i = 0; i < LAST_READS && site_relay_errors(site);)
        i++;
    end_line(site);
    close(site->errors);
}
