/* Regions that are allocated, granted and mapped through fi_ext_weft.h. */
#include "../../include/rdma/fi_ext_weft.h"
#include "harness/harness.h"

#include <signal.h>

#define ROOM (2 * MIB)
#define CAPS (FI_RMA | FI_ATOMIC)
#define BY_SHM (allows_shm() ? RDM : 0)
#define BY_NETWORK (allows_shm() ? 0 : RDM)

enum { OTHER = 2 };

static bool allows_shm(void)
{
	return strstr(getenv("FI_WEFT_TRANSPORTS") ?: "shm", "shm");
}

static struct fi_weft_map_ops *ops(struct endpoint *e)
{
	void *table;

	OK(fi_open_ops(&e->domain->fid, FI_WEFT_MAP_OPS, 0, &table, NULL));
	return table;
}

static struct region allocate(struct endpoint *e, const char *name, uint64_t access, uint64_t key)
{
	struct fi_weft_region made;
	struct fid_mr *mr;

	OK(ops(e)->allocate(e->domain, name, ROOM, access, key, &made, &mr));
	own(&mr->fid);
	EQUAL(fi_mr_key(mr), made.key);
	return (struct region){made.addr, made.key, made.start, mr};
}

static struct region map(struct endpoint *e, const char *name, struct fid **mapping)
{
	struct fi_weft_region found;

	OK(ops(e)->map(e->ep, e->address[TARGET], name, &found, mapping));
	own(*mapping);
	EQUAL(found.len, ROOM);
	return (struct region){found.addr, found.key, found.start};
}

static int try_map(struct endpoint *e, const char *name)
{
	return ops(e)->map(e->ep, e->address[TARGET], name, &(struct fi_weft_region){0},
			   &(struct fid *){0});
}

/* The TARGET allocates a region and grants it to the INITIATOR, which maps it. */
static struct region mapped(struct endpoint *e, uint64_t access)
{
	struct region region = {0};

	if (rank == TARGET) {
		region = allocate(e, "region", access, 7);
		OK(ops(e)->grant(e->ep, e->address[INITIATOR], region.mr));
	}
	share(TARGET, &region, offsetof(struct region, bytes));
	if (rank == INITIATOR)
		region = map(e, "region", &(struct fid *){0});
	meet();
	return region;
}

/* An entry that is there at once cannot have waited for the peer. */
static void expect_at_once(struct endpoint *e, void *context)
{
	struct fi_cq_tagged_entry entry;

	EQUAL(fi_cq_read(e->tx, &entry, 1), 1);
	CHECK(entry.op_context == context);
}

static uint64_t fetch_add(struct endpoint *e, struct region region, size_t offset)
{
	uint64_t one = 1, before;

	POST(fi_fetch_atomic(e->ep, &one, 1, NULL, &before, NULL, e->peer, region.address + offset,
			     region.key, FI_UINT64, FI_SUM, &before));
	expect_done(e->tx, &before);
	return before;
}

TEST(a_domain_lists_its_regions_by_name, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain(.caps = CAPS);
	struct region b = allocate(e, "b", REMOTE_ACCESS, 1), a = allocate(e, "a", FI_REMOTE_READ, 2);
	struct fi_weft_region listed[3] = {0};
	size_t count = 1;

	EQUAL(ops(e)->list(e->domain, listed, &count), -FI_ETOOSMALL);
	CHECK(count == 2 && !listed[1].len);
	OK(ops(e)->list(e->domain, listed, &count));
	CHECK(!strcmp(listed[0].name, "a") && listed[0].start == a.bytes);
	CHECK(listed[0].access == FI_REMOTE_READ && listed[1].access == REMOTE_ACCESS);
	CHECK(listed[1].key == b.key && listed[1].len == ROOM && !((uintptr_t)b.bytes % 4096));

	close_now(&a.mr->fid);
	OK(ops(e)->list(e->domain, listed, &count));
	CHECK(count == 1 && !strcmp(listed[0].name, "b"));
	allocate(e, "a", REMOTE_ACCESS, 2);
}

