/* Address vector sets, and collectives. */
#include <rdma/fi_collective.h>
#include <signal.h>

/* Last, because its macro `insert` has the name of a member in fi_collective.h. */
#include "harness/harness.h"

enum { RANKS = 5 };

static struct endpoint *join_for_collectives(uint64_t caps)
{
	struct endpoint *e = open_domain(.caps = caps);

	OK(fi_eq_open(e->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &e->eq, NULL));
	own(&e->eq->fid);
	enable_endpoint(e, e->info);
	OK(fi_ep_bind(e->ep, &e->eq->fid, 0));
	/* Ranks know each other by different addresses. */
	struct name names[MAX_RANKS];
	for (int owner = 0; owner < ranks; owner++)
		names[owner] = shared_name(e, owner);
	for (int i = 0; i < ranks; i++)
		e->address[(rank + i) % ranks] = insert(e, names[(rank + i) % ranks]);
	return e;
}

/* The set of the ranks that `members` spells, such as "204". */
static struct fid_av_set *set_of(struct endpoint *e, const char *members)
{
	struct fi_av_set_attr empty = {0, FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL};
	struct fid_av_set *set;

	OK(fi_av_set(e->av, &empty, &set, NULL));
	own(&set->fid);
	for (; *members; members++)
		OK(fi_av_set_insert(set, e->address[*members - '0']));
	return set;
}

static struct fid_mc *start_join(struct endpoint *e, struct fid_av_set *set)
{
	struct fid_mc *group;
	fi_addr_t address;

	OK(fi_av_set_addr(set, &address));
	OK(fi_join_collective(e->ep, address, set, 0, &group, set));
	own(&group->fid);
	return group;
}

static fi_addr_t join_set(struct endpoint *e, struct fid_av_set *set)
{
	struct fid_mc *group = start_join(e, set);
	struct fi_eq_entry entry;
	uint32_t type;

	EQUAL(RETRY(fi_eq_read(e->eq, &type, &entry, sizeof(entry), 0)), sizeof(entry));
	CHECK(type == FI_JOIN_COMPLETE && entry.fid == &group->fid && entry.context == set);
	return fi_mc_addr(group);
}

/* Posts a collective whose context is `e`, and waits for it. */
#define RUN(call) (OK(call), EQUAL(expect_done(e->tx, e).flags, FI_COLLECTIVE))

/* What `owner` gives at `index`. */
static uint32_t term(int owner, size_t index)
{
	return (owner + 1) * 1000003 + index * (owner + 7);
}

static uint32_t total(size_t index)
{
	uint32_t sum = 0;

	for (int owner = 0; owner < ranks; owner++)
		sum += term(owner, index);
	return sum;
}

#define EXPECT_EACH(count, expected)                                                               \
	for (size_t i = 0; i < (count); i++)                                                       \
	EQUAL(out[i], expected)

static void run_each_kind(struct endpoint *e, fi_addr_t group, size_t n, int root)
{
	size_t all = n * ranks;
	/* Zeroed, because valgrind does not see what another process writes. */
	uint32_t *in = malloc(4 * all), *out = calloc(all, 4);
	fi_addr_t at = e->address[root];
	bool is_root = rank == root;

	for (size_t i = 0; i < all; i++)
		in[i] = term(rank, i);
	RUN(fi_broadcast(e->ep, memcpy(out, in, 4 * n), n, NULL, group, at, FI_UINT32, 0, e));
	EXPECT_EACH(n, term(root, i));
	RUN(fi_scatter(e->ep, is_root ? in : NULL, n, NULL, out, NULL, group, at, FI_UINT32, 0, e));
	EXPECT_EACH(n, term(root, rank * n + i));
	RUN(fi_gather(e->ep, in, n, NULL, is_root ? out : NULL, NULL, group, at, FI_UINT32, 0, e));
	EXPECT_EACH(is_root * all, term(i / n, i % n));
	RUN(fi_alltoall(e->ep, in, n, NULL, out, NULL, group, FI_UINT32, 0, e));
	EXPECT_EACH(all, term(i / n, rank * n + i % n));
	RUN(fi_allgather(e->ep, in, n, NULL, out, NULL, group, FI_UINT32, 0, e));
	EXPECT_EACH(all, term(i / n, i % n));
	RUN(fi_reduce(e->ep, in, n, NULL, is_root ? out : NULL, NULL, group, at, FI_UINT32, FI_SUM, 0, e));
	EXPECT_EACH(is_root * n, total(i));
	RUN(fi_reduce_scatter(e->ep, in, n, NULL, out, NULL, group, FI_UINT32, FI_SUM, 0, e));
	EXPECT_EACH(n, total(rank * n + i));
	/* In place. */
	RUN(fi_allreduce(e->ep, memcpy(out, in, 4 * n), n, NULL, out, NULL, group, FI_UINT32, FI_SUM, 0, e));
	EXPECT_EACH(n, total(i));
	free(in);
	free(out);
}

