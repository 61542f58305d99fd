/* Names, address vectors, and knowing who sent a message. */
#include "harness/harness.h"

#include <arpa/inet.h>

enum { THIRD = 2 };

static struct name new_name(struct endpoint *e)
{
	return name_of(&open_endpoint(.beside = e)->ep->fid);
}

/* Waits for a receive to succeed, and returns its source. */
static fi_addr_t source_of(struct endpoint *e, void *context)
{
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;

	EQUAL(RETRY(fi_cq_readfrom(e->rx, &entry, 1, &source)), 1);
	CHECK(entry.op_context == context);
	return source;
}

/* The SENDER knows the RECEIVER, which has the SENDER's name but has not inserted it. */
static struct name introduce_one_way(struct endpoint *e)
{
	struct name sender = shared_name(e, SENDER), receiver = shared_name(e, RECEIVER);

	if (rank == SENDER)
		e->peer = insert(e, receiver);
	return sender;
}

TEST(names_are_distinct_of_one_length_and_fit_56_bytes, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain();
	struct name first = new_name(e), second = new_name(e);

	CHECK(first.len > 0 && first.len <= 56);
	EQUAL(second.len, first.len);
	CHECK(memcmp(first.bytes, second.bytes, first.len));
}

TEST(a_short_buffer_for_the_name_learns_the_length, RDM, .ranks = 1)
{
	struct fid *ep = &open_endpoint()->ep->fid;
	size_t none = 0, few = 4;

	EQUAL(fi_getname(ep, blank(few), &few), -FI_ETOOSMALL);
	EQUAL(few, name_of(ep).len);
	EQUAL(fi_getname(ep, NULL, &none), -FI_ETOOSMALL);
	EQUAL(none, few);
}

TEST(a_table_gives_the_lowest_free_index, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain();
	fi_addr_t removed[] = {1, 2};

	for (fi_addr_t index = 0; index < 4; index++)
		EQUAL(insert(e, new_name(e)), index);
	OK(fi_av_remove(e->av, removed, COUNT(removed), 0));
	EQUAL(insert(e, new_name(e)), 1);
	EQUAL(insert(e, new_name(e)), 2);
	EQUAL(insert(e, new_name(e)), 4);
}

TEST(names_inserted_together_can_be_looked_up, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain();
	struct name names[] = {new_name(e), new_name(e), new_name(e)};
	size_t len = names[0].len;
	uint8_t *packed = blank(COUNT(names) * len);

	for (size_t i = 0; i < COUNT(names); i++)
		memcpy(packed + i * len, names[i].bytes, len);
	EQUAL(fi_av_insert(e->av, packed, COUNT(names), NULL, 0, NULL), COUNT(names));
	for (size_t i = 0; i < COUNT(names); i++) {
		struct name found = {.len = sizeof(found.bytes)};
		OK(fi_av_lookup(e->av, i, found.bytes, &found.len));
		EQUAL(found.len, len);
		CHECK(!memcmp(found.bytes, names[i].bytes, len));
	}

	size_t few = 4;
	OK(fi_av_lookup(e->av, 0, blank(few), &few));
	EQUAL(few, len);
}

TEST(a_malformed_name_is_marked_and_the_rest_are_inserted, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain();
	struct name good = new_name(e);
	uint8_t *packed = memset(blank(2 * good.len), 0, good.len);
	fi_addr_t addresses[2];

	memcpy(packed + good.len, good.bytes, good.len);
	EQUAL(fi_av_insert(e->av, packed, 2, addresses, 0, NULL), 1);
	EQUAL(addresses[0], FI_ADDR_NOTAVAIL);
	CHECK(addresses[1] != FI_ADDR_NOTAVAIL);
}

TEST(a_printed_name_is_cut_to_its_buffer, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain();
	struct name name = new_name(e);
	size_t whole = 256, few = 6;
	char *text = (char *)blank(whole), *start = (char *)blank(few);

	CHECK(fi_av_straddr(e->av, name.bytes, text, &whole) == text);
	EQUAL(whole, strlen(text) + 1);
	fi_av_straddr(e->av, name.bytes, start, &few);
	EQUAL(few, whole);
	CHECK(!memcmp(start, text, 5) && !start[5]);
}

TEST(a_map_carries_traffic, RDM)
{
	pass_pattern(join(.av_type = FI_AV_MAP), 100, 1);
}

TEST(endpoints_bound_to_an_address_have_sockaddr_names, RDM)
{
	struct endpoint *e = join(.sockaddr_name = true);
	struct name name = name_of(&e->ep->fid);
	struct sockaddr_in address;

	EQUAL(name.len, sizeof(address));
	memcpy(&address, name.bytes, sizeof(address));
	EQUAL(address.sin_addr.s_addr, inet_addr(local_address));
	CHECK(address.sin_port != 0);
	EACH(size, typical_sizes)
		pass_pattern(e, *size, 1);
}