TEST(wrong_allocations_are_refused_and_leave_nothing, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain(.caps = CAPS);
	char too_long[FI_WEFT_NAME_MAX + 1] = {0};
	const struct {
		const char *name;
		size_t len;
		uint64_t access, key;
		int error;
	} wrong[] = {
		{"taken", 1, REMOTE_ACCESS, 2, FI_EADDRINUSE},
		{"new", 1, REMOTE_ACCESS, 1, FI_ENOKEY},
		{"new", 0, REMOTE_ACCESS, 2, FI_EINVAL},
		{"new", SIZE_MAX, REMOTE_ACCESS, 2, FI_ENOMEM},
		{"new", SIZE_MAX / 4, REMOTE_ACCESS, 2, FI_ENOMEM},
		{"new", 1, FI_REMOTE_WRITE, 2, FI_EINVAL},
		{"", 1, REMOTE_ACCESS, 2, FI_EINVAL},
		{NULL, 1, REMOTE_ACCESS, 2, FI_EINVAL},
		{memset(too_long, 'x', FI_WEFT_NAME_MAX), 1, REMOTE_ACCESS, 2, FI_EINVAL},
	};
	struct fi_weft_region region;
	struct fid_mr *mr;
	size_t count = 1;

	allocate(e, "taken", REMOTE_ACCESS, 1);
	EACH(w, wrong)
		EQUAL(ops(e)->allocate(e->domain, w->name, w->len, w->access, w->key, &region, &mr),
		      -w->error);
	OK(ops(e)->list(e->domain, &region, &count));
	EQUAL(count, 1);
	allocate(e, too_long + 1, REMOTE_ACCESS, 2);
	EQUAL(fi_open_ops(&e->domain->fid, "other", 0, &(void *){0}, NULL), -FI_ENOSYS);
}

TEST(a_peer_gets_only_what_it_was_granted, BY_SHM, .ranks = 3, .no_traffic = true)
{
	struct endpoint *e = join(.caps = CAPS);
	struct fi_weft_region listed[4];
	size_t count = COUNT(listed);

	if (rank != TARGET) {
		OK(ops(e)->list_granted(e->ep, e->peer, listed, &count));
		EQUAL(count, 0);
		EQUAL(try_map(e, "mine"), -FI_ENOENT);
	}
	meet();
	if (rank == TARGET) {
		struct region mine = allocate(e, "mine", REMOTE_ACCESS, 1);
		struct region ours = allocate(e, "ours", REMOTE_ACCESS, 2);
		struct vector memory = {{{blank(8), 8}}, 1};
		struct region plain = register_memory(e, memory, (struct region_options){FI_READ});
		allocate(e, "nobody's", REMOTE_ACCESS, 3);
		for (int twice = 0; twice < 2; twice++)
			OK(ops(e)->grant(e->ep, e->address[INITIATOR], ours.mr));
		OK(ops(e)->grant(e->ep, e->address[INITIATOR], mine.mr));
		OK(ops(e)->grant(e->ep, e->address[OTHER], ours.mr));
		EQUAL(ops(e)->grant(e->ep, e->address[OTHER], plain.mr), -FI_EINVAL);
		EQUAL(ops(e)->grant(e->ep, 99, ours.mr), -FI_EINVAL);
	}
	meet_asleep();
	if (rank != TARGET) {
		count = COUNT(listed);
		OK(ops(e)->list_granted(e->ep, e->peer, listed, &count));
		EQUAL(count, rank == INITIATOR ? 2 : 1);
		CHECK(!strcmp(listed[count - 1].name, "ours") && !listed[count - 1].start);
		EQUAL(listed[count - 1].key, map(e, "ours", &(struct fid *){0}).key);
		EQUAL(try_map(e, "nobody's"), -FI_ENOENT);
	}
	if (rank == OTHER)
		EQUAL(try_map(e, "mine"), -FI_ENOENT);
	meet_asleep();
}

