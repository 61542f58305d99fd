/* Completion queues, counters, selective completion and the four completion levels. */
#include "harness/harness.h"

TEST(each_cq_format_has_its_own_size_and_fields, RDM)
{
	const struct {
		enum fi_cq_format format;
		size_t size;
	} formats[] = {
		{FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry)},
		{FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry)},
		{FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry)},
		{FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry)},
	};

	EACH(format, formats) {
		struct endpoint *e = join(.cq_format = format->format);
		uint8_t *buffers[] = {blank(8), blank(8), blank(8)};
		EACH(buffer, buffers) {
			if (rank == SENDER)
				POST(fi_tinjectdata(e->ep, *buffer, 8, 42, e->peer, 7));
			else
				post_receive(e, *buffer, 8, 7, 0);
		}
		if (rank == SENDER)
			continue;

		_Alignas(8) uint8_t entries[4 * sizeof(struct fi_cq_tagged_entry)];
		size_t end = 3 * format->size;
		memset(entries, BLANK, sizeof(entries));
		for (ssize_t done = 0, got; done < 3; done += got) {
			got = RETRY(fi_cq_read(e->rx, entries + done * format->size, 3 - done));
			CHECK(got > 0);
		}
		expect_blank(entries + end, sizeof(entries) - end);
		for (int i = 0; i < 3; i++) {
			/* Fields that the format lacks keep these values. */
			struct fi_cq_tagged_entry entry = {NULL, FI_RECV, 8, NULL, 42, 7};
			memcpy(&entry, entries + i * format->size, format->size);
			CHECK(entry.op_context == buffers[i] && entry.flags & FI_RECV);
			CHECK(entry.len == 8 && entry.data == 42 && entry.tag == 7);
		}
	}
}

TEST(a_small_queue_loses_no_completion, BOTH)
{
	enum { MESSAGES = 3000 };
	static bool seen[MESSAGES];
	struct endpoint *e = join(.cq_size = 4);
	uint8_t *buffer = rank == SENDER ? pattern(MESSAGES, 1) : blank(MESSAGES);

	for (int i = 0; i < MESSAGES; i++)
		(rank == SENDER ? post_send : post_receive)(e, buffer + i, 1, 1, 0);
	meet();
	for (int i = 0; i < MESSAGES; i++) {
		struct fi_cq_err_entry entry = next_entry(rank == SENDER ? e->tx : e->rx);
		size_t index = (uint8_t *)entry.op_context - buffer;
		CHECK(!entry.err && index < MESSAGES && !seen[index]);
		seen[index] = true;
	}
	expect_pattern(buffer, MESSAGES, 1);
}

TEST(an_error_entry_blocks_the_queue_until_it_is_read, RDM, .ranks = 1)
{
	struct endpoint *e = open_endpoint();
	struct fi_cq_tagged_entry entry;
	uint8_t *buffer = blank(8), *details = blank(16);
	struct fi_cq_err_entry error = {.err_data = details, .err_data_size = 16};

	EQUAL(fi_cq_read(e->rx, &entry, 1), -FI_EAGAIN);
	EQUAL(fi_cq_readerr(e->rx, &(struct fi_cq_err_entry){0}, 0), -FI_EAGAIN);
	post_receive(e, buffer, 8, 1, 0);
	OK(fi_cancel(&e->ep->fid, buffer));
	EQUAL(RETRY(fi_cq_read(e->rx, &entry, 1)), -FI_EAVAIL);
	EQUAL(fi_cq_read(e->rx, &entry, 1), -FI_EAVAIL);

	EQUAL(fi_cq_readerr(e->rx, &error, 0), 1);
	EQUAL(error.err, FI_ECANCELED);
	CHECK(error.op_context == buffer);
	CHECK(!error.err_data_size || (error.err_data == details && error.err_data_size <= 16));
	char *text = (char *)blank(32);
	CHECK(*fi_cq_strerror(e->rx, error.prov_errno, error.err_data, text, 32));
}

TEST(an_event_queue_returns_what_was_written_to_it, MSG, .ranks = 1)
{
	struct fi_eq_attr attr = {.flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC};
	struct fi_eq_entry written = {.context = &attr, .data = 42}, read;
	struct fid_eq *eq;
	uint32_t type;

	OK(fi_eq_open(open_domain()->fabric, &attr, &eq, NULL));
	own(&eq->fid);
	EQUAL(fi_eq_write(eq, FI_NOTIFY, &written, sizeof(written), 0), sizeof(written));
	EQUAL(fi_eq_read(eq, &type, &read, sizeof(read), FI_PEEK), sizeof(read));
	EQUAL(fi_eq_sread(eq, &type, &read, sizeof(read), -1, 0), sizeof(read));
	CHECK(type == FI_NOTIFY && !memcmp(&read, &written, sizeof(read)));
	EQUAL(fi_eq_read(eq, &type, &read, sizeof(read), 0), -FI_EAGAIN);
}

TEST(selective_completion_reports_only_flagged_successes_and_all_errors, BOTH)
{
	struct endpoint *e = join(.selective_tx = true, .selective_rx = true);
	uint8_t *silent = rank == SENDER ? pattern(8, 1) : blank(8), *cut = blank(9);

	if (rank == SENDER) {
		POST(fi_tsend(e->ep, silent, 8, NULL, e->peer, 1, silent));
		send_pattern(e, 8, 2);
		POST(fi_tinject(e->ep, cut, 9, e->peer, 3));
		return expect_nothing(e->tx);
	}
	POST(fi_trecv(e->ep, silent, 8, NULL, FI_ADDR_UNSPEC, 1, 0, silent));
	receive_pattern(e, 8, 2);
	post_receive(e, cut, 4, 3, 0);
	expect_error(e->rx, cut, FI_ETRUNC);
	expect_pattern(silent, 8, 1);
}

