/* fi_getinfo: what is offered, what is refused, and what is left alone. */
#include "harness/harness.h"

#include <arpa/inet.h>

#define PRIMARY_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV)
#define HAS(bits, wanted) (((bits) & (wanted)) == (wanted))

static struct fi_info *offer(const struct fi_info *hints)
{
	struct fi_info *info = offer_for(hints);

	if (!info)
		fail("nothing is offered for the hints");
	return info;
}

TEST(null_hints_list_native_rdm_first_with_every_capability, RDM, .ranks = 1)
{
	struct fi_info *first = offer(NULL);

	EQUAL(first->ep_attr->type, FI_EP_RDM);
	CHECK(HAS(first->caps, PRIMARY_CAPS | FI_MULTI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM));
	for (struct fi_info *info = first; info; info = info->next)
		CHECK(!strcmp(info->fabric_attr->prov_name, provider_name));
	fi_freeinfo(first);
}

TEST(every_answer_is_acceptable_as_hints, RDM, .ranks = 1)
{
	for (struct fi_info *info = offer(NULL); info; info = info->next) {
		struct fi_info *again = AT(offer(info));
		EQUAL(again->ep_attr->type, info->ep_attr->type);
		CHECK(HAS(again->caps, info->caps));
	}
}

TEST(no_mode_bit_is_required, BOTH, .ranks = 1)
{
	struct fi_info *info = offer(hints_for(.caps = FI_RMA | FI_ATOMIC));

	EQUAL(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mode, 0);
	EQUAL(info->domain_attr->mr_mode & ~FI_MR_SCALABLE, 0);
}

TEST(an_answer_about_an_open_domain_has_that_domains_modes, RDM, .ranks = 1)
{
	enum { MODES = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY };
	struct endpoint *plain = open_domain(), *keyed = open_domain(.mr_mode = MODES);
	struct fi_info *hints = hints_for(.caps = FI_RMA, .mr_mode = MODES);

	hints->domain_attr->domain = plain->domain;
	EQUAL(offer(hints)->domain_attr->mr_mode & MODES, 0);
	hints->domain_attr->domain = keyed->domain;
	EQUAL(offer(hints)->domain_attr->mr_mode, keyed->info->domain_attr->mr_mode);
	hints->domain_attr->mr_mode = 0;
	CHECK(!offer_for(hints));
	hints->domain_attr->domain = plain->domain;
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	CHECK(!offer_for(hints));
}

TEST(only_the_requested_primary_capabilities_are_enabled, BOTH, .ranks = 1)
{
	struct fi_info *hints = hints_for();

	hints->caps = FI_TAGGED;
	EQUAL(offer(hints)->caps & PRIMARY_CAPS, FI_TAGGED);
	CHECK(HAS(offer(hints)->caps, FI_SEND | FI_RECV));
	hints->caps = FI_RMA;
	CHECK(HAS(offer(hints)->caps, FI_READ | FI_WRITE | REMOTE_ACCESS));
	hints->caps = FI_MSG | FI_SEND;
	EQUAL(offer(hints)->caps & (FI_SEND | FI_RECV), FI_SEND);
}

TEST(what_mpi_asks_for_is_granted_and_echoed, RDM, .ranks = 1)
{
	uint64_t order = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |
			 FI_ORDER_ATOMIC_WAW;
	uint64_t op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	struct fi_info *hints = hints_for(.caps = PRIMARY_CAPS | FI_LOCAL_COMM | FI_REMOTE_COMM,
					  .order = order, .op_flags = op_flags);

	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
	hints->domain_attr->cq_data_size = 4;
	hints->domain_attr->av_type = FI_AV_MAP;
	struct fi_info *info = offer(hints);
	CHECK(HAS(info->tx_attr->op_flags, op_flags));
	CHECK(HAS(info->rx_attr->op_flags, FI_COMPLETION));
	CHECK(HAS(info->tx_attr->msg_order, order | FI_ORDER_SAS));
	CHECK(info->domain_attr->cq_data_size >= 4);
	EQUAL(info->domain_attr->av_type, FI_AV_MAP);
	EQUAL(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
	EQUAL(info->ep_attr->mem_tag_format >> 63, 1);
	CHECK(info->ep_attr->max_msg_size > UINT32_MAX);
}

TEST(old_api_versions_are_served, RDM, .ranks = 1)
{
	const uint32_t versions[] = {FI_VERSION(1, 0), FI_VERSION(1, 5), FI_VERSION(1, 9)};
	struct fi_info *info;

	EACH(version, versions) {
		OK(fi_getinfo(*version, NULL, NULL, 0, hints_for(), &info));
		EQUAL(info->fabric_attr->api_version, *version);
	}
}

TEST(hints_may_lack_any_attribute, RDM, .ranks = 1)
{
	CHECK(offer(&(struct fi_info){.caps = FI_TAGGED})->caps & FI_TAGGED);
}

#define EXPECT_NO_OFFER(field, value)                                                              \
	do {                                                                                       \
		struct fi_info *hints = hints_for(.caps = FI_RMA);                                 \
		hints->field = value;                                                              \
		CHECK(!offer_for(hints));                                                          \
	} while (0)

TEST(a_hint_that_cannot_be_met_finds_nothing, BOTH, .ranks = 1)
{
	CHECK(offer(hints_for(.caps = FI_RMA)));
	EXPECT_NO_OFFER(caps, FI_MSG | FI_HMEM);
	EXPECT_NO_OFFER(addr_format, FI_ADDR_PSMX2);
	EXPECT_NO_OFFER(tx_attr->inject_size, 1024 * MIB);
	EXPECT_NO_OFFER(tx_attr->iov_limit, MIB);
	EXPECT_NO_OFFER(tx_attr->rma_iov_limit, MIB);
	EXPECT_NO_OFFER(rx_attr->iov_limit, MIB);
	EXPECT_NO_OFFER(ep_attr->protocol, FI_PROTO_PSMX2);
	EXPECT_NO_OFFER(domain_attr->cq_data_size, 9);
	EXPECT_NO_OFFER(domain_attr->name, strdup("no such domain"));
	EXPECT_NO_OFFER(fabric_attr->name, strdup("no such fabric"));
}

TEST(a_host_name_that_cannot_be_resolved_finds_nothing, BOTH, .ranks = 1)
{
	struct fi_info *info;

	/* An empty label makes the resolver refuse the name without asking a server. */
	EQUAL(fi_getinfo(API_VERSION, "no..host", "4000", 0, hints_for(), &info), -FI_ENODATA);
}

static void expect_sockaddr(const struct sockaddr_in *address, size_t len, uint16_t port)
{
	EQUAL(len, sizeof(*address));
	EQUAL(address->sin_family, AF_INET);
	EQUAL(address->sin_addr.s_addr, inet_addr(local_address));
	EQUAL(ntohs(address->sin_port), port);
}

TEST(node_and_service_name_the_source_or_the_destination, BOTH, .ranks = 1)
{
	struct fi_info *info;

	OK(fi_getinfo(API_VERSION, local_address, "4000", FI_SOURCE, hints_for(), &info));
	expect_sockaddr(info->src_addr, info->src_addrlen, 4000);
	CHECK(!info->dest_addr);
	OK(fi_getinfo(API_VERSION, local_address, "4001", 0, hints_for(), &info));
	expect_sockaddr(info->dest_addr, info->dest_addrlen, 4001);
}
