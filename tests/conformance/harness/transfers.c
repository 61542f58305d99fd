/* Progress, completions and plain tagged transfers. */
#include "internal.h"

#include <sched.h>

#define SETTLE_TAG 0x5e771e

void progress(void)
{
	struct fi_cq_tagged_entry none;
	struct fid *cq;

	for (size_t cursor = 0; (cq = next_owned(FI_CLASS_CQ, &cursor));)
		fi_cq_read((struct fid_cq *)cq, &none, 0);
	/* There may be more ranks than cores. */
	sched_yield();
}

/* Each CQ format is a prefix of the error entry, so one type holds them all. */
static ssize_t poll_entry(struct fid_cq *cq, struct fi_cq_err_entry *entry)
{
	ssize_t status = fi_cq_read(cq, entry, 1);

	if (status != -FI_EAVAIL)
		return status;
	EQUAL(fi_cq_readerr(cq, entry, 0), 1);
	CHECK(entry->err > 0);
	return 1;
}

struct fi_cq_err_entry next_entry(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry = {0};

	check_equal("fi_cq_read", RETRY(poll_entry(cq, &entry)), 1);
	return entry;
}

struct fi_cq_err_entry expect_error(struct fid_cq *cq, void *context, int error)
{
	struct fi_cq_err_entry entry = next_entry(cq);

	EQUAL(-entry.err, -error);
	CHECK(entry.op_context == context);
	return entry;
}

struct fi_cq_err_entry expect_done(struct fid_cq *cq, void *context)
{
	return expect_error(cq, context, 0);
}

void expect_failure(struct fid_cq *cq, void *context)
{
	struct fi_cq_err_entry entry = next_entry(cq);

	CHECK(entry.err != 0);
	CHECK(entry.op_context == context);
}

void expect_successes(struct fid_cq *cq, size_t count)
{
	while (count--)
		EQUAL(-next_entry(cq).err, 0);
}

void expect_empty(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry = {0};

	if (poll_entry(cq, &entry) != -FI_EAGAIN)
		fail("an unexpected entry: err %d, len %zu, %s", entry.err, entry.len,
		     fi_tostr(&entry.flags, FI_TYPE_CQ_EVENT_FLAGS));
}

void expect_nothing(struct fid_cq *cq)
{
	for (uint64_t end = now_ms() + 10; now_ms() < end;)
		progress();
	expect_empty(cq);
}

void expect_count(struct fid_cntr *counter, uint64_t successes, uint64_t errors)
{
	/* Only the counter is read, because that alone must drive progress. */
	while (fi_cntr_read(counter) + fi_cntr_readerr(counter) < successes + errors)
		sched_yield();
	EQUAL(fi_cntr_read(counter), successes);
	EQUAL(fi_cntr_readerr(counter), errors);
}

void post_send(struct endpoint *e, void *buffer, size_t len, uint64_t tag, uint64_t flags)
{
	struct iovec iov = {buffer, len};
	struct fi_msg_tagged message = {&iov, NULL, 1, e->peer, tag, 0, buffer, ~tag};

	POST(fi_tsendmsg(e->ep, &message, flags));
}

void post_receive(struct endpoint *e, void *buffer, size_t len, uint64_t tag, uint64_t flags)
{
	struct iovec iov = {buffer, len};
	struct fi_msg_tagged message = {&iov, NULL, 1, FI_ADDR_UNSPEC, tag, 0, buffer, 0};

	POST(fi_trecvmsg(e->ep, &message, flags));
}

void send_pattern(struct endpoint *e, size_t len, uint64_t tag)
{
	uint8_t *buffer = pattern(len, tag);

	post_send(e, buffer, len, tag, FI_COMPLETION);
	expect_done(e->tx, buffer);
	release(buffer);
}

void receive_pattern(struct endpoint *e, size_t len, uint64_t tag)
{
	uint8_t *buffer = blank(len);

	post_receive(e, buffer, len, tag, FI_COMPLETION);
	struct fi_cq_err_entry entry = expect_done(e->rx, buffer);
	EQUAL(entry.len, len);
	EQUAL(entry.tag, tag);
	expect_pattern(buffer, len, tag);
	release(buffer);
}

void pass_pattern(struct endpoint *e, size_t len, uint64_t tag)
{
	if (rank == SENDER)
		send_pattern(e, len, tag);
	else if (rank == RECEIVER)
		receive_pattern(e, len, tag);
}

/* Sends are matched in order, so a marker that has arrived vouches for all before it. */
void settle(struct endpoint *e)
{
	if (rank == SENDER)
		POST(fi_tinject(e->ep, "", 0, e->peer, SETTLE_TAG));
	else if (rank == RECEIVER)
		receive_pattern(e, 0, SETTLE_TAG);
	meet();
}
