/* Assembles a detector's packets into frames, and reports each second until Ctrl-C. */
#include <inttypes.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_weft_dgram.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

#include "packet.h"

enum { SLOTS = 4096, SLOT_SIZE = 16 << 10, BATCH = 64, WAIT_MS = 100 };
/* How many frames may be open at once, for packets that come out of order. */
enum { OPEN_FRAMES = 4 };

struct frame {
	uint64_t number;
	int packets;
	bool has[PACKETS_PER_FRAME];
	uint16_t pixels[PACKETS_PER_FRAME][PIXELS];
};

static struct fid_ep *ep;
static struct fid_cq *cq;
static struct fi_weft_dgram_ops *weft;
static struct frame *frames;
static volatile sig_atomic_t stopping;
static struct {
	uint64_t expected, received, rejected, frames, wrong_frames;
} count;

#define TRY(call) check(#call, call)
static void check(const char *call, ssize_t status)
{
	if (status < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-status));
		exit(1);
	}
}

static void stop(int signal)
{
	stopping = signal;
}

/* A real program would hand the image on. This one checks a pixel from each packet. */
static void use_frame(const struct frame *frame)
{
	bool is_right = true;
	for (int i = 0; i < PACKETS_PER_FRAME; i++)
		is_right &= frame->pixels[i][PIXELS - 1] ==
			    (uint16_t)(frame->number * PACKETS_PER_FRAME + i);
	count.frames++;
	count.wrong_frames += !is_right;
}

static void assemble(const struct packet *packet, size_t len)
{
	uint64_t number = packet->number / PACKETS_PER_FRAME;
	int row = packet->number % PACKETS_PER_FRAME;
	struct frame *frame = &frames[number % OPEN_FRAMES];
	if (len != sizeof *packet || number < frame->number ||
	    (number == frame->number && frame->has[row])) {
		count.rejected++;
		return;
	}
	if (number > frame->number) {
		frame->number = number;
		frame->packets = 0;
		memset(frame->has, 0, sizeof frame->has);
	}
	memcpy(frame->pixels[row], packet->pixels, sizeof packet->pixels);
	frame->has[row] = true;
	count.received++;
	if (packet->number >= count.expected)
		count.expected = packet->number + 1;
	if (++frame->packets == PACKETS_PER_FRAME)
		use_frame(frame);
}

static void post(void *slot)
{
	TRY(fi_recv(ep, slot, SLOT_SIZE, NULL, FI_ADDR_UNSPEC, slot));
}

/* Takes a batch of packets and posts their slots again. False if none came. */
static bool take_packets(void)
{
	struct fi_cq_msg_entry done[BATCH];
	ssize_t taken = fi_cq_sread(cq, done, BATCH, NULL, WAIT_MS);
	if (taken == -FI_EAGAIN || taken == -FI_EINTR)
		return false;
	if (taken == -FI_EAVAIL) {
		/* A packet that is too long gives its slot back as well. */
		struct fi_cq_err_entry error = {0};
		TRY(fi_cq_readerr(cq, &error, 0));
		check("a receive", error.err == FI_ETRUNC ? 0 : -error.err);
		count.rejected++;
		post(error.op_context);
		return true;
	}
	check("fi_cq_sread", taken);
	for (ssize_t i = 0; i < taken; i++) {
		assemble(done[i].op_context, done[i].len);
		post(done[i].op_context);
	}
	return true;
}

static void report(double elapsed)
{
	static uint64_t reported;
	struct fi_weft_drops drops;
	TRY(weft->drops(ep, &drops));
	printf("%6.2f Gbit/s  frames=%" PRIu64 " wrong_frames=%" PRIu64 " received=%" PRIu64
	       " missing=%" PRIu64 " rejected=%" PRIu64 " dropped=%" PRIu64 "\n",
	       (count.received - reported) * sizeof(struct packet) * 8 / elapsed / 1e9, count.frames,
	       count.wrong_frames, count.received, count.expected - count.received, count.rejected,
	       drops.kernel + drops.device + drops.malformed);
	reported = count.received;
}

static void receive_until_stopped(void)
{
	/* What has already arrived is still taken after Ctrl-C, for a second at most. */
	double last_report = seconds(), stopped = 0;
	for (bool more = true; !stopped || (more && seconds() < stopped + 1);) {
		if (stopping && !stopped)
			stopped = seconds();
		more = take_packets();
		if (seconds() >= last_report + 1) {
			report(seconds() - last_report);
			last_report = seconds();
		}
	}
	report(seconds() - last_report);
}

int main(int argc, char **argv)
{
	if (argc != 3) {
		fprintf(stderr, "usage: %s LOCAL_ADDRESS PORT\n", argv[0]);
		return 2;
	}
	struct fi_info *hints = fi_allocinfo(), *info;
	hints->fabric_attr->prov_name = strdup("weft");
	hints->ep_attr->type = FI_EP_DGRAM;
	hints->caps = FI_MSG | FI_RECV;
	hints->rx_attr->size = SLOTS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	TRY(fi_getinfo(FI_VERSION(1, 17), argv[1], argv[2], FI_SOURCE, hints, &info));

	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fi_cq_attr queue = {.size = SLOTS, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_UNSPEC};
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
	TRY(fi_cq_open(domain, &queue, &cq, NULL));
	TRY(fi_endpoint(domain, info, &ep, NULL));
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &cq->fid, FI_RECV));
	TRY(fi_enable(ep));

	char *ring;
	TRY(fi_open_ops(&ep->fid, FI_WEFT_DGRAM_OPS, 0, (void **)&weft, NULL));
	TRY(weft->allocate(ep, (size_t)SLOTS * SLOT_SIZE, (void **)&ring));
	TRY(weft->allocate(ep, OPEN_FRAMES * sizeof *frames, (void **)&frames));
	for (size_t i = 0; i < SLOTS; i++)
		post(ring + i * SLOT_SIZE);

	sigaction(SIGINT, &(struct sigaction){.sa_handler = stop}, NULL);
	setlinebuf(stdout);
	printf("listening on %s port %s\n", argv[1], argv[2]);
	receive_until_stopped();

	TRY(fi_close(&ep->fid));
	TRY(fi_close(&cq->fid));
	TRY(fi_close(&av->fid));
	TRY(fi_close(&domain->fid));
	TRY(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return count.wrong_frames > 0;
}