TEST(every_collective_gives_the_right_elements, RDM, .ranks = RANKS)
{
	static const size_t counts[] = {0, 1, 700, 50000};
	struct endpoint *e = join_for_collectives(FI_COLLECTIVE);
	fi_addr_t group = join_set(e, set_of(e, "01234"));
	uint8_t *wildcard = blank(8);

	/* The application's own receives take none of their messages. */
	POST(fi_trecv(e->ep, wildcard, 8, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, wildcard));
	for (size_t i = 0; i < COUNT(counts); i++)
		run_each_kind(e, group, counts[i], i);
	expect_nothing(e->rx);
}

TEST(a_group_may_have_one_member, RDM, .ranks = 1)
{
	struct endpoint *e = join_for_collectives(FI_COLLECTIVE);

	run_each_kind(e, join_set(e, set_of(e, "0")), 3, 0);
}

TEST(a_barrier_waits_for_every_member, RDM, .ranks = RANKS)
{
	struct endpoint *e = join_for_collectives(FI_COLLECTIVE);
	fi_addr_t group = join_set(e, set_of(e, "01234"));

	for (int late = 0; late < ranks; late++) {
		if (rank != late) {
			OK(fi_barrier(e->ep, group, e));
			expect_nothing(e->tx);
		}
		meet();
		if (rank == late)
			OK(fi_barrier(e->ep, group, e));
		expect_done(e->tx, e);
	}
}

TEST(collectives_under_way_at_once_do_not_mix, RDM, .ranks = 3)
{
	enum { DEPTH = 50 };
	struct endpoint *e = join_for_collectives(FI_COLLECTIVE);
	struct fid_av_set *set = set_of(e, "012");
	fi_addr_t groups[2];
	uint32_t values[2][DEPTH];

	EACH(group, groups)
		*group = join_set(e, set);
	/* Only the order within a group is the same everywhere. */
	for (int turn = 0; turn < 2 * DEPTH; turn++) {
		int which = (turn / DEPTH + rank) % 2, i = turn % DEPTH;
		values[which][i] = term(rank, which * DEPTH + i);
		OK(fi_allreduce(e->ep, &values[which][i], 1, NULL, &values[which][i], NULL, groups[which],
				FI_UINT32, FI_SUM, 0, e));
	}
	expect_successes(e->tx, 2 * DEPTH);
	for (int i = 0; i < 2 * DEPTH; i++)
		EQUAL(values[i / DEPTH][i % DEPTH], total(i));
}

TEST(set_operations_keep_the_order_that_ranks_follow, RDM, .ranks = RANKS)
{
	struct endpoint *e = join_for_collectives(FI_COLLECTIVE);
	struct fid_av_set *set = set_of(e, "314"), *universe;
	uint8_t own_rank = '0' + rank, gathered[4] = {0};
	struct fid_mc *none;

	OK(fi_av_set(e->av, &(struct fi_av_set_attr){.flags = FI_UNIVERSE}, &universe, NULL));
	own(&universe->fid);
	OK(fi_av_set_union(set, set_of(e, "1204")));
	OK(fi_av_set_intersect(set, universe));
	OK(fi_av_set_intersect(set, set_of(e, "0134")));
	OK(fi_av_set_diff(set, set_of(e, "12")));
	OK(fi_av_set_remove(set, e->address[3]));
	OK(fi_av_set_insert(set, e->address[3]));
	REFUSED(fi_av_set_insert(set, e->address[3]));
	REFUSED(fi_av_set_insert(set, 99));
	REFUSED(fi_av_set_remove(set, e->address[1]));
	join_set(e, set_of(e, "01234"));
	if (rank == 1 || rank == 2)
		return REFUSED(fi_join_collective(e->ep, FI_ADDR_NOTAVAIL, set, 0, &none, NULL));
	RUN(fi_allgather(e->ep, &own_rank, 1, NULL, gathered, NULL, join_set(e, set), FI_UINT8, 0, e));
	CHECK(!strcmp((char *)gathered, "403"));
}

