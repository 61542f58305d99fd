/* Where memory lies. Run with FI_WEFT_NUMA_NODE naming a node that the process does not run on. */
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "plain.h"

static int chosen_node(void)
{
	return atoi(getenv("FI_WEFT_NUMA_NODE") ?: "0");
}

/* The kilobytes of huge pages in the mapping that holds `address`. */
static size_t huge_kib(void *address)
{
	FILE *maps = fopen("/proc/self/smaps", "r");
	char line[512];
	size_t kib = 0;
	void *start, *end;

	for (bool is_ours = false; fgets(line, sizeof(line), maps);) {
		if (sscanf(line, "%p-%p ", &start, &end) == 2)
			is_ours = start <= address && address < end;
		else if (is_ours)
			sscanf(line, "AnonHugePages: %zu", &kib);
	}
	fclose(maps);
	return kib;
}

DATAGRAM_TEST(allocated_memory_is_resident_huge_and_on_the_chosen_node)
{
	struct endpoint *e = open_endpoint();
	unsigned char resident[9 * MIB / 4096];
	uint8_t *memory;

	OK(extension(e)->allocate(e->ep, 9 * MIB, (void **)&memory));
	OK(mincore(memory, 9 * MIB, resident));
	EACH(page, resident) {
		int node = -1;
		CHECK(*page & 1);
		OK(syscall(SYS_get_mempolicy, &node, NULL, 0, memory + (page - resident) * 4096,
			   MPOL_F_NODE | MPOL_F_ADDR));
		EQUAL(node, chosen_node());
	}
	CHECK(huge_kib(memory) >= 8 * KIB);
	EQUAL(extension(e)->allocate(e->ep, SIZE_MAX, (void **)&memory), -FI_ENOMEM);
}

TEST(the_pools_of_a_link_lie_on_the_chosen_node, RDM)
{
	pass_pattern(join(), 100 * KIB, 1);

	FILE *maps = fopen("/proc/self/numa_maps", "r");
	char line[512], policy[32], *pages;
	int pools = 0;

	snprintf(policy, sizeof(policy), " bind:%d ", chosen_node());
	while (fgets(line, sizeof(line), maps)) {
		if (strstr(line, policy) && (pages = strstr(line, " N"))) {
			CHECK(atoi(pages + 2) == chosen_node() && !strstr(pages + 2, " N"));
			pools++;
		}
	}
	fclose(maps);
	CHECK(pools > 0);
}
