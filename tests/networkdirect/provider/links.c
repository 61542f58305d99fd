/* Frames over TCP. The two threads of a link do what an adapter does without its host. */
#include "provider.h"

struct frame *new_frame(enum frame_type type, const void *bytes, ULONG length)
{
	struct frame *frame = malloc(sizeof(*frame) + length);

	*frame = (struct frame){.type = type, .length = length};
	if (bytes)
		memcpy(frame->bytes, bytes, length);
	return frame;
}

static bool read_exactly(SOCKET socket, void *bytes, size_t length)
{
	for (int got; length; length -= got, bytes = (char *)bytes + got)
		if ((got = recv(socket, bytes, length, 0)) <= 0)
			return false;
	return true;
}

struct frame *read_frame(SOCKET socket)
{
	struct frame head, *frame;

	if (!read_exactly(socket, &head, sizeof(head)))
		return NULL;
	*(frame = new_frame(head.type, NULL, head.length)) = head;
	if (read_exactly(socket, frame->bytes, frame->length))
		return frame;
	free(frame);
	return NULL;
}

void transmit(struct link *link, struct frame *frame)
{
	*link->outbox_end = frame;
	link->outbox_end = &frame->next;
	WakeConditionVariable(&link->has_output);
}

void close_link(struct link *link)
{
	link->closing = true;
	WakeConditionVariable(&link->has_output);
}

static struct frame *wait_for_output(struct link *link)
{
	LOCKED;
	for (struct frame *frame;; SleepConditionVariableSRW(&link->has_output, &lock, INFINITE, 0)) {
		if ((frame = link->outbox)) {
			if (!(link->outbox = frame->next))
				link->outbox_end = &link->outbox;
			return frame;
		}
		if (link->closing)
			return NULL;
		if (link->connector && (frame = next_output(link->connector)))
			return frame;
	}
}

static DWORD leave(struct link *link)
{
	LOCKED;
	if (!--link->threads)
		closesocket(link->socket);
	return 0;
}

static DWORD WINAPI write_frames(void *argument)
{
	struct link *link = argument;

	for (struct frame *frame; (frame = wait_for_output(link)); free(frame))
		send(link->socket, (char *)frame, sizeof(*frame) + frame->length, 0);
	shutdown(link->socket, SD_SEND);
	return leave(link);
}

static DWORD WINAPI read_frames(void *argument)
{
	struct link *link = argument;

	if (link->peer.sin_family)
		connect(link->socket, (SOCKADDR *)&link->peer, sizeof(link->peer));
	setsockopt(link->socket, IPPROTO_TCP, TCP_NODELAY, (char *)&(int){1}, sizeof(int));
	spawn(write_frames, link);
	for (struct frame *frame; (frame = read_frame(link->socket)); free(frame)) {
		LOCKED;
		if (link->connector && !link->closing)
			handle_frame(link->connector, frame);
	}
	{
		LOCKED;
		close_link(link);
		if (link->connector)
			handle_hang_up(link->connector);
	}
	return leave(link);
}

struct link *open_link(SOCKET accepted, const SOCKADDR_IN *peer)
{
	struct link *link = calloc(1, sizeof(*link));

	link->socket = peer ? socket(AF_INET, SOCK_STREAM, 0) : accepted;
	link->peer = peer ? *peer : link->peer;
	link->threads = 2;
	link->outbox_end = &link->outbox;
	spawn(read_frames, link);
	return link;
}
