/* Waiting that really sleeps, and always wakes. */
#include "harness/harness.h"

#include <poll.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

enum { FOREVER = -1 };

typedef void waiter(struct endpoint *e, struct fid_cq *cq);

static void wait_in_sread(struct endpoint *e, struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	(void)e;
	EQUAL(fi_cq_sread(cq, &entry, 1, NULL, FOREVER), 1);
}

static void wait_on_fd(struct endpoint *e, struct fid_cq *cq)
{
	struct pollfd wanted = {.events = POLLIN};
	struct fi_cq_tagged_entry entry;
	struct fid *fid = &cq->fid;
	ssize_t count;

	OK(fi_control(fid, FI_GETWAIT, &wanted.fd));
	while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN) {
		int status = fi_trywait(e->fabric, &fid, 1);
		if (status == -FI_EAGAIN)
			continue;
		OK(status);
		EQUAL(poll(&wanted, 1, FOREVER), 1);
	}
	EQUAL(count, 1);
}

static void wait_on_counter(struct endpoint *e, struct fid_cq *cq)
{
	static uint64_t awaited[2];
	int which = cq == e->tx ? SENT : RECEIVED;

	OK(fi_cntr_wait(e->counter[which], ++awaited[which], FOREVER));
	expect_successes(cq, 1);
}

/* The varying delay lands messages before, during and after the peer's falling asleep. */
static void play_ping_pong(struct endpoint *e, waiter *wait)
{
	enum { ROUNDS = 2000, LARGE = 200 * KIB };
	uint8_t *out = pattern(LARGE, 1), *in = blank(LARGE);
	unsigned seed = rank;

	for (int round = 0; round < 2 * ROUNDS; round++) {
		size_t len = round % 101 ? 8 : LARGE;
		if (round % 2 == rank) {
			for (volatile int delay = rand_r(&seed) % (1 << round / 2 % 17); delay--;)
				;
			post_send(e, out, len, 1, 0);
			wait(e, e->tx);
		} else {
			post_receive(e, memset(in, BLANK, len), len, 1, 0);
			wait(e, e->rx);
			expect_pattern(in, len, 1);
		}
	}
}

TEST(sread_loses_no_wake_up, BOTH)
{
	play_ping_pong(join(.wait = FI_WAIT_UNSPEC), wait_in_sread);
}

TEST(a_wait_fd_loses_no_wake_up, BOTH)
{
	play_ping_pong(join(.wait = FI_WAIT_FD), wait_on_fd);
}

TEST(a_counter_wait_loses_no_wake_up, BOTH)
{
	play_ping_pong(join(.wait = FI_WAIT_UNSPEC, .counters = true), wait_on_counter);
}

TEST(automatic_progress_loses_no_wake_up, RDM)
{
	play_ping_pong(join(.wait = FI_WAIT_FD, .auto_progress = true), wait_on_fd);
}

static uint64_t cpu_ms(void)
{
	return clock() / (CLOCKS_PER_SEC / 1000);
}

/* A waiter that spins uses the whole pause; the bound leaves room for an emulated CPU. */
static void expect_sleep(struct endpoint *e, waiter *wait)
{
	enum { PAUSE_MS = 200 };
	uint8_t *buffer = blank(8);

	for (int pause_ms = 0; pause_ms <= PAUSE_MS; pause_ms += PAUSE_MS) {
		meet();
		uint64_t before = cpu_ms();
		if (rank == SENDER) {
			usleep(pause_ms * 1000);
			send_pattern(e, 8, 1);
		} else {
			post_receive(e, buffer, 8, 1, 0);
			wait(e, e->rx);
			CHECK(!pause_ms || cpu_ms() - before < PAUSE_MS / 5);
		}
	}
}

TEST(an_idle_sread_sleeps, BOTH)
{
	expect_sleep(join(.wait = FI_WAIT_UNSPEC), wait_in_sread);
}

TEST(an_idle_wait_fd_stays_quiet, RDM)
{
	expect_sleep(join(.wait = FI_WAIT_FD), wait_on_fd);
}

TEST(an_idle_counter_wait_with_automatic_progress_sleeps, RDM)
{
	expect_sleep(join(.wait = FI_WAIT_UNSPEC, .counters = true, .auto_progress = true),
		     wait_on_counter);
}

TEST(a_target_asleep_in_sread_serves_rma, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA, .wait = FI_WAIT_UNSPEC);
	struct region region = expose(e, blank(2 * MIB), 2 * MIB);

	if (rank == TARGET) {
		post_receive(e, blank(8), 8, 1, 0);
		return wait_in_sread(e, e->rx);
	}
	EACH(size, typical_sizes) {
		usleep(2000);
		write_pattern(e, *size, region, *size);
		read_pattern(e, *size, region, *size);
	}
	send_pattern(e, 8, 1);
}

TEST(waits_time_out_with_their_own_codes_and_not_early, RDM, .ranks = 1)
{
	struct endpoint *e = open_endpoint(.wait = FI_WAIT_UNSPEC, .counters = true);
	struct fi_cq_tagged_entry entry;

	for (int timeout = 0; timeout <= 20; timeout += 20) {
		uint64_t start = now_ms();
		EQUAL(fi_cq_sread(e->rx, &entry, 1, NULL, timeout), -FI_EAGAIN);
		EQUAL(fi_cntr_wait(e->counter[SENT], 1, timeout), -FI_ETIMEDOUT);
		CHECK(now_ms() + 2 >= start + 2 * timeout);
	}
	OK(fi_cntr_wait(e->counter[SENT], 0, 0));
}

TEST(trywait_refuses_while_an_entry_is_queued, RDM, .ranks = 1)
{
	struct endpoint *e = open_endpoint(.wait = FI_WAIT_FD);
	struct fid *fid = &e->rx->fid;
	uint8_t *buffer = blank(8);

	post_receive(e, buffer, 8, 1, 0);
	OK(fi_cancel(&e->ep->fid, buffer));
	EQUAL(fi_trywait(e->fabric, &fid, 1), -FI_EAGAIN);
	expect_error(e->rx, buffer, FI_ECANCELED);
	POST(fi_trywait(e->fabric, &fid, 1));
}

/* Pauses before each step, so that the main thread is asleep by then. */
static void *disturb(void *endpoint)
{
	struct endpoint *e = endpoint;

	usleep(20 * 1000);
	OK(fi_cq_signal(e->rx));
	usleep(20 * 1000);
	OK(fi_cntr_add(e->counter[SENT], 1));
	/* A wait that starts after the error does not end for it, so keep adding. */
	while (!fi_cntr_read(e->counter[RECEIVED])) {
		usleep(20 * 1000);
		OK(fi_cntr_adderr(e->counter[RECEIVED], 1));
	}
	return NULL;
}

TEST(another_thread_can_end_a_wait, RDM, .ranks = 1)
{
	struct endpoint *e =
		open_endpoint(.wait = FI_WAIT_UNSPEC, .counters = true, .thread_safe = true);
	struct fi_cq_tagged_entry entry;
	pthread_t thread;

	OK(pthread_create(&thread, NULL, disturb, e));
	EQUAL(fi_cq_sread(e->rx, &entry, 1, NULL, FOREVER), -FI_EAGAIN);
	OK(fi_cntr_wait(e->counter[SENT], 1, FOREVER));
	EQUAL(fi_cntr_wait(e->counter[RECEIVED], 1, FOREVER), -FI_EAVAIL);
	OK(fi_cntr_add(e->counter[RECEIVED], 1));
	OK(pthread_join(thread, NULL));
}
