/* Traffic under the conditions that ci/verbs sets up. Built with the conformance harness. */
#include "../conformance/harness/harness.h"

#include <stdio.h>

enum { BATCH = 12 };

/* Each rank may have a device of its own. */
static struct endpoint *join_on_own_device(void)
{
	char name[16];

	snprintf(name, sizeof(name), "DEVICE_%d", rank);
	if (getenv(name))
		setenv("FI_WEFT_DEVICE", getenv(name), true);
	return join();
}

/*
 * Sends a batch of every size in both directions, and runs `command` while it is under way.
 * All share one tag, so a message that is lost, repeated or overtaken lands in the wrong buffer.
 */
static void exchange_batch(struct endpoint *e, const char *command)
{
	static uint64_t next;
	uint8_t *out[BATCH], *in[BATCH];

	for (int i = 0; i < BATCH; i++) {
		size_t len = typical_sizes[i % COUNT(typical_sizes)];
		post_receive(e, in[i] = blank(len), len, 0, 0);
		post_send(e, out[i] = pattern(len, next + i), len, 0, 0);
		if (command && rank == SENDER && i == BATCH / 2)
			OK(system(command));
	}
	expect_successes(e->rx, BATCH);
	expect_successes(e->tx, BATCH);
	for (int i = 0; i < BATCH; i++) {
		expect_pattern(in[i], typical_sizes[i % COUNT(typical_sizes)], next++);
		release(in[i]);
		release(out[i]);
	}
}

/* Keeps traffic going until `command` succeeds. */
static void exchange_until(struct endpoint *e, const char *command)
{
	for (int status = 1; status;) {
		exchange_batch(e, NULL);
		if (rank == SENDER)
			status = system(command);
		share(SENDER, &status, sizeof(status));
	}
}

/* Prints the text of an error on the event queue, if there is one. */
static bool print_event(struct endpoint *e)
{
	struct fi_eq_err_entry entry = {0};
	char text[256];

	if (fi_eq_readerr(e->eq, &entry, 0) <= 0)
		return false;
	fprintf(stderr, "event: %s\n",
		fi_eq_strerror(e->eq, entry.prov_errno, entry.err_data, text, sizeof(text)));
	return true;
}

static struct endpoint *join_with_events(void)
{
	struct endpoint *e = join_on_own_device();

	OK(fi_eq_open(e->fabric, &(struct fi_eq_attr){0}, &e->eq, NULL));
	own(&e->eq->fid);
	OK(fi_domain_bind(e->domain, &e->eq->fid, 0));
	return e;
}

/* The queue was opened last, but must outlive the domain. */
static void close_domain(struct endpoint *e, bool has_endpoint)
{
	meet();
	if (has_endpoint)
		close_now(&e->ep->fid);
	struct fid *objects[] = {&e->av->fid, &e->tx->fid, &e->rx->fid, &e->domain->fid};
	EACH(object, objects)
		close_now(*object);
}

static bool on_either_rank(bool own)
{
	bool senders = own, receivers = own;

	share(SENDER, &senders, sizeof(senders));
	share(RECEIVER, &receivers, sizeof(receivers));
	return senders || receivers;
}

#define BOTH_ENDS_CONNECTED "[ $(rdma resource show qp | grep -c 'type RC state RTS') = 2 ]"

TEST(an_offer_describes_its_device, BOTH, .ranks = 1)
{
	setenv("FI_WEFT_DEVICE", getenv("DEVICE_1"), true);
	struct fid_nic *nic = offer_for(hints_for())->nic;

	CHECK(!strcmp(nic->device_attr->name, getenv("DEVICE_1")));
	CHECK(!strcmp(nic->link_attr->address, "192.0.2.2"));
	CHECK(!strcmp(nic->link_attr->network_type, "Ethernet"));
	EQUAL(nic->link_attr->mtu, 4096);
	CHECK(nic->link_attr->speed > 0);

	setenv("FI_WEFT_TRANSPORTS", "tcp", true);
	setenv("FI_WEFT_IFACE", "peer0", true);
	CHECK(!strcmp(offer_for(hints_for())->nic->device_attr->name, "peer0"));
}

