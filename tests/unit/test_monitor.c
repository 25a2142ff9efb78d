#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nft/events.h"

#include <cmocka.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

enum {
    CULPRIT = 4242
};

/* `text` is the table that is deleted, or for NFT_MSG_NEWGEN the program. */
static bool send_notice(int fd, uint16_t type, const char *text)
{
    struct netlink_buffer buffer;
    struct nlmsghdr *notice = netlink_begin(&buffer, NFNL_SUBSYS_NFTABLES << 8 | type, 0,
                                            &(struct nfgenmsg){0}, sizeof(struct nfgenmsg));
    if (type == NFT_MSG_NEWGEN)
        mnl_attr_put_u32(notice, NFTA_GEN_PROC_PID, htonl(CULPRIT));
    mnl_attr_put_strz(notice, type == NFT_MSG_NEWGEN ? NFTA_GEN_PROC_NAME : NFTA_TABLE_NAME, text);
    return send(fd, notice, notice->nlmsg_len, 0) > 0;
}

/* The transaction's last notice comes late, or with no `program` never. */
static struct nft_change change_of(const char *table, const char *program)
{
    struct mnl_socket *monitor;
    assert_int_equal(netlink_open(&monitor, NETLINK_USERSOCK, 0), 0);
    struct sockaddr_nl address = {.nl_family = AF_NETLINK,
                                  .nl_pid = mnl_socket_get_portid(monitor)};
    int fd = netlink_open_fd(NETLINK_USERSOCK);
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_true(send_notice(fd, NFT_MSG_DELTABLE, table));
    pid_t kernel = fork();
    if (kernel == 0) {
        usleep(2000);
        _exit(program && !send_notice(fd, NFT_MSG_NEWGEN, program));
    }
    struct nft_change change = events_read_changes(monitor);
    int status = -1;
    assert_int_equal(waitpid(kernel, &status, 0), kernel);
    assert_int_equal(status, 0);
    close(fd);
    netlink_close(monitor);
    return change;
}

static void a_culprit_that_is_named_late_is_waited_for(void **state)
{
    (void)state;
    struct nft_change change = change_of("postern_guard", "nft");
    assert_true(change.guard);
    assert_string_equal(change.program, "nft");
    assert_int_equal(change.pid, CULPRIT);
}

static void a_change_counts_though_no_culprit_is_named(void **state)
{
    (void)state;
    struct nft_change change = change_of("postern_guard", NULL);
    assert_true(change.guard);
    assert_string_equal(change.program, "");
}

static void a_change_to_another_table_has_no_culprit(void **state)
{
    (void)state;
    struct nft_change change = change_of("filter", "nft");
    assert_false(change.guard);
    assert_string_equal(change.program, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_culprit_that_is_named_late_is_waited_for),
        cmocka_unit_test(a_change_counts_though_no_culprit_is_named),
        cmocka_unit_test(a_change_to_another_table_has_no_culprit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
