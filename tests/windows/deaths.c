/* A death that Windows, or Wine, does not show on the socket. */
#include "../conformance/harness/harness.h"

static void keep(HANDLE handle)
{
	(void)handle;
}

TEST(a_local_peer_is_dead_though_its_socket_lives_on, !strcmp(getenv("FI_WEFT_TRANSPORTS") ?: "", "shm") ? BOTH : 0)
{
	struct endpoint *e = join(.wait = FI_WAIT_UNSPEC);
	uint8_t *buffer = pattern(MIB, 1);
	DWORD id = GetCurrentProcessId();

	share(RECEIVER, &id, sizeof(id));
	if (rank == SENDER)
		post_send(e, buffer, MIB, 1, FI_MATCH_COMPLETE);
	settle(e);
	if (rank == SENDER) {
		copy_handles(OpenProcess(PROCESS_DUP_HANDLE, FALSE, id), keep);
		signal_rank(RECEIVER, SIGKILL);
		EQUAL(fi_cq_sread(e->tx, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1), -FI_EAVAIL);
		expect_failure(e->tx, buffer);
	}
}