TEST(a_peer_on_the_network_cannot_map_but_has_rma, BY_NETWORK)
{
	struct endpoint *e = join(.caps = CAPS);
	struct region region = {0};

	if (rank == TARGET) {
		region = allocate(e, "region", REMOTE_ACCESS, 1);
		EQUAL(ops(e)->grant(e->ep, e->peer, region.mr), -FI_EOPNOTSUPP);
	}
	share(TARGET, &region, offsetof(struct region, bytes));
	if (rank == INITIATOR) {
		EQUAL(try_map(e, "region"), -FI_EOPNOTSUPP);
		write_pattern(e, ROOM, region, 1);
	}
	meet();
	if (rank == TARGET)
		expect_pattern(region.bytes, ROOM, 1);
}

static void access_a_stopped_owner(struct endpoint *e)
{
	struct region region = mapped(e, REMOTE_ACCESS);
	uint64_t *words = (uint64_t *)region.bytes, expected = 41, new = 5, old, writes = 0;

	if (rank == INITIATOR) {
		signal_rank(TARGET, SIGSTOP);
		for (size_t len = 0; len < ROOM; len = next_size(len), writes++) {
			write_pattern(e, len, region, len);
			expect_pattern(region.bytes, len, len);
			EQUAL(region.bytes[len], 0);
			read_pattern(e, len, region, len);
		}
		expect_count(e->counter[WRITTEN], writes, 0);
		expect_count(e->counter[READ], writes, 0);

		struct vector pieces = scatter(pattern(100, 3), 100, 3);
		struct fi_rma_iov halves[] = {{region.address + 64, 40, region.key},
					      {region.address + 104, 60, region.key}};
		POST(fi_writemsg(e->ep, &(struct fi_msg_rma){pieces.iov, NULL, 3, e->peer, halves, 2},
				 0));
		expect_done(e->tx, NULL);

		POST(fi_inject_write(e->ep, &(uint64_t){40}, 8, e->peer, region.address, region.key));
		EQUAL(fetch_add(e, region, 0), 40);
		POST(fi_compare_atomic(e->ep, &new, 1, NULL, &expected, NULL, &old, NULL, e->peer,
				       region.address, region.key, FI_UINT64, FI_CSWAP, &old));
		expect_done(e->tx, &old);
		EQUAL(old, 41);
		words[1] = 6;
		signal_rank(TARGET, SIGCONT);
	}
	meet();
	CHECK(words[0] == 5 && words[1] == 6);
	expect_pattern(region.bytes + 64, 100, 3);
}

TEST(a_stopped_owner_is_read_written_and_updated, BY_SHM)
{
	access_a_stopped_owner(join(.caps = CAPS, .counters = true));
}

TEST(so_is_one_with_a_sockaddr_and_virtual_addresses, BY_SHM)
{
	access_a_stopped_owner(join(.caps = CAPS, .counters = true, .sockaddr_name = true,
				    .auth_key = "key", .mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY));
}

TEST(nothing_overtakes_what_went_through_the_protocol, BY_SHM)
{
	struct endpoint *e = join(.caps = CAPS);
	struct region region = mapped(e, REMOTE_ACCESS);
	uint8_t *first = pattern(8, 1), *second = pattern(8, 2), *message = pattern(8, 9);

	if (rank == INITIATOR) {
		/* Remote CQ data must travel. */
		signal_rank(TARGET, SIGSTOP);
		post_write(e, first, 8, region, FI_REMOTE_CQ_DATA);
		post_write(e, second, 8, region, 0);
		signal_rank(TARGET, SIGCONT);
		expect_successes(e->tx, 2);
		expect_pattern(region.bytes, 8, 2);

		/* A message that waits for its receive holds up only a fence, and what follows that. */
		post_write(e, second, 8, region, 0);
		expect_at_once(e, second);
		post_send(e, message, 8, 9, FI_MATCH_COMPLETE);
		post_write(e, second, 8, region, 0);
		expect_at_once(e, second);
		post_write(e, first, 8, region, FI_FENCE);
		post_write(e, message, 8, region, 0);
		expect_nothing(e->tx);
		expect_pattern(region.bytes, 8, 2);
	}
	meet();
	if (rank == INITIATOR) {
		expect_successes(e->tx, 3);
		expect_pattern(region.bytes, 8, 9);
	} else {
		EQUAL(expect_done(e->rx, NULL).data, 8);
		receive_pattern(e, 8, 9);
	}
}

