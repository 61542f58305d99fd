/*
 * One job's bulk traffic: a process streams 1 MiB messages to its child.
 *
 * usage: tenant FROM UNTIL [sender|receiver]
 * Prints the megabytes a second between two times, given in seconds since 1970. With the last
 * word, only that process keeps FI_WEFT_SHARE. With WAIT set, both sleep instead of polling.
 */
#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE = 1 << 20, WINDOW = 8, NAME = 64 };

static struct fid_ep *ep;
static struct fid_av *av;
static struct fid_cq *cq;
static char buffer[MESSAGE];
static bool sleeps;

#define TRY(call) check(#call, call)
static ssize_t check(const char *call, ssize_t status)
{
	if (status < 0 && status != -FI_EAGAIN)
		errx(1, "%s: %s", call, fi_strerror((int)-status));
	return status;
}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_REALTIME, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void open_endpoint(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_cq_attr queue = {.wait_obj = sleeps ? FI_WAIT_UNSPEC : FI_WAIT_NONE};

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	TRY(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
	TRY(fi_cq_open(domain, &queue, &cq, NULL));
	TRY(fi_endpoint(domain, info, &ep, NULL));
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ep));
}

/* Keeps WINDOW sends to `peer`, or receives, posted, and tells how many ended before `until`. */
static long stream(fi_addr_t peer, double until)
{
	static int posted;
	long ended = 0;

	while (now() < until) {
		struct fi_cq_tagged_entry entry;
		while (posted < WINDOW &&
		       !TRY(peer == FI_ADDR_UNSPEC ? fi_recv(ep, buffer, MESSAGE, NULL, peer, NULL) :
						     fi_send(ep, buffer, MESSAGE, NULL, peer, NULL)))
			posted++;
		if (TRY(sleeps ? fi_cq_sread(cq, &entry, 1, NULL, 50) : fi_cq_read(cq, &entry, 1)) > 0)
			posted--, ended++;
	}
	return ended;
}

int main(int argc, char **argv)
{
	char name[NAME];
	int names[2];

	if (argc < 3 || argc > 4 || pipe(names))
		errx(2, "usage: tenant FROM UNTIL [sender|receiver]");
	double from = atof(argv[1]), until = atof(argv[2]);
	bool sends = fork();
	if (argc == 4 && strcmp(argv[3], sends ? "sender" : "receiver"))
		unsetenv("FI_WEFT_SHARE");
	sleeps = getenv("WAIT");
	memset(buffer, 1, MESSAGE);
	open_endpoint();
	if (!sends) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		TRY(fi_getname(&ep->fid, name, &(size_t){NAME}));
		TRY(write(names[1], name, NAME));
		stream(FI_ADDR_UNSPEC, until + 10);
		_exit(0);
	}

	fi_addr_t peer;
	close(names[1]);
	if (read(names[0], name, NAME) != NAME || fi_av_insert(av, name, 1, &peer, 0, NULL) != 1)
		errx(1, "the receiver did not start");
	stream(peer, from);
	printf("%.1f\n", stream(peer, until) * (MESSAGE / 1e6) / (until - from));
	fflush(stdout);
	_exit(0);
}
