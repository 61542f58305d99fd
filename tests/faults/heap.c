/* Heap that runs out. */
#include <rdma/fi_collective.h>

#include "faults.h"

#include <sys/resource.h>

#define AS_NAMED "RLIMIT_AS (ulimit -v) is"
#define DATA_NAMED "RLIMIT_DATA (ulimit -d) is"

static void set_limit(int resource, rlim_t bytes)
{
	OK(setrlimit(resource, &(struct rlimit){bytes, RLIM_INFINITY}));
}

/* Lets the process grow by `spare` bytes. */
static void confine(int resource, size_t spare)
{
	set_limit(resource, memory_in_use(resource == RLIMIT_AS ? "VmSize" : "VmData") + spare);
}

/* Sends more than the receiver has memory for. It gets them as it can, or else the last one first. */
static void flood(size_t count, size_t len, bool limit_is_lifted)
{
	struct endpoint *e = join(.selective_tx = true, .counters = true);
	uint8_t *bytes = pattern(len + count, 1), *buffer = blank(len);
	atomic_size_t *sent = (atomic_size_t *)common_memory;

	pass_pattern(e, 8, 1);
	if (rank == RECEIVER)
		confine(RLIMIT_DATA, 16 * MIB);
	meet();
	if (rank == SENDER) {
		for (; *sent < count; ++*sent)
			post_send(e, bytes + *sent, len, *sent, 0);
		return expect_count(e->counter[SENT], count + 1, 0);
	}
	PROGRESS_UNTIL(lines_logged(DATA_NAMED));
	/* The sender comes to a stop. */
	for (size_t before = 0; before != *sent; idle_for(200))
		before = *sent;
	CHECK(*sent < count);
	if (limit_is_lifted)
		set_limit(RLIMIT_DATA, RLIM_INFINITY);
	for (size_t i = 0; i < count; i++) {
		size_t tag = (i + count - limit_is_lifted) % count;
		post_receive(e, buffer, len, tag, FI_COMPLETION);
		expect_done(e->rx, buffer);
		CHECK(!memcmp(buffer, bytes + tag, len));
	}
	EQUAL(lines_logged("weft: holding messages back"), 1);
	set_limit(RLIMIT_DATA, RLIM_INFINITY);
}

TEST(a_receiver_without_memory_stops_its_sender_until_it_receives, RDM, .seconds = 60)
{
	flood(20 * 1000, 4 * KIB, false);
}

TEST(a_receiver_without_memory_stops_its_sender_until_there_is_more, RDM, .seconds = 60)
{
	flood(600 * 1000, 8, true);
}

TEST(traffic_goes_on_when_the_application_has_taken_all_the_memory, RDM, .seconds = 60)
{
	enum { ROUNDS = 8, BURST = 100, LEN = 60 * KIB, LONG = 3 * MIB };
	struct endpoint *e = join(.caps = FI_RMA);
	uint8_t *bytes = pattern(LONG, 1), *buffer = blank(LONG);
	struct region region = expose(e, buffer, LONG);
	void **hoard = NULL;

	exercise(e);
	confine(RLIMIT_DATA, 0);
	for (size_t len = MIB; len >= sizeof(hoard); len /= 2)
		for (void **more; (more = malloc(len)); hoard = more)
			*more = hoard;
	meet();
	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < BURST; i++)
			post_send(e, bytes + i, i % 2 ? LEN : 4 * KIB, 1, FI_COMPLETION);
		for (int i = 0; i < BURST; i++) {
			post_receive(e, buffer, LEN, 1, FI_COMPLETION);
			size_t len = expect_done(e->rx, buffer).len;
			CHECK(len == (i % 2 ? LEN : 4 * KIB) && !memcmp(buffer, bytes + i, len));
		}
		expect_successes(e->tx, BURST);
	}
	meet();
	if (rank == INITIATOR) {
		/* A long write is many frames with nothing coming back. */
		post_write(e, bytes, LONG, region, FI_COMPLETION);
		expect_done(e->tx, bytes);
	}
	meet();
	CHECK(rank == INITIATOR || !memcmp(buffer, bytes, LONG));
	PROGRESS_UNTIL(lines_logged(DATA_NAMED) == ranks);
	for (void **next; hoard; hoard = next)
		next = *hoard, free(hoard);
	set_limit(RLIMIT_DATA, RLIM_INFINITY);
}

