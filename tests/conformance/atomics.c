/* Atomics through the API. The arithmetic of every type and operation has unit tests of its own. */
#include "harness/harness.h"

#include <complex.h>

static struct endpoint *join_for_atomics(void)
{
	return join(.caps = FI_ATOMIC, .op_flags = FI_DELIVERY_COMPLETE, .counters = true);
}

/* Makes the call of the family that `op` and `old` imply, and waits for it. */
static void apply(struct endpoint *e, struct region r, enum fi_datatype type, enum fi_op op,
		  size_t count, const void *operand, const void *compare, void *old)
{
	if (op >= FI_CSWAP)
		POST(fi_compare_atomic(e->ep, operand, count, NULL, compare, NULL, old, NULL,
				       e->peer, r.address, r.key, type, op, e));
	else if (old)
		POST(fi_fetch_atomic(e->ep, operand, count, NULL, old, NULL, e->peer, r.address,
				     r.key, type, op, e));
	else
		POST(fi_atomic(e->ep, operand, count, NULL, e->peer, r.address, r.key, type, op,
			       e));
	CHECK(expect_done(e->tx, e).flags & FI_ATOMIC);
}

#define SPOT_CHECK(type, datatype, op, before, operand, compare, after)                            \
	do {                                                                                       \
		static type cell = before, operands[] = {operand, compare}, old;                   \
		struct region region = expose(e, &cell, sizeof(cell));                             \
		if (rank == INITIATOR)                                                             \
			apply(e, region, datatype, op, 1, &operands[0], &operands[1], &old);       \
		meet();                                                                            \
		CHECK(rank == INITIATOR ? old == (type)(before) : cell == (type)(after));          \
	} while (0)

TEST(each_datatype_computes_as_c_does, BOTH)
{
	struct endpoint *e = join_for_atomics();

	SPOT_CHECK(int8_t, FI_INT8, FI_MIN, 5, -3, 0, -3);
	SPOT_CHECK(uint8_t, FI_UINT8, FI_SUM, 250, 10, 0, 4);
	SPOT_CHECK(int16_t, FI_INT16, FI_PROD, -7, 300, 0, -2100);
	SPOT_CHECK(uint16_t, FI_UINT16, FI_BXOR, 0xff00, 0x0ff0, 0, 0xf0f0);
	SPOT_CHECK(int32_t, FI_INT32, FI_CSWAP_LT, 1, 9, -1, 9);
	SPOT_CHECK(uint32_t, FI_UINT32, FI_MSWAP, 0x1111, 0x2222, 0x0ff0, 0x1221);
	SPOT_CHECK(int64_t, FI_INT64, FI_CSWAP, 1, 9, 2, 1);
	SPOT_CHECK(uint64_t, FI_UINT64, FI_MAX, 1, UINT64_MAX, 0, UINT64_MAX);
	SPOT_CHECK(float, FI_FLOAT, FI_LAND, 2.5, 0.5, 0, 1);
	SPOT_CHECK(double, FI_DOUBLE, FI_ATOMIC_READ, 2.5, 7, 0, 2.5);
	SPOT_CHECK(float complex, FI_FLOAT_COMPLEX, FI_PROD, 1 + 2 * I, 3 + 4 * I, 0, -5 + 10 * I);
	SPOT_CHECK(double complex, FI_DOUBLE_COMPLEX, FI_CSWAP_NE, 1 + I, 7, 1 - I, 7);
}

TEST(long_double_computes_as_c_does, BOTH, .needs_linux = true)
{
	struct endpoint *e = join_for_atomics();

	SPOT_CHECK(long double, FI_LONG_DOUBLE, FI_SUM, 0x1p60L, 1, 0, 0x1p60L + 1);
	SPOT_CHECK(long double complex, FI_LONG_DOUBLE_COMPLEX, FI_SUM, 1 + I, I, 0, 1 + 2 * I);
}

