/* Triggered operations and deferred work. */
#include "harness/harness.h"

#include <rdma/fi_trigger.h>

static struct fid_cntr *open_counter(struct endpoint *e)
{
	struct fid_cntr *counter;

	OK(fi_cntr_open(e->domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &counter, NULL));
	own(&counter->fid);
	return counter;
}

/* Posts a send with tag 1, and returns its context. */
static void *send_when(struct endpoint *e, struct fid_cntr *counter, size_t threshold, void *bytes,
		       size_t len, uint64_t flags)
{
	struct fi_triggered_context *context = malloc(sizeof(*context));
	struct iovec iov = {bytes, len};

	*context = (struct fi_triggered_context){FI_TRIGGER_THRESHOLD, {.threshold = {counter, threshold}}};
	OK(fi_tsendmsg(e->ep, &(struct fi_msg_tagged){&iov, NULL, 1, e->peer, 1, 0, context},
		       FI_TRIGGER | flags));
	return context;
}

static int queue(struct endpoint *e, struct fi_deferred_work *work)
{
	return fi_control(&e->domain->fid, FI_QUEUE_WORK, work);
}

TEST(triggers_start_by_threshold_and_then_in_order_of_posting, BOTH)
{
	static const size_t thresholds[] = {3, 2, 3, 1}, arrivals[] = {3, 1, 0, 2};
	struct endpoint *e = join(.caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(e);
	uint8_t *buffer = blank(8);

	if (rank == RECEIVER) {
		EACH(seed, arrivals) {
			post_receive(e, buffer, 8, 1, 0);
			expect_done(e->rx, buffer);
			expect_pattern(buffer, 8, *seed);
		}
		return;
	}
	for (size_t i = 0; i < COUNT(thresholds); i++)
		send_when(e, counter, thresholds[i], memcpy(buffer, pattern(8, i), 8), 8, FI_INJECT);
	OK(fi_cntr_adderr(counter, 5));
	expect_nothing(e->tx);
	OK(fi_cntr_add(counter, 1));
	expect_successes(e->tx, 1);
	expect_nothing(e->tx);
	OK(fi_cntr_add(counter, 2));
	expect_successes(e->tx, 3);
}

TEST(a_receive_triggers_its_own_echo_while_the_application_sleeps, BOTH)
{
	struct endpoint *e = join(.caps = FI_TRIGGER, .counters = true, .wait = FI_WAIT_UNSPEC);
	uint64_t round = 0;

	EACH(size, typical_sizes) {
		if (rank == SENDER) {
			meet();
			send_pattern(e, *size, 1);
			receive_pattern(e, *size, 1);
			continue;
		}
		uint8_t *buffer = blank(*size);
		post_receive(e, buffer, *size, 1, 0);
		void *context = send_when(e, e->counter[RECEIVED], ++round, buffer, *size, 0);
		meet();
		OK(fi_cntr_wait(e->counter[SENT], round, -1));
		expect_done(e->rx, buffer);
		expect_done(e->tx, context);
	}
}

TEST(more_triggers_than_the_queue_holds_all_start, RDM)
{
	struct endpoint *e = join(.caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(e);
	size_t count = 3 * e->info->tx_attr->size;
	uint8_t *buffer = pattern(8, 1);

	for (size_t i = 0; i < count; i++)
		rank == SENDER ? (void)send_when(e, counter, 1, buffer, 8, 0) : receive_pattern(e, 8, 1);
	OK(fi_cntr_add(counter, 1));
	expect_successes(e->tx, rank == SENDER ? count : 0);
}

TEST(a_trigger_that_cannot_start_ends_in_an_error, RDM, .ranks = 1)
{
	struct endpoint *e = join(.caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(e);
	void *cancelled = send_when(e, counter, 1, "x", 1, 0), *orphaned = send_when(e, counter, 2, "x", 1, 0);

	OK(fi_cancel(&e->ep->fid, cancelled));
	expect_error(e->tx, cancelled, FI_ECANCELED);
	e->peer = 99;
	void *misaddressed = send_when(e, counter, 1, "x", 1, 0);
	OK(fi_cntr_add(counter, 1));
	expect_error(e->tx, misaddressed, FI_EINVAL);
	close_now(&counter->fid);
	expect_error(e->tx, orphaned, FI_ECANCELED);

	/* Closing the endpoint drops what waits, without a word. */
	send_when(e, counter = open_counter(e), 1, "x", 1, 0);
	close_now(&e->ep->fid);
	OK(fi_cntr_add(counter, 1));
}

TEST(triggers_need_their_capability_and_a_counter, RDM, .ranks = 1)
{
	struct endpoint *plain = join(), *e = join(.caps = FI_TRIGGER);
	struct fi_triggered_context context = {FI_TRIGGER_THRESHOLD, {.threshold = {open_counter(plain), 1}}};
	struct fi_msg message = {.context = &context};

	CHECK(!(plain->info->caps & FI_TRIGGER));
	EQUAL(fi_sendmsg(plain->ep, &message, FI_TRIGGER), -FI_EBADFLAGS);
	EQUAL(fi_sendmsg(e->ep, &message, FI_TRIGGER), -FI_EDOMAIN);
	context.trigger.threshold.cntr = NULL;
	EQUAL(fi_recvmsg(e->ep, &message, FI_TRIGGER), -FI_EINVAL);
	message.context = NULL;
	EQUAL(fi_sendmsg(e->ep, &message, FI_TRIGGER), -FI_EINVAL);
}

TEST(deferred_messages_reach_the_endpoint_s_queue_only_on_request, BOTH)
{
	struct endpoint *e = join(.caps = FI_TRIGGER, .counters = true);
	struct fid_cntr *done = open_counter(e), *own_counter = e->counter[rank == SENDER ? SENT : RECEIVED];
	struct fid_cq *cq = rank == SENDER ? e->tx : e->rx;
	struct fi_deferred_work work[2];
	struct fi_op_tagged op[2];
	struct iovec iov[2];

	/* The end of the first starts the second. */
	for (int i = 2; i--;) {
		iov[i] = (struct iovec){rank == SENDER ? pattern(MIB, i) : blank(MIB), MIB};
		op[i] = (struct fi_op_tagged){e->ep, {&iov[i], NULL, 1, e->peer, 1, 0, &work[i].context},
					      i ? FI_COMPLETION : 0};
		work[i] = (struct fi_deferred_work){{{0}}, i, done, done,
						    rank == SENDER ? FI_OP_TSEND : FI_OP_TRECV, {.tagged = &op[i]}};
		OK(queue(e, &work[i]));
	}
	expect_count(done, 2, 0);
	expect_count(own_counter, 1, 0);
	expect_done(cq, &work[1].context);
	for (int i = 0; i < 2; i++)
		expect_pattern(iov[i].iov_base, MIB, i);
}

TEST(deferred_one_sided_work_runs_as_a_chain, BOTH)
{
	struct endpoint *e = join(.caps = FI_TRIGGER | FI_RMA | FI_ATOMIC);
	struct region region = expose(e, calloc(1, 8), 8);
	struct fid_cntr *done = open_counter(e);
	uint64_t five = 5, ten = 10, swapped = 0, fetched = 0, read = 0;
	struct fi_ioc iocs[] = {{&five, 1}, {&ten, 1}, {&swapped, 1}, {&fetched, 1}};
	struct iovec iovs[] = {{&five, 8}, {&read, 8}};
	struct fi_rma_iov bytes = {region.address, 8, region.key};
	struct fi_rma_ioc word = {region.address, 1, region.key};
	struct fi_msg_atomic sum = {&iocs[0], NULL, 1, e->peer, &word, 1, FI_UINT64, FI_SUM}, swap = sum;
	swap.op = FI_CSWAP;
	struct fi_deferred_work chain[] = {
		{.op_type = FI_OP_WRITE, .op.rma = &(struct fi_op_rma){e->ep, {&iovs[0], NULL, 1, e->peer, &bytes, 1}}},
		{.op_type = FI_OP_ATOMIC, .op.atomic = &(struct fi_op_atomic){e->ep, sum}},
		{.op_type = FI_OP_COMPARE_ATOMIC,
		 .op.compare_atomic = &(struct fi_op_compare_atomic){e->ep, swap, {&iocs[2], NULL, 1}, {&iocs[1], NULL, 1}}},
		{.op_type = FI_OP_FETCH_ATOMIC,
		 .op.fetch_atomic = &(struct fi_op_fetch_atomic){e->ep, sum, {&iocs[3], NULL, 1}}},
		{.op_type = FI_OP_READ, .op.rma = &(struct fi_op_rma){e->ep, {&iovs[1], NULL, 1, e->peer, &bytes, 1}}},
	};

	if (rank == TARGET)
		return;
	for (size_t i = COUNT(chain); i--;) {
		chain[i].threshold = i;
		chain[i].triggering_cntr = chain[i].completion_cntr = done;
		OK(queue(e, &chain[i]));
	}
	OK(fi_cntr_wait(done, COUNT(chain), -1));
	CHECK(swapped == 10 && fetched == 5 && read == 10);

	/* A failure is counted and reported. */
	bytes.key++;
	OK(queue(e, &chain[0]));
	expect_count(done, COUNT(chain), 1);
	expect_failure(e->tx, NULL);
}

TEST(deferred_counter_work_counts_errors_and_can_be_withdrawn, RDM, .ranks = 1)
{
	struct endpoint *e = join(.caps = FI_TRIGGER);
	struct fid_cntr *first = open_counter(e), *second = open_counter(e), *sum = open_counter(e);
	struct fi_deferred_work work[5];
	struct fi_op_cntr op[5];
	struct fid *domain = &e->domain->fid;

	for (int i = 0; i < 5; i++) {
		op[i] = (struct fi_op_cntr){sum, 1 << i};
		work[i] = (struct fi_deferred_work){{{0}}, i == 4 ? 3 : 2, i == 3 ? second : first, NULL,
						    i ? FI_OP_CNTR_ADD : FI_OP_CNTR_SET, {.cntr = &op[i]}};
		OK(queue(e, &work[i]));
	}
	OK(fi_control(domain, FI_CANCEL_WORK, &work[1]));
	OK(fi_control(domain, FI_FLUSH_WORK, &work[3]));
	OK(fi_cntr_set(sum, 100));
	OK(fi_cntr_add(second, 2));
	OK(fi_cntr_add(first, 1));
	expect_count(sum, 100, 0);
	OK(fi_cntr_adderr(first, 1));
	expect_count(sum, 1 + 4, 0);
	EQUAL(fi_control(domain, FI_CANCEL_WORK, &work[0]), -FI_ENOENT);
	OK(fi_control(domain, FI_FLUSH_WORK, NULL));
	OK(fi_cntr_add(first, 1));
	expect_count(sum, 1 + 4, 0);

	work[0].completion_cntr = second;
	EQUAL(queue(e, &work[0]), -FI_EINVAL);
}
