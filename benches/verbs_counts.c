/*
 * Preloaded into a program that links to libibverbs, counts what it asks of the device, and prints
 * the counts at exit under the names that weft gives its own.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

static struct ibv_context_ops real;
static unsigned long work_requests, posts, completions;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **bad)
{
	posts++;
	for (struct ibv_send_wr *request = chain; request; request = request->next)
		work_requests++;
	return real.post_send(qp, chain, bad);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *entries)
{
	int count = real.poll_cq(cq, room, entries);

	completions += count > 0 ? count : 0;
	return count;
}

/* The data path's calls are inline, and go through the context's table. */
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *user,
			     struct ibv_comp_channel *channel, int vector)
{
	__typeof__(ibv_create_cq) *create = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_create_cq");

	if (context->ops.post_send != post_send) {
		real = context->ops;
		context->ops.post_send = post_send;
		context->ops.poll_cq = poll_cq;
	}
	return create(context, entries, user, channel, vector);
}

__attribute__((destructor)) static void report(void)
{
	if (posts)
		fprintf(stderr, "work_requests=%lu posts=%lu completions=%lu\n", work_requests, posts,
			completions);
}