TEST(accesses_are_checked_for_range_and_permission, BY_SHM)
{
	struct endpoint *e = join(.caps = CAPS);
	struct region region = mapped(e, FI_REMOTE_READ), at_end = region;
	uint8_t *buffer = blank(16);

	if (rank == TARGET)
		return;
	at_end.address += ROOM - 8;
	post_read(e, buffer, 9, at_end, 0);
	expect_error(e->tx, buffer, FI_EACCES);
	expect_blank(buffer, 9);
	post_write(e, buffer, 8, region, 0);
	expect_error(e->tx, buffer, FI_EACCES);
	POST(fi_atomic(e->ep, buffer, 1, NULL, e->peer, region.address, region.key, FI_UINT8, FI_SUM,
		       buffer));
	expect_error(e->tx, buffer, FI_EACCES);
	EQUAL(region.bytes[0], 0);

	post_read(e, buffer, 8, at_end, 0);
	expect_at_once(e, buffer);
	for (int type = FI_INT8; type <= FI_DOUBLE_COMPLEX; type++) {
		POST(fi_fetch_atomic(e->ep, NULL, 1, NULL, memset(buffer, 1, 1), NULL, e->peer,
				     region.address, region.key, type, FI_ATOMIC_READ, buffer));
		expect_done(e->tx, buffer);
		EQUAL(buffer[0], 0);
	}
}

