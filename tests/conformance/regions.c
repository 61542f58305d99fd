/* Registration, keys and grants: who may touch which memory. */
#include "harness/harness.h"

#define CAPS (FI_RMA | FI_ATOMIC)

static void write_and_read_back(struct endpoint *e, struct region region, size_t len)
{
	if (rank == INITIATOR) {
		write_pattern(e, len, region, 1);
		read_pattern(e, len, region, 1);
	}
	meet();
	if (rank == TARGET)
		expect_pattern(region.bytes, len, 1);
}

TEST(rma_works_in_every_registration_mode, BOTH)
{
	const int basic = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED;
	const int modes[] = {
		0,	     FI_MR_VIRT_ADDR, FI_MR_PROV_KEY, FI_MR_ALLOCATED,
		FI_MR_BASIC, FI_MR_SCALABLE,  basic,	      basic | FI_MR_ENDPOINT | FI_MR_LOCAL,
	};

	EACH(mode, modes) {
		struct endpoint *e = join(.caps = FI_RMA, .mr_mode = *mode);
		int granted = e->info->domain_attr->mr_mode;
		EQUAL(granted & ~(*mode | FI_MR_SCALABLE), 0);
		CHECK(*mode != FI_MR_BASIC || granted == FI_MR_BASIC);
		write_and_read_back(e, expose(e, blank(8), 8), 8);
		write_and_read_back(e, expose(e, blank(200 * KIB), 200 * KIB), 200 * KIB);
	}
}

TEST(a_region_of_several_pieces_is_addressed_as_one, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA);

	EACH(size, typical_sizes) {
		size_t len = *size + 64, pieces = LESSER(e->info->domain_attr->mr_iov_limit, 8);
		struct vector memory = scatter(blank(len), len, pieces);
		struct region region = {0};
		if (rank == TARGET)
			region = register_memory(e, memory, (struct region_options){0});
		share(TARGET, &region.key, sizeof(region.key));
		if (rank == INITIATOR) {
			write_pattern(e, len, region, len);
			read_pattern(e, len, region, len);
		}
		meet();
		if (rank == TARGET)
			expect_pattern(gather(&memory), len, len);
	}
}

TEST(descriptors_of_local_buffers_are_accepted, BOTH)
{
	struct endpoint *e = join();
	uint8_t *buffer = rank == SENDER ? pattern(MIB, 1) : blank(MIB);
	struct fid_mr *mr;

	OK(fi_mr_reg(e->domain, buffer, MIB, FI_SEND | FI_RECV, 0, 1, 0, &mr, NULL));
	own(&mr->fid);
	if (rank == SENDER)
		POST(fi_send(e->ep, buffer, MIB, fi_mr_desc(mr), e->peer, buffer));
	else
		POST(fi_recv(e->ep, buffer, MIB, fi_mr_desc(mr), FI_ADDR_UNSPEC, buffer));
	expect_done(rank == SENDER ? e->tx : e->rx, buffer);
	expect_pattern(buffer, MIB, 1);
}

TEST(a_key_in_use_is_refused_until_its_region_closes, RDM, .ranks = 1)
{
	struct endpoint *e = open_domain(.caps = FI_RMA);
	struct iovec iov = {blank(8), 8};
	struct fid_mr *first, *second;

	OK(fi_mr_reg(e->domain, blank(8), 8, REMOTE_ACCESS, 0, 77, 0, &first, NULL));
	EQUAL(fi_mr_regv(e->domain, &iov, 1, REMOTE_ACCESS, 0, 77, 0, &second, NULL), -FI_ENOKEY);
	OK(fi_close(&first->fid));
	OK(fi_mr_regv(e->domain, &iov, 1, REMOTE_ACCESS, 0, 77, 0, &second, NULL));
	own(&second->fid);
}

