/* Mixed, checked traffic from many threads on one endpoint, for SOAK_SECONDS. */
#include "faults.h"

#include <pthread.h>

enum { THREADS = 8, LARGEST = 2 * MIB };

static struct endpoint *e;
static struct region regions[2];
static uint64_t end_ms;
static _Atomic uint64_t rounds, bytes_checked;

static int soak_seconds(void)
{
	return atoi(getenv("SOAK_SECONDS") ?: "2");
}

/* Any thread may read any completion. The context is the flag that its owner waits on. */
static void finish(struct fid_cq *cq, atomic_int *is_done)
{
	while (!*is_done) {
		struct fi_cq_err_entry entry = {0};
		ssize_t status = fi_cq_sread(cq, &entry, 1, NULL, 5);
		if (status == -FI_EAVAIL && fi_cq_readerr(cq, &entry, 0) == 1)
			fail("an operation failed: %s", fi_strerror(entry.err));
		if (status == 1)
			OK(atomic_exchange((atomic_int *)entry.op_context, true));
	}
	*is_done = false;
}

static void *converse(void *argument)
{
	uint64_t thread = (uintptr_t)argument, key = regions[!rank].key;
	uint64_t counter = regions[!rank].address + THREADS * LARGEST + thread * 8;
	uint64_t area = regions[!rank].address + thread * LARGEST, one = 1, previous;
	atomic_int sent = false, received = false;

	/* Both ranks draw the same lengths. */
	seed_random(thread);
	for (uint64_t round = 0, goes_on = true; goes_on; round++) {
		size_t len = random_below(LARGEST >> random_below(20));
		uint64_t seed = (round * THREADS + thread) * 2, tag = thread << 1, verdict;
		uint8_t *out = pattern(len, seed + rank), *in = blank(len);

		POST(fi_tsend(e->ep, out, len, NULL, e->peer, tag, &sent));
		POST(fi_trecv(e->ep, in, len, NULL, FI_ADDR_UNSPEC, tag, 0, &received));
		finish(e->rx, &received);
		finish(e->tx, &sent);
		expect_pattern(in, len, seed + !rank);

		POST(fi_write(e->ep, out, len, NULL, e->peer, area, key, &sent));
		finish(e->tx, &sent);
		POST(fi_read(e->ep, in, len, NULL, e->peer, area, key, &sent));
		finish(e->tx, &sent);
		expect_pattern(in, len, seed + rank);

		POST(fi_fetch_atomic(e->ep, &one, 1, NULL, &previous, NULL, e->peer, counter, key,
				     FI_UINT64, FI_SUM, &sent));
		finish(e->tx, &sent);
		EQUAL(previous, round);

		goes_on = now_ms() < end_ms;
		POST(fi_tinject(e->ep, &goes_on, sizeof(goes_on), e->peer, tag | 1));
		POST(fi_trecv(e->ep, &verdict, 8, NULL, FI_ADDR_UNSPEC, tag | 1, 0, &received));
		finish(e->rx, &received);
		goes_on &= verdict;

		release(out);
		release(in);
		rounds++;
		bytes_checked += 2 * len;
		/* Bursts, and pauses in which links go idle and the service thread steps in. */
		if (!random_below(16))
			usleep(random_below(LESSER(soak_seconds() * 10, 900)) * 1000);
	}
	return NULL;
}

TEST(many_threads_mix_every_kind_of_traffic, RDM, .seconds = soak_seconds() + 60)
{
	size_t len = THREADS * (LARGEST + 8), memory = 0;
	struct vector zeros = {{{memset(aligned_alloc(64, len), 0, len), len}}, 1};
	pthread_t threads[THREADS];
	int resets = 0;

	e = join(.caps = FI_RMA | FI_ATOMIC, .thread_safe = true, .wait = FI_WAIT_UNSPEC);
	regions[rank] = register_memory(e, zeros, (struct region_options){0});
	for (int owner = 0; owner < 2; owner++)
		share(owner, &regions[owner], sizeof(regions[owner]));
	end_ms = now_ms() + soak_seconds() * 1000;
	EACH(thread, threads)
		OK(pthread_create(thread, NULL, converse, (void *)(thread - threads)));
	for (seed_random(rank); now_ms() < end_ms; usleep(random_below(500 * 1000))) {
		resets += reset_connections();
		if (now_ms() < end_ms - soak_seconds() * 750 || !memory)
			memory = memory_in_use("VmHWM");
	}
	EACH(thread, threads)
		OK(pthread_join(*thread, NULL));
	printf("%lu rounds, %lu MiB checked, %d resets; peak memory %zu MiB early, %zu MiB at the end\n",
	       rounds, bytes_checked / MIB, resets, memory / MIB, memory_in_use("VmHWM") / MIB);
	CHECK(memory_in_use("VmHWM") < memory + 128 * MIB);
}
