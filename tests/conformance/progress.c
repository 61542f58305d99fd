/* What moves while a rank makes no calls, and what several threads may do at once. */
#include "harness/harness.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* The rank `sleeper` makes no call until the other one gets here too. */
static void meet_with_sleeper(int sleeper)
{
	if (rank == sleeper)
		meet_asleep();
	else
		meet();
}

static void send_burst_and_sleep(struct endpoint *e, int messages)
{
	for (int tag = 0; tag < messages; tag++) {
		if (rank == SENDER)
			post_send(e, pattern(64, tag), 64, tag, 0);
		else
			receive_pattern(e, 64, tag);
	}
	meet_with_sleeper(SENDER);
	if (rank == SENDER)
		expect_successes(e->tx, messages);
}

TEST(a_first_message_leaves_though_its_sender_makes_no_more_calls, BOTH)
{
	send_burst_and_sleep(join(), 1);
}

TEST(a_burst_leaves_though_its_sender_makes_no_more_calls, BOTH)
{
	struct endpoint *e = join();

	for (int round = 0; round < 10; round++)
		send_burst_and_sleep(e, 32);
}

TEST(a_send_completes_though_its_receiver_makes_no_more_calls, BOTH)
{
	struct endpoint *e = join();

	EACH(size, typical_sizes) {
		if (rank == SENDER) {
			post_send(e, pattern(*size, 1), *size, 1, FI_DELIVERY_COMPLETE);
			expect_successes(e->tx, 1);
		} else {
			receive_pattern(e, *size, 1);
		}
		meet_with_sleeper(RECEIVER);
	}
}

TEST(automatic_progress_sends_for_a_sleeping_sender, BOTH)
{
	struct endpoint *e = join(.auto_progress = true);

	EACH(size, typical_sizes) {
		if (rank == SENDER)
			post_send(e, pattern(*size, 1), *size, 1, 0);
		else
			receive_pattern(e, *size, 1);
	}
	meet_with_sleeper(SENDER);
	if (rank == SENDER)
		expect_successes(e->tx, COUNT(typical_sizes));
}

TEST(automatic_progress_receives_for_a_sleeping_receiver, BOTH)
{
	struct endpoint *e = join(.auto_progress = true);

	EACH(size, typical_sizes) {
		uint8_t *buffer = rank == SENDER ? pattern(*size, 1) : blank(*size);
		if (rank == RECEIVER)
			post_receive(e, buffer, *size, 1, 0);
		meet_asleep();
		if (rank == SENDER) {
			post_send(e, buffer, *size, 1, FI_DELIVERY_COMPLETE);
			expect_done(e->tx, buffer);
		}
		meet_asleep();
		expect_pattern(buffer, *size, 1);
		if (rank == RECEIVER)
			expect_done(e->rx, buffer);
	}
}

TEST(automatic_progress_serves_rma_and_atomics_at_a_sleeping_target, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA | FI_ATOMIC, .auto_progress = true);
	uint64_t number = 40, addend = 2, old = 0;
	struct region region = expose(e, blank(2 * MIB), 2 * MIB);
	struct region cell = expose(e, &number, sizeof(number));

	meet_asleep();
	if (rank == INITIATOR) {
		EACH(size, typical_sizes) {
			write_pattern(e, *size, region, *size);
			read_pattern(e, *size, region, *size);
		}
		POST(fi_fetch_atomic(e->ep, &addend, 1, NULL, &old, NULL, e->peer, cell.address,
				     cell.key, FI_UINT64, FI_SUM, &old));
		expect_done(e->tx, &old);
		EQUAL(old, 40);
	}
	meet_asleep();
	if (rank == TARGET)
		EQUAL(number, 42);
}

enum { THREADS = 4, ROUNDS = 200 };

static struct endpoint *threads_endpoint;

/* Each context is a count of unfinished operations, lowered by whichever thread reads the entry. */
static void finish_some(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entries[4];
	ssize_t count = fi_cq_read(cq, entries, COUNT(entries));

	CHECK(count > 0 || count == -FI_EAGAIN);
	for (ssize_t i = 0; i < count; i++)
		CHECK(atomic_fetch_sub((atomic_int *)entries[i].op_context, 1) > 0);
}

static void *exchange_on_own_tag(void *thread)
{
	struct endpoint *e = threads_endpoint;
	uint64_t tag = (uintptr_t)thread;

	for (int round = 0; round < ROUNDS; round++) {
		size_t len = round % 20 ? (size_t)round : typical_sizes[round / 20 % 5];
		uint64_t seed = tag * ROUNDS + round;
		uint8_t *out = pattern(len, seed), *in = blank(len);
		atomic_int unfinished = 2;

		POST(fi_tsend(e->ep, out, len, NULL, e->peer, tag, &unfinished));
		POST(fi_trecv(e->ep, in, len, NULL, FI_ADDR_UNSPEC, tag, 0, &unfinished));
		for (; unfinished; sched_yield()) {
			finish_some(e->tx);
			finish_some(e->rx);
		}
		expect_pattern(in, len, seed);
		release(in);
		release(out);
	}
	return NULL;
}

static void exchange_from_threads(struct endpoint *e)
{
	pthread_t threads[THREADS];

	threads_endpoint = e;
	for (uintptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, exchange_on_own_tag, (void *)i));
	EACH(thread, threads)
		OK(pthread_join(*thread, NULL));
	expect_count(e->counter[SENT], THREADS * ROUNDS, 0);
	expect_count(e->counter[RECEIVED], THREADS * ROUNDS, 0);
}

TEST(threads_can_share_an_endpoint_and_its_queues, BOTH)
{
	exchange_from_threads(join(.thread_safe = true, .counters = true));
}

TEST(threads_can_share_an_endpoint_with_automatic_progress, RDM)
{
	exchange_from_threads(join(.thread_safe = true, .counters = true, .auto_progress = true));
}
