/* How the ranks of a test wait for each other, and how one of them fails. */
#include "internal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

struct board *board;
uint8_t *common_memory;

static _Thread_local const char *thread_place;

void mark(const char *place)
{
	thread_place = place;
	atomic_store_explicit(&board->rank[rank].place, place, memory_order_relaxed);
}

void fail(const char *format, ...)
{
	char reason[900];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	fprintf(stderr, "rank %d at %s: %s\n", rank, thread_place, reason);
	_exit(1);
}

void check_equal(const char *what, int64_t actual, int64_t expected)
{
	if (actual == expected)
		return;
	if (actual < 0 && actual > -1000)
		fail("%s is %" PRId64 " (%s), not %" PRId64, what, actual, fi_strerror(-actual),
		     expected);
	fail("%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void meet_while(void (*pass_time)(void))
{
	uint64_t meeting = ++board->rank[rank].meetings;

	for (int other = 0; other < ranks; other++)
		while (board->rank[other].meetings < meeting)
			pass_time();
}

static void nap(void)
{
	usleep(100);
}

void meet(void)
{
	meet_while(progress);
}

void meet_asleep(void)
{
	meet_while(nap);
}

void share(int from, void *bytes, size_t size)
{
	CHECK(size <= sizeof(board->mail));
	if (rank == from)
		memcpy(board->mail, bytes, size);
	meet();
	memcpy(bytes, board->mail, size);
	meet();
}
