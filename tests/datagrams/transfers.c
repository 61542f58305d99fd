/* Datagram endpoints, talking to plain sockets. */
#include <poll.h>

#include "plain.h"

DATAGRAM_TEST(every_size_is_plain_udp_both_ways)
{
	struct endpoint *e = open_endpoint();
	struct plain plain = open_plain();
	fi_addr_t peer = insert(e, plain.name);

	EQUAL(e->info->ep_attr->protocol, FI_PROTO_UDP);
	EQUAL(e->info->ep_attr->max_msg_size, LONGEST);
	for (size_t size = 0, len = 0; len < LONGEST; size = next_size(size)) {
		len = LESSER(size, LONGEST);
		uint8_t *buffer = post_blank(e, len + 9);
		plain_send(plain, name_of(&e->ep->fid), len);
		expect_datagram(e, buffer, len);
		expect_blank(buffer + len, 9);
		POST(fi_send(e->ep, buffer, len, NULL, peer, buffer));
		EQUAL(expect_done(e->tx, buffer).flags, FI_MSG | FI_SEND);
		plain_expect(plain, len, len);
	}
	EQUAL(fi_send(e->ep, blank(LONGEST + 1), LONGEST + 1, NULL, peer, NULL), -FI_EMSGSIZE);
	REFUSED(fi_senddata(e->ep, "x", 1, NULL, 7, peer, NULL));
	REFUSED(fi_send(e->ep, "x", 1, NULL, peer + 1, NULL));
}

DATAGRAM_TEST(vectors_are_gathered_and_scattered)
{
	struct endpoint *e = open_endpoint();
	size_t pieces = LESSER(e->info->tx_attr->iov_limit, e->info->rx_attr->iov_limit);
	struct vector out = scatter(pattern(9000, 1), 9000, pieces);
	struct vector in = scatter(blank(9000), 9000, pieces);

	POST(fi_recvv(e->ep, in.iov, NULL, in.count, FI_ADDR_UNSPEC, &in));
	POST(fi_sendv(e->ep, out.iov, NULL, out.count, insert(e, name_of(&e->ep->fid)), &out));
	expect_done(e->tx, &out);
	expect_done(e->rx, &in);
	expect_pattern(gather(&in), 9000, 1);
}

DATAGRAM_TEST(injects_leave_with_no_further_call_and_are_counted)
{
	struct endpoint *e = open_endpoint(.counters = true);
	struct plain plain = open_plain();
	fi_addr_t peer = insert(e, plain.name);

	for (int i = 0; i < 10; i++) {
		uint8_t *bytes = pattern(1000, i);
		OK(fi_inject(e->ep, bytes, 1000, peer));
		memset(bytes, 0, 1000);
	}
	for (int i = 0; i < 10; i++)
		plain_expect(plain, 1000, i);
	expect_count(e->counter[SENT], 10, 0);
}

DATAGRAM_TEST(close_sends_what_was_gathered)
{
	struct endpoint *e = open_endpoint();
	struct plain plain = open_plain();
	fi_addr_t peer = insert(e, plain.name);

	for (int i = 0; i < 3; i++)
		OK(fi_inject(e->ep, pattern(8, i), 8, peer));
	close_now(&e->ep->fid);
	for (int i = 0; i < 3; i++)
		plain_expect(plain, 8, i);
}

DATAGRAM_TEST(a_deep_ring_fills_in_order_and_a_long_datagram_gives_its_slot_back)
{
	enum { SLOTS = 4096, SLOT = 16 << 10, ROUND = 8 };
	struct endpoint *e = open_endpoint();
	struct plain plain = open_plain();
	uint8_t *ring;

	OK(extension(e)->allocate(e->ep, SLOTS * SLOT, (void **)&ring));
	for (uint8_t *slot = ring; slot < ring + SLOTS * SLOT; slot += SLOT)
		OK(fi_recv(e->ep, slot, SLOT, NULL, FI_ADDR_UNSPEC, slot));
	for (uint8_t *slot = ring; slot < ring + SLOTS * SLOT; slot += SLOT) {
		for (int i = 0; i < ROUND; i++)
			plain_send(plain, name_of(&e->ep->fid), i < ROUND - 1 ? 8192 + i : SLOT + 5);
		for (int i = 0; i < ROUND - 1; i++, slot += SLOT)
			expect_datagram(e, slot, 8192 + i);
		struct fi_cq_err_entry entry = expect_error(e->rx, slot, FI_ETRUNC);
		CHECK(entry.len == SLOT && entry.olen == 5);
		expect_pattern(slot, SLOT, SLOT + 5);
	}
}

DATAGRAM_TEST(a_multi_receive_packs_datagrams_and_cuts_none_that_the_next_could_hold)
{
	struct endpoint *e = open_endpoint(.caps = FI_MULTI_RECV);
	struct plain plain = open_plain();
	uint8_t *buffers[] = {blank(1000), blank(1000)};
	const size_t lens[] = {300, 400, 950};

	OK(fi_setopt(&e->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){100}, sizeof(size_t)));
	EACH(buffer, buffers) {
		struct fi_msg message = {&(struct iovec){*buffer, 1000}, NULL, 1, FI_ADDR_UNSPEC, *buffer};
		POST(fi_recvmsg(e->ep, &message, FI_MULTI_RECV));
	}
	EACH(len, lens)
		plain_send(plain, name_of(&e->ep->fid), *len);
	expect_datagram(e, buffers[0], 300);
	CHECK(expect_done(e->rx, buffers[0]).buf == buffers[0] + 300);
	expect_pattern(buffers[0] + 300, 400, 400);
	CHECK(expect_done(e->rx, buffers[0]).flags & FI_MULTI_RECV);
	struct fi_cq_err_entry last = expect_done(e->rx, buffers[1]);
	CHECK(last.len == 950 && last.flags & FI_MULTI_RECV);
	expect_pattern(buffers[1], 950, 950);
}

