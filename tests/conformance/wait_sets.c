/* The wait sets and poll sets of libfabric 1.x. */
#include "harness/harness.h"

#include <unistd.h>

TEST(a_wait_set_wakes_for_each_of_its_members, RDM)
{
	struct endpoint *e = open_domain();
	struct fid_wait *set;
	struct fid_cntr *counter;

	OK(fi_wait_open(e->fabric, &(struct fi_wait_attr){.wait_obj = FI_WAIT_UNSPEC}, &set));
	own(&set->fid);
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_SET, .wait_set = set};
	OK(fi_cq_open(e->domain, &cq, &e->rx, NULL));
	own(&e->rx->fid);
	OK(fi_cntr_open(e->domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_SET, .wait_set = set},
			&counter, NULL));
	own(&counter->fid);
	enable_endpoint(e, e->info);
	e->peer = insert(e, shared_name(e, RECEIVER));

	EQUAL(fi_close(&set->fid), -FI_EBUSY);
	OK(fi_cntr_add(counter, 1));
	OK(fi_wait(set, -1));
	EACH(size, typical_sizes) {
		uint8_t *buffer = blank(*size);
		struct fi_cq_tagged_entry entry;
		if (rank == RECEIVER)
			post_receive(e, buffer, *size, 1, 0);
		meet();
		if (rank == SENDER) {
			usleep(2000);
			send_pattern(e, *size, 1);
			continue;
		}
		do
			OK(fi_wait(set, -1));
		while (fi_cq_read(e->rx, &entry, 1) == -FI_EAGAIN);
		expect_pattern(buffer, *size, 1);
	}
	meet();
	/* It may wake once more for no reason, but not for ever. */
	while (!fi_wait(set, 10))
		;
	EQUAL(fi_wait(set, 0), -FI_ETIMEDOUT);
}

TEST(a_poll_set_names_the_members_that_have_news, BOTH)
{
	struct endpoint *e = join(.counters = true);
	struct fid *members[] = {&e->tx->fid, &e->rx->fid, &e->counter[RECEIVED]->fid};
	uint8_t *buffer = blank(8);
	struct fid_poll *set;
	void *ready[COUNT(members)];
	int count;

	OK(fi_poll_open(e->domain, &(struct fi_poll_attr){0}, &set));
	EACH(member, members) {
		(*member)->context = *member;
		OK(fi_poll_add(set, *member, 0));
	}
	EQUAL(fi_poll(set, ready, COUNT(ready)), 0);
	meet();
	if (rank == SENDER) {
		send_pattern(e, 8, 1);
	} else {
		post_receive(e, buffer, 8, 1, 0);
		/* Polling the set alone must drive progress. */
		while (!(count = fi_poll(set, ready, COUNT(ready))))
			;
		CHECK(count > 0 && ready[0] != &e->tx->fid);
		/* A counter is named once for each change, and a queue until it is read. */
		EQUAL(fi_poll(set, ready, COUNT(ready)), 1);
		CHECK(ready[0] == &e->rx->fid);
		expect_done(e->rx, buffer);
	}
	EQUAL(fi_poll(set, ready, COUNT(ready)), 0);
	EACH(member, members)
		OK(fi_poll_del(set, *member, 0));
	OK(fi_cntr_add(e->counter[RECEIVED], 1));
	EQUAL(fi_poll(set, ready, COUNT(ready)), 0);
	OK(fi_close(&set->fid));
}
