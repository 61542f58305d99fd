/* Scalable endpoints, shared contexts and aliases. */
#include "harness/harness.h"

enum { CONTEXTS = 3, CONTEXT_BITS = 2 };

/* A pair of a scalable endpoint's contexts, each in the shape that the harness posts to. */
struct pair {
	struct endpoint tx, rx;
};

static struct fid_cq *open_queue(struct endpoint *e)
{
	struct fid_cq *cq;

	OK(fi_cq_open(e->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &cq, NULL));
	own(&cq->fid);
	return cq;
}

static struct endpoint *join_scalable(void)
{
	struct endpoint *e = open_domain(.caps = FI_NAMED_RX_CTX | FI_RMA);

	CHECK(e->info->domain_attr->max_ep_rx_ctx >= CONTEXTS);
	e->info->ep_attr->tx_ctx_cnt = e->info->ep_attr->rx_ctx_cnt = CONTEXTS;
	OK(fi_av_open(e->domain, &(struct fi_av_attr){.rx_ctx_bits = CONTEXT_BITS}, &e->av, NULL));
	own(&e->av->fid);
	OK(fi_scalable_ep(e->domain, e->info, &e->ep, NULL));
	own(&e->ep->fid);
	OK(fi_scalable_ep_bind(e->ep, &e->av->fid, 0));
	OK(fi_enable(e->ep));
	for (int owner = 0; owner < ranks; owner++)
		e->address[owner] = insert(e, shared_name(e, owner));
	e->peer = e->address[!rank];
	return e;
}

/* Opens the contexts at `index`, of which the first sends to the peer's at the same index. */
static struct pair open_pair(struct endpoint *e, int index)
{
	struct pair pair = {*e, *e};