TEST(a_killed_member_fails_the_collective_at_every_other, RDM, .ranks = RANKS)
{
	struct endpoint *e = join_for_collectives(FI_COLLECTIVE);
	fi_addr_t group = join_set(e, set_of(e, "01234"));
	uint32_t value = 1;

	meet();
	if (rank == 3)
		PROGRESS_UNTIL(false);
	OK(fi_allreduce(e->ep, &value, 1, NULL, &value, NULL, group, FI_UINT32, FI_SUM, 0, e));
	if (rank == 0)
		signal_rank(3, SIGKILL);
	expect_failure(e->tx, e);
}

TEST(members_that_disagree_on_the_count_fail, RDM)
{
	struct endpoint *e = join_for_collectives(FI_COLLECTIVE);
	fi_addr_t group = join_set(e, set_of(e, "01"));
	uint32_t values[2] = {0};

	for (int larger = 0; larger < 2; larger++) {
		OK(fi_allreduce(e->ep, values, 1 + (rank == larger), NULL, values, NULL, group, FI_UINT32,
				FI_SUM, 0, e));
		expect_failure(e->tx, e);
	}
}

TEST(a_group_and_its_endpoint_can_close_in_mid_join, RDM)
{
	struct endpoint *e = join_for_collectives(FI_COLLECTIVE);
	struct fid_av_set *set = set_of(e, "01");

	join_set(e, set);
	meet();
	if (rank == 0) {
		struct fid_mc *group = start_join(e, set);
		EQUAL(fi_close(&e->ep->fid), -FI_EBUSY);
		close_now(&group->fid);
	}
}

TEST(collectives_refuse_what_they_cannot_do, RDM, .ranks = 1)
{
	struct endpoint *plain = join_for_collectives(0), *e = join_for_collectives(FI_COLLECTIVE);
	struct fi_collective_attr attr = {FI_MAX, FI_DOUBLE};
	fi_addr_t group = join_set(e, set_of(e, "0"));
	struct fid_mc *none;
	double value = 0;

	CHECK(!(plain->info->caps & FI_COLLECTIVE));
	REFUSED(fi_join_collective(plain->ep, FI_ADDR_NOTAVAIL, set_of(plain, "0"), 0, &none, NULL));
	OK(fi_query_collective(e->domain, FI_ALLREDUCE, &attr, 0));
	CHECK(attr.datatype_attr.size == sizeof(double) && attr.max_members > RANKS);
	attr.op = FI_BOR;
	EQUAL(fi_query_collective(e->domain, FI_ALLREDUCE, &attr, 0), -FI_EOPNOTSUPP);
	EQUAL(fi_allreduce(e->ep, &value, 1, NULL, &value, NULL, group, FI_DOUBLE, FI_BOR, 0, e), -FI_EOPNOTSUPP);
	EQUAL(fi_barrier(e->ep, e->address[0], e), -FI_EINVAL);
	EQUAL(fi_broadcast(e->ep, &value, 1, NULL, group, 99, FI_DOUBLE, 0, e), -FI_EINVAL);
	EQUAL(fi_broadcast(e->ep, NULL, 1, NULL, group, 0, FI_DOUBLE, 0, e), -FI_EINVAL);
	EQUAL(fi_broadcast(e->ep, &value, SIZE_MAX / 2, NULL, group, 0, FI_DOUBLE, 0, e), -FI_EMSGSIZE);
	REFUSED(fi_send(e->ep, "x", 1, NULL, group, NULL));
}
