/* FI_EP_MSG: listen, connect, accept, reject and shutdown. */
#include "harness/harness.h"

#include <netinet/in.h>

enum { REQUEST = 1, REPLY };

static size_t cm_data_limit(struct endpoint *e)
{
	struct fid *object = e->listener ? &e->listener->fid : &e->ep->fid;
	size_t limit = 0, len = sizeof(limit);

	OK(fi_getopt(object, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &limit, &len));
	CHECK(limit > 0);
	return LESSER(limit, sizeof((struct cm_event){0}.data));
}

static void expect_cm_data(struct cm_event event, size_t len, uint64_t seed)
{
	EQUAL(event.data_len, len);
	expect_pattern(event.data, len, seed);
}

/* The CLIENT connects with as much data as is allowed. The SERVER gets the request. */
static struct fi_info *request_connection(struct endpoint *e)
{
	struct name server = prepare_connection(e);
	size_t len = cm_data_limit(e);

	if (rank == CLIENT) {
		OK(fi_connect(e->ep, server.bytes, pattern(len, REQUEST), len));
		return NULL;
	}
	struct cm_event request = expect_event(e, FI_CONNREQ);
	expect_cm_data(request, len, REQUEST);
	return request.info;
}

TEST(connect_and_accept_carry_data, MSG)
{
	struct endpoint *e = open_domain();
	struct fi_info *request = request_connection(e);
	size_t len = cm_data_limit(e);

	if (rank == SERVER) {
		CHECK(!strcmp(request->fabric_attr->prov_name ?: "", provider_name));
		enable_endpoint(e, request);
		OK(fi_accept(e->ep, pattern(len, REPLY), len));
		expect_event(e, FI_CONNECTED);
	} else {
		expect_cm_data(expect_event(e, FI_CONNECTED), len, REPLY);
	}
	pass_pattern(e, 100, 1);
}

TEST(a_rejection_carries_data, MSG, .no_traffic = true)
{
	struct endpoint *e = open_domain();
	struct fi_info *request = request_connection(e);
	size_t len = cm_data_limit(e);

	if (rank == SERVER)
		return OK(fi_reject(e->listener, request->handle, pattern(len, REPLY), len));
	struct cm_event refusal = next_event(e);
	EQUAL(refusal.error, FI_ECONNREFUSED);
	CHECK(refusal.fid == &e->ep->fid);
	expect_cm_data(refusal, len, REPLY);
}

TEST(a_receive_posted_before_accepting_gets_the_first_message, MSG)
{
	struct endpoint *e = open_domain();
	struct fi_info *request = request_connection(e);
	uint8_t *buffer = blank(100);

	if (rank == SERVER) {
		enable_endpoint(e, request);
		post_receive(e, buffer, 100, 1, 0);
		OK(fi_accept(e->ep, NULL, 0));
	}
	expect_event(e, FI_CONNECTED);
	if (rank == CLIENT)
		return send_pattern(e, 100, 1);
	expect_done(e->rx, buffer);
	expect_pattern(buffer, 100, 1);
}

TEST(connecting_to_a_closed_listener_is_refused, MSG, .no_traffic = true)
{
	struct endpoint *e = open_domain();
	struct name server = prepare_connection(e);

	if (rank == SERVER)
		close_now(&e->listener->fid);
	meet();
	if (rank == CLIENT) {
		int status = fi_connect(e->ep, server.bytes, NULL, 0);
		EQUAL(status ?: -next_event(e).error, -FI_ECONNREFUSED);
	}
}

TEST(a_send_before_connecting_is_refused, MSG, .ranks = 1)
{
	struct endpoint *e = open_endpoint();

	REFUSED(fi_send(e->ep, "x", 1, NULL, FI_ADDR_UNSPEC, NULL));
}

TEST(the_clients_peer_is_the_listener, MSG)
{
	struct endpoint *e = join();
	struct name listener = shared_name(e, SERVER);
	struct sockaddr_in peer;
	size_t len = sizeof(peer);

	OK(fi_getpeer(e->ep, &peer, &len));
	EQUAL(len, listener.len);
	if (rank == CLIENT)
		CHECK(peer.sin_port != 0 && !memcmp(&peer, listener.bytes, len));
	pass_pattern(e, 100, 1);
}

TEST(one_listener_serves_several_clients, MSG, .ranks = 4)
{
	struct endpoint *e = open_domain();
	struct name server = prepare_connection(e);
	uint8_t client = rank;

	if (rank != SERVER) {
		OK(fi_connect(e->ep, server.bytes, &client, 1));
		expect_event(e, FI_CONNECTED);
		return receive_pattern(e, 100, client);
	}
	for (int i = 1; i < ranks; i++) {
		struct cm_event request = expect_event(e, FI_CONNREQ);
		struct endpoint *accepted = open_domain(.beside = e);
		enable_endpoint(accepted, request.info);
		OK(fi_accept(accepted->ep, NULL, 0));
		expect_event(accepted, FI_CONNECTED);
		send_pattern(accepted, 100, request.data[0]);
	}
}

TEST(a_connection_outlives_its_listener, MSG)
{
	struct endpoint *e = join();

	if (rank == SERVER)
		close_now(&e->listener->fid);
	meet();
	pass_pattern(e, 100, 1);
}

TEST(shutdown_cancels_posted_receives_and_tells_the_peer, MSG)
{
	struct endpoint *e = join();
	struct fi_cq_tagged_entry entry;
	uint8_t *buffer = blank(8);

	pass_pattern(e, 100, 1);
	meet();
	if (rank == SERVER) {
		expect_event(e, FI_SHUTDOWN);
		return;
	}
	post_receive(e, buffer, 8, 1, 0);
	OK(fi_shutdown(e->ep, 0));
	EQUAL(fi_cq_read(e->rx, &entry, 1), -FI_EAVAIL);
	expect_error(e->rx, buffer, FI_ECANCELED);
	REFUSED(fi_send(e->ep, "x", 1, NULL, FI_ADDR_UNSPEC, NULL));
}

TEST(closing_wakes_a_peer_that_sleeps_on_its_event_queue, MSG)
{
	struct endpoint *e = join();
	struct fi_eq_cm_entry entry;
	uint32_t type;

	pass_pattern(e, 100, 1);
	meet();
	if (rank == CLIENT)
		return close_now(&e->ep->fid);
	EQUAL(fi_eq_sread(e->eq, &type, &entry, sizeof(entry), -1, 0), sizeof(entry));
	EQUAL(type, FI_SHUTDOWN);
	CHECK(entry.fid == &e->ep->fid);
}