TEST(a_removed_peer_can_be_inserted_again, RDM)
{
	struct endpoint *e = join();
	struct name receiver = shared_name(e, RECEIVER);

	pass_pattern(e, 100, 1);
	meet();
	if (rank == SENDER) {
		OK(fi_av_remove(e->av, &e->peer, 1, 0));
		REFUSED(fi_tsend(e->ep, "x", 1, NULL, e->peer, 2, NULL));
		e->peer = insert(e, receiver);
	}
	pass_pattern(e, 100, 2);
}

TEST(an_endpoint_can_send_to_itself, RDM, .ranks = 1)
{
	struct endpoint *e = join();

	EACH(size, typical_sizes) {
		uint8_t *message = pattern(*size, *size);
		post_send(e, message, *size, *size, 0);
		receive_pattern(e, *size, *size);
		expect_done(e->tx, message);
	}
}

TEST(a_directed_receive_takes_only_its_senders_message, RDM, .ranks = 3)
{
	struct endpoint *e = join(.caps = FI_DIRECTED_RECV);
	uint8_t *buffer = rank == RECEIVER ? blank(8) : pattern(8, rank);

	if (rank == RECEIVER)
		POST(fi_trecv(e->ep, buffer, 8, NULL, e->address[THIRD], 1, 0, buffer));
	meet();
	if (rank == SENDER)
		POST(fi_tinject(e->ep, buffer, 8, e->peer, 1));
	settle(e);
	if (rank == THIRD)
		POST(fi_tinject(e->ep, buffer, 8, e->peer, 1));
	if (rank != RECEIVER)
		return;
	expect_done(e->rx, buffer);
	expect_pattern(buffer, 8, THIRD);
	POST(fi_trecv(e->ep, buffer, 8, NULL, e->address[SENDER], 1, 0, buffer));
	expect_done(e->rx, buffer);
	expect_pattern(buffer, 8, SENDER);
}

TEST(without_the_capability_a_receives_source_is_ignored, RDM)
{
	struct endpoint *e = join();
	uint8_t *buffer = blank(8);

	if (rank == SENDER)
		return send_pattern(e, 8, 1);
	POST(fi_trecv(e->ep, buffer, 8, NULL, e->address[RECEIVER], 1, 0, buffer));
	expect_done(e->rx, buffer);
}

TEST(a_message_from_a_sender_inserted_later_matches_a_directed_receive, RDM)
{
	struct endpoint *e = open_endpoint(.caps = FI_DIRECTED_RECV | FI_SOURCE);
	struct name sender = introduce_one_way(e);

	if (rank == SENDER)
		EACH(size, typical_sizes)
			post_send(e, pattern(*size, *size), *size, 1, 0);
	settle(e);
	if (rank == SENDER)
		return expect_successes(e->tx, COUNT(typical_sizes));

	e->peer = insert(e, sender);
	EACH(size, typical_sizes) {
		uint8_t *buffer = blank(*size);
		POST(fi_trecv(e->ep, buffer, *size, NULL, e->peer, 1, 0, buffer));
		EQUAL(source_of(e, buffer), e->peer);
		expect_pattern(buffer, *size, *size);
	}
}

TEST(completions_name_their_source, RDM, .ranks = 3)
{
	struct endpoint *e = join(.caps = FI_SOURCE);
	int sender = rank;

	if (rank != RECEIVER) {
		POST(fi_inject(e->ep, &sender, sizeof(sender), e->peer));
		return;
	}
	for (int i = 0; i < 2; i++) {
		POST(fi_recv(e->ep, &sender, sizeof(sender), NULL, FI_ADDR_UNSPEC, &sender));
		fi_addr_t source = source_of(e, &sender);
		EQUAL(source, e->address[sender]);
	}
}

TEST(an_unknown_source_is_not_available, RDM)
{
	struct endpoint *e = open_endpoint(.caps = FI_SOURCE);
	uint8_t *buffer = blank(8);

	introduce_one_way(e);
	if (rank == SENDER)
		return send_pattern(e, 8, 1);
	post_receive(e, buffer, 8, 1, 0);
	EQUAL(source_of(e, buffer), FI_ADDR_NOTAVAIL);
}

TEST(a_source_error_gives_a_name_that_can_be_answered, RDM)
{
	struct endpoint *e = open_endpoint(.caps = FI_SOURCE | FI_SOURCE_ERR);
	struct name sender = introduce_one_way(e), reported = {0};
	uint8_t *buffer = blank(8);

	if (rank == SENDER) {
		send_pattern(e, 8, 1);
		return receive_pattern(e, 8, 2);
	}
	post_receive(e, buffer, 8, 1, 0);
	struct fi_cq_err_entry entry = expect_error(e->rx, buffer, FI_EADDRNOTAVAIL);
	EQUAL(entry.len, 8);
	expect_pattern(buffer, 8, 1);
	EQUAL(entry.err_data_size, sender.len);
	memcpy(reported.bytes, entry.err_data, entry.err_data_size);
	e->peer = insert(e, reported);
	send_pattern(e, 8, 2);
}
