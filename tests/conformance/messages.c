/* Every way to send and receive moves the right bytes. */
#include "harness/harness.h"

#define LARGEST (8 * MIB + 1)
#define KIND_FLAGS (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_REMOTE_CQ_DATA)
#define DATA 0xfedcba9876543210

/* Waits for a receive of pattern(len, len). */
static struct fi_cq_err_entry expect_message(struct endpoint *e, uint8_t *buffer, size_t len,
					     uint64_t flags)
{
	struct fi_cq_err_entry entry = expect_done(e->rx, buffer);

	EQUAL(entry.len, len);
	EQUAL(entry.flags & KIND_FLAGS, FI_RECV | flags);
	expect_pattern(buffer, len, len);
	return entry;
}

TEST(untagged_messages_of_every_size_reach_posted_receives, BOTH)
{
	struct endpoint *e = join();

	for (size_t len = 0; len <= LARGEST; len = next_size(len)) {
		uint8_t *buffer = rank == SENDER ? pattern(len, len) : blank(len + 9);
		if (rank == RECEIVER)
			POST(fi_recv(e->ep, buffer, len + 9, NULL, FI_ADDR_UNSPEC, buffer));
		meet();
		if (rank == SENDER) {
			POST(fi_send(e->ep, buffer, len, NULL, e->peer, buffer));
			EQUAL(expect_done(e->tx, buffer).flags & KIND_FLAGS, FI_MSG | FI_SEND);
		} else {
			expect_message(e, buffer, len, FI_MSG);
			expect_blank(buffer + len, 9);
		}
		release(buffer);
	}
}

TEST(tagged_messages_of_every_size_wait_for_later_receives, BOTH)
{
	struct endpoint *e = join();

	for (size_t len = 0; len <= LARGEST; len = next_size(len)) {
		uint8_t *buffer = rank == SENDER ? pattern(len, len) : blank(len);
		if (rank == SENDER)
			POST(fi_tsend(e->ep, buffer, len, NULL, e->peer, len, buffer));
		settle(e);
		if (rank == SENDER) {
			EQUAL(expect_done(e->tx, buffer).flags & KIND_FLAGS, FI_TAGGED | FI_SEND);
		} else {
			POST(fi_trecv(e->ep, buffer, len, NULL, FI_ADDR_UNSPEC, len, 0, buffer));
			EQUAL(expect_message(e, buffer, len, FI_TAGGED).tag, len);
		}
		release(buffer);
	}
}

