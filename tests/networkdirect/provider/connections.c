/* Connectors and listeners. */
#include "provider.h"

struct connector {
	struct object object;
	enum { NEW, BOUND, CALLING, ANSWERED, WAITING, CALLED, ACCEPTING, UP, SPOILED } state;
	struct link *link;
	struct qp *qp;
	OVERLAPPED *connecting, *disconnected;
	bool hung_up;
};

struct listener {
	struct object object;
	SOCKET socket;
	bool is_listening;
	struct link *backlog;
	struct connector *waiting;
	OVERLAPPED *next_request;
};

static status bind_connector(struct connector *connector, const SOCKADDR_IN *address, ULONG length)
{
	LOCKED;
	REQUIRE(connector->state == NEW, "a connector was bound twice");
	if (!is_own_address(connector->object.adapter, address, length))
		return ND_INVALID_ADDRESS;
	connector->state = BOUND;
	return ND_SUCCESS;
}

static void take_qp(struct connector *connector, struct qp *qp, ULONG inbound, ULONG outbound)
{
	REQUIRE(inbound && outbound, "the test provider needs reads in both directions");
	claim_qp(qp, connector->object.adapter);
	connector->qp = hold(qp);
}

static status connect_to(struct connector *connector, struct qp *qp, const SOCKADDR_IN *address,
			 ULONG length, ULONG inbound, ULONG outbound, const void *data, ULONG size,
			 OVERLAPPED *call)
{
	ULONG padded = connector->object.adapter->info->caller_data;

	LOCKED;
	REQUIRE(connector->state == BOUND, "Connect needs a connector that is bound and unused");
	REQUIRE(size <= padded, "a connection request has too much private data");
	if (length < sizeof(*address) || ntohl(address->sin_addr.s_addr) >> 24 != 127)
		return ND_INVALID_ADDRESS;
	take_qp(connector, qp, inbound, outbound);
	connector->state = CALLING;
	connector->link = open_link(INVALID_SOCKET, address);
	connector->link->connector = connector;

	struct frame *frame = new_frame(CALL, NULL, padded);
	memcpy(memset(frame->bytes, 0, padded), data, size);
	transmit(connector->link, frame);
	pend(connector, &connector->connecting, call);
	add_phase(call);
	return ND_PENDING;
}

static status complete_connect(struct connector *connector, OVERLAPPED *call)
{
	LOCKED;
	REQUIRE(connector->state == ANSWERED && !connector->object.calls,
		"CompleteConnect came before Connect had finished");
	connector->state = UP;
	start_qp(connector->qp, connector->link, false);
	transmit(connector->link, new_frame(READY, NULL, 0));
	return finish_soon(connector, call, ND_SUCCESS);
}

static status accept_call(struct connector *connector, struct qp *qp, ULONG inbound, ULONG outbound,
			  const void *data, ULONG size, OVERLAPPED *call)
{
	LOCKED;
	REQUIRE(connector->state == CALLED, "Accept needs a connection request");
	take_qp(connector, qp, inbound, outbound);
	connector->state = ACCEPTING;
	if (connector->link->closing)
		return ND_CONNECTION_ABORTED;
	transmit(connector->link, new_frame(ACCEPTED, data, size));
	return pend(connector, &connector->connecting, call);
}

static status reject_call(struct connector *connector, const void *data, ULONG size)
{
	(void)data, (void)size;
	LOCKED;
	REQUIRE(connector->state == CALLED || connector->state == ANSWERED, "nothing is there to reject");
	connector->state = SPOILED;
	close_link(connector->link);
	return ND_SUCCESS;
}

static status private_data(struct connector *connector, void *data, ULONG *size)
{
	LOCKED;
	REQUIRE(connector->state == CALLED, "the test provider keeps only a request's private data");
	const struct frame *call = connector->link->call;
	ULONG room = *size;

	*size = call->length;
	memcpy(data, call->bytes, min(room, call->length));
	return room < call->length ? ND_BUFFER_OVERFLOW : ND_SUCCESS;
}

static status notify_disconnect(struct connector *connector, OVERLAPPED *call)
{
	LOCKED;
	REQUIRE(connector->state == UP, "NotifyDisconnect needs a connection");
	return connector->hung_up ? ND_SUCCESS : pend(connector, &connector->disconnected, call);
}

struct frame *next_output(struct connector *connector)
{
	return connector->state == UP ? next_request(connector->qp) : NULL;
}

void handle_frame(struct connector *connector, const struct frame *frame)
{
	if (connector->state == UP) {
		handle_data(connector->qp, frame);
	} else if (connector->state == CALLING && frame->type == ACCEPTED) {
		connector->state = ANSWERED;
		finish(&connector->connecting, ND_SUCCESS);
	} else if (connector->state == ACCEPTING && frame->type == READY) {
		connector->state = UP;
		start_qp(connector->qp, connector->link, true);
		finish(&connector->connecting, ND_SUCCESS);
	}
}

