/* Buffers that show a wrong, missing or stray byte. */
#include "internal.h"

#include <pthread.h>

enum { GUARD = 64 };

struct header {
	struct header *next, **link_here;
	size_t len;
	uint8_t front_guard[GUARD + 3];
	uint8_t bytes[];
};

const size_t typical_sizes[] = {8, 200, 3000, 20 * KIB, 200 * KIB, MIB + 1};

static struct header *buffers;
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER;

size_t next_size(size_t size)
{
	return size < 4 || __builtin_popcountl(size) == 1 || size % 4 == 3 ? size + 1 :
									     2 * (size - 1) - 1;
}

uint8_t *blank(size_t len)
{
	struct header *header = malloc(sizeof(*header) + len + GUARD);

	CHECK(header);
	memset(header, BLANK, sizeof(*header) + len + GUARD);
	header->len = len;
	pthread_mutex_lock(&buffers_lock);
	if ((header->next = buffers))
		buffers->link_here = &header->next;
	header->link_here = &buffers;
	buffers = header;
	pthread_mutex_unlock(&buffers_lock);
	return header->bytes;
}

/* No word repeats within a pattern, so bytes in the wrong place show too. */
uint8_t *pattern(size_t len, uint64_t seed)
{
	uint8_t *bytes = blank(len);
	uint64_t word = (seed + 1) * 0xd1342543de82ef95;
	size_t at = 0;

	for (; at + sizeof(word) <= len; at += sizeof(word), word += 0x9e3779b97f4a7c15)
		memcpy(bytes + at, &word, sizeof(word));
	memcpy(bytes + at, &word, len - at);
	return bytes;
}

static void expect_same(const char *what, const uint8_t *actual, const uint8_t *wanted, size_t len)
{
	if (!memcmp(actual, wanted, len))
		return;
	for (size_t at = 0; at < len; at++)
		if (actual[at] != wanted[at])
			fail("byte %zu of %s of %zu is %#x, not %#x", at, what, len, actual[at],
			     wanted[at]);
	fail("%s of %zu bytes was still changing", what, len);
}

void release(void *buffer)
{
	struct header *header = (void *)((uint8_t *)buffer - offsetof(struct header, bytes));
	uint8_t guard[sizeof(header->front_guard)];

	memset(guard, BLANK, sizeof(guard));
	expect_same("a front guard", header->front_guard, guard, sizeof(guard));
	expect_same("a rear guard", header->bytes + header->len, guard, GUARD);
	pthread_mutex_lock(&buffers_lock);
	if ((*header->link_here = header->next))
		header->next->link_here = header->link_here;
	pthread_mutex_unlock(&buffers_lock);
	free(header);
}

void release_all(void)
{
	while (buffers)
		release(buffers->bytes);
}

void expect_blank(const void *bytes, size_t len)
{
	uint8_t *wanted = blank(len);

	expect_same("an untouched range", bytes, wanted, len);
	release(wanted);
}

void expect_pattern(const void *bytes, size_t len, uint64_t seed)
{
	uint8_t *wanted = pattern(len, seed);

	expect_same("a payload", bytes, wanted, len);
	release(wanted);
}

size_t piece_length(size_t len, size_t count, size_t index)
{
	size_t whole = count * count;

	return len * (index + 1) * (index + 1) / whole - len * index * index / whole;
}

struct vector scatter(const uint8_t *bytes, size_t len, size_t count)
{
	struct vector vector = {.count = count};

	CHECK(count <= MAX_PIECES);
	for (size_t i = 0; i < count; i++) {
		size_t piece = piece_length(len, count, i);
		vector.iov[i] = (struct iovec){memcpy(blank(piece), bytes, piece), piece};
		bytes += piece;
	}
	return vector;
}

uint8_t *gather(const struct vector *vector)
{
	size_t len = 0;

	for (size_t i = 0; i < vector->count; i++)
		len += vector->iov[i].iov_len;
	uint8_t *bytes = blank(len), *end = bytes;
	for (size_t i = 0; i < vector->count; i++)
		end = mempcpy(end, vector->iov[i].iov_base, vector->iov[i].iov_len);
	return bytes;
}
