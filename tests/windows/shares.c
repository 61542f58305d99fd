/* A fixed share of a link that carries LINK_RATE. Both come from ci/windows. */
#include "../conformance/harness/harness.h"

/* Bytes in a millisecond. */
#define LINK_RATE (500 * 1000)

/* A slow machine lowers the rate, so it has no floor. */
TEST(a_fixed_tenant_stays_far_below_the_link_s_rate, getenv("FI_WEFT_SHARE") ? RDM : 0)
{
	enum { MESSAGES = 64 };
	struct endpoint *e = join();
	uint8_t *buffer = pattern(MIB, 1);

	pass_pattern(e, 8, 1);
	uint64_t start = now_ms();
	for (int i = 0; i < MESSAGES; i++)
		if (rank == SENDER)
			post_send(e, buffer, MIB, 1, 0);
		else
			post_receive(e, buffer, MIB, 1, 0);
	expect_successes(rank == SENDER ? e->tx : e->rx, MESSAGES);
	uint64_t percent = 100 * MESSAGES * MIB / LINK_RATE / (now_ms() - start);
	printf("%d%% of the link\n", (int)percent);
	CHECK(percent < 3 * strtoul(getenv("FI_WEFT_SHARE"), NULL, 10));
}
