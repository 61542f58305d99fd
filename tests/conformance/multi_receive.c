/* FI_MULTI_RECV: several messages in one buffer. */
#include "harness/harness.h"

enum { PER_BUFFER = 4, BUFFERS = 2, MESSAGES = PER_BUFFER * BUFFERS };

/* Posts a buffer that PER_BUFFER messages of `len` bytes take to below the minimum. */
static uint8_t *post_buffer(struct endpoint *e, size_t len, uint64_t flags)
{
	size_t room = PER_BUFFER * len + len / 2;
	struct iovec iov = {blank(room), room};
	struct fi_msg message = {&iov, NULL, 1, FI_ADDR_UNSPEC, iov.iov_base, 0};

	OK(fi_setopt(&e->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &len, sizeof(len)));
	POST(fi_recvmsg(e->ep, &message, FI_MULTI_RECV | flags));
	return iov.iov_base;
}

static void send_messages(struct endpoint *e, size_t len, int count)
{
	for (int i = 0; i < count; i++)
		POST(fi_send(e->ep, pattern(len, i), len, NULL, e->peer, NULL));
}

/* Completions may come in any order, but a buffer's release comes after all its messages. */
static void expect_buffers_filled(struct endpoint *e, uint8_t **buffers, size_t len)
{
	bool seen[MESSAGES] = {0}, released[BUFFERS] = {0};
	int filled[BUFFERS] = {0};

	while (!released[0] || !released[1]) {
		struct fi_cq_err_entry entry = next_entry(e->rx);
		int buffer = entry.op_context == buffers[1];
		EQUAL(-entry.err, 0);
		CHECK(entry.op_context == buffers[buffer] && !released[buffer]);
		if (entry.flags & FI_RECV && entry.len) {
			size_t slot = ((uint8_t *)entry.buf - buffers[buffer]) / len;
			size_t index = buffer * PER_BUFFER + slot;
			CHECK(slot < PER_BUFFER && !seen[index]);
			EQUAL(entry.len, len);
			expect_pattern(entry.buf, len, index);
			seen[index] = true;
			filled[buffer]++;
		}
		if (entry.flags & FI_MULTI_RECV) {
			EQUAL(filled[buffer], PER_BUFFER);
			released[buffer] = true;
		}
	}
}

static void fill_two_buffers(bool unexpected)
{
	struct endpoint *e = join(.caps = FI_MULTI_RECV);
	uint8_t *buffers[BUFFERS];

	EACH(size, typical_sizes) {
		if (unexpected) {
			if (rank == SENDER)
				send_messages(e, *size, MESSAGES);
			settle(e);
		}
		if (rank == RECEIVER)
			EACH(buffer, buffers)
				*buffer = post_buffer(e, *size, 0);
		meet();
		if (rank == SENDER && !unexpected)
			send_messages(e, *size, MESSAGES);
		if (rank == SENDER)
			expect_successes(e->tx, MESSAGES);
		else
			expect_buffers_filled(e, buffers, *size);
	}
}

TEST(messages_fill_one_buffer_and_then_the_next, BOTH)
{
	fill_two_buffers(false);
}

TEST(unexpected_messages_fill_buffers_posted_later, BOTH)
{
	fill_two_buffers(true);
}

TEST(a_release_is_reported_even_when_completions_are_not, BOTH)
{
	struct endpoint *e = join(.caps = FI_MULTI_RECV, .selective_rx = true);

	if (rank == SENDER) {
		send_messages(e, 64, PER_BUFFER);
		return expect_successes(e->tx, PER_BUFFER);
	}
	uint8_t *buffer = post_buffer(e, 64, 0);
	CHECK(expect_done(e->rx, buffer).flags & FI_MULTI_RECV);
	for (int i = 0; i < PER_BUFFER; i++)
		expect_pattern(buffer + i * 64, 64, i);
}

TEST(a_partly_filled_buffer_can_be_cancelled, BOTH)
{
	struct endpoint *e = join(.caps = FI_MULTI_RECV);

	if (rank == SENDER) {
		send_messages(e, 64, 1);
		return expect_successes(e->tx, 1);
	}
	uint8_t *buffer = post_buffer(e, 64, 0);
	CHECK(!(expect_done(e->rx, buffer).flags & FI_MULTI_RECV));
	OK(fi_cancel(&e->ep->fid, buffer));
	expect_error(e->rx, buffer, FI_ECANCELED);
}

TEST(the_minimum_can_be_read_back, RDM, .ranks = 1)
{
	struct fid *ep = &open_endpoint(.caps = FI_MULTI_RECV)->ep->fid;
	size_t set = 16 * KIB, got = 0, len = sizeof(got);

	OK(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &set, sizeof(set)));
	OK(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &got, &len));
	EQUAL(got, set);
}