TEST(a_raw_key_can_be_exported_and_mapped, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA, .mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
	struct region region = expose(e, blank(MIB), MIB);
	struct {
		uint64_t base;
		size_t len;
		uint8_t key[256];
	} raw = {0};

	if (rank == TARGET) {
		EQUAL(fi_mr_raw_attr(region.mr, &raw.base, raw.key, &raw.len, 0), -FI_ETOOSMALL);
		CHECK(raw.len > 0 && raw.len <= sizeof(raw.key));
		OK(fi_mr_raw_attr(region.mr, &raw.base, raw.key, &raw.len, 0));
	}
	share(TARGET, &raw, sizeof(raw));
	if (rank == INITIATOR) {
		region = (struct region){.address = raw.base};
		OK(fi_mr_map_raw(e->domain, raw.base, raw.key, raw.len, &region.key, 0));
	}
	write_and_read_back(e, region, MIB);
	if (rank == INITIATOR)
		OK(fi_mr_unmap_key(e->domain, region.key));
}

/* Each kind of access that `denied` names fails at the initiator, and brings back nothing. */
static void expect_denied(struct endpoint *e, struct region r, size_t len, uint64_t denied)
{
	uint8_t *out = pattern(len, 9), *in = blank(len);

	if (rank == INITIATOR && denied & FI_WRITE) {
		post_write(e, out, len, r, FI_DELIVERY_COMPLETE);
		expect_failure(e->tx, out);
	}
	if (rank == INITIATOR && denied & FI_READ) {
		post_read(e, in, len, r, 0);
		expect_failure(e->tx, in);
	}
	/* A fetching sum needs both kinds of access. */
	if (rank == INITIATOR && len <= 256) {
		POST(fi_fetch_atomic(e->ep, out, len, NULL, in, NULL, e->peer, r.address, r.key,
				     FI_UINT8, FI_SUM, in));
		expect_failure(e->tx, in);
	}
	meet();
	expect_blank(in, len);
	release(in);
	release(out);
}

/* Runs `attempt` at each size on a region that must come through unchanged and usable. */
static void expect_no_harm(void (*attempt)(struct endpoint *, struct region, size_t),
			   uint64_t access)
{
	struct endpoint *e = join(.caps = CAPS);

	EACH(size, typical_sizes) {
		uint8_t *bytes = pattern(*size, 2);
		attempt(e, expose(e, bytes, *size, .access = access), *size);
		expect_pattern(bytes, *size, 2);
		write_and_read_back(e, expose(e, blank(*size), *size), *size);
	}
}

static void use_wrong_key(struct endpoint *e, struct region region, size_t len)
{
	region.key ^= 0x40000000;
	expect_denied(e, region, len, FI_READ | FI_WRITE);
}

TEST(a_wrong_key_fails_harmlessly, BOTH)
{
	expect_no_harm(use_wrong_key, REMOTE_ACCESS);
}

static void use_closed_key(struct endpoint *e, struct region region, size_t len)
{
	/* A key that has been used may be cached. */
	if (rank == INITIATOR) {
		write_pattern(e, len, region, 2);
		for (int round = 0; round < 4; round++)
			read_pattern(e, len, region, 2);
	}
	meet();
	if (rank == TARGET)
		close_now(&region.mr->fid);
	meet();
	expect_denied(e, region, len, FI_READ | FI_WRITE);
}

TEST(a_closed_key_fails_harmlessly, BOTH)
{
	expect_no_harm(use_closed_key, REMOTE_ACCESS);
}

static void pass_the_ends(struct endpoint *e, struct region region, size_t len)
{
	const uint64_t shifts[] = {1, len, -1, 1ull << 32};

	for (int round = 0; round < 4 && rank == INITIATOR; round++)
		read_pattern(e, len, region, 2);
	EACH(shift, shifts) {
		struct region shifted = region;
		shifted.address += *shift;
		expect_denied(e, shifted, len, FI_READ | FI_WRITE);
	}
}

