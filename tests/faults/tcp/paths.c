/* Two hosts, as network namespaces, and a path between them that loses, breaks and misleads. */
#include "../faults.h"

#include <sched.h>
#include <stdarg.h>

enum { TIMEOUT_MS = 4000 };
#define CAPS (FI_RMA | FI_DIRECTED_RECV)

__attribute__((format(printf, 1, 2))) static void shell(const char *format, ...)
{
	char command[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	EQUAL_AS(command, system(command), 0);
}

static void become_a_host(void)
{
	setenv("FI_WEFT_TIMEOUT", "4s", true);
	OK(unshare(CLONE_NEWNET));
	shell("ip link set lo up");
}

/* Rank r is 192.0.2.(r + 1) on `wire`. */
static void lay_wire(void)
{
	pid_t far_end = getpid();

	share(RECEIVER, &far_end, sizeof(far_end));
	if (rank == SENDER)
		shell("ip link add wire index 100 type veth peer name wire index 101 netns %d", far_end);
	meet_asleep();
	shell("ip address add 192.0.2.%d/24 dev wire && ip link set wire gso_max_segs 1 up", rank + 1);
	shell("until ip link show wire | grep -q 'state UP'; do sleep 0.02; done");
	meet_asleep();
}

static struct endpoint *join_hosts(void)
{
	become_a_host();
	lay_wire();
	return join(.caps = CAPS);
}

/* Drops the arriving packets that `match`. Neither kernel is told. */
static void drop(const char *match)
{
	shell("nft 'table inet faults { chain in { type filter hook input priority 0; %s counter drop; }; }'",
	      match);
}

/* Fails if nothing was dropped. */
static void stop_dropping(void)
{
	shell("nft list ruleset | grep -q 'packets [1-9]' && nft flush ruleset");
}

TEST(lost_packets_change_no_data, RDM, .seconds = 90)
{
	struct endpoint *e;

	become_a_host();
	unsetenv("FI_WEFT_TIMEOUT");
	lay_wire();
	drop("numgen random mod 100 < 2");
	e = join(.caps = CAPS);
	exercise(e);
	stop_dropping();
}

TEST(a_cut_fails_busy_and_idle_sides_within_the_timeout, RDM)
{
	struct endpoint *e = join_hosts();
	uint8_t *buffer = pattern(MIB, 1);

	pass_pattern(e, 8, 1);
	meet_asleep();
	drop("");
	meet_asleep();
	uint64_t start = now_ms();
	void *unanswered = await_peer(e, 2);
	if (rank == SENDER)
		post_send(e, buffer, MIB, 1, FI_COMPLETION);
	idle_for(TIMEOUT_MS / 2);
	expect_nothing(e->rx);
	idle_for(TIMEOUT_MS / 2);
	expect_error(e->rx, unanswered, FI_EHOSTUNREACH);
	if (rank == SENDER)
		expect_error(e->tx, buffer, FI_EHOSTUNREACH);
	CHECK(now_ms() - start < TIMEOUT_MS + DEATH_MS);
	EQUAL(send_error(e, 8, 1), FI_EHOSTUNREACH);
}

TEST(a_full_window_is_waited_for_and_a_cut_behind_it_fails_within_the_timeout, RDM, .seconds = 60)
{
	enum { FLOOD = 32 * MIB };

	become_a_host();
	setenv("FI_WEFT_TIMEOUT", rank == SENDER ? "2s" : "1h", true);
	lay_wire();
	struct endpoint *e = join(.caps = CAPS);
	uint8_t *bytes = blank(FLOOD);
	struct region region = expose(e, bytes, FLOOD);

	if (rank == RECEIVER)
		return;
	write_pattern(e, 8, region, 1);
	signal_rank(RECEIVER, SIGSTOP);
	post_write(e, bytes, FLOOD, region, FI_COMPLETION);
	/* The kernel's next two probes of the window then come after 6 s and 19 s. */
	idle_for(7000);
	expect_nothing(e->tx);
	shell("ss -Htno | grep -q 'timer:(persist'");
	drop("");
	uint64_t start = now_ms();
	expect_error(e->tx, bytes, FI_EHOSTUNREACH);
	printf("the write failed after %d ms\n", (int)(now_ms() - start));
	CHECK(now_ms() - start < 2 * DEATH_MS);
	signal_rank(RECEIVER, SIGKILL);
}

TEST(a_cut_in_the_handshake_ends_in_an_error_and_a_later_call_works, RDM)
{
	become_a_host();
	setenv("FI_WEFT_TIMEOUT", "1s", true);
	lay_wire();
	struct endpoint *e = join();

	/* The kernels connect, and then no byte gets through. */
	if (rank == RECEIVER)
		drop("tcp flags & syn == 0");
	meet_asleep();
	if (rank == SENDER)
		EQUAL(send_error(e, 8, 1), FI_EHOSTUNREACH);
	meet_asleep();
	if (rank == RECEIVER)
		stop_dropping();
	meet_asleep();
	pass_pattern(e, 16, 1);
}

TEST(a_cut_shorter_than_the_timeout_loses_nothing, RDM)
{
	become_a_host();
	unsetenv("FI_WEFT_TIMEOUT");
	lay_wire();
	struct endpoint *e = join();

	pass_pattern(e, 8, 1);
	meet_asleep();
	if (rank == RECEIVER)
		drop("");
	meet_asleep();
	if (rank == SENDER) {
		EACH(size, typical_sizes)
			post_send(e, pattern(*size, 1), *size, 1, FI_COMPLETION);
		/* The other side goes on believing in this connection. */
		EQUAL(reset_connections(), 1);
		expect_successes(e->tx, COUNT(typical_sizes));
		return;
	}
	idle_for(500);
	stop_dropping();
	EACH(size, typical_sizes)
		receive_pattern(e, *size, 1);
}

TEST(messages_do_not_go_on_after_a_gap_when_only_one_side_gave_up, RDM)
{
	become_a_host();
	setenv("FI_WEFT_TIMEOUT", rank == SENDER ? "60s" : "1s", true);
	lay_wire();
	struct endpoint *e = join(.caps = CAPS);

	pass_pattern(e, 8, 1);
	meet_asleep();
	drop("");
	meet_asleep();
	if (rank == SENDER) {
		POST(fi_tinject(e->ep, "lost", 4, e->peer, 1));
	} else {
		reset_connections();
		expect_failure(e->rx, await_peer(e, 1));
	}
	meet_asleep();
	stop_dropping();
	meet_asleep();
	for (int attempt = 0; attempt < 2; attempt++)
		CHECK(send_error(e, 8, 1));
	meet_asleep();
}

/* Both hosts have the bridge's address, and the default route leads into a void. */
static struct endpoint *join_cluttered_hosts(void)
{
	become_a_host();
	unsetenv("FI_WEFT_TIMEOUT");
	shell("ip link add docker0 type bridge && ip link add port type veth peer name tun0 && "
	      "ip link set port master docker0 up && ip address add 172.17.0.1/16 dev docker0 && "
	      "ip address add 10.8.%d.2/24 dev tun0 && ip link set docker0 up && ip link set tun0 up && "
	      "ip route add default via 10.8.%d.1", rank, rank);
	shell("until ip link show docker0 | grep -q 'state UP'; do sleep 0.02; done");
	lay_wire();
	return join(.caps = CAPS);
}

TEST(a_bridge_and_a_tunnel_are_listed_before_the_usable_interface, RDM)
{
	struct endpoint *e = join_cluttered_hosts();
	struct name name = name_of(&e->ep->fid);
	char text[256];

	fi_av_straddr(e->av, name.bytes, text, &(size_t){sizeof(text)});
	CHECK(strstr(text, "@10.8.") && strstr(text, "172.17.0.1") &&
	      strstr(text, "172.17.0.1") < strstr(text, "192.0.2."));
	exercise(e);
}

TEST(a_dead_peers_addresses_that_lead_nowhere_are_not_waited_out, RDM, .no_traffic = true)
{
	struct endpoint *e = join_cluttered_hosts();

	/* The host outlives the endpoint. */
	if (rank == RECEIVER)
		close_now(&e->ep->fid);
	meet_asleep();
	uint64_t start = now_ms();
	if (rank == SENDER)
		EQUAL(send_error(e, 8, 1), FI_ECONNREFUSED);
	CHECK(now_ms() - start < DEATH_MS);
	meet_asleep();
}

TEST(with_no_route_the_error_names_the_address, RDM, .no_traffic = true)
{
	become_a_host();
	setenv("FI_WEFT_TIMEOUT", "1s", true);
	lay_wire();
	struct endpoint *e = join();

	if (rank == SENDER) {
		shell("ip route flush dev wire");
		EQUAL(send_error(e, 8, 1), FI_EHOSTUNREACH);
		EQUAL(lines_logged("@192.0.2.2:"), 1);
		EQUAL(lines_logged("Network is unreachable"), 1);
	}
	meet_asleep();
}