TEST(a_counter_on_the_region_sees_every_write, BY_SHM)
{
	struct endpoint *e = join(.caps = CAPS | FI_RMA_EVENT);
	struct fid_cntr *counter;

	OK(fi_cntr_open(e->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	own(&counter->fid);
	struct region region = mapped(e, REMOTE_ACCESS);
	if (rank == TARGET)
		OK(fi_mr_bind(region.mr, &counter->fid, FI_REMOTE_WRITE));
	meet();
	for (int i = 0; rank == INITIATOR && i < 3; i++)
		write_pattern(e, 8, region, i);
	meet();
	expect_count(counter, rank == TARGET ? 3 : 0, 0);
}

TEST(a_counter_on_the_endpoint_sees_every_access, BY_SHM)
{
	struct endpoint *e = join(.caps = CAPS | FI_RMA_EVENT, .counters = true);
	struct region region = mapped(e, REMOTE_ACCESS);

	if (rank == INITIATOR) {
		write_pattern(e, 8, region, 1);
		read_pattern(e, 8, region, 1);
	}
	meet();
	expect_count(e->counter[WRITTEN_BY_PEER], rank == TARGET, 0);
	expect_count(e->counter[READ_BY_PEER], rank == TARGET, 0);
}

/* One rank has a mapping, one goes through the protocol, and the owner uses the CPU. */
TEST(updates_by_every_way_are_atomic_together, BY_SHM, .ranks = 3)
{
	enum { ROUNDS = 60, MISALIGNED = 65 };
	struct endpoint *e = join(.caps = CAPS);
	struct region region = mapped(e, REMOTE_ACCESS);
	uint64_t *sums = (uint64_t *)common_memory, misaligned;
	bool *is_over = (bool *)&sums[MAX_RANKS];

	for (int i = 0; rank == OTHER ? i < ROUNDS : !__atomic_load_n(is_over, __ATOMIC_SEQ_CST); i++) {
		if (rank == TARGET) {
			__atomic_fetch_add((uint64_t *)region.bytes, 1, __ATOMIC_SEQ_CST);
			progress();
		} else {
			fetch_add(e, region, 0);
		}
		sums[rank]++;
	}
	__atomic_store_n(is_over, true, __ATOMIC_SEQ_CST);
	for (int i = 0; rank != TARGET && i < ROUNDS; i++)
		fetch_add(e, region, MISALIGNED);
	meet();
	if (rank == TARGET) {
		EQUAL(*(uint64_t *)region.bytes, sums[0] + sums[1] + sums[2]);
		memcpy(&misaligned, region.bytes + MISALIGNED, 8);
		EQUAL(misaligned, 2 * ROUNDS);
	}
}

TEST(a_closed_region_refuses_access_and_its_pointer_stays_valid, BY_SHM)
{
	struct endpoint *e = join(.caps = CAPS);
	struct region old = mapped(e, REMOTE_ACCESS);
	uint8_t *buffer = pattern(8, 2);

	if (rank == INITIATOR)
		write_pattern(e, 8, old, 1);
	meet();
	if (rank == TARGET)
		close_now(&old.mr->fid);
	meet();
	if (rank == INITIATOR) {
		post_write(e, buffer, 8, old, 0);
		expect_error(e->tx, buffer, FI_EKEYREJECTED);
		EQUAL(try_map(e, "region"), -FI_ENOENT);
	}
	meet();

	/* The same name and key now stand for other memory. */
	struct region new = mapped(e, REMOTE_ACCESS);
	if (rank == INITIATOR) {
		post_write(e, buffer, 8, new, 0);
		expect_at_once(e, buffer);
		expect_pattern(old.bytes, 8, 1);
	}
	meet();
	expect_pattern(new.bytes, 8, 2);
}

TEST(a_region_stays_mapped_until_its_last_mapping_is_closed, BY_SHM)
{
	struct endpoint *e = join(.caps = CAPS);
	struct region region = allocate(e, "region", REMOTE_ACCESS, 1);
	struct fid *first, *second;
	uint8_t *buffer = pattern(8, 1);

	if (rank == TARGET)
		OK(ops(e)->grant(e->ep, e->peer, region.mr));
	meet();
	if (rank == TARGET)
		return;
	map(e, "region", &first);
	region = map(e, "region", &second);
	close_now(first);
	post_write(e, buffer, 8, region, 0);
	expect_at_once(e, buffer);
	expect_pattern(region.bytes, 8, 1);
	close_now(second);
	read_pattern(e, 8, region, 1);

	region = map(e, "region", &first);
	close_now(&e->ep->fid);
	expect_pattern(region.bytes, 8, 1);
}

TEST(an_endpoint_maps_its_own_region, BY_SHM, .ranks = 1)
{
	struct endpoint *e = open_endpoint(.caps = CAPS);
	struct region own = allocate(e, "region", REMOTE_ACCESS, 1);

	e->peer = e->address[TARGET] = insert(e, name_of(&e->ep->fid));
	OK(ops(e)->grant(e->ep, e->peer, own.mr));
	write_pattern(e, 100, map(e, "region", &(struct fid *){0}), 1);
	expect_pattern(own.bytes, 100, 1);
}

TEST(a_dead_owner_ends_in_errors_and_its_pointer_stays_valid, BY_SHM)
{
	struct endpoint *e = join(.caps = CAPS);
	struct region region = mapped(e, REMOTE_ACCESS);
	uint8_t *buffer = pattern(8, 1);

	if (rank == TARGET)
		return;
	write_pattern(e, 8, region, 1);
	signal_rank(TARGET, SIGKILL);
	while (!fi_write(e->ep, buffer, 8, NULL, e->peer, region.address, region.key, buffer) &&
	       !next_entry(e->tx).err)
		progress();
	CHECK(try_map(e, "region") < 0);
	expect_pattern(region.bytes, 8, 1);
}

TEST(the_death_of_a_peer_that_has_a_mapping_leaves_the_region_usable, BY_SHM, .ranks = 3)
{
	struct endpoint *e = join(.caps = CAPS);
	struct region region = mapped(e, REMOTE_ACCESS);

	if (rank == INITIATOR)
		write_pattern(e, ROOM, region, 1);
	meet();
	if (rank == OTHER)
		signal_rank(INITIATOR, SIGKILL);
	meet();
	if (rank == OTHER)
		read_pattern(e, ROOM, region, 1);
}
