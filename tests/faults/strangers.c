/* Callers that are no peers. Each calls only a listener that its own test opened. */
#include "faults.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/un.h>

/* The layouts of an opaque name and of the first message on a connection. */
struct __attribute__((packed)) opaque {
	uint16_t format, port;
	uint64_t id;
	uint8_t secret[16];
};

struct hello {
	char magic[4];
	uint32_t version;
	uint8_t rest[24];
};

static const struct hello from_the_future = {"weft", 999};

/* Connects to the endpoint's TCP port or, if it has none, to its local socket. */
static int call(struct name name)
{
	struct opaque *opaque = (struct opaque *)name.bytes;
	struct sockaddr_in in = {AF_INET, htons(opaque->port), {inet_addr(local_address)}};
	struct sockaddr_un un = {AF_UNIX};
	int len = sprintf(un.sun_path + 1, "weft/%016" PRIx64, opaque->id);
	int line = socket(opaque->port ? AF_INET : AF_UNIX, SOCK_STREAM, 0);

	OK(opaque->port ? connect(line, &in, sizeof(in)) :
			  connect(line, &un, offsetof(struct sockaddr_un, sun_path) + 1 + len));
	return line;
}

/* Waits to be hung up on, and returns how many bytes came first. */
static size_t hear_out(int line)
{
	char bytes[256];
	size_t total = 0;

	for (ssize_t len; (len = read(line, bytes, sizeof(bytes))) > 0;)
		total += len;
	close(line);
	return total;
}

TEST(strangers_are_dropped_while_traffic_goes_on, RDM, .seconds = 60)
{
	enum { KINDS = 5, STRANGERS = 250 };
	struct endpoint *e = join(.caps = FI_RMA);
	struct name listener = shared_name(e, RECEIVER);
	int lines[STRANGERS], descriptors = open_descriptors();
	size_t memory = memory_in_use("RssAnon");

	meet();
	if (rank == SENDER) {
		/* The listener tells its version to anyone, so that a mismatch can be named. */
		struct { struct hello hello; uint8_t proof[88]; } guess = {0};
		int line = call(listener);
		EQUAL(write(line, &from_the_future, sizeof(struct hello)), sizeof(struct hello));
		EQUAL(recv(line, &guess.hello, sizeof(struct hello), MSG_WAITALL), sizeof(struct hello));
		EQUAL(hear_out(line), 0);

		struct iovec openings[KINDS] = {
			{"", 0},
			{&guess, sizeof(struct hello) / 2},
			{pattern(4 * KIB, 1), 4 * KIB},
			{&guess, sizeof(struct hello)},
			{&guess, sizeof(guess)},
		};
		for (int i = 0; i < STRANGERS; i++) {
			struct iovec *opening = &openings[i % KINDS];
			lines[i] = call(listener);
			send(lines[i], opening->iov_base, opening->iov_len, MSG_NOSIGNAL);
		}
	}
	pass_pattern(e, 8, 1);
	if (rank == RECEIVER)
		CHECK(memory_in_use("RssAnon") < memory + 2 * MIB);
	exercise(e);
	for (int i = 0; i < STRANGERS && rank == SENDER; i++)
		CHECK(hear_out(lines[i]) <= sizeof(struct hello) + 32);
	meet_asleep();
	PROGRESS_UNTIL(open_descriptors() <= descriptors + 8);
	EQUAL(lines_logged("wire version 999"), 1);
	exercise(e);
}

TEST(a_name_with_a_wrong_secret_gives_no_access, RDM)
{
	struct endpoint *e = open_endpoint(.caps = FI_RMA);
	struct name name = shared_name(e, TARGET), guess = name;
	struct region region = expose(e, blank(64), 64);

	if (rank == INITIATOR) {
		uint8_t *buffer = pattern(64, 1);
		((struct opaque *)guess.bytes)->secret[15] ^= 1;
		e->peer = insert(e, guess);
		EQUAL(send_error(e, 8, 1), FI_ECONNREFUSED);
		post_write(e, buffer, 64, region, FI_COMPLETION);
		expect_error(e->tx, buffer, FI_ECONNREFUSED);
		OK(fi_av_remove(e->av, &e->peer, 1, 0));
		e->peer = insert(e, name);
	}
	/* Had the first message been let in, it would be the one to match. */
	pass_pattern(e, 16, 1);
	if (rank == TARGET)
		expect_blank(region.bytes, 64);
}

TEST(a_listener_of_another_wire_version_is_named, RDM, .ranks = 1)
{
	struct sockaddr_in address = {AF_INET, 0, {inet_addr(local_address)}};
	struct name name = {.len = sizeof(address)};
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	setenv("FI_WEFT_TRANSPORTS", "tcp", true);
	OK(bind(listener, &address, sizeof(address)));
	OK(listen(listener, 1));
	OK(getsockname(listener, (struct sockaddr *)name.bytes, &(socklen_t){sizeof(address)}));
	struct endpoint *e = open_endpoint(.sockaddr_name = true);
	e->peer = insert(e, name);
	post_send(e, &name, 8, 1, FI_COMPLETION);
	EQUAL(write(accept(listener, NULL, NULL), &from_the_future, sizeof(struct hello)),
	      sizeof(struct hello));
	expect_error(e->tx, &name, FI_ECONNREFUSED);
	EQUAL(lines_logged("wire version 999"), 1);
}
