/* Peers that leave in ways that Windows does not make safe by itself. */
#include "../conformance/harness/harness.h"

/* More than a stopped peer's socket takes, and less than the two sockets do. */
enum { MESSAGES = 40, LEN = 4000 };

static bool is_on(const char *transport)
{
	return !strcmp(getenv("FI_WEFT_TRANSPORTS") ?: "", transport);
}

static void keep(HANDLE handle)
{
	(void)handle;
}

TEST(a_local_peer_is_dead_though_its_socket_lives_on, is_on("shm") ? BOTH : 0)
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

static void send_all(struct endpoint *e)
{
	for (int tag = 0; tag < MESSAGES; tag++)
		POST(fi_tinject(e->ep, pattern(LEN, tag), LEN, e->peer, tag));
}

static void receive_all(struct endpoint *e)
{
	for (int tag = 0; tag < MESSAGES; tag++)
		receive_pattern(e, LEN, tag);
}

static void *continue_receiver(void *unused)
{
	usleep(300 * 1000);
	signal_rank(RECEIVER, SIGCONT);
	return unused;
}

/* A closed socket answers anything with a reset, and drops what it has yet to send. */
TEST(messages_arrive_though_their_receiver_talks_to_a_sender_that_is_closing, is_on("tcp") ? BOTH : 0)
{
	struct endpoint *e = join();
	volatile uint8_t *is_closing = common_memory;
	pthread_t thread;

	pass_pattern(e, 8, 1);
	meet();
	if (rank == RECEIVER) {
		while (!*is_closing)
			usleep(100);
		RETRY(fi_tinject(e->ep, "", 0, e->peer, 1));
		receive_all(e);
		return;
	}
	signal_rank(RECEIVER, SIGSTOP);
	send_all(e);
	*is_closing = true;
	OK(pthread_create(&thread, NULL, continue_receiver, NULL));
	close_now(&e->ep->fid);
	OK(pthread_join(thread, NULL));
}

TEST(messages_arrive_though_their_sender_exits_at_once, RDM)
{
	struct endpoint *e = join();

	if (rank == SENDER) {
		send_all(e);
		exit(0);
	}
	meet_asleep();
	receive_all(e);
}