TEST(integers_of_128_bits_carry_between_their_halves, BOTH)
{
	struct endpoint *e = join_for_atomics();

	SPOT_CHECK(__uint128_t, FI_UINT128, FI_SUM, UINT64_MAX, 1, 0, (__uint128_t)1 << 64);
	SPOT_CHECK(__int128_t, FI_INT128, FI_MIN, 1, -1, 0, -1);
}

TEST(the_valid_calls_and_the_query_tell_the_truth, RDM, .ranks = 1)
{
	struct endpoint *e = open_endpoint(.caps = FI_ATOMIC);
	struct fi_atomic_attr attr;
	size_t count;

	OK(fi_atomicvalid(e->ep, FI_DOUBLE, FI_SUM, &count));
	OK(fi_query_atomic(e->domain, FI_DOUBLE, FI_SUM, &attr, 0));
	CHECK(count > 0 && attr.count == count && attr.size == sizeof(double));
	OK(fi_fetch_atomicvalid(e->ep, FI_UINT32, FI_ATOMIC_READ, &count));
	OK(fi_query_atomic(e->domain, FI_UINT32, FI_ATOMIC_READ, &attr, FI_FETCH_ATOMIC));
	EQUAL(attr.count, count);
	OK(fi_compare_atomicvalid(e->ep, FI_UINT64, FI_CSWAP, &count));
	OK(fi_query_atomic(e->domain, FI_UINT64, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
	EQUAL(attr.count, count);

	REFUSED(fi_atomicvalid(e->ep, FI_DOUBLE, FI_BOR, &count));
	REFUSED(fi_atomicvalid(e->ep, FI_UINT64, FI_ATOMIC_READ, &count));
	REFUSED(fi_fetch_atomicvalid(e->ep, FI_FLOAT_COMPLEX, FI_MIN, &count));
	REFUSED(fi_compare_atomicvalid(e->ep, FI_UINT64, FI_SUM, &count));
	REFUSED(fi_query_atomic(e->domain, 99, FI_SUM, &attr, 0));
}

TEST(the_largest_count_offered_works_on_unaligned_memory, BOTH)
{
	struct endpoint *e = join_for_atomics();
	size_t count;

	OK(fi_compare_atomicvalid(e->ep, FI_UINT32, FI_CSWAP, &count));
	count = LESSER(count, MIB);
	size_t len = count * sizeof(uint32_t);
	struct region region = expose(e, pattern(len, 1), len);
	uint8_t *old = blank(len);

	if (rank == INITIATOR)
		apply(e, region, FI_UINT32, FI_CSWAP, count, pattern(len, 2), pattern(len, 1), old);
	meet();
	expect_pattern(rank == INITIATOR ? old : region.bytes, len, rank == INITIATOR ? 1 : 2);
}

TEST(an_invalid_operation_or_count_is_refused, BOTH)
{
	struct endpoint *e = join_for_atomics();
	size_t most;

	OK(fi_atomicvalid(e->ep, FI_UINT8, FI_SUM, &most));
	CHECK(most < 64 * MIB);
	struct region r = expose(e, blank(most + 1), most + 1);
	uint8_t *operand = pattern(most + 1, 1);

	if (rank == INITIATOR) {
		REFUSED(fi_atomic(e->ep, operand, 1, NULL, e->peer, r.address, r.key, FI_FLOAT,
				  FI_BOR, NULL));
		REFUSED(fi_atomic(e->ep, operand, most + 1, NULL, e->peer, r.address, r.key,
				  FI_UINT8, FI_SUM, NULL));
		apply(e, r, FI_UINT8, FI_ATOMIC_READ, 1, NULL, NULL, operand);
	}
	meet();
	if (rank == TARGET)
		expect_blank(r.bytes, most + 1);
}

TEST(operands_results_and_targets_may_be_vectors, BOTH)
{
	struct endpoint *e = join_for_atomics();
	uint32_t cells[] = {10, 20, 30, 40}, values[] = {1, 2, 3}, old[3] = {0};
	struct region r = expose(e, cells, sizeof(cells));
	struct fi_ioc operand[] = {{&values[2], 1}, {values, 2}};
	struct fi_ioc result[] = {{&old[1], 2}, {old, 1}};
	struct fi_ioc compare[] = {{(uint32_t[]){16, 0}, 2}, {(uint32_t[]){34}, 1}};
	struct fi_rma_ioc remote[] = {{r.address + 12, 1, r.key}, {r.address, 2, r.key}};
	struct fi_msg_atomic sum = {operand, NULL, 2, e->peer, remote, 2, FI_UINT32, FI_SUM, e, 0};

	if (rank == INITIATOR) {
		POST(fi_atomicv(e->ep, operand, NULL, 2, e->peer, r.address, r.key, FI_UINT32,
				FI_SUM, e));
		expect_done(e->tx, e);
		POST(fi_fetch_atomicv(e->ep, operand, NULL, 2, result, NULL, 2, e->peer, r.address,
				      r.key, FI_UINT32, FI_SUM, e));
		expect_done(e->tx, e);
		CHECK(old[1] == 13 && old[2] == 21 && old[0] == 32);
		POST(fi_compare_atomicv(e->ep, operand, NULL, 2, compare, NULL, 2, result, NULL, 2,
					e->peer, r.address, r.key, FI_UINT32, FI_CSWAP, e));
		expect_done(e->tx, e);
		CHECK(old[1] == 16 && old[2] == 22 && old[0] == 34);
		POST(fi_fetch_atomicmsg(e->ep, &sum, result, NULL, 2, 0));
		expect_done(e->tx, e);
		CHECK(old[1] == 40 && old[2] == 3 && old[0] == 22);
		POST(fi_atomicmsg(e->ep, &sum, FI_DELIVERY_COMPLETE));
		expect_done(e->tx, e);
	}
	meet();
	if (rank == TARGET)
		CHECK(cells[0] == 5 && cells[1] == 26 && cells[2] == 2 && cells[3] == 46);
}

TEST(injected_atomics_count_as_writes_and_fetches_as_reads, BOTH)
{
	enum { SUMS = 500 };
	struct endpoint *e =
		join(.caps = FI_ATOMIC, .order = FI_ORDER_ATOMIC_RAW, .counters = true);
	uint64_t cell = 0, total;
	struct region r = expose(e, &cell, sizeof(cell));

	if (rank == INITIATOR) {
		for (uint64_t i = 1; i <= SUMS; i++)
			POST(fi_inject_atomic(e->ep, &i, 1, e->peer, r.address, r.key, FI_UINT64,
					      FI_SUM));
		apply(e, r, FI_UINT64, FI_ATOMIC_READ, 1, NULL, NULL, &total);
		EQUAL(total, SUMS * (SUMS + 1) / 2);
		expect_count(e->counter[WRITTEN], SUMS, 0);
		expect_count(e->counter[READ], 1, 0);
	}
	meet();
}

TEST(several_initiators_and_the_target_itself_each_draw_distinct_tickets, RDM, .ranks = 4)
{
	enum { DRAWS = 500 };
	struct endpoint *e = join_for_atomics();
	uint64_t next = 0, one = 1, ticket;
	struct region region = expose(e, &next, sizeof(next));

	for (int i = 0; i < DRAWS; i++) {
		if (rank == TARGET) {
			progress();
			ticket = __atomic_fetch_add(&next, 1, __ATOMIC_SEQ_CST);
		} else {
			apply(e, region, FI_UINT64, FI_SUM, 1, &one, NULL, &ticket);
		}
		CHECK(ticket < (uint64_t)ranks * DRAWS && !common_memory[ticket]++);
	}
	meet();
	if (rank == TARGET)
		EQUAL(next, ranks * DRAWS);
}
