/* What a local peer costs once it has gone quiet. */
#include "../faults.h"

TEST(the_rings_of_a_peer_that_was_busy_are_freed_and_work_again, RDM)
{
	struct endpoint *e = join();
	size_t before = memory_in_use("RssShmem");

	for (int round = 0; round < 2; round++) {
		for (int tag = 0; tag < 200; tag++) {
			if (rank == SENDER)
				send_pattern(e, 4000 + tag, tag);
			receive_pattern(e, 4000 + tag, tag);
			if (rank == RECEIVER)
				send_pattern(e, 4000 + tag, tag);
		}
		while (round == 0 && memory_in_use("RssShmem") > before + 32 * KIB)
			idle_for(50);
		meet();
	}
	CHECK(memory_in_use("RssShmem") > before + 256 * KIB);
}