	pair.tx.tx = open_queue(e);
	pair.rx.rx = open_queue(e);
	pair.tx.peer = fi_rx_addr(e->peer, index, CONTEXT_BITS);
	OK(fi_tx_context(e->ep, index, NULL, &pair.tx.ep, NULL));
	own(&pair.tx.ep->fid);
	OK(fi_rx_context(e->ep, index, NULL, &pair.rx.ep, NULL));
	own(&pair.rx.ep->fid);
	OK(fi_ep_bind(pair.tx.ep, &pair.tx.tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(pair.rx.ep, &pair.rx.rx->fid, FI_RECV));
	OK(fi_enable(pair.tx.ep));
	OK(fi_enable(pair.rx.ep));
	return pair;
}

static void pass_between(struct pair *pair, size_t len, uint64_t tag)
{
	pass_pattern(rank == SENDER ? &pair->tx : &pair->rx, len, tag);
}

TEST(each_receive_context_gets_only_what_names_it, RDM)
{
	struct endpoint *e = join_scalable();
	struct pair pairs[CONTEXTS];
	uint8_t *buffers[CONTEXTS];

	for (int i = 0; i < CONTEXTS; i++)
		pairs[i] = open_pair(e, i);
	EACH(size, typical_sizes) {
		for (int i = 0; i < CONTEXTS; i++) {
			buffers[i] = rank == SENDER ? pattern(*size, i) : blank(*size);
			if (rank == SENDER)
				post_send(&pairs[i].tx, buffers[i], *size, 1, 0);
		}
		for (int i = CONTEXTS; i--;) {
			if (rank == RECEIVER)
				post_receive(&pairs[i].rx, buffers[i], *size, 1, 0);
			expect_done(rank == SENDER ? pairs[i].tx.tx : pairs[i].rx.rx, buffers[i]);
			expect_pattern(buffers[i], *size, i);
		}
	}
}

TEST(a_context_that_is_not_there_is_refused, RDM)
{
	struct endpoint *e = join_scalable();
	struct pair pair = open_pair(e, 0);
	uint8_t *buffer = pattern(8, 1);
	struct fid_ep *other;

	REFUSED(fi_tx_context(e->ep, CONTEXTS, NULL, &other, NULL));
	REFUSED(fi_rx_context(e->ep, 0, NULL, &other, NULL));
	EQUAL(fi_close(&e->ep->fid), -FI_EBUSY);
	pair.tx.peer = fi_rx_addr(e->peer, CONTEXTS, CONTEXT_BITS);
	post_send(&pair.tx, buffer, 8, 1, FI_DELIVERY_COMPLETE);
	expect_failure(pair.tx.tx, buffer);
}

TEST(a_closed_transmit_context_leaves_its_buffers_alone, RDM)
{
	enum { LEN = 8 * MIB };
	struct endpoint *e = join_scalable();
	struct pair closing = open_pair(e, 0), staying = open_pair(e, 1);
	struct region region = expose(e, pattern(LEN, 9), LEN);
	uint8_t *offered = pattern(LEN, 1), *queued = pattern(LEN, 2), *reads[] = {blank(LEN), blank(8)};

	pass_between(&staying, 8, 1);
	meet();
	if (rank == SENDER) {
		post_send(&closing.tx, offered, LEN, 1, 0);
		post_read(&closing.tx, reads[0], LEN, region, 0);
		post_send(&closing.tx, queued, LEN, 2, FI_FENCE);
		post_read(&closing.tx, reads[1], 8, region, 0);
		close_now(&closing.tx.ep->fid);
		close_now(&closing.rx.ep->fid);
		memset(offered, 0, LEN);
		memset(queued, 0, LEN);
		memset(reads[0], BLANK, LEN);
		closing = open_pair(e, 0);
	}
	meet();
	if (rank == RECEIVER) {
		receive_pattern(&closing.rx, LEN, 1);
		receive_pattern(&closing.rx, LEN, 2);
	}
	meet();
	/* The context that took its place hears nothing of the earlier operations. */
	pass_between(&closing, LEN, 3);
	expect_blank(reads[0], LEN);
	expect_blank(reads[1], 8);
}

TEST(a_closed_receive_context_leaves_its_buffers_alone, RDM)
{
	enum { LEN = 32 * MIB };
	struct endpoint *e = join_scalable();
	struct pair closing = open_pair(e, 0), staying = open_pair(e, 1);
	uint8_t *matched = rank == SENDER ? pattern(LEN, 1) : blank(LEN), *unmatched = blank(8);

	if (rank == SENDER)
		post_send(&closing.tx, matched, LEN, 1, 0);
	pass_between(&staying, 8, 1);
	if (rank == RECEIVER) {
		post_receive(&closing.rx, unmatched, 8, 2, 0);
		post_receive(&closing.rx, matched, LEN, 1, 0);
		close_now(&closing.rx.ep->fid);
		memset(matched, BLANK, LEN);
		/* It may have completed before the close. */
		fi_cq_read(closing.rx.rx, &(struct fi_cq_tagged_entry){0}, 1);
	} else {
		CHECK(next_entry(closing.tx.tx).op_context == matched);
	}
	meet();
	if (rank == SENDER)
		send_pattern(&closing.tx, 8, 2);
	pass_between(&staying, MIB, 1);
	if (rank == RECEIVER) {
		expect_blank(matched, LEN);
		expect_blank(unmatched, 8);
	}
}

TEST(endpoints_take_receives_from_a_shared_context_in_order, RDM)
{
	struct endpoint *e = open_domain(), members[2], shared = *e;
	struct fid_stx *stx;

	e->info->ep_attr->tx_ctx_cnt = e->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	OK(fi_stx_context(e->domain, e->info->tx_attr, &stx, NULL));
	own(&stx->fid);
	OK(fi_srx_context(e->domain, e->info->rx_attr, &shared.ep, NULL));
	own(&shared.ep->fid);
	EACH(member, members) {
		*member = *e;
		member->rx = open_queue(e);
		OK(fi_endpoint(e->domain, e->info, &member->ep, NULL));
		own(&member->ep->fid);
		OK(fi_ep_bind(member->ep, &stx->fid, 0));
		OK(fi_ep_bind(member->ep, &shared.ep->fid, 0));
		OK(fi_ep_bind(member->ep, &e->av->fid, 0));
		OK(fi_ep_bind(member->ep, &e->tx->fid, FI_TRANSMIT));
		OK(fi_ep_bind(member->ep, &member->rx->fid, FI_RECV));
		OK(fi_enable(member->ep));
		member->peer = insert(e, shared_name(member, RECEIVER));
	}
	EQUAL(fi_close(&stx->fid), -FI_EBUSY);
	EQUAL(fi_close(&shared.ep->fid), -FI_EBUSY);

	EACH(size, typical_sizes) {
		uint8_t *buffers[] = {blank(*size), blank(*size)};
		for (int i = 0; i < 2 && rank == RECEIVER; i++)
			post_receive(&shared, buffers[i], *size, 7, 0);
		for (int i = 0; i < 2; i++) {
			if (rank == SENDER) {
				send_pattern(&members[!i], *size, 7);
			} else {
				expect_done(members[!i].rx, buffers[i]);
				expect_pattern(buffers[i], *size, 7);
			}
			meet();
		}
	}
}

TEST(an_alias_has_default_flags_of_its_own, BOTH)
{
	struct endpoint *e = join(.selective_tx = true);
	uint8_t *silent = pattern(8, 1), *reported = pattern(8, 2);
	struct fid_ep *alias = NULL;

	OK(fi_ep_alias(e->ep, &alias, FI_TRANSMIT | FI_COMPLETION));
	own(&alias->fid);
	EQUAL(fi_close(&e->ep->fid), -FI_EBUSY);
	if (rank == RECEIVER) {
		receive_pattern(e, 8, 1);
		receive_pattern(e, 8, 2);
		return;
	}
	POST(fi_tsend(e->ep, silent, 8, NULL, e->peer, 1, silent));
	POST(fi_tsend(alias, reported, 8, NULL, e->peer, 2, reported));
	expect_done(e->tx, reported);
}