TEST(an_empty_message_needs_no_buffer, BOTH)
{
	struct endpoint *e = join();

	if (rank == SENDER) {
		POST(fi_send(e->ep, NULL, 0, NULL, e->peer, NULL));
		POST(fi_sendv(e->ep, NULL, NULL, 0, e->peer, NULL));
		return expect_successes(e->tx, 2);
	}
	POST(fi_recv(e->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	POST(fi_recvv(e->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, NULL));
	EQUAL(expect_done(e->rx, NULL).len, 0);
	EQUAL(expect_done(e->rx, NULL).len, 0);
}

static void pass_vector(struct endpoint *e, size_t len, size_t pieces, bool tagged)
{
	struct vector v = scatter(rank == SENDER ? pattern(len, len) : blank(len), len, pieces);
	struct vector lent = v;

	if (rank == SENDER && tagged)
		POST(fi_tsendv(e->ep, lent.iov, NULL, pieces, e->peer, 1, &v));
	else if (rank == SENDER)
		POST(fi_sendv(e->ep, lent.iov, NULL, pieces, e->peer, &v));
	else if (tagged)
		POST(fi_trecvv(e->ep, lent.iov, NULL, pieces, FI_ADDR_UNSPEC, 1, 0, &v));
	else
		POST(fi_recvv(e->ep, lent.iov, NULL, pieces, FI_ADDR_UNSPEC, &v));
	/* Without FI_ASYNC_IOV, the array is the caller's again. */
	explicit_bzero(&lent, sizeof(lent));
	expect_done(rank == SENDER ? e->tx : e->rx, &v);
	expect_pattern(gather(&v), len, len);
}

TEST(vectors_may_be_cut_differently_at_each_end, BOTH)
{
	struct endpoint *e = join();
	size_t most = LESSER(e->info->tx_attr->iov_limit, e->info->rx_attr->iov_limit);
	const size_t cuts[][2] = {{most, 1}, {1, most}, {most, most - 1}};

	CHECK(most > 1);
	EACH(size, typical_sizes)
		EACH(cut, cuts)
			pass_vector(e, *size, (*cut)[rank], cut != cuts);
}

TEST(an_inject_frees_its_buffer_at_once_and_reports_nothing, BOTH)
{
	struct endpoint *e = join();
	size_t limit = e->info->tx_attr->inject_size;

	CHECK(limit >= 16);
	for (size_t size = 0; size < 2 * limit; size = next_size(size)) {
		size_t len = LESSER(size, limit);
		uint8_t *buffer = pattern(len, len);
		if (rank == SENDER) {
			POST(fi_inject(e->ep, buffer, len, e->peer));
			POST(fi_tinject(e->ep, buffer, len, e->peer, len));
		}
		memset(buffer, BLANK, len);
		if (rank == RECEIVER) {
			POST(fi_recv(e->ep, buffer, len, NULL, FI_ADDR_UNSPEC, buffer));
			expect_message(e, buffer, len, FI_MSG);
			receive_pattern(e, len, len);
		}
	}
}

TEST(the_inject_flag_frees_the_buffer_at_once_and_still_completes, BOTH)
{
	enum { MESSAGES = 200 };
	struct endpoint *e = join();
	size_t len = e->info->tx_attr->inject_size;

	for (int tag = 0; tag < MESSAGES; tag++) {
		if (rank == RECEIVER) {
			receive_pattern(e, len, tag);
			continue;
		}
		uint8_t *buffer = pattern(len, tag);
		post_send(e, buffer, len, tag, FI_INJECT);
		memset(buffer, 0, len);
	}
	if (rank == SENDER)
		expect_successes(e->tx, MESSAGES);
}

static void expect_data(struct endpoint *e, size_t len, uint64_t kind)
{
	uint64_t mask = UINT64_MAX >> (64 - 8 * e->info->domain_attr->cq_data_size);
	uint8_t *buffer = blank(len);

	if (kind == FI_TAGGED)
		post_receive(e, buffer, len, 1, 0);
	else
		POST(fi_recv(e->ep, buffer, len, NULL, FI_ADDR_UNSPEC, buffer));
	EQUAL(expect_message(e, buffer, len, kind | FI_REMOTE_CQ_DATA).data & mask, DATA & mask);
}

TEST(remote_cq_data_arrives_with_every_kind_of_send, BOTH)
{
	struct endpoint *e = join();

	EACH(size, typical_sizes) {
		uint8_t *message = pattern(*size, *size);
		bool injectable = *size <= e->info->tx_attr->inject_size;
		if (rank == RECEIVER) {
			for (int round = 0; round <= injectable; round++) {
				expect_data(e, *size, FI_MSG);
				expect_data(e, *size, FI_TAGGED);
			}
			continue;
		}
		POST(fi_senddata(e->ep, message, *size, NULL, DATA, e->peer, NULL));
		POST(fi_tsenddata(e->ep, message, *size, NULL, DATA, e->peer, 1, NULL));
		expect_successes(e->tx, 2);
		if (injectable) {
			POST(fi_injectdata(e->ep, message, *size, DATA, e->peer));
			POST(fi_tinjectdata(e->ep, message, *size, DATA, e->peer, 1));
		}
	}
}

static void truncate_one(struct endpoint *e, size_t len, size_t room, bool unexpected)
{
	uint8_t *buffer = rank == SENDER ? pattern(len, 7) : blank(room);

	if (rank == RECEIVER && !unexpected)
		post_receive(e, buffer, room, 7, 0);
	meet();
	if (rank == SENDER)
		post_send(e, buffer, len, 7, FI_REMOTE_CQ_DATA);
	if (unexpected)
		settle(e);

	if (rank == SENDER) {
		/* The manual lets the send succeed or fail, but it must end. */
		CHECK(next_entry(e->tx).op_context == buffer);
	} else {
		if (unexpected)
			post_receive(e, buffer, room, 7, 0);
		struct fi_cq_err_entry entry = expect_error(e->rx, buffer, FI_ETRUNC);
		EQUAL(entry.len, room);
		EQUAL(entry.olen, len - room);
		EQUAL(entry.tag, 7);
		EQUAL((uint32_t)entry.data, (uint32_t)~7);
		expect_pattern(buffer, room, 7);
	}
	release(buffer);
}

TEST(a_truncated_message_fills_its_buffer_and_reports_the_rest, BOTH)
{
	struct endpoint *e = join();

	for (size_t len = 1; len <= 4 * MIB; len *= 2) {
		for (int unexpected = 0; unexpected < 2; unexpected++) {
			truncate_one(e, len, 0, unexpected);
			truncate_one(e, len, len / 3, unexpected);
			truncate_one(e, len, len - 1, unexpected);
		}
	}
	pass_pattern(e, 100, 1);
}

TEST(both_ends_can_flood_each_other_before_either_receives, BOTH)
{
	enum { MESSAGES = 2000 };
	struct endpoint *e = join(.selective_tx = true);

	for (int tag = 0; tag < MESSAGES; tag++)
		post_send(e, pattern(tag, tag), tag, tag, 0);
	for (int tag = MESSAGES; tag--;)
		receive_pattern(e, tag, tag);
}

TEST(every_rank_can_start_sending_to_every_other_at_once, RDM, .ranks = 4)
{
	struct endpoint *e = join();

	for (int other = 0; other < ranks; other++) {
		e->peer = e->address[other];
		if (other != rank)
			EACH(size, typical_sizes)
				post_send(e, pattern(*size, rank), *size, rank, 0);
	}
	for (int other = 0; other < ranks; other++)
		if (other != rank)
			EACH(size, typical_sizes)
				receive_pattern(e, *size, other);
	expect_successes(e->tx, (ranks - 1) * COUNT(typical_sizes));
}

TEST(a_message_beyond_4_gib_arrives_whole, RDM, .full_only = true, .seconds = 120)
{
	/* The tile does not divide 4 GiB, so an offset that wraps puts wrong bytes in it. */
	const size_t tile = 3 * MIB, tiles = 1400, len = tile * tiles;
	const size_t distinct[] = {0, 1, tiles - 1};
	struct endpoint *e = join();
	uint8_t *buffer = map_tiles(tile, tiles);

	if (rank == SENDER) {
		EACH(index, distinct)
			memcpy(buffer + *index * tile, pattern(tile, *index), tile);
		post_send(e, buffer, len, 1, 0);
		expect_done(e->tx, buffer);
		return;
	}
	post_receive(e, buffer, len, 1, 0);
	EQUAL(expect_done(e->rx, buffer).len, len);
	EACH(index, distinct)
		expect_pattern(buffer + *index * tile, tile, *index);
}
