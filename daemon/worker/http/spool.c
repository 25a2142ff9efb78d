#include "worker/http/spool.h"

#include <sys/param.h>
#include <unistd.h>

#define BLOCK_BYTES MIB

enum {
    SANDBOX_BLOCKS_MAX = 512,
    BLOCKS_MAX = 1024,
};

static struct {
    int fd;
    size_t block_count, used_count;
    bool is_used[BLOCKS_MAX];
} spool = {.fd = -1};

void spool_open(int fd, uint64_t free_bytes)
{
    spool_close();
    spool.fd = fd;
    spool.block_count = MIN(free_bytes / 2 / BLOCK_BYTES, BLOCKS_MAX);
}

void spool_close(void)
{
    if (spool.fd >= 0)
        close(spool.fd);
    spool.fd = -1;
    spool.block_count = 0;
}

static size_t count_blocks(const struct spooled *spooled)
{
    return buf_size(&spooled->blocks) / sizeof(uint16_t);
}

static uint16_t block_at(const struct spooled *spooled, size_t index)
{
    return ((const uint16_t *)(const void *)buf_data(&spooled->blocks))[index];
}

static off_t offset_of(const struct spooled *spooled, uint64_t position)
{
    return (off_t)(block_at(spooled, position / BLOCK_BYTES) * BLOCK_BYTES +
                   position % BLOCK_BYTES);
}

static int add_block(struct spooled *spooled, struct sandbox *sandbox)
{
    uint16_t block = 0;
    while (block < spool.block_count && spool.is_used[block])
        block++;
    /* Among several, none takes more than it leaves. */
    if (block >= spool.block_count || sandbox->spooled_blocks == SANDBOX_BLOCKS_MAX ||
        (sandbox->has_neighbours &&
         sandbox->spooled_blocks >= spool.block_count - spool.used_count))
        return -ENOSPC;
    if (!buf_reserve(&spooled->blocks, sizeof block))
        return -ENOMEM;
    buf_append(&spooled->blocks, &block, sizeof block);
    spool.is_used[block] = true;
    spool.used_count++;
    sandbox->spooled_blocks++;
    return 0;
}

int spool_append(struct spooled *spooled, struct sandbox *sandbox, const uint8_t *data, size_t size)
{
    while (size > 0) {
        int error =
            spooled->size == count_blocks(spooled) * BLOCK_BYTES ? add_block(spooled, sandbox) : 0;
        if (error < 0)
            return error;
        ssize_t written =
            pwrite(spool.fd, data, MIN(size, BLOCK_BYTES - spooled->size % BLOCK_BYTES),
                   offset_of(spooled, spooled->size));
        if (written <= 0)
            return -ENOSPC;
        spooled->size += (size_t)written;
        data += written;
        size -= (size_t)written;
    }
    return 0;
}

void spool_take(struct spooled *spooled, struct buf *out, size_t most)
{
    size_t size = MIN(most, BLOCK_BYTES - spooled->taken % BLOCK_BYTES);
    size = MIN(size, spooled->size - spooled->taken);
    uint8_t *room = buf_reserve(out, size);
    if (!room || pread(spool.fd, room, size, offset_of(spooled, spooled->taken)) != (ssize_t)size) {
        out->failed = true;
        return;
    }
    buf_commit(out, size);
    spooled->taken += size;
}

void spool_free(struct spooled *spooled, struct sandbox *sandbox)
{
    for (size_t i = 0; i < count_blocks(spooled); i++)
        spool.is_used[block_at(spooled, i)] = false;
    spool.used_count -= count_blocks(spooled);
    sandbox->spooled_blocks -= count_blocks(spooled);
    buf_free(&spooled->blocks);
    *spooled = (struct spooled){0};
}
