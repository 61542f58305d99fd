/* Registered memory, and plain RMA on it. */
#include "internal.h"

struct region register_memory(struct endpoint *e, struct vector memory,
			      struct region_options options)
{
	static uint64_t last_key;
	int mode = e->info->domain_attr->mr_mode;
	struct region region = {.bytes = memory.iov[0].iov_base};
	struct fi_mr_attr attr = {
		.mr_iov = memory.iov,
		.iov_count = memory.count,
		.access = options.access ?: REMOTE_ACCESS,
		.requested_key = ++last_key,
		.auth_key = (uint8_t *)options.auth_key,
		.auth_key_size = options.auth_key ? strlen(options.auth_key) : 0,
	};

	OK(fi_mr_regattr(e->domain, &attr, options.counter ? FI_RMA_EVENT : 0, &region.mr));
	own(&region.mr->fid);
	if (options.counter)
		OK(fi_mr_bind(region.mr, &options.counter->fid, FI_REMOTE_WRITE));
	if (mode & FI_MR_ENDPOINT)
		OK(fi_mr_bind(region.mr, &e->ep->fid, 0));
	if (mode & (FI_MR_ENDPOINT | FI_MR_RMA_EVENT))
		OK(fi_mr_enable(region.mr));

	region.key = fi_mr_key(region.mr);
	if (mode != FI_MR_BASIC && !(mode & FI_MR_PROV_KEY))
		EQUAL(region.key, attr.requested_key);
	if (mode == FI_MR_BASIC || mode & FI_MR_VIRT_ADDR)
		region.address = (uintptr_t)region.bytes;
	return region;
}

struct region expose(struct endpoint *e, void *bytes, size_t len, struct region_options options)
{
	struct region region = {0};

	if (rank == TARGET)
		region = register_memory(e, (struct vector){{{bytes, len}}, 1}, options);
	share(TARGET, &region, offsetof(struct region, bytes));
	return region;
}

static void post_rma(__typeof__(fi_writemsg) *call, struct endpoint *e, struct iovec local,
		     struct region region, uint64_t flags)
{
	struct fi_rma_iov remote = {region.address, local.iov_len, region.key};
	struct fi_msg_rma message = {
		&local, NULL, 1, e->peer, &remote, 1, local.iov_base, local.iov_len,
	};

	POST(call(e->ep, &message, flags));
}

void post_write(struct endpoint *e, void *buffer, size_t len, struct region region, uint64_t flags)
{
	post_rma(fi_writemsg, e, (struct iovec){buffer, len}, region, flags);
}

void post_read(struct endpoint *e, void *buffer, size_t len, struct region region, uint64_t flags)
{
	post_rma(fi_readmsg, e, (struct iovec){buffer, len}, region, flags);
}

void write_pattern(struct endpoint *e, size_t len, struct region region, uint64_t seed)
{
	uint8_t *buffer = pattern(len, seed);

	post_write(e, buffer, len, region, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	expect_done(e->tx, buffer);
	release(buffer);
}

void read_pattern(struct endpoint *e, size_t len, struct region region, uint64_t seed)
{
	uint8_t *buffer = blank(len);

	post_read(e, buffer, len, region, FI_COMPLETION);
	expect_done(e->tx, buffer);
	expect_pattern(buffer, len, seed);
	release(buffer);
}
