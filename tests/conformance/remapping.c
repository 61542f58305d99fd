/* Buffers whose pages are replaced while their address stays, which a stale registration misses. */
#include "harness/harness.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEN (256 * KIB)

static uint8_t *map(void *at, size_t len, int flags, int fd)
{
	void *pages = mmap(at, len, PROT_READ | PROT_WRITE, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

/* Uses the buffer as source and as sink, twice, with bytes that it has never held. */
static void exchange(struct endpoint *e, uint8_t *buffer)
{
	static uint64_t tag;

	for (int turn = 0; turn < 4; turn++, tag++) {
		if (rank == turn % 2) {
			memcpy(buffer, pattern(LEN, tag), LEN);
			post_send(e, buffer, LEN, tag, 0);
			expect_done(e->tx, buffer);
		} else {
			post_receive(e, buffer, LEN, tag, 0);
			expect_done(e->rx, buffer);
			expect_pattern(buffer, LEN, tag);
		}
	}
}

TEST(data_is_right_after_munmap_and_mmap, RDM)
{
	struct endpoint *e = join();
	uint8_t *buffer = map(NULL, LEN, MAP_PRIVATE, -1);

	exchange(e, buffer);
	OK(munmap(buffer, LEN));
	exchange(e, map(buffer, LEN, MAP_PRIVATE | MAP_FIXED_NOREPLACE, -1));
	map(buffer + LEN / 2, 64 * KIB, MAP_PRIVATE | MAP_FIXED, -1);
	exchange(e, buffer);
}

TEST(data_is_right_after_mremap, RDM)
{
	struct endpoint *e = join();
	uint8_t *old = map(NULL, 3 * LEN, MAP_PRIVATE, -1), *new = map(NULL, 4 * LEN, MAP_PRIVATE, -1);

	exchange(e, old + LEN);
	exchange(e, new + LEN);
	/* This also fails if using the middle of the mapping has split it. */
	CHECK(mremap(old, 3 * LEN, 4 * LEN, MREMAP_MAYMOVE | MREMAP_FIXED, new) == new);
	map(old, 3 * LEN, MAP_PRIVATE | MAP_FIXED_NOREPLACE, -1);
	exchange(e, old + LEN);
	exchange(e, new + LEN);
}

TEST(data_is_right_after_the_heap_is_trimmed, RDM)
{
	struct endpoint *e = join();
	uint8_t resident;

	/* valgrind's heap is not trimmed, and does not soon reuse a block. */
	if (strstr(getenv("LD_PRELOAD") ?: "", "vgpreload"))
		return exchange(e, blank(LEN));
	CHECK(mallopt(M_MMAP_MAX, 0));
	uint8_t *buffer = malloc(LEN);
	uintptr_t address = (uintptr_t)buffer, middle = (address + LEN / 2) & -(uintptr_t)getpagesize();
	exchange(e, buffer);
	free(buffer);
	malloc_trim(0);
	CHECK(mincore((void *)middle, 1, &resident) || !(resident & 1));
	/* What the test has allocated stays so, and the same block soon comes round. */
	for (int tries = 0; (buffer = malloc(LEN)), middle - (uintptr_t)buffer >= LEN; tries++)
		CHECK(tries < 100);
	exchange(e, buffer);
}

TEST(data_is_right_after_madv_dontneed, RDM)
{
	struct endpoint *e = join();
	uint8_t *buffer = map(NULL, LEN, MAP_PRIVATE, -1);

	exchange(e, buffer);
	OK(madvise(buffer, LEN, MADV_DONTNEED));
	exchange(e, buffer);
}

TEST(data_is_right_after_a_shared_file_is_truncated, RDM)
{
	struct endpoint *e = join();
	int file = memfd_create("buffer", 0);

	OK(ftruncate(file, LEN));
	uint8_t *buffer = map(NULL, LEN, MAP_SHARED, file);
	exchange(e, buffer);
	OK(ftruncate(file, 0));
	OK(ftruncate(file, LEN));
	exchange(e, buffer);
}

TEST(data_is_right_in_parent_and_child_after_fork, RDM)
{
	struct endpoint *e = join();
	uint8_t *buffer = map(NULL, LEN, MAP_PRIVATE, -1), *before = blank(LEN);
	int go[2], status;

	exchange(e, buffer);
	memcpy(before, buffer, LEN);
	OK(pipe(go));
	pid_t child = fork();
	CHECK(child >= 0);
	if (!child) {
		close(go[1]);
		exit(read(go[0], &status, 1) || memcmp(buffer, before, LEN) || munmap(buffer, LEN));
	}
	exchange(e, buffer);
	close(go[1]);
	EQUAL(waitpid(child, &status, 0), child);
	EQUAL(status, 0);
	exchange(e, buffer);
}