TEST(op_flags_govern_the_calls_that_take_no_flags, BOTH)
{
	struct endpoint *e =
		join(.selective_tx = true, .selective_rx = true, .op_flags = FI_COMPLETION);
	uint8_t *silent = blank(8), *reported = blank(8);

	if (rank == SENDER) {
		post_send(e, silent, 8, 1, 0);
		POST(fi_tsend(e->ep, reported, 8, NULL, e->peer, 1, reported));
	} else {
		post_receive(e, silent, 8, 1, 0);
		POST(fi_trecv(e->ep, reported, 8, NULL, FI_ADDR_UNSPEC, 1, 0, reported));
	}
	expect_done(rank == SENDER ? e->tx : e->rx, reported);
}

TEST(selective_completion_holds_for_the_bound_direction_only, BOTH)
{
	struct endpoint *e = join(.selective_tx = true);
	uint8_t *buffer = blank(8);

	(rank == SENDER ? post_send : post_receive)(e, buffer, 8, 1, 0);
	if (rank == RECEIVER)
		expect_done(e->rx, buffer);
	meet();
	expect_nothing(e->tx);
}

TEST(counters_count_silent_and_injected_messages, BOTH)
{
	struct endpoint *e = join(.counters = true, .selective_tx = true, .selective_rx = true);

	EACH(size, typical_sizes)
		(rank == SENDER ? post_send : post_receive)(e, blank(*size), *size, 1, 0);
	if (rank == SENDER)
		POST(fi_tinject(e->ep, "x", 1, e->peer, 1));
	else
		post_receive(e, blank(1), 1, 1, 0);
	expect_count(e->counter[rank == SENDER ? SENT : RECEIVED], COUNT(typical_sizes) + 1, 0);
	expect_count(e->counter[rank == SENDER ? RECEIVED : SENT], 0, 0);
}

TEST(a_failed_receive_counts_as_an_error, BOTH)
{
	struct endpoint *e = join(.counters = true);
	uint8_t *buffer = blank(8);

	if (rank == SENDER) {
		POST(fi_tinject(e->ep, buffer, 8, e->peer, 1));
		return;
	}
	post_receive(e, buffer, 4, 1, 0);
	expect_count(e->counter[RECEIVED], 0, 1);
	expect_error(e->rx, buffer, FI_ETRUNC);
}

TEST(a_counter_can_be_set_and_added_to, RDM, .ranks = 1)
{
	struct fid_cntr *counter = open_domain(.counters = true)->counter[SENT];

	expect_count(counter, 0, 0);
	OK(fi_cntr_set(counter, 40));
	OK(fi_cntr_add(counter, 2));
	OK(fi_cntr_seterr(counter, 5));
	OK(fi_cntr_adderr(counter, 2));
	expect_count(counter, 42, 7);
}

TEST(after_inject_complete_the_buffer_may_be_overwritten, BOTH)
{
	struct endpoint *e = join();

	EACH(size, typical_sizes) {
		if (rank == RECEIVER) {
			receive_pattern(e, *size, 1);
			continue;
		}
		uint8_t *buffer = pattern(*size, 1);
		post_send(e, buffer, *size, 1, FI_INJECT_COMPLETE);
		expect_done(e->tx, buffer);
		memset(buffer, 0, *size);
	}
}

TEST(after_transmit_complete_the_message_needs_no_more_from_its_sender, BOTH)
{
	struct endpoint *e = join();

	EACH(size, typical_sizes) {
		if (rank == SENDER) {
			uint8_t *buffer = pattern(*size, 1);
			post_send(e, buffer, *size, 1, FI_TRANSMIT_COMPLETE);
			expect_done(e->tx, buffer);
			memset(buffer, 0, *size);
			meet_asleep();
		} else {
			receive_pattern(e, *size, 1);
			meet();
		}
	}
}

TEST(at_delivery_complete_the_bytes_are_in_the_posted_buffer, BOTH)
{
	struct endpoint *e = join();

	EACH(size, typical_sizes) {
		if (rank == RECEIVER)
			post_receive(e, common_memory, *size, 1, 0);
		meet();
		if (rank == RECEIVER) {
			expect_done(e->rx, common_memory);
		} else {
			uint8_t *buffer = pattern(*size, *size);
			post_send(e, buffer, *size, 1, FI_DELIVERY_COMPLETE);
			expect_done(e->tx, buffer);
			expect_pattern(common_memory, *size, *size);
		}
		meet();
	}
}

TEST(delivery_complete_of_a_small_message_waits_for_no_receive, BOTH)
{
	struct endpoint *e = join();
	uint8_t *buffer = pattern(64, 1);

	if (rank == SENDER) {
		post_send(e, buffer, 64, 1, FI_DELIVERY_COMPLETE);
		expect_done(e->tx, buffer);
	}
	meet();
	if (rank == RECEIVER)
		receive_pattern(e, 64, 1);
}

TEST(match_complete_waits_for_a_receive, BOTH)
{
	struct endpoint *e = join();

	if (rank == SENDER)
		EACH(size, typical_sizes)
			post_send(e, pattern(*size, 1), *size, 1, FI_MATCH_COMPLETE);
	settle(e);
	expect_nothing(e->tx);
	meet();
	if (rank == SENDER)
		return expect_successes(e->tx, COUNT(typical_sizes));
	EACH(size, typical_sizes)
		receive_pattern(e, *size, 1);
}
