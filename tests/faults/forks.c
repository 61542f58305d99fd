/* Children, and exits with everything still open. */
#include "faults.h"

#include <pthread.h>

static struct endpoint *parents;

/* As the exit handlers of a library or an interpreter do. */
static void close_what_was_inherited(void)
{
	OK(fi_close(&parents->ep->fid));
	OK(fi_close(&parents->tx->fid));
}

static void talk_to_itself(void)
{
	struct endpoint *e = open_endpoint();

	OK(fi_tinject(e->ep, "", 0, insert(e, name_of(&e->ep->fid)), 1));
}

TEST(children_leave_their_parents_transfers_intact, BOTH)
{
	struct endpoint *e = parents = join();

	for (int round = 0; round < 12; round++) {
		uint8_t *buffers[COUNT(typical_sizes)], **buffer = buffers;
		EACH(size, typical_sizes) {
			*buffer = rank == SENDER ? pattern(*size, round) : blank(*size);
			(rank == SENDER ? post_send : post_receive)(e, *buffer++, *size, 1, FI_COMPLETION);
		}
		if (round % 3 == 0)
			OK(system("true"));
		else
			expect_clean_exit(spawn(round % 3 == 1 || !e->av ? close_what_was_inherited :
									   talk_to_itself));
		expect_successes(rank == SENDER ? e->tx : e->rx, COUNT(buffers));
		for (size_t i = 0; i < COUNT(buffers); i++)
			expect_pattern(buffers[i], typical_sizes[i], round);
	}
}

TEST(a_child_that_lives_on_does_not_hide_its_parents_death, RDM)
{
	struct endpoint *e = join(.caps = FI_DIRECTED_RECV);
	atomic_bool *is_noticed = (atomic_bool *)common_memory;

	pass_pattern(e, 8, 1);
	if (rank == SENDER && !fork()) {
		for (alarm(60); !*is_noticed;)
			usleep(1000);
		_exit(0);
	}
	meet();
	if (rank == SENDER)
		pause();
	void *unanswered = await_peer(e, 2);
	signal_rank(SENDER, SIGKILL);
	expect_failure(e->rx, unanswered);
	*is_noticed = true;
}

static void *wait_for_ever(void *cq)
{
	fi_cq_sread(cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, -1);
	return NULL;
}

TEST(an_exit_with_operations_and_a_blocked_thread_is_clean, BOTH)
{
	struct endpoint *e = join(.wait = FI_WAIT_UNSPEC, .thread_safe = true);
	uint8_t *buffer = pattern(MIB, 1);
	pthread_t thread;

	pass_pattern(e, 8, 1);
	post_send(e, buffer, MIB, 2, FI_COMPLETION | FI_MATCH_COMPLETE);
	if (rank == SENDER)
		OK(pthread_create(&thread, NULL, wait_for_ever, e->rx));
	meet();
	if (rank == SENDER)
		exit(0);
	expect_failure(e->tx, buffer);
}
