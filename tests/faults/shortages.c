/* Descriptors that run out. */
#include "faults.h"

#include <fcntl.h>
#include <sys/resource.h>

static int hoarded[256], hoard_size;

/* Takes all the descriptors but `spare`. */
static void hoard(int spare)
{
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){COUNT(hoarded), COUNT(hoarded)}));
	while ((hoarded[hoard_size] = open("/", O_PATH)) >= 0)
		hoard_size++;
	while (spare--)
		close(hoarded[--hoard_size]);
}

static void give_back(void)
{
	while (hoard_size)
		close(hoarded[--hoard_size]);
}

TEST(opening_an_endpoint_without_descriptors_names_the_limit, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain();
	struct fid_ep *ep;

	hoard(0);
	EQUAL(fi_endpoint(e->domain, e->info, &ep, NULL), -FI_EMFILE);
	EQUAL(lines_logged("RLIMIT_NOFILE is 256"), 1);
	give_back();
	enable_endpoint(e, e->info);
}

TEST(a_caller_without_descriptors_gets_an_error_and_recovers, RDM)
{
	setenv("FI_WEFT_TIMEOUT", "1s", true);
	struct endpoint *e = join(.wait = FI_WAIT_UNSPEC);

	if (rank == SENDER) {
		uint8_t *buffer = pattern(8, 1);
		uint64_t cpu = cpu_ms();
		hoard(0);
		post_send(e, buffer, 8, 1, FI_COMPLETION);
		idle_for(1000);
		CHECK(cpu_ms() - cpu < 500);
		expect_error(e->tx, buffer, FI_EMFILE);
		EQUAL(lines_logged("RLIMIT_NOFILE is 256"), 1);
		give_back();
	}
	meet_asleep();
	pass_pattern(e, MIB, 2);
}

/* Each step of a connection that takes a descriptor is, in turn, the one that finds none.
 * The steps depend on which endpoint drew the lower id, so each count is tried four times. */
TEST(a_listener_without_descriptors_names_the_limit_and_recovers, RDM)
{
	for (int spare = 0; spare < 16; spare++) {
		struct endpoint *e = join();
		int complaints = lines_logged("RLIMIT_NOFILE is 256");
		if (rank == RECEIVER)
			hoard(spare % 4);
		meet_asleep();
		if (rank == SENDER) {
			int error = send_error(e, 8, 1);
			common_memory[spare] = true;
			/* A listener that may use only RDMA, and cannot open its device, says no. */
			while (error == FI_EHOSTUNREACH && is_on_rdma()) {
				idle_for(200);
				error = send_error(e, 8, 1);
			}
			OK(error);
		} else {
			uint64_t cpu = cpu_ms(), start = now_ms();
			do
				idle_for(100);
			while (!common_memory[spare] && lines_logged("RLIMIT_NOFILE is 256") == complaints);
			CHECK(cpu_ms() - cpu < (now_ms() - start) * 3 / 4);
			CHECK(lines_logged("RLIMIT_NOFILE is 256") <= complaints + 1);
			give_back();
			receive_pattern(e, 8, 1);
		}
		meet_asleep();
	}
}