DATAGRAM_TEST(a_cancelled_receive_is_passed_over)
{
	struct endpoint *e = open_endpoint();
	uint8_t *first = post_blank(e, 10), *second = post_blank(e, 10);

	OK(fi_cancel(&e->ep->fid, first));
	expect_error(e->rx, first, FI_ECANCELED);
	plain_send(open_plain(), name_of(&e->ep->fid), 10);
	expect_datagram(e, second, 10);
	expect_blank(first, 10);
}

static fi_addr_t next_source(struct endpoint *e)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	EQUAL(RETRY(fi_cq_readfrom(e->rx, &entry, 1, &source)), 1);
	return source;
}

DATAGRAM_TEST(the_source_is_known_while_it_is_inserted)
{
	struct endpoint *e = open_endpoint(.caps = FI_SOURCE);
	struct plain stranger = open_plain(), friend = open_plain();
	fi_addr_t address = insert(e, friend.name);

	for (int i = 0; i < 3; i++)
		post_blank(e, 10);
	plain_send(stranger, name_of(&e->ep->fid), 10);
	EQUAL(next_source(e), FI_ADDR_NOTAVAIL);
	plain_send(friend, name_of(&e->ep->fid), 10);
	EQUAL(next_source(e), address);
	OK(fi_av_remove(e->av, &address, 1, 0));
	plain_send(friend, name_of(&e->ep->fid), 10);
	EQUAL(next_source(e), FI_ADDR_NOTAVAIL);
}

DATAGRAM_TEST(a_stranger_s_address_comes_with_an_error_and_can_be_inserted)
{
	struct endpoint *e = open_endpoint(.caps = FI_SOURCE | FI_SOURCE_ERR);
	struct plain plain = open_plain();
	uint8_t *buffer = post_blank(e, 20);
	struct name name = {0};
	struct fi_cq_err_entry error = {.err_data = name.bytes, .err_data_size = sizeof(name.bytes)};

	plain_send(plain, name_of(&e->ep->fid), 10);
	EQUAL(RETRY(fi_cq_read(e->rx, &(struct fi_cq_tagged_entry){0}, 1)), -FI_EAVAIL);
	EQUAL(fi_cq_readerr(e->rx, &error, 0), 1);
	CHECK(error.err == FI_EADDRNOTAVAIL && error.len == 10 && error.op_context == buffer);
	expect_pattern(buffer, 10, 10);
	EQUAL(error.err_data_size, plain.name.len);
	OK(memcmp(name.bytes, plain.name.bytes, plain.name.len));

	fi_addr_t address = insert(e, name);
	post_blank(e, 20);
	plain_send(plain, name_of(&e->ep->fid), 10);
	EQUAL(next_source(e), address);
}

DATAGRAM_TEST(the_wait_fd_is_ready_only_when_a_receive_can_complete)
{
	struct endpoint *e = open_endpoint(.wait = FI_WAIT_FD);
	struct plain plain = open_plain();
	struct pollfd wait = {.events = POLLIN};
	struct fid *cq = &e->rx->fid;

	OK(fi_control(cq, FI_GETWAIT, &wait.fd));
	uint8_t *buffer = post_blank(e, 10);
	POST(fi_trywait(e->fabric, &cq, 1));
	plain_send(plain, name_of(&e->ep->fid), 10);
	plain_send(plain, name_of(&e->ep->fid), 9);
	EQUAL(poll(&wait, 1, -1), 1);
	expect_datagram(e, buffer, 10);

	/* The second has no receive, and must neither be lost nor keep the descriptor ready. */
	PROGRESS_UNTIL(!fi_trywait(e->fabric, &cq, 1) && !poll(&wait, 1, 20));
	post_blank(e, 10);
	struct fi_cq_tagged_entry entry;
	EQUAL(fi_cq_sread(e->rx, &entry, 1, NULL, -1), 1);
	EQUAL(entry.len, 9);
}

DATAGRAM_TEST(received_and_dropped_add_up_under_overload, .needs_linux = true)
{
	enum { COUNT = 3000 };
	struct endpoint *e = open_endpoint();
	struct plain plain = open_plain();
	struct fi_weft_drops drops;

	for (int i = 0; i < COUNT; i++)
		plain_send(plain, name_of(&e->ep->fid), 8192);
	OK(extension(e)->drops(e->ep, &drops));
	CHECK(drops.kernel > 0);
	for (uint64_t i = drops.kernel; i < COUNT; i++) {
		uint8_t *buffer = post_blank(e, 8192);
		expect_datagram(e, buffer, 8192);
		release(buffer);
	}
	post_blank(e, 8192);
	expect_nothing(e->rx);
}
