/* Connections that are reset while both processes live. */
#include "../faults.h"

#include <pthread.h>

static atomic_bool is_over;
static atomic_int resets;

static void *keep_resetting(void *unused)
{
	for (seed_random(rank); !is_over; usleep(random_below(32 << random_below(11))))
		resets += reset_connections();
	return unused;
}

static void trade_under_resets(struct endpoint *e)
{
	enum { ROUNDS = 60, BURST = 24 };
	uint64_t *counter = calloc(1, sizeof(*counter)), one = 1, previous;
	struct region region = expose(e, counter, sizeof(*counter));
	pthread_t thread;

	OK(pthread_create(&thread, NULL, keep_resetting, NULL));
	for (int round = 0; round < ROUNDS; round++) {
		uint8_t *out[BURST], *in[BURST];
		/* One tag for all, so that a lost, repeated or overtaken message meets the wrong buffer. */
		for (int i = 0; i < BURST; i++) {
			size_t len = typical_sizes[(round + i) % COUNT(typical_sizes)];
			post_receive(e, in[i] = blank(len), len, 1, FI_COMPLETION);
			post_send(e, out[i] = pattern(len, round * BURST + i), len, 1, FI_COMPLETION);
		}
		expect_successes(e->tx, BURST);
		expect_successes(e->rx, BURST);
		for (int i = 0; i < BURST; i++) {
			size_t len = typical_sizes[(round + i) % COUNT(typical_sizes)];
			expect_pattern(in[i], len, round * BURST + i);
			release(in[i]);
			release(out[i]);
		}
		if (rank == INITIATOR) {
			POST(fi_fetch_atomic(e->ep, &one, 1, NULL, &previous, NULL, e->peer,
					     region.address, region.key, FI_UINT64, FI_SUM, &previous));
			expect_done(e->tx, &previous);
			EQUAL(previous, round);
		}
	}
	is_over = true;
	OK(pthread_join(thread, NULL));
	printf("%d resets\n", resets);
	CHECK(resets > 0);
}

TEST(every_message_and_atomic_takes_effect_once_and_in_order, RDM, .seconds = 120)
{
	trade_under_resets(join(.caps = FI_ATOMIC));
}

TEST(the_same_holds_between_sockaddrs, RDM, .seconds = 120)
{
	trade_under_resets(join(.caps = FI_ATOMIC, .sockaddr_name = true));
}

TEST(a_connected_endpoint_reports_a_shutdown_instead, MSG)
{
	struct endpoint *e = join();

	pass_pattern(e, 8, 1);
	meet();
	if (rank == SENDER)
		EQUAL(reset_connections(), 1);
	expect_event(e, FI_SHUTDOWN);
}
