/* Which receive gets which message: order, tags, peek, claim, discard and cancel. */
#include "harness/harness.h"

/* Mostly small, with every other way of travelling mixed in. */
static size_t mixed_size(size_t index)
{
	return index % 5 ? index : typical_sizes[index / 5 % COUNT(typical_sizes)];
}

static void pass_mixed_sizes(bool unexpected)
{
	enum { MESSAGES = 90 };
	struct endpoint *e = join();
	uint8_t *buffers[MESSAGES];

	for (size_t i = 0; i < MESSAGES; i++)
		buffers[i] = rank == SENDER ? pattern(mixed_size(i), i) : blank(mixed_size(i));
	for (int turn = 0; turn < 2; turn++) {
		bool senders_turn = turn != unexpected;
		for (size_t i = 0; i < MESSAGES; i++) {
			if (rank == SENDER && senders_turn)
				post_send(e, buffers[i], mixed_size(i), 1, 0);
			if (rank == RECEIVER && !senders_turn)
				post_receive(e, buffers[i], mixed_size(i), 1, 0);
		}
		if (senders_turn && unexpected)
			settle(e);
		meet();
	}
	expect_successes(rank == SENDER ? e->tx : e->rx, MESSAGES);
	for (size_t i = 0; i < MESSAGES; i++)
		expect_pattern(buffers[i], mixed_size(i), i);
}

TEST(messages_of_mixed_sizes_match_posted_receives_in_order, BOTH)
{
	pass_mixed_sizes(false);
}

TEST(unexpected_messages_of_mixed_sizes_match_in_order, BOTH)
{
	pass_mixed_sizes(true);
}

static void inject_number(struct endpoint *e, uint64_t number, uint64_t tag)
{
	POST(fi_tinject(e->ep, &number, sizeof(number), e->peer, tag));
}

static void post_for_number(struct endpoint *e, uint64_t *number, uint64_t tag, uint64_t ignore)
{
	POST(fi_trecv(e->ep, number, sizeof(*number), NULL, FI_ADDR_UNSPEC, tag, ignore, number));
}

TEST(the_earliest_posted_receive_wins_whatever_its_mask, BOTH)
{
	const uint64_t ignores[] = {0, 0xf0, UINT64_MAX, 0, 0x0f, 0xf0, 0};
	struct endpoint *e = join();
	uint64_t numbers[COUNT(ignores)];

	for (size_t i = 0; rank == RECEIVER && i < COUNT(ignores); i++)
		post_for_number(e, &numbers[i], 0x123 ^ ignores[i], ignores[i]);
	meet();
	for (size_t i = 0; i < COUNT(ignores); i++) {
		if (rank == SENDER) {
			inject_number(e, i, 0x123);
		} else {
			EQUAL(expect_done(e->rx, &numbers[i]).tag, 0x123);
			EQUAL(numbers[i], i);
		}
	}
}

TEST(a_receive_takes_the_earliest_unexpected_message_that_fits_its_mask, BOTH)
{
	const uint64_t tags[] = {0x11, 0x22, 0x12, 0x22, 0x21};
	const struct {
		uint64_t tag, ignore, takes;
	} receives[] = {{0x12, 0, 2}, {0x20, 0xf, 1}, {0, ~0, 0}, {0x01, 0xf0, 4}, {0x22, 0, 3}};
	struct endpoint *e = join();
	uint64_t number;

	for (size_t i = 0; rank == SENDER && i < COUNT(tags); i++)
		inject_number(e, i, tags[i]);
	settle(e);
	if (rank == SENDER)
		return;
	EACH(receive, receives) {
		post_for_number(e, &number, receive->tag, receive->ignore);
		EQUAL(expect_done(e->rx, &number).tag, tags[receive->takes]);
		EQUAL(number, receive->takes);
	}
}

TEST(all_64_tag_bits_count, BOTH)
{
	struct endpoint *e = join();

	for (int bit = 0; bit < 64; bit++) {
		uint64_t tag = 1ull << (rank == SENDER ? bit : 63 - bit);
		if (rank == SENDER)
			POST(fi_tinject(e->ep, pattern(8, tag), 8, e->peer, tag));
		else
			receive_pattern(e, 8, tag);
	}
}

TEST(tagged_and_untagged_messages_never_match_each_other, BOTH)
{
	struct endpoint *e = join();
	uint64_t untagged = 2, tagged;

	if (rank == SENDER) {
		POST(fi_inject(e->ep, &untagged, sizeof(untagged), e->peer));
		return inject_number(e, 1, 0);
	}
	post_for_number(e, &tagged, 0, UINT64_MAX);
	expect_done(e->rx, &tagged);
	EQUAL(tagged, 1);
	POST(fi_recv(e->ep, &tagged, sizeof(tagged), NULL, FI_ADDR_UNSPEC, &tagged));
	expect_done(e->rx, &tagged);
	EQUAL(tagged, untagged);
}

static void probe(struct endpoint *e, uint64_t tag, struct fi_context *context, uint64_t flags)
{
	struct fi_msg_tagged message = {.addr = FI_ADDR_UNSPEC, .tag = tag, .context = context};

	POST(fi_trecvmsg(e->ep, &message, flags));
}

