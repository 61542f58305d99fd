/* Peers that are killed, or that leave without a word. */
#include "faults.h"

#include <sys/wait.h>

enum { SURVIVOR, BYSTANDER, SPAWNER };
enum { ROUNDS = 200, WINDOW = 8, LARGEST = MIB + 1, NEVER_SENT = 99 };
#define CAPS (FI_RMA | FI_DIRECTED_RECV)

/* What the survivor, the spawner and each victim tell each other. */
struct arena {
	struct name survivor, victim;
	struct region survivors_region, victims_region;
	_Atomic int born, started, finished;
	_Atomic uint64_t killed_at;
};
#define arena ((struct arena *)common_memory)

/* A send, a receive, a write or a read. The tag of a message is the index of its size. */
static struct slot {
	enum { FREE, SENDS, RECEIVES, WRITES, READS } role;
	uint8_t *buffer;
	size_t len;
} slots[WINDOW];
static uint8_t *source;

static struct region offer_region(struct endpoint *e)
{
	struct vector memory = {{{pattern(LARGEST, 1), LARGEST}}, 1};

	source = pattern(LARGEST, 1);
	EACH(slot, slots)
		slot->buffer = blank(LARGEST);
	return register_memory(e, memory, (struct region_options){0});
}

static ssize_t post(struct endpoint *e, struct slot *slot, int role, struct region region)
{
	size_t len = slot->len = typical_sizes[random_below(COUNT(typical_sizes))];

	memset(slot->buffer, 0, len);
	switch (role) {
	case SENDS:
		return fi_tsend(e->ep, source, len, NULL, e->peer, len * 2, slot);
	case RECEIVES:
		return fi_trecv(e->ep, slot->buffer, LARGEST, NULL, e->peer, 0, ~1ull, slot);
	case WRITES:
		return fi_write(e->ep, source, len, NULL, e->peer, region.address, region.key, slot);
	default:
		return fi_read(e->ep, slot->buffer, len, NULL, e->peer, region.address, region.key,
			       slot);
	}
}

/* Takes a completion if there is one. Returns whether it was an error. */
static bool collect(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry = {0};
	ssize_t status = fi_cq_read(cq, &entry, 1);

	if (status == -FI_EAGAIN)
		return false;
	EQUAL(status == -FI_EAVAIL ? fi_cq_readerr(cq, &entry, 0) : status, 1);
	struct slot *slot = entry.op_context;
	CHECK(slot >= slots && slot < slots + WINDOW && slot->role != FREE);
	if (!entry.err && slot->role == RECEIVES)
		CHECK(entry.len * 2 == entry.tag && !memcmp(slot->buffer, source, entry.len));
	if (!entry.err && slot->role == READS)
		CHECK(!memcmp(slot->buffer, source, slot->len));
	slot->role = FREE;
	return entry.err;
}

/* Keeps operations of every kind under way until one fails, and then lets the rest end. */
static void trade(struct endpoint *e, struct region region)
{
	for (bool has_failed = false, is_waiting = true; !has_failed || is_waiting; progress()) {
		is_waiting = false;
		EACH(slot, slots) {
			int role = SENDS + (slot - slots) % 4;
			if (slot->role == FREE && !has_failed) {
				ssize_t status = post(e, slot, role, region);
				slot->role = status ? FREE : role;
				has_failed = status && status != -FI_EAGAIN;
			}
			has_failed |= collect(e->tx) | collect(e->rx);
		}
		EACH(slot, slots)
			is_waiting |= slot->role != FREE;
	}
}

static void victim(void)
{
	struct endpoint *e = open_endpoint(.caps = CAPS);
	int round = arena->born + 1;

	seed_random(round);
	e->peer = insert(e, arena->survivor);
	arena->victim = name_of(&e->ep->fid);
	arena->victims_region = offer_region(e);
	arena->born = round;
	while (arena->started < round)
		usleep(50);
	trade(e, arena->survivors_region);
	fail("the victim outlived its peer");
}

static void kill_victims(void)
{
	for (int round = 1, status; round <= ROUNDS; round++) {
		pid_t child = spawn(victim);
		while (arena->started < round)
			usleep(50);
		/* From before the handshake until well into the traffic. */
		usleep(random_below(16 << random_below(11)));
		OK(kill(child, SIGKILL));
		EQUAL(waitpid(child, &status, 0), child);
		EQUAL(status, SIGKILL);
		arena->killed_at = now_ms();
		while (arena->finished < round)
			usleep(200);
	}
}

static void outlive(struct endpoint *e, int round)
{
	while (arena->born < round)
		idle_for(1);
	e->peer = insert(e, arena->victim);
	arena->killed_at = 0;
	arena->started = round;
	trade(e, arena->victims_region);
	PROGRESS_UNTIL(arena->killed_at);
	expect_failure(e->rx, await_peer(e, NEVER_SENT));
	CHECK(send_error(e, 8, 1));
	CHECK(now_ms() - arena->killed_at < DEATH_MS);
	OK(fi_av_remove(e->av, &e->peer, 1, 0));
	arena->finished = round;
}

