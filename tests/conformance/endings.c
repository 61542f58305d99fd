/* Peers that close, stop or die. */
#include "harness/harness.h"

#include <signal.h>

TEST(messages_arrive_though_their_sender_closes_at_once, RDM)
{
	enum { MESSAGES = 100 };
	struct endpoint *e = join();

	for (int tag = 0; tag < MESSAGES; tag++) {
		if (rank == SENDER)
			POST(fi_tinject(e->ep, pattern(16, tag), 16, e->peer, tag));
		else
			receive_pattern(e, 16, tag);
	}
	if (rank == SENDER)
		close_now(&e->ep->fid);
}

TEST(close_drops_posted_receives_silently_and_leaves_their_buffers_alone, RDM)
{
	struct endpoint *e = join();
	uint8_t *buffer = rank == SENDER ? pattern(MIB, 2) : blank(MIB);

	pass_pattern(e, 8, 1);
	meet();
	if (rank == RECEIVER) {
		post_receive(e, buffer, MIB, 2, 0);
		close_now(&e->ep->fid);
	}
	meet();
	if (rank == SENDER &&
	    !RETRY(fi_tsend(e->ep, buffer, MIB, NULL, e->peer, 2, buffer)))
		CHECK(next_entry(e->tx).op_context == buffer);
	meet();
	if (rank == RECEIVER)
		expect_blank(buffer, MIB);
}

TEST(a_send_that_waits_for_a_killed_peer_fails, BOTH)
{
	struct endpoint *e = join();
	uint8_t *buffer = pattern(MIB, 1);

	if (rank == SENDER)
		post_send(e, buffer, MIB, 1, FI_MATCH_COMPLETE);
	settle(e);
	if (rank == SENDER) {
		signal_rank(RECEIVER, SIGKILL);
		expect_failure(e->tx, buffer);
	}
}

TEST(a_stopped_peer_gets_its_messages_when_it_continues, BOTH)
{
	struct endpoint *e = join();

	if (rank == RECEIVER) {
		EACH(size, typical_sizes)
			receive_pattern(e, *size, 1);
		return;
	}
	signal_rank(RECEIVER, SIGSTOP);
	EACH(size, typical_sizes)
		post_send(e, pattern(*size, 1), *size, 1, FI_MATCH_COMPLETE);
	for (uint64_t end = now_ms() + 100; now_ms() < end;)
		progress();
	signal_rank(RECEIVER, SIGCONT);
	expect_successes(e->tx, COUNT(typical_sizes));
}
