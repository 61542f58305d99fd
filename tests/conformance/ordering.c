/* The ordering bits for reads, writes and atomics: each one that is offered is kept. */
#include "harness/harness.h"

enum { TAIL = 8, OLD = 1, FIRST, SECOND };

struct access {
	bool atomic, writes;
};

struct rule {
	uint64_t bit;
	struct access first, second;
	bool required; /* MPICH uses native atomics only with these. */
};

#define RULES(prefix, first_atomic, second_atomic, required)                                       \
	{prefix##RAW, {first_atomic, true}, {second_atomic, false}, required},                     \
		{prefix##WAR, {first_atomic, false}, {second_atomic, true}, required},             \
		{prefix##WAW, {first_atomic, true}, {second_atomic, true}, required}

static const struct rule rules[] = {
	RULES(FI_ORDER_ATOMIC_, true, true, true), RULES(FI_ORDER_RMA_, false, false, false),
	RULES(FI_ORDER_, false, false, false),	   RULES(FI_ORDER_, false, true, false),
	RULES(FI_ORDER_, true, false, false),
};

static uint8_t *post_access(struct endpoint *e, struct access access, struct region r, size_t len,
			    uint64_t seed)
{
	uint8_t *buffer = access.writes ? pattern(len, seed) : blank(len);

	if (!access.atomic)
		(access.writes ? post_write : post_read)(e, buffer, len, r, FI_DELIVERY_COMPLETE);
	else if (access.writes)
		POST(fi_atomic(e->ep, buffer, len, NULL, e->peer, r.address, r.key, FI_UINT8,
			       FI_ATOMIC_WRITE, NULL));
	else
		POST(fi_fetch_atomic(e->ep, NULL, len, NULL, buffer, NULL, e->peer, r.address,
				     r.key, FI_UINT8, FI_ATOMIC_READ, NULL));
	return buffer;
}

/* A short access to the end of a long one is the likeliest to overtake it. */
static void race(struct endpoint *e, const struct rule *rule, struct region region, size_t len)
{
	struct region tail = region;

	tail.address += len - TAIL;
	write_pattern(e, len, region, OLD);
	uint8_t *first = post_access(e, rule->first, region, len, FIRST);
	uint8_t *second = post_access(e, rule->second, tail, TAIL, SECOND);
	expect_successes(e->tx, 2);
	if (!rule->first.writes)
		expect_pattern(first, len, OLD);
	if (rule->second.writes)
		read_pattern(e, TAIL, tail, SECOND);
	else
		CHECK(!memcmp(second, first + len - TAIL, TAIL));
	release(first);
}

static size_t ordered_size(struct endpoint *e, const struct rule *rule)
{
	const struct fi_ep_attr *attr = e->info->ep_attr;
	size_t size = !rule->first.writes  ? attr->max_order_war_size :
		      !rule->second.writes ? attr->max_order_raw_size :
					     attr->max_order_waw_size;
	size_t elements = SIZE_MAX;

	if (rule->first.atomic)
		OK(fi_fetch_atomicvalid(e->ep, FI_UINT8, FI_ATOMIC_WRITE, &elements));
	return LESSER(size, elements);
}

TEST(overlapping_accesses_take_effect_in_the_order_offered, BOTH)
{
	const uint64_t caps = FI_RMA | FI_ATOMIC;
	uint64_t offered = 0;

	EACH(rule, rules) {
		if (offer_for(hints_for(.caps = caps, .order = rule->bit)))
			offered |= rule->bit;
		else
			CHECK(!rule->required);
	}
	struct endpoint *e = join(.caps = caps, .order = offered, .op_flags = FI_DELIVERY_COMPLETE);
	struct region region = expose(e, blank(2 * MIB), 2 * MIB);

	EACH(rule, rules) {
		if (rank == TARGET || !(offered & rule->bit))
			continue;
		size_t limit = ordered_size(e, rule);
		CHECK(limit >= TAIL || !rule->required);
		if (limit >= TAIL)
			EACH(size, typical_sizes)
				race(e, rule, region, LESSER(*size, limit));
	}
}
