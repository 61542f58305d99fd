/* Bad arguments and calls at the wrong time are refused, with no side effect. */
#include "harness/harness.h"

#define NO_SUCH_PEER 12345

/* Nothing was counted, and the next message is the first to arrive. */
static void expect_no_side_effect(struct endpoint *e)
{
	uint8_t *buffer = blank(8);

	expect_nothing(e->tx);
	for (int i = 0; i < COUNTERS && e->counter[i]; i++)
		expect_count(e->counter[i], 0, 0);
	meet();
	if (rank == SENDER)
		return send_pattern(e, 8, 9);
	POST(fi_trecv(e->ep, buffer, 8, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, buffer));
	EQUAL(expect_done(e->rx, buffer).tag, 9);
}

TEST(an_inject_past_the_limit_is_refused, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA, .counters = true);
	size_t len = e->info->tx_attr->inject_size + 1;
	struct region region = expose(e, blank(len), len);
	struct iovec iov = {pattern(len, 1), len};
	struct fi_msg_tagged message = {&iov, NULL, 1, e->peer, .tag = 1};

	if (rank == SENDER) {
		REFUSED(fi_inject(e->ep, iov.iov_base, len, e->peer));
		REFUSED(fi_tinject(e->ep, iov.iov_base, len, e->peer, 1));
		REFUSED(fi_tsendmsg(e->ep, &message, FI_INJECT));
		REFUSED(fi_inject_write(e->ep, iov.iov_base, len, e->peer, region.address,
					region.key));
	}
	expect_no_side_effect(e);
	if (rank == TARGET)
		expect_blank(region.bytes, len);
}

TEST(a_vector_past_the_limit_is_refused, BOTH)
{
	struct endpoint *e = join(.counters = true);
	struct vector out = scatter(blank(999), 999, e->info->tx_attr->iov_limit + 1);
	struct vector in = scatter(blank(999), 999, e->info->rx_attr->iov_limit + 1);

	EQUAL(fi_sendv(e->ep, out.iov, NULL, out.count, e->peer, NULL), -FI_EINVAL);
	EQUAL(fi_tsendv(e->ep, out.iov, NULL, out.count, e->peer, 1, NULL), -FI_EINVAL);
	EQUAL(fi_recvv(e->ep, in.iov, NULL, in.count, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	EQUAL(fi_trecvv(e->ep, in.iov, NULL, in.count, FI_ADDR_UNSPEC, 9, 0, NULL), -FI_EINVAL);
	expect_no_side_effect(e);
}

TEST(lengths_that_overflow_are_refused, BOTH)
{
	struct endpoint *e = join(.counters = true);
	struct iovec iov[] = {{blank(8), SIZE_MAX}, {blank(8), 2}};

	REFUSED(fi_tsendv(e->ep, iov, NULL, COUNT(iov), e->peer, 1, NULL));
	expect_no_side_effect(e);
}

TEST(an_address_that_was_never_inserted_is_refused, RDM)
{
	struct endpoint *e = join(.caps = FI_RMA, .counters = true);
	struct name name = {.len = sizeof(name.bytes)};

	REFUSED(fi_tsend(e->ep, "x", 1, NULL, NO_SUCH_PEER, 1, NULL));
	REFUSED(fi_tinject(e->ep, "x", 1, FI_ADDR_UNSPEC, 1));
	REFUSED(fi_write(e->ep, "x", 1, NULL, NO_SUCH_PEER, 0, 0, NULL));
	REFUSED(fi_av_lookup(e->av, NO_SUCH_PEER, name.bytes, &name.len));
	expect_no_side_effect(e);
}

TEST(a_claim_of_nothing_is_refused, BOTH)
{
	struct endpoint *e = join();
	struct fi_context unused = {0};
	struct fi_msg_tagged claim = {.addr = FI_ADDR_UNSPEC, .tag = 9, .context = &unused};

	/* The manual does not say whether the call or its entry carries the error. */
	if (!RETRY(fi_trecvmsg(e->ep, &claim, FI_CLAIM)))
		expect_failure(e->rx, &unused);
	expect_no_side_effect(e);
}

TEST(an_endpoint_works_only_once_it_is_bound_and_enabled, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain();

	OK(fi_endpoint(e->domain, e->info, &e->ep, NULL));
	own(&e->ep->fid);
	OK(fi_ep_bind(e->ep, &e->av->fid, 0));
	EQUAL(fi_enable(e->ep), -FI_ENOCQ);
	OK(fi_ep_bind(e->ep, &e->tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(e->ep, &e->rx->fid, FI_RECV));
	REFUSED(fi_ep_bind(e->ep, &e->rx->fid, FI_TRANSMIT));
	EQUAL(fi_tsend(e->ep, "x", 1, NULL, 0, 1, NULL), -FI_EOPBADSTATE);
	OK(fi_enable(e->ep));

	e->peer = insert(e, name_of(&e->ep->fid));
	POST(fi_tinject(e->ep, pattern(8, 1), 8, e->peer, 1));
	receive_pattern(e, 8, 1);
}

TEST(an_endpoint_without_an_address_vector_cannot_be_enabled, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain();

	OK(fi_endpoint(e->domain, e->info, &e->ep, NULL));
	own(&e->ep->fid);
	OK(fi_ep_bind(e->ep, &e->tx->fid, FI_TRANSMIT | FI_RECV));
	REFUSED(fi_enable(e->ep));
}

TEST(an_object_in_use_refuses_to_close, BOTH)
{
	struct endpoint *e = join(.counters = true);

	EQUAL(fi_close(&e->tx->fid), -FI_EBUSY);
	EQUAL(fi_close(&e->counter[SENT]->fid), -FI_EBUSY);
	EQUAL(fi_close(e->av ? &e->av->fid : &e->eq->fid), -FI_EBUSY);
	EQUAL(fi_close(&e->domain->fid), -FI_EBUSY);
	EQUAL(fi_close(&e->fabric->fid), -FI_EBUSY);
	expect_no_side_effect(e);
}

TEST(unknown_attributes_and_options_are_refused, RDM, .ranks = 1)
{
	struct endpoint *e = open_endpoint();
	size_t value = 0, len = sizeof(value);
	struct fid_cq *cq;
	struct fid_av *av;

	REFUSED(fi_cq_open(e->domain, &(struct fi_cq_attr){.format = 99}, &cq, NULL));
	REFUSED(fi_cq_open(e->domain, &(struct fi_cq_attr){.wait_obj = 99}, &cq, NULL));
	REFUSED(fi_av_open(e->domain, &(struct fi_av_attr){.type = 99}, &av, NULL));
	EQUAL(fi_getopt(&e->ep->fid, FI_OPT_ENDPOINT, 9999, &value, &len), -FI_ENOPROTOOPT);
	EQUAL(fi_setopt(&e->ep->fid, FI_OPT_ENDPOINT, 9999, &value, len), -FI_ENOPROTOOPT);
}