TEST(a_read_fails_if_its_region_closes_and_there_is_no_memory_for_a_copy, RDM, .ranks = 3)
{
	enum { LEN = 64 * MIB };
	enum { STARTED, TARGET_STOPPED, POSTED, CLOSED };
	struct endpoint *e = join(.caps = FI_RMA);
	uint8_t *bytes = calloc(LEN, 1);
	struct region region = expose(e, bytes, LEN);
	atomic_int *stage = (atomic_int *)common_memory;

	pass_pattern(e, 8, 0);
	meet();
	if (rank == INITIATOR) {
		PROGRESS_UNTIL(*stage == TARGET_STOPPED);
		post_read(e, bytes, LEN, region, FI_COMPLETION);
		POST(fi_tinject(e->ep, pattern(8, 2), 8, e->peer, 2));
		idle_for(100);
		*stage = POSTED;
		expect_error(e->tx, bytes, FI_ECONNRESET);
	} else if (rank == TARGET) {
		/* It has the read once the message behind it has come. */
		receive_pattern(e, 8, 2);
		confine(RLIMIT_AS, 16 * MIB);
		close_now(&region.mr->fid);
		EQUAL(lines_logged(AS_NAMED), 1);
		EQUAL(send_error(e, 8, 1), FI_ENOMEM);
		set_limit(RLIMIT_AS, RLIM_INFINITY);
		*stage = CLOSED;
	} else {
		/* The two never run at once, so the read cannot finish. */
		signal_rank(TARGET, SIGSTOP);
		*stage = TARGET_STOPPED;
		PROGRESS_UNTIL(*stage == POSTED);
		signal_rank(INITIATOR, SIGSTOP);
		signal_rank(TARGET, SIGCONT);
		PROGRESS_UNTIL(*stage == CLOSED);
		signal_rank(INITIATOR, SIGCONT);
	}
}

TEST(a_reduction_without_memory_is_refused_and_works_later, RDM, .ranks = 1)
{
	enum { LEN = 32 * MIB };
	struct endpoint *e = open_domain(.caps = FI_COLLECTIVE);
	uint8_t *in = pattern(LEN, 1), *out = blank(LEN);
	struct fid_av_set *set;
	struct fid_mc *group;
	fi_addr_t all;

	OK(fi_eq_open(e->fabric, &(struct fi_eq_attr){0}, &e->eq, NULL));
	own(&e->eq->fid);
	enable_endpoint(e, e->info);
	OK(fi_ep_bind(e->ep, &e->eq->fid, 0));
	fi_addr_t self = insert(e, name_of(&e->ep->fid));
	OK(fi_av_set(e->av, &(struct fi_av_set_attr){1, self, self, 1}, &set, NULL));
	own(&set->fid);
	OK(fi_av_set_addr(set, &all));
	OK(fi_join_collective(e->ep, all, set, 0, &group, NULL));
	own(&group->fid);
	CHECK(RETRY(fi_eq_read(e->eq, &(uint32_t){0}, &(struct fi_eq_entry){0}, sizeof(struct fi_eq_entry), 0)) > 0);

	confine(RLIMIT_AS, 16 * MIB);
	EQUAL(fi_allreduce(e->ep, in, LEN, NULL, out, NULL, fi_mc_addr(group), FI_UINT8, FI_SUM, 0, e), -FI_ENOMEM);
	EQUAL(lines_logged(AS_NAMED), 1);
	set_limit(RLIMIT_AS, RLIM_INFINITY);
	OK(fi_allreduce(e->ep, in, LEN, NULL, out, NULL, fi_mc_addr(group), FI_UINT8, FI_SUM, 0, e));
	expect_done(e->tx, e);
	expect_pattern(out, LEN, 1);
}