/* The queue pair is not flushed. Providers differ on that, so a client may not count on it. */
void handle_hang_up(struct connector *connector)
{
	connector->hung_up = true;
	finish(&connector->connecting,
	       connector->state == CALLING ? ND_CONNECTION_REFUSED : ND_CONNECTION_ABORTED);
	finish(&connector->disconnected, ND_SUCCESS);
}

static void cancel_connector(struct object *object)
{
	struct connector *connector = (void *)object;

	if (connector->connecting)
		connector->state = SPOILED;
	finish(&connector->connecting, ND_CANCELED);
	finish(&connector->disconnected, ND_CANCELED);
}

static void destroy_connector(struct object *object)
{
	struct connector *connector = (void *)object;

	REQUIRE(connector->state != WAITING, "a connector was released while a listener had it");
	if (connector->link) {
		connector->link->connector = NULL;
		close_link(connector->link);
	}
	if (connector->qp)
		stop_qp(connector->qp);
	let_go(connector->qp);
}

static const struct connector_table connector_table = {
	OVERLAPPED_METHODS, bind_connector, connect_to, complete_connect, accept_call, reject_call,
	unimplemented, private_data, unimplemented, unimplemented, notify_disconnect, unimplemented,
};
static const struct kind connector_kind = {
	"connector", &connector_id, &connector_table, sizeof(struct connector), cancel_connector,
	destroy_connector,
};

status create_connector(struct adapter *adapter, REFIID id, HANDLE file, struct connector **out)
{
	LOCKED;
	require_file(adapter, file);
	*out = create(&connector_kind, id, adapter);
	return ND_SUCCESS;
}

static void hand_over(struct listener *listener)
{
	struct link *link = listener->backlog;

	if (!link || !listener->next_request)
		return;
	listener->backlog = link->next;
	link->connector = listener->waiting;
	link->connector->link = link;
	link->connector->state = CALLED;
	finish(&listener->next_request, ND_SUCCESS);
}

static DWORD WINAPI take_calls(void *argument)
{
	struct listener *listener = argument;

	for (SOCKET socket; (socket = accept(listener->socket, NULL, NULL)) != INVALID_SOCKET;) {
		struct frame *call = read_frame(socket);

		LOCKED;
		struct link *link = open_link(socket, NULL), **last = &listener->backlog;
		if (!call || !listener->is_listening) {
			close_link(link);
		} else {
			link->call = call;
			while (*last)
				last = &(*last)->next;
			*last = link;
			hand_over(listener);
		}
		if (!listener->is_listening)
			break;
	}
	closesocket(listener->socket);
	return 0;
}

static status bind_listener(struct listener *listener, const SOCKADDR_IN *address, ULONG length)
{
	if (!is_own_address(listener->object.adapter, address, length))
		return ND_INVALID_ADDRESS;
	return bind(listener->socket, (SOCKADDR *)address, length) ? ND_SHARING_VIOLATION : ND_SUCCESS;
}

static status start_listening(struct listener *listener, ULONG backlog)
{
	LOCKED;
	REQUIRE(!listen(listener->socket, backlog ?: SOMAXCONN), "Listen needs a bound listener");
	listener->is_listening = true;
	spawn(take_calls, listener);
	return ND_SUCCESS;
}

static status local_address(struct listener *listener, SOCKADDR_IN *address, ULONG *length)
{
	REQUIRE(listener->is_listening, "a listener has no address before Listen");
	return getsockname(listener->socket, (SOCKADDR *)address, (int *)length) ? ND_BUFFER_OVERFLOW : ND_SUCCESS;
}

static status next_call(struct listener *listener, struct connector *connector, OVERLAPPED *call)
{
	LOCKED;
	REQUIRE(listener->is_listening && connector->state == NEW,
		"GetConnectionRequest needs Listen and a new connector");
	pend(listener, &listener->next_request, call);
	listener->waiting = connector;
	connector->state = WAITING;
	hand_over(listener);
	return ND_PENDING;
}

static void cancel_listener(struct object *object)
{
	struct listener *listener = (void *)object;

	if (listener->next_request)
		listener->waiting->state = SPOILED;
	finish(&listener->next_request, ND_CANCELED);
}

static void destroy_listener(struct object *object)
{
	struct listener *listener = (void *)object;
	SOCKADDR_IN address;

	for (struct link *link = listener->backlog; link; link = link->next)
		close_link(link);
	/* Its thread closes the socket, once a call has woken it. */
	if (listener->is_listening && !local_address(listener, &address, &(ULONG){sizeof(address)}))
		close_link(open_link(INVALID_SOCKET, &address));
	else
		closesocket(listener->socket);
	listener->is_listening = false;
}

static const struct listener_table listener_table = {
	OVERLAPPED_METHODS, bind_listener, start_listening, local_address, next_call,
};
static const struct kind listener_kind = {
	"listener", &listener_id, &listener_table, sizeof(struct listener), cancel_listener,
	destroy_listener,
};

status create_listener(struct adapter *adapter, REFIID id, HANDLE file, struct listener **out)
{
	LOCKED;
	require_file(adapter, file);
	*out = create(&listener_kind, id, adapter);
	(*out)->socket = socket(AF_INET, SOCK_STREAM, 0);
	return ND_SUCCESS;
}