TEST(plain_traffic, RDM)
{
	struct endpoint *e = join_on_own_device();

	/* Long enough for weft to try RDMA twice. */
	for (bool more = true; more; share(SENDER, &more, sizeof(more))) {
		static uint64_t first_ended;
		exchange_batch(e, NULL);
		first_ended = first_ended ?: now_ms();
		more = now_ms() < first_ended + 2000;
	}
}

TEST(every_message_survives_a_fault, RDM, .seconds = 25)
{
	struct endpoint *e = join_with_events();

	exchange_until(e, BOTH_ENDS_CONNECTED);
	exchange_batch(e, NULL);
	exchange_batch(e, getenv("FAULT"));
	do
		exchange_batch(e, NULL);
	while (!on_either_rank(print_event(e)));
	if (getenv("REPAIR")) {
		exchange_batch(e, getenv("REPAIR"));
		exchange_until(e, BOTH_ENDS_CONNECTED);
		exchange_batch(e, NULL);
	}
	close_domain(e, true);
}

TEST(a_cut_link_fails_a_send, RDM)
{
	struct endpoint *e = join_with_events();
	uint8_t *buffer = pattern(MIB, 0);

	exchange_until(e, BOTH_ENDS_CONNECTED);
	if (rank == SENDER) {
		OK(system(getenv("FAULT")));
		uint64_t start = now_ms();
		post_send(e, buffer, MIB, 0, 0);
		expect_error(e->tx, buffer, FI_EHOSTUNREACH);
		fprintf(stderr, "the send failed after %d ms\n", (int)(now_ms() - start));
	}
	meet();
	while (print_event(e))
		;
	close_domain(e, true);
}

TEST(a_failed_queue_pair_shuts_a_connection_down, MSG)
{
	struct endpoint *e = join_on_own_device();
	uint8_t *buffer = pattern(MIB, 0);

	exchange_until(e, BOTH_ENDS_CONNECTED);
	if (rank == SENDER) {
		OK(system(getenv("FAULT")));
		if (!RETRY(fi_tsend(e->ep, buffer, MIB, NULL, e->peer, 0, buffer)))
			expect_failure(e->tx, buffer);
	}
	expect_event(e, FI_SHUTDOWN);
}

TEST(a_peer_that_closes_is_no_device_event, RDM)
{
	struct endpoint *e = join_with_events();

	exchange_until(e, BOTH_ENDS_CONNECTED);
	if (rank == RECEIVER)
		close_now(&e->ep->fid);
	meet();
	for (uint64_t end = now_ms() + 500; now_ms() < end;)
		progress();
	CHECK(!print_event(e));
	close_domain(e, rank == SENDER);
}

TEST(a_read_is_right_though_its_region_closes_and_is_overwritten, BOTH)
{
	enum { LEN = 4 * MIB };
	struct endpoint *e = join(.caps = FI_RMA);
	uint8_t *bytes = rank == TARGET ? pattern(LEN, 1) : blank(LEN);
	struct region region = expose(e, bytes, LEN);

	if (rank == INITIATOR) {
		/* The target has the read once the message behind it has come. */
		pass_pattern(e, 8, 0);
		post_read(e, bytes, LEN, region, 0);
		POST(fi_tinject(e->ep, pattern(8, 2), 8, e->peer, 2));
		expect_done(e->tx, bytes);
		expect_pattern(bytes, LEN, 1);
	} else {
		pass_pattern(e, 8, 0);
		receive_pattern(e, 8, 2);
		close_now(&region.mr->fid);
		memset(bytes, 0, LEN);
	}
	pass_pattern(e, MIB, 3);
}

TEST(a_send_fails_when_nothing_may_carry_it, RDM)
{
	struct endpoint *e = join_on_own_device();
	uint8_t *buffer = pattern(8, 0);

	if (rank == SENDER) {
		post_send(e, buffer, 8, 0, FI_DELIVERY_COMPLETE);
		expect_failure(e->tx, buffer);
	}
}
