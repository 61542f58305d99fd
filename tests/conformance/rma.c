/* Reads and writes. */
#include "harness/harness.h"

#define ROOM (2 * MIB)
#define KIND_FLAGS (FI_RMA | FI_READ | FI_WRITE | REMOTE_ACCESS)

TEST(writes_and_reads_of_every_size_touch_only_their_range, BOTH)
{
	enum { OFFSET = 5, MARGIN = 64, LARGEST = 8 * MIB + 1, SIZE = OFFSET + LARGEST + MARGIN };
	struct endpoint *e = join(.caps = FI_RMA, .op_flags = FI_DELIVERY_COMPLETE);
	struct region region = expose(e, blank(SIZE), SIZE);
	uint64_t at = region.address + OFFSET;

	for (size_t len = 0; len <= LARGEST; len = next_size(len)) {
		if (rank == INITIATOR) {
			uint8_t *buffer = pattern(len, len);
			POST(fi_write(e->ep, buffer, len, NULL, e->peer, at, region.key, buffer));
			EQUAL(expect_done(e->tx, buffer).flags & KIND_FLAGS, FI_RMA | FI_WRITE);
			memset(buffer, BLANK, len);
			POST(fi_read(e->ep, buffer, len, NULL, e->peer, at, region.key, buffer));
			EQUAL(expect_done(e->tx, buffer).flags & KIND_FLAGS, FI_RMA | FI_READ);
			expect_pattern(buffer, len, len);
			release(buffer);
		}
		meet();
		if (rank == TARGET) {
			expect_blank(region.bytes, OFFSET);
			expect_pattern(region.bytes + OFFSET, len, len);
			expect_blank(region.bytes + OFFSET + len, MARGIN);
		}
		meet();
	}
}

TEST(local_vectors_are_gathered_and_scattered, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA, .op_flags = FI_DELIVERY_COMPLETE);
	struct region region = expose(e, blank(ROOM), ROOM);
	size_t most = e->info->tx_attr->iov_limit;

	if (rank == TARGET)
		return;
	EACH(size, typical_sizes) {
		struct vector out = scatter(pattern(*size, *size), *size, most);
		struct vector in = scatter(blank(*size), *size, most - 1);
		POST(fi_writev(e->ep, out.iov, NULL, out.count, e->peer, region.address, region.key,
			       &out));
		expect_done(e->tx, &out);
		read_pattern(e, *size, region, *size);
		POST(fi_readv(e->ep, in.iov, NULL, in.count, e->peer, region.address, region.key,
			      &in));
		expect_done(e->tx, &in);
		expect_pattern(gather(&in), *size, *size);
	}
}

TEST(one_operation_can_span_several_regions, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA);
	size_t regions = e->info->tx_attr->rma_iov_limit, pieces = e->info->tx_attr->iov_limit;
	struct fi_rma_iov remote[MAX_PIECES];

	CHECK(regions > 1);
	EACH(size, typical_sizes) {
		struct vector target = scatter(blank(*size + 64), *size + 64, regions);
		size_t len = *size + 64;
		for (size_t i = 0; i < regions; i++) {
			struct region r = expose(e, target.iov[i].iov_base, target.iov[i].iov_len);
			remote[i] = (struct fi_rma_iov){r.address, target.iov[i].iov_len, r.key};
		}
		if (rank == INITIATOR) {
			struct vector v = scatter(pattern(len, len), len, pieces);
			struct fi_msg_rma rma = {v.iov, NULL, pieces, e->peer, remote, regions, &v};
			POST(fi_writemsg(e->ep, &rma, FI_DELIVERY_COMPLETE));
			expect_done(e->tx, &v);
			v = scatter(blank(len), len, pieces);
			POST(fi_readmsg(e->ep, &rma, 0));
			expect_done(e->tx, &v);
			expect_pattern(gather(&v), len, len);
		}
		meet();
		if (rank == TARGET)
			expect_pattern(gather(&target), len, len);
	}
}

TEST(injected_writes_free_their_buffer_and_are_only_counted, BOTH)
{
	enum { WRITES = 300 };
	struct endpoint *e = join(.caps = FI_RMA, .counters = true);
	size_t len = e->info->tx_attr->inject_size;
	struct region region = expose(e, blank(WRITES * len), WRITES * len);

	for (int i = 0; i < WRITES; i++) {
		uint8_t *buffer = pattern(len, i);
		if (rank == TARGET) {
			PROGRESS_UNTIL(!memcmp(region.bytes + i * len, buffer, len));
			continue;
		}
		POST(fi_inject_write(e->ep, buffer, len, e->peer, region.address + i * len,
				     region.key));
		memset(buffer, 0, len);
	}
	expect_count(e->counter[WRITTEN], rank == INITIATOR ? WRITES : 0, 0);
}

