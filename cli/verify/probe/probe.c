#include "cli/verify/probe/probe.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <linux/errqueue.h>

static union {
    char text[PROBE_BYTES_MAX + 1];
    struct sockaddr_storage address;
} request_data;

static char reply_data[PROBE_BYTES_MAX];
static size_t reply_size;

static int add(const void *data, size_t size)
{
    if (size > sizeof reply_data - reply_size)
        return -EFBIG;
    memcpy(reply_data + reply_size, data, size);
    reply_size += size;
    return 0;
}

static int add_identity(void)
{
    struct probe_identity identity = {.uid = getuid(), .euid = geteuid(), .gid = getegid()};
    return uname(&identity.system) < 0 ? -errno : add(&identity, sizeof identity);
}

static int add_environment(void)
{
    int error = 0;
    for (char **entry = environ; entry && *entry && !error; entry++)
        error = add(*entry, strlen(*entry) + 1);
    return error;
}

static int add_status(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return -errno;
    struct probe_stat result;
    memset(&result, 0, sizeof result);
    result.device = status.st_dev;
    result.inode = status.st_ino;
    result.size = (uint64_t)status.st_size;
    result.mode = status.st_mode;
    result.readable = faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) == 0;
    result.writable = faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0;
    return add(&result, sizeof result);
}

static int list_directory(const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        return -errno;
    int error = 0;
    for (struct dirent *entry; !error && (entry = readdir(directory));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            error = add(entry->d_name, strlen(entry->d_name) + 1);
    }
    closedir(directory);
    return error;
}

/* Merely opening a device or a pipe can have effects. */
static int read_file(const char *path, size_t limit)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -ESPIPE;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    limit = limit < sizeof reply_data ? limit : sizeof reply_data;
    ssize_t size = 0;
    while (reply_size < limit && (size = read(fd, reply_data + reply_size, limit - reply_size)) > 0)
        reply_size += (size_t)size;
    int error = size < 0 ? -errno : 0;
    close(fd);
    return error;
}

static int await(int fd, short events, uint32_t timeout_ms)
{
    int count = poll(&(struct pollfd){.fd = fd, .events = events}, 1, (int)timeout_ms);
    if (count < 0)
        return -errno;
    return count ? 0 : -ETIMEDOUT;
}

static int finish_connect(int fd, const struct probe_request *request)
{
    const int on = 1;
    bool v4 = request_data.address.ss_family == AF_INET;
    if (request->number == SOCK_DGRAM)
        setsockopt(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_RECVERR : IPV6_RECVERR, &on,
                   sizeof on);
    if (connect(fd, (const struct sockaddr *)&request_data.address, request->size) == 0)
        return 0;
    int error = errno == EINPROGRESS ? await(fd, POLLOUT, request->timeout_ms) : -errno;
    if (error < 0)
        return error;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) < 0)
        return -errno;
    return -error;
}

static int open_socket(const struct probe_request *request)
{
    int fd = socket(request_data.address.ss_family, (int)request->number | SOCK_NONBLOCK, 0);
    int error = fd < 0 ? -errno : finish_connect(fd, request);
    if (error < 0 && fd >= 0)
        close(fd);
    return error < 0 ? error : fd;
}

static int send_all(int fd, const struct probe_request *request)
{
    for (size_t done = 0; done < request->size;) {
        int error = await(fd, POLLOUT, request->timeout_ms);
        if (error < 0)
            return error;
        ssize_t size = send(fd, request_data.text + done, request->size - done, MSG_NOSIGNAL);
        if (size < 0)
            return -errno;
        done += (size_t)size;
    }
    return 0;
}

static void add_icmp_sender(int fd)
{
    union {
        struct cmsghdr header;
        char bytes[256];
    } control;
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    const size_t start = CMSG_LEN(sizeof(struct sock_extended_err));
    if (recvmsg(fd, &message, MSG_ERRQUEUE) >= 0 && message.msg_controllen > start &&
        control.header.cmsg_len > start)
        add(control.bytes + start, control.header.cmsg_len - start);
}

static int receive_some(int fd, uint32_t timeout_ms)
{
    int error = await(fd, POLLIN, timeout_ms);
    if (error < 0)
        return error;
    ssize_t size = recv(fd, reply_data, UINT16_MAX, 0);
    error = size < 0 ? -errno : 0;
    if (error == -ECONNREFUSED)
        add_icmp_sender(fd);
    else if (size > 0)
        reply_size = (size_t)size;
    return error;
}

static int perform(const struct probe_request *request)
{
    switch (request->op) {
    case PROBE_IDENTITY:
        return add_identity();
    case PROBE_ENVIRONMENT:
        return add_environment();
    case PROBE_STAT:
        return add_status(request_data.text);
    case PROBE_LIST:
        return list_directory(request_data.text);
    case PROBE_READ:
        return read_file(request_data.text, request->number);
    case PROBE_CONNECT:
        return open_socket(request);
    case PROBE_SEND:
        return send_all((int)request->number, request);
    case PROBE_RECEIVE:
        return receive_some((int)request->number, request->timeout_ms);
    case PROBE_CLOSE:
        return close((int)request->number) < 0 ? -errno : 0;
    default:
        return -ENOSYS;
    }
}

static bool read_whole(int fd, void *data, size_t size)
{
    for (ssize_t count; size > 0; size -= (size_t)count, data = (char *)data + count) {
        if ((count = read(fd, data, size)) <= 0)
            return false;
    }
    return true;
}

static bool write_whole(int fd, const void *data, size_t size)
{
    for (ssize_t count; size > 0; size -= (size_t)count, data = (const char *)data + count) {
        if ((count = write(fd, data, size)) <= 0)
            return false;
    }
    return true;
}

int probe_serve(int input, int output)
{
    if (!write_whole(output, PROBE_GREETING, strlen(PROBE_GREETING)))
        return 1;
    for (struct probe_request request; read_whole(input, &request, sizeof request);) {
        if (request.size > PROBE_BYTES_MAX || !read_whole(input, request_data.text, request.size))
            return 1;
        request_data.text[request.size] = '\0';
        reply_size = 0;
        struct probe_reply reply = {.result = perform(&request)};
        reply.size = (uint32_t)reply_size;
        if (!write_whole(output, &reply, sizeof reply) ||
            !write_whole(output, reply_data, reply_size))
            return 1;
    }
    return 0;
}