/* Leaves two unexpected messages with tag 1: pattern(len, 2), sent with `flags`, and 5 bytes. */
static uint8_t *queue_two(struct endpoint *e, size_t len, uint64_t flags)
{
	uint8_t *first = pattern(len, 2);

	if (rank == SENDER) {
		post_send(e, first, len, 1, flags);
		POST(fi_tinject(e->ep, pattern(5, 1), 5, e->peer, 1));
	}
	settle(e);
	return first;
}

TEST(a_peek_that_misses_reports_no_message_and_is_not_left_queued, BOTH)
{
	struct endpoint *e = join();
	struct fi_context context;

	if (rank == RECEIVER) {
		probe(e, 1, &context, FI_PEEK);
		expect_error(e->rx, &context, FI_ENOMSG);
		probe(e, 1, &context, FI_PEEK | FI_CLAIM);
		expect_error(e->rx, &context, FI_ENOMSG);
	}
	meet();
	pass_pattern(e, 8, 1);
}

TEST(a_peek_describes_a_message_and_leaves_it, BOTH)
{
	struct endpoint *e = join();
	struct fi_context context;

	EACH(size, typical_sizes) {
		if (rank == SENDER)
			post_send(e, pattern(*size, 1), *size, 1, FI_REMOTE_CQ_DATA);
		settle(e);
		for (int peek = 0; rank == RECEIVER && peek < 2; peek++) {
			probe(e, 1, &context, FI_PEEK);
			struct fi_cq_err_entry entry = expect_done(e->rx, &context);
			EQUAL(entry.len, *size);
			EQUAL(entry.tag, 1);
			CHECK(entry.flags & FI_REMOTE_CQ_DATA);
			EQUAL((uint32_t)entry.data, (uint32_t)~1);
		}
		if (rank == RECEIVER)
			receive_pattern(e, *size, 1);
		else
			expect_successes(e->tx, 1);
	}
}

TEST(a_claimed_message_is_hidden_from_all_but_its_context, BOTH)
{
	struct endpoint *e = join();
	struct fi_context context;

	EACH(size, typical_sizes) {
		uint8_t *first = queue_two(e, *size, 0);
		if (rank == SENDER) {
			expect_done(e->tx, first);
			continue;
		}
		probe(e, 1, &context, FI_PEEK | FI_CLAIM);
		EQUAL(expect_done(e->rx, &context).len, *size);
		receive_pattern(e, 5, 1);

		/* Open MPI claims with address 0, whoever the sender was. */
		struct iovec iov = {blank(*size), *size};
		struct fi_msg_tagged claim = {&iov, .iov_count = 1, .tag = 1, .context = &context};
		POST(fi_trecvmsg(e->ep, &claim, FI_CLAIM));
		EQUAL(expect_done(e->rx, &context).len, *size);
		expect_pattern(iov.iov_base, *size, 2);
	}
}

static void discard_each_size(bool claim_first, uint64_t send_flags)
{
	struct endpoint *e = join();
	struct fi_context context;

	EACH(size, typical_sizes) {
		uint8_t *first = queue_two(e, *size, send_flags);
		if (rank == SENDER) {
			expect_done(e->tx, first);
			continue;
		}
		if (claim_first) {
			probe(e, 1, &context, FI_PEEK | FI_CLAIM);
			expect_done(e->rx, &context);
		}
		probe(e, 1, &context, FI_DISCARD | (claim_first ? FI_CLAIM : FI_PEEK));
		expect_done(e->rx, &context);
		receive_pattern(e, 5, 1);
	}
}

TEST(a_peeked_message_can_be_discarded, BOTH)
{
	discard_each_size(false, 0);
}

TEST(a_claimed_message_can_be_discarded, BOTH)
{
	discard_each_size(true, 0);
}

TEST(a_discard_satisfies_a_sender_that_waits_for_a_match, BOTH)
{
	discard_each_size(false, FI_MATCH_COMPLETE);
}

TEST(a_cancelled_receive_ends_once_and_takes_no_message, BOTH)
{
	struct endpoint *e = join();
	uint8_t *tagged = blank(8), *untagged = blank(8), *kept = blank(8);

	if (rank == RECEIVER) {
		post_receive(e, tagged, 8, 1, 0);
		post_receive(e, kept, 8, 1, 0);
		POST(fi_recv(e->ep, untagged, 8, NULL, FI_ADDR_UNSPEC, untagged));
		OK(fi_cancel(&e->ep->fid, tagged));
		CHECK(expect_error(e->rx, tagged, FI_ECANCELED).flags & FI_RECV);
		OK(fi_cancel(&e->ep->fid, untagged));
		expect_error(e->rx, untagged, FI_ECANCELED);
		fi_cancel(&e->ep->fid, tagged);
		expect_nothing(e->rx);
	}
	meet();
	if (rank == SENDER)
		return send_pattern(e, 8, 1);
	expect_done(e->rx, kept);
	expect_pattern(kept, 8, 1);
	expect_blank(tagged, 8);
	fi_cancel(&e->ep->fid, kept);
	expect_nothing(e->rx);
}
