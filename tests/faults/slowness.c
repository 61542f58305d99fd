/* Peers that are only slow. */
#include "faults.h"

enum { WAITER, STOPPED_AT_ONCE, STOPPED_WITH_FULL_WINDOW, COMPUTING, RANKS };
enum { FLOOD = 32 * MIB };

static void outwait(uint64_t ms)
{
	setenv("FI_WEFT_TIMEOUT", "1s", true);
	struct endpoint *e = join(.caps = FI_RMA | FI_DIRECTED_RECV);
	struct region regions[RANKS] = {0};
	uint8_t *bytes = rank == WAITER ? pattern(FLOOD, 1) : blank(FLOOD);

	regions[rank] = register_memory(e, (struct vector){{{bytes, FLOOD}}, 1}, (struct region_options){0});
	for (int owner = 0; owner < RANKS; owner++)
		share(owner, &regions[owner], sizeof(regions[owner]));
	if (rank != WAITER) {
		meet_asleep();
		e->peer = e->address[WAITER];
		receive_pattern(e, FLOOD, 1);
		send_pattern(e, 8, 2);
		meet();
		return expect_pattern(bytes, FLOOD, 1);
	}

	e->peer = e->address[STOPPED_WITH_FULL_WINDOW];
	write_pattern(e, 8, regions[STOPPED_WITH_FULL_WINDOW], 1);
	signal_rank(STOPPED_AT_ONCE, SIGSTOP);
	signal_rank(STOPPED_WITH_FULL_WINDOW, SIGSTOP);
	for (int other = WAITER + 1; other < RANKS; other++) {
		e->peer = e->address[other];
		await_peer(e, 2);
		post_send(e, bytes, FLOOD, 1, FI_COMPLETION | FI_MATCH_COMPLETE);
		post_write(e, bytes, FLOOD, regions[other], FI_COMPLETION);
	}
	uint64_t cpu = cpu_ms();
	idle_for(ms);
	CHECK(cpu_ms() - cpu < ms / 2);
	signal_rank(STOPPED_AT_ONCE, SIGCONT);
	signal_rank(STOPPED_WITH_FULL_WINDOW, SIGCONT);
	meet();
	expect_successes(e->tx, 2 * (RANKS - 1));
	expect_successes(e->rx, RANKS - 1);
	meet();
}

TEST(peers_that_stop_or_compute_past_every_timeout_are_not_dead, RDM, .ranks = RANKS, .seconds = 60)
{
	outwait(4000);
}

TEST(peers_that_stop_or_compute_for_minutes_are_not_dead, RDM, .ranks = RANKS, .seconds = 240,
     .full_only = true)
{
	outwait(150 * 1000);
}

TEST(a_caller_that_is_stopped_in_the_handshake_calls_again, RDM, .ranks = 3, .seconds = 60)
{
	setenv("FI_WEFT_TIMEOUT", "1s", true);
	struct endpoint *e = join();

	if (rank > RECEIVER) {
		signal_rank(RECEIVER, SIGSTOP);
		common_memory[0] = true;
		idle_for(300);
		signal_rank(SENDER, SIGSTOP);
		signal_rank(RECEIVER, SIGCONT);
		/* The listener drops a caller that takes over three seconds to prove itself. */
		idle_for(3500);
		signal_rank(SENDER, SIGCONT);
	}
	PROGRESS_UNTIL(common_memory[0]);
	pass_pattern(e, 8, 1);
}
