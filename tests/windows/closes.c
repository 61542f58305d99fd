/* Closes and exits that Windows does not make safe by itself. The sender may be on Linux. */
#include "../conformance/harness/harness.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

/* More than a stopped peer's socket takes, and less than the two sockets do. */
enum { MESSAGES = 40, LEN = 4000 };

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
TEST(messages_arrive_though_their_receiver_talks_to_a_sender_that_is_closing,
     !strcmp(getenv("FI_WEFT_TRANSPORTS") ?: "", "tcp") ? BOTH : 0)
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
