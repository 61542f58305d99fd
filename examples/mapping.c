/*
 * One process allocates a region and grants it to another, which maps it and then changes it
 * while the owner makes no call.
 *
 *     cc -I include examples/mapping.c -lfabric -o mapping && weft run ./mapping
 */
#include <inttypes.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_weft.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call) check(#call, call)

struct board {
    uint64_t visits;
    char note[56];
};

static struct fid_domain *domain;
static struct fid_cq *cq;
static struct fid_ep *ep;
static struct fi_weft_map_ops *weft;
static fi_addr_t peer;
static int line; /* Stands in for a job launcher. */

static void check(const char *call, long result)
{
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", call, fi_strerror(-result));
        exit(1);
    }
}

/* Swaps `len` bytes with the other process, so it is also a barrier. */
static void exchange(void *bytes, size_t len)
{
    if (write(line, bytes, len) != (ssize_t)len || read(line, bytes, len) != (ssize_t)len)
        check("exchange", -FI_ECONNRESET);
}

static void meet(void)
{
    exchange(&(char){0}, 1);
}

static void open_endpoint(void)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_av *av;
    char name[64] = {0};

    hints->caps = FI_RMA | FI_ATOMIC;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup("weft");
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_open_ops(&domain->fid, FI_WEFT_MAP_OPS, 0, (void **)&weft, NULL));
    CHECK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
    CHECK(fi_endpoint(domain, info, &ep, NULL));
    CHECK(fi_ep_bind(ep, &av->fid, 0));
    CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(ep));
    CHECK(fi_getname(&ep->fid, name, &(size_t){sizeof name}));
    exchange(name, sizeof name);
    CHECK(fi_av_insert(av, name, 1, &peer, 0, NULL));
    fi_freeinfo(hints);
    fi_freeinfo(info);
}

static void own(void)
{
    struct fi_weft_region region;
    struct fid_mr *mr;

    CHECK(weft->allocate(domain, "board", sizeof(struct board), FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                         &region, &mr));
    CHECK(weft->grant(ep, peer, mr));
    meet();
    meet(); /* The visitor has been. */
    struct board *board = region.start;
    printf("visits: %" PRIu64 ", note: %s\n", board->visits, board->note);
    CHECK(fi_close(&mr->fid));
}

static void visit(void)
{
    struct fi_weft_region region;
    struct fid *mapping;
    uint64_t one = 1, before;
    ssize_t done;

    meet(); /* The grant is made. */
    CHECK(weft->list_granted(ep, peer, &region, &(size_t){1}));
    CHECK(weft->map(ep, peer, region.name, &region, &mapping));

    struct board *board = region.start;
    strcpy(board->note, "stored through the pointer");
    CHECK(fi_fetch_atomic(ep, &one, 1, NULL, &before, NULL, peer,
                          region.addr + offsetof(struct board, visits), region.key, FI_UINT64,
                          FI_SUM, NULL));
    do
        done = fi_cq_read(cq, &(struct fi_cq_entry){0}, 1);
    while (done == -FI_EAGAIN);
    CHECK(done);
    CHECK(fi_close(mapping));
    meet();
}

int main(void)
{
    int ends[2], status = 0;
    pid_t child;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) || (child = fork()) < 0) {
        perror("cannot start the second process");
        return 1;
    }
    line = ends[!child];
    close(ends[!!child]);
    open_endpoint();
    if (child) {
        own();
        waitpid(child, &status, 0);
    } else {
        visit();
    }
    CHECK(fi_close(&ep->fid));
    return status != 0;
}