TEST(a_range_past_either_end_fails_harmlessly, BOTH)
{
	expect_no_harm(pass_the_ends, REMOTE_ACCESS);
}

static void try_writing(struct endpoint *e, struct region region, size_t len)
{
	if (rank == INITIATOR)
		read_pattern(e, len, region, 2);
	expect_denied(e, region, len, FI_WRITE);
}

TEST(a_write_to_a_read_only_region_fails_harmlessly, BOTH)
{
	expect_no_harm(try_writing, FI_REMOTE_READ);
}

static void try_reading(struct endpoint *e, struct region region, size_t len)
{
	if (rank == INITIATOR)
		write_pattern(e, len, region, 2);
	expect_denied(e, region, len, FI_READ);
}

TEST(a_read_of_a_write_only_region_fails_harmlessly, BOTH)
{
	expect_no_harm(try_reading, FI_REMOTE_WRITE);
}

static void add_a_bad_segment(struct endpoint *e, struct region r, size_t len)
{
	struct iovec local = {pattern(len + 1, 9), len + 1};
	struct fi_rma_iov remote[] = {{r.address, len, r.key}, {r.address + len, 1, r.key}};
	struct fi_msg_rma rma = {&local, NULL, 1, e->peer, remote, COUNT(remote), &rma, 0};

	if (rank == INITIATOR) {
		POST(fi_writemsg(e->ep, &rma, FI_DELIVERY_COMPLETE));
		expect_failure(e->tx, &rma);
	}
	meet();
}

TEST(a_write_with_one_bad_segment_changes_none_of_the_others, BOTH)
{
	expect_no_harm(add_a_bad_segment, REMOTE_ACCESS);
}

TEST(a_refused_write_is_reported_even_if_its_success_would_not_be, BOTH)
{
	struct endpoint *e = join(.caps = FI_RMA, .counters = true, .selective_tx = true);
	struct region r = expose(e, blank(8), 8);

	if (rank == TARGET)
		return;
	POST(fi_write(e->ep, "x", 1, NULL, e->peer, r.address + 8, r.key, e));
	expect_failure(e->tx, e);
	POST(fi_inject_write(e->ep, "x", 1, e->peer, r.address + 8, r.key));
	expect_failure(e->tx, NULL);
	expect_count(e->counter[WRITTEN], 0, 2);
	write_pattern(e, 8, r, 1);
}

TEST(endpoints_with_equal_auth_keys_talk, BOTH)
{
	pass_pattern(join(.auth_key = "red key"), 100, 1);
}

TEST(endpoints_with_unequal_auth_keys_do_not, RDM, .no_traffic = true)
{
	const char *keys[][2] = {{"red key", "blue key"}, {NULL, "red key"}, {"red key", NULL}};

	EACH(pair, keys) {
		struct endpoint *e = join(.auth_key = (*pair)[rank]);
		uint8_t *buffer = blank(8);
		if (rank == RECEIVER) {
			post_receive(e, buffer, 8, 1, 0);
		} else {
			post_send(e, buffer, 8, 1, FI_TRANSMIT_COMPLETE);
			expect_failure(e->tx, buffer);
		}
		meet();
		expect_nothing(e->rx);
	}
}

TEST(a_region_with_an_auth_key_is_open_only_through_endpoints_with_that_key, RDM)
{
	struct endpoint *red = join(.caps = CAPS, .auth_key = "red key");
	struct endpoint *blue = join(.caps = CAPS, .auth_key = "blue key", .beside = red);
	struct endpoint *plain = join(.caps = CAPS, .beside = red);

	EACH(size, typical_sizes) {
		struct region region = expose(red, blank(*size), *size, .auth_key = "red key");
		write_and_read_back(red, region, *size);
		expect_denied(blue, region, *size, FI_READ | FI_WRITE);
		expect_denied(plain, region, *size, FI_READ | FI_WRITE);
		if (rank == TARGET)
			expect_pattern(region.bytes, *size, 1);
	}
}