static void expect_write_with_data(struct endpoint *e, struct region region, size_t len)
{
	struct fi_cq_err_entry entry = expect_done(e->rx, NULL);

	EQUAL(entry.flags & (KIND_FLAGS | FI_REMOTE_CQ_DATA),
	      FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	EQUAL(entry.data, len);
	expect_pattern(region.bytes, len, len);
}

TEST(a_write_with_data_completes_at_the_target_and_takes_no_receive, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA);
	struct region r = expose(e, blank(ROOM), ROOM);
	uint8_t *unused = blank(8);

	POST(fi_recv(e->ep, unused, 8, NULL, FI_ADDR_UNSPEC, unused));
	EACH(size, typical_sizes) {
		if (rank == INITIATOR) {
			POST(fi_writedata(e->ep, pattern(*size, *size), *size, NULL, *size, e->peer,
					  r.address, r.key, e));
			expect_done(e->tx, e);
		} else {
			expect_write_with_data(e, r, *size);
		}
		meet();
	}
	if (rank == INITIATOR)
		POST(fi_inject_writedata(e->ep, pattern(9, 9), 9, 9, e->peer, r.address, r.key));
	else
		expect_write_with_data(e, r, 9);
	OK(fi_cancel(&e->ep->fid, unused));
	expect_error(e->rx, unused, FI_ECANCELED);
}

TEST(at_delivery_complete_a_write_is_in_the_targets_memory, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA);
	struct region region = expose(e, common_memory, COMMON_MEMORY_SIZE);

	if (rank == TARGET)
		return;
	EACH(size, typical_sizes) {
		write_pattern(e, *size, region, *size);
		expect_pattern(common_memory, *size, *size);
	}
}

TEST(both_ends_count_reads_and_writes_once_each, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA | FI_RMA_EVENT, .counters = true);
	struct region region = expose(e, blank(ROOM), ROOM);
	size_t count = COUNT(typical_sizes);

	if (rank == INITIATOR) {
		EACH(size, typical_sizes) {
			write_pattern(e, *size, region, 1);
			read_pattern(e, *size, region, 1);
		}
		read_pattern(e, 8, region, 1);
	}
	expect_count(e->counter[rank == INITIATOR ? WRITTEN : WRITTEN_BY_PEER], count, 0);
	expect_count(e->counter[rank == INITIATOR ? READ : READ_BY_PEER], count + 1, 0);
	expect_count(e->counter[SENT], 0, 0);
	expect_count(e->counter[RECEIVED], 0, 0);
}

TEST(a_regions_counter_counts_its_own_writes_once_they_are_visible, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA | FI_RMA_EVENT, .mr_mode = FI_MR_RMA_EVENT);
	struct fid_cntr *counter;
	uint64_t writes = 0;

	OK(fi_cntr_open(e->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	own(&counter->fid);
	struct region counted = expose(e, blank(ROOM), ROOM, .counter = counter);
	struct region other = expose(e, blank(8), 8);

	EACH(size, typical_sizes) {
		if (rank == INITIATOR) {
			write_pattern(e, 8, other, 1);
			write_pattern(e, *size, counted, *size);
		} else {
			writes++;
			PROGRESS_UNTIL(fi_cntr_read(counter) >= writes);
			expect_pattern(counted.bytes, *size, *size);
		}
		meet();
		expect_count(counter, writes, 0);
		meet();
	}
}

TEST(a_fenced_send_arrives_after_earlier_writes, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA | FI_FENCE);
	struct region region = expose(e, blank(ROOM), ROOM);

	EACH(size, typical_sizes) {
		if (rank == INITIATOR) {
			post_write(e, pattern(*size, *size), *size, region, FI_DELIVERY_COMPLETE);
			post_send(e, pattern(8, 1), 8, 1, FI_FENCE);
			expect_successes(e->tx, 2);
		} else {
			receive_pattern(e, 8, 1);
			expect_pattern(region.bytes, *size, *size);
		}
		meet();
	}
}

TEST(a_fence_holds_later_operations_too, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA | FI_FENCE);
	struct region region = expose(e, pattern(ROOM, 1), ROOM), other = expose(e, blank(8), 8);
	uint8_t *before = blank(ROOM);

	if (rank == TARGET)
		return;
	post_read(e, before, ROOM, region, 0);
	post_write(e, pattern(8, 2), 8, other, FI_FENCE);
	region.address += ROOM - 8;
	post_write(e, pattern(8, 3), 8, region, FI_DELIVERY_COMPLETE);
	expect_done(e->tx, before);
	expect_successes(e->tx, 2);
	expect_pattern(before, ROOM, 1);
	read_pattern(e, 8, region, 3);
}

TEST(each_of_many_reads_sees_the_latest_bytes, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA);
	struct region region = expose(e, blank(ROOM), ROOM), part = region;

	EACH(size, typical_sizes) {
		for (size_t round = 0; round < 6; round++) {
			size_t len = LESSER(*size, ROOM - round);
			part.address = region.address + round;
			if (rank == TARGET)
				memcpy(region.bytes + round, pattern(len, round), len);
			meet();
			if (rank == INITIATOR)
				read_pattern(e, len, part, round);
			meet();
		}
	}
}

TEST(a_counter_that_is_bound_late_counts_every_later_read, BOTH)
{
	enum { READS = 5 };
	struct endpoint *e = join(.caps = FI_RMA | FI_RMA_EVENT);
	struct region region = expose(e, pattern(64, 1), 64);
	struct fid_cntr *counter;

	OK(fi_cntr_open(e->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	own(&counter->fid);
	for (int round = 0; round < 2 * READS; round++) {
		meet();
		if (rank == TARGET && round == READS)
			OK(fi_mr_bind(region.mr, &counter->fid, FI_REMOTE_READ));
		meet();
		if (rank == INITIATOR)
			read_pattern(e, 64, region, 1);
	}
	meet();
	if (rank == TARGET) {
		expect_count(counter, READS, 0);
		close_now(&region.mr->fid);
	}
}
