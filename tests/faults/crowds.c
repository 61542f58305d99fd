/* Many connections, many clients and many messages. */
#include "faults.h"

#include <sys/resource.h>

enum { IN_A_ROW = 3 };

/* Sends numbered messages to each peer, all under one tag so that only their order tells them apart. */
static void greet(struct fid_ep *ep, uint64_t self, const fi_addr_t *peers, size_t count)
{
	for (uint64_t number = 0; number < IN_A_ROW; number++)
		for (size_t i = 0; i < count; i++)
			POST(fi_tinject(ep, &number, sizeof(number), peers[i], self));
}

static void expect_greetings(struct endpoint *e, struct fid_ep *ep, uint64_t from)
{
	for (uint64_t expected = 0, number; expected < IN_A_ROW; expected++) {
		POST(fi_trecv(ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, from, 0, &number));
		expect_done(e->rx, &number);
		EQUAL(number, expected);
	}
}

static void expect_no_more(struct endpoint *e, struct fid_ep *ep)
{
	struct fi_msg_tagged any = {.addr = FI_ADDR_UNSPEC, .ignore = ~0ull, .context = ep};

	POST(fi_trecvmsg(ep, &any, FI_PEEK | FI_COMPLETION));
	expect_error(e->rx, ep, FI_ENOMSG);
}

TEST(both_sides_connect_at_once_a_thousand_times, RDM, .seconds = 120)
{
	struct endpoint *e = open_domain();
	struct name *names = (struct name *)common_memory;

	for (int round = 0; round < 1000; round++) {
		struct fid_ep *ep = open_sibling(e);
		names[rank] = name_of(&ep->fid);
		meet_asleep();
		fi_addr_t peer = insert(e, names[!rank]);
		greet(ep, rank, &peer, 1);
		expect_greetings(e, ep, !rank);
		meet_asleep();
		expect_no_more(e, ep);
		OK(fi_close(&ep->fid));
		OK(fi_av_remove(e->av, &peer, 1, 0));
	}
}

TEST(sixty_four_endpoints_go_all_to_all_at_once, RDM, .ranks = 8, .seconds = 120)
{
	enum { EACH_HAS = 8, ALL = 64 };
	struct endpoint *e = open_domain();
	struct name *names = (struct name *)common_memory;
	struct fid_ep *eps[EACH_HAS];
	fi_addr_t peers[ALL - 1 + ALL];
	struct rlimit files;

	OK(getrlimit(RLIMIT_NOFILE, &files));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}));
	for (int i = 0; i < EACH_HAS; i++)
		names[rank * EACH_HAS + i] = name_of(&(eps[i] = open_sibling(e))->fid);
	meet_asleep();
	for (size_t i = 0; i < COUNT(peers); i++)
		peers[i] = i < ALL ? insert(e, names[i]) : peers[i - ALL];
	meet_asleep();
	for (int i = 0, self = rank * EACH_HAS; i < EACH_HAS; i++, self++)
		greet(eps[i], self, peers + self + 1, ALL - 1);
	for (int i = 0; i < EACH_HAS; i++)
		for (int from = 0; from < ALL; from++)
			if (from != rank * EACH_HAS + i)
				expect_greetings(e, eps[i], from);
	meet_asleep();
	EACH(ep, eps) {
		expect_no_more(e, *ep);
		OK(fi_close(&(*ep)->fid));
	}
}

/* The last of `count` messages is received first, and then the others. */
static void bury(size_t count, size_t len)
{
	const size_t budget = 64 * MIB;
	struct endpoint *e = join(.selective_tx = true, .counters = true);
	size_t kept = len <= e->info->tx_attr->inject_size ? len : 0;
	uint8_t *bytes = pattern(len + count, 1), *buffer = blank(len);
	size_t before = memory_in_use("VmRSS");

	meet();
	for (size_t i = 0; i < count && rank == SENDER; i++)
		post_send(e, bytes + i, len, i, 0);
	for (size_t i = 0; i < count && rank == RECEIVER; i++) {
		size_t tag = (i + count - 1) % count;
		post_receive(e, buffer, len, tag, FI_COMPLETION);
		expect_done(e->rx, buffer);
		CHECK(!memcmp(buffer, bytes + tag, len));
		if (i == 0) {
			size_t growth = memory_in_use("VmHWM") - before;
			printf("the receiver grew by %zu MiB\n", growth / MIB);
			CHECK(growth <= budget + count * (256 + kept));
		}
	}
	if (rank == SENDER)
		expect_count(e->counter[SENT], count, 0);
}

TEST(the_last_of_a_million_unexpected_messages_is_received_first, RDM, .seconds = 120)
{
	bury(1000 * 1000, 8);
}

TEST(unexpected_payloads_wait_at_their_sender, RDM, .seconds = 120)
{
	bury(20 * 1000, 8000);
}

TEST(a_million_unexpected_payloads_wait_at_their_sender, RDM, .seconds = 600, .full_only = true)
{
	bury(1000 * 1000, 8000);
}

static void visit(void)
{
	struct endpoint *e = open_endpoint();
	struct name own = name_of(&e->ep->fid);

	e->peer = insert(e, *(struct name *)common_memory);
	POST(fi_tinject(e->ep, &own, sizeof(own), e->peer, 1));
	receive_pattern(e, 20 * KIB, 2);
	if (getpid() % 3 == 1)
		close_now(&e->ep->fid);
	if (getpid() % 3 == 2)
		_exit(0);
}

TEST(memory_and_descriptors_level_off_over_two_thousand_clients, RDM, .seconds = 180)
{
	/* An emulated guest takes half a second over each. */
	const int clients = is_on_rdma() ? 400 : 2000;
	struct endpoint *e = rank == SERVER ? open_endpoint() : NULL;
	uint8_t *reply = pattern(20 * KIB, 2);
	size_t memory = 0;
	int descriptors = 0;

	*(struct name *)common_memory = shared_name(e, SERVER);
	meet();
	for (int i = 0; i < clients; i++) {
		if (rank == CLIENT) {
			expect_clean_exit(spawn(visit));
			continue;
		}
		struct name client;
		post_receive(e, &client, sizeof(client), 1, FI_COMPLETION);
		expect_done(e->rx, &client);
		e->peer = insert(e, client);
		post_send(e, reply, 20 * KIB, 2, FI_COMPLETION);
		/* A client that leaves at once may not acknowledge. */
		next_entry(e->tx);
		OK(fi_av_remove(e->av, &e->peer, 1, 0));
		if (i == clients / 10)
			memory = memory_in_use("VmRSS"), descriptors = open_descriptors();
	}
	meet();
	if (rank == SERVER) {
		PROGRESS_UNTIL(open_descriptors() <= descriptors);
		printf("the server went from %zu to %zu KiB\n", memory / KIB, memory_in_use("VmRSS") / KIB);
		CHECK(memory_in_use("VmRSS") < memory + MIB);
	}
}