TEST(a_peer_is_killed_at_any_point_and_the_others_go_on, RDM, .ranks = 3, .seconds = 120)
{
	struct endpoint *e = rank == SPAWNER ? NULL : open_endpoint(.caps = CAPS, .wait = FI_WAIT_UNSPEC);

	if (rank == SURVIVOR) {
		arena->survivor = name_of(&e->ep->fid);
		arena->survivors_region = offer_region(e);
	}
	struct name bystander = shared_name(e, BYSTANDER);
	if (rank == SPAWNER)
		return kill_victims();
	fi_addr_t other = insert(e, rank == SURVIVOR ? bystander : arena->survivor);
	for (int round = 1; round <= ROUNDS; round++) {
		if (rank == SURVIVOR)
			outlive(e, round);
		while (arena->finished < round)
			usleep(1000);
		e->peer = other;
		pass_pattern(e, typical_sizes[round % COUNT(typical_sizes)], round);
	}
}

TEST(delivered_messages_stay_receivable_after_their_sender_is_killed, RDM)
{
	struct endpoint *e = join(.caps = FI_DIRECTED_RECV);

	for (size_t len = 1; len <= 4 * KIB && rank == SENDER; len *= 2)
		OK(send_error(e, len, len));
	meet();
	if (rank == SENDER)
		pause();
	void *unanswered = await_peer(e, NEVER_SENT);
	signal_rank(SENDER, SIGKILL);
	expect_error(e->rx, unanswered, FI_ECONNRESET);
	for (size_t len = 1; len <= 4 * KIB; len *= 2) {
		uint8_t *buffer = blank(len);
		POST(fi_trecv(e->ep, buffer, len, NULL, e->peer, len, 0, buffer));
		expect_done(e->rx, buffer);
		expect_pattern(buffer, len, len);
	}
}

TEST(a_full_queue_to_a_killed_peer_turns_into_errors, BOTH)
{
	struct endpoint *e = join();
	struct iovec iov = {pattern(KIB, 1), KIB};
	struct fi_msg_tagged message = {&iov, NULL, 1, e->peer, 1};
	size_t accepted = 0;

	pass_pattern(e, 8, 1);
	meet();
	if (rank == RECEIVER)
		pause();
	signal_rank(RECEIVER, SIGSTOP);
	while (!fi_tsendmsg(e->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE))
		accepted++;
	signal_rank(RECEIVER, SIGKILL);
	for (ssize_t status = 0; !status || status == -FI_EAGAIN; accepted += !status)
		status = fi_tsendmsg(e->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	while (accepted--)
		next_entry(e->tx);
}

enum { PARTING_MESSAGES = 300 };

static void send_and_leave(void)
{
	struct endpoint *e = open_endpoint();
	int round = ++arena->born;

	e->peer = insert(e, arena->survivor);
	arena->victim = name_of(&e->ep->fid);
	for (int tag = 0; tag < PARTING_MESSAGES; tag++) {
		if (round & 1)
			POST(fi_tinject(e->ep, pattern(4000, tag), 4000, e->peer, tag));
		else
			send_pattern(e, 4000, tag);
	}
	if (round & 2)
		close_now(&e->ep->fid);
}

TEST(messages_arrive_though_their_sender_closes_or_exits_at_once, RDM)
{
	struct endpoint *e = rank == SURVIVOR ? open_endpoint() : NULL;

	arena->survivor = shared_name(e, SURVIVOR);
	for (int round = 0; round < 12; round++) {
		/* The receiver makes no call until the sender is gone. */
		meet_asleep();
		if (rank != SURVIVOR)
			expect_clean_exit(spawn(send_and_leave));
		meet_asleep();
		for (int tag = 0; tag < PARTING_MESSAGES && rank == SURVIVOR; tag++)
			receive_pattern(e, 4000, tag);
	}
}

static void inject_and_leave(void)
{
	struct endpoint *e = open_endpoint();

	e->peer = insert(e, arena->survivor);
	arena->victim = name_of(&e->ep->fid);
	arena->born++;
	while (arena->started < arena->born)
		usleep(50);
	POST(fi_tinject(e->ep, pattern(8, 1), 8, e->peer, 1));
	close_now(&e->ep->fid);
}

TEST(a_directed_receive_gets_the_message_of_a_peer_that_is_leaving, RDM, .seconds = 60)
{
	struct endpoint *e = rank == SURVIVOR ? open_endpoint(.caps = FI_DIRECTED_RECV) : NULL;

	arena->survivor = shared_name(e, SURVIVOR);
	meet();
	for (int round = 1; round <= ROUNDS / 2; round++) {
		if (rank != SURVIVOR) {
			expect_clean_exit(spawn(inject_and_leave));
			while (arena->finished < round)
				usleep(50);
			continue;
		}
		while (arena->born < round)
			usleep(50);
		e->peer = insert(e, arena->victim);
		arena->started = round;
		usleep(random_below(1500));
		expect_pattern(expect_done(e->rx, await_peer(e, 1)).op_context, 8, 1);
		arena->finished = round;
	}
}
