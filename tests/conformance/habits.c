/* What programs written against other providers count on, though the manual does not promise it. */
#include "harness/harness.h"

TEST(both_ends_hear_once_of_a_shutdown_that_both_ask_for, MSG)
{
	struct endpoint *e = join();
	struct fi_eq_cm_entry entry;
	uint32_t type;

	pass_pattern(e, 8, 1);
	meet();
	/* It is refused if the peer's came first. */
	fi_shutdown(e->ep, 0);
	expect_event(e, FI_SHUTDOWN);
	meet();
	EQUAL(fi_eq_read(e->eq, &type, &entry, sizeof(entry), 0), -FI_EAGAIN);
}

TEST(a_receive_without_a_buffer_has_no_room, BOTH)
{
	struct endpoint *e = join();

	for (size_t len = 0; len < 2; len++) {
		if (rank == SENDER) {
			POST(fi_inject(e->ep, "x", len, e->peer));
			continue;
		}
		POST(fi_recv(e->ep, NULL, KIB, NULL, FI_ADDR_UNSPEC, e));
		EQUAL(expect_error(e->rx, e, len ? FI_ETRUNC : 0).len, 0);
	}
}

TEST(an_event_can_be_read_for_its_type_alone, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain(.sockaddr_name = true);
	struct name name = name_of(&open_endpoint(.sockaddr_name = true)->ep->fid);
	uint32_t type;

	OK(fi_eq_open(e->fabric, &(struct fi_eq_attr){0}, &e->eq, NULL));
	own(&e->eq->fid);
	OK(fi_av_open(e->domain, &(struct fi_av_attr){.flags = FI_EVENT}, &e->av, NULL));
	own(&e->av->fid);
	OK(fi_av_bind(e->av, &e->eq->fid, 0));
	OK(fi_av_insert(e->av, name.bytes, 1, e->address, 0, NULL));
	OK(fi_eq_read(e->eq, &type, NULL, 0, 0));
	EQUAL(type, FI_AV_COMPLETE);
}

TEST(a_caller_that_lays_out_a_prefix_gets_an_empty_one, BOTH, .ranks = 1)
{
	struct fi_info *hints = hints_for(), *info;

	hints->mode = FI_CONTEXT | FI_MSG_PREFIX;
	CHECK(info = offer_for(hints));
	EQUAL(info->mode & info->tx_attr->mode & info->rx_attr->mode, FI_MSG_PREFIX);
	EQUAL(info->ep_attr->msg_prefix_size, 0);
}

TEST(regions_with_counters_keep_the_caller_s_keys_and_offsets, BOTH, .ranks = 1)
{
	struct fi_info *info = offer_for(hints_for(.caps = FI_RMA | FI_RMA_EVENT,
						   .mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY));

	CHECK(info);
	EQUAL(info->domain_attr->mr_mode, 0);
}

TEST(an_endpoint_that_never_receives_needs_no_receive_queue, RDM)
{
	struct endpoint *e = open_domain();

	if (rank == SENDER) {
		OK(fi_endpoint(e->domain, e->info, &e->ep, NULL));
		own(&e->ep->fid);
		OK(fi_ep_bind(e->ep, &e->av->fid, 0));
		OK(fi_ep_bind(e->ep, &e->tx->fid, FI_TRANSMIT));
		OK(fi_enable(e->ep));
	} else {
		enable_endpoint(e, e->info);
	}
	e->peer = insert(e, shared_name(e, RECEIVER));
	pass_pattern(e, 8, 1);
}

TEST(remote_writes_are_not_counted_without_the_capability, RDM)
{
	struct endpoint *e = open_domain(.caps = FI_RMA, .counters = true);

	OK(fi_cntr_open(e->domain, &(struct fi_cntr_attr){0}, &e->counter[WRITTEN_BY_PEER], NULL));
	own(&e->counter[WRITTEN_BY_PEER]->fid);
	enable_endpoint(e, e->info);
	e->peer = insert(e, shared_name(e, TARGET));
	struct region region = expose(e, blank(8), 8);
	if (rank == INITIATOR)
		write_pattern(e, 8, region, 1);
	meet();
	expect_count(e->counter[WRITTEN_BY_PEER], 0, 0);
}
