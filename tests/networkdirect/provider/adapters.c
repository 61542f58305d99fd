/* The provider object and its two adapters. An adapter's id is its address. */
#include "provider.h"

#define COMMON_LIMITS                                                                              \
	.version = ND_VERSION, .max_registration = SIZE_MAX, .initiator_sges = 1,                  \
	.receive_sges = 1, .read_sges = 1, .caller_data = 56, .callee_data = 148

static const struct adapter_info adapters[] = {
	/* 127.0.0.1 has every option. */
	{COMMON_LIMITS, .id = INADDR_LOOPBACK, .max_transfer = 1 << 30, .max_inline = 128,
	 .inbound_reads = 128, .outbound_reads = 128, .receive_depth = 4096, .initiator_depth = 4096,
	 .srq_depth = 4096, .cq_depth = 1 << 20, .flags = LOOPBACK_CONNECTIONS | RESIZES_QUEUES},
	/* 127.0.0.2 has no shared receive queue, no inline data, and tight limits. */
	{COMMON_LIMITS, .id = INADDR_LOOPBACK + 1, .max_transfer = 256 << 10, .inbound_reads = 4,
	 .outbound_reads = 4, .receive_depth = 12, .initiator_depth = 32, .cq_depth = 8192,
	 .flags = LOOPBACK_CONNECTIONS},
};

bool is_own_address(const struct adapter *adapter, const SOCKADDR_IN *address, ULONG length)
{
	return length >= sizeof(*address) && address->sin_family == AF_INET &&
	       ntohl(address->sin_addr.s_addr) == adapter->info->id;
}

void require_file(const struct adapter *adapter, HANDLE file)
{
	REQUIRE(file && file == adapter->file, "an object was not given its adapter's file");
}

static status create_file(struct adapter *adapter, HANDLE *out)
{
	*out = adapter->file = CreateEventW(NULL, TRUE, FALSE, NULL);
	return ND_SUCCESS;
}

static status query(struct adapter *adapter, struct adapter_info *out, ULONG *length)
{
	ULONG room = *length;

	*length = sizeof(*out);
	if (room < sizeof(*out))
		return ND_BUFFER_OVERFLOW;
	REQUIRE(out->version == ND_VERSION, "Query was not told the version");
	*out = *adapter->info;
	return ND_SUCCESS;
}

static const struct adapter_table adapter_table = {
	UNKNOWN, create_file, query, unimplemented, create_cq, create_region, unimplemented,
	create_srq, create_qp, create_qp_with_srq, create_connector, create_listener,
};
static const struct kind adapter_kind = {"adapter", &adapter_id, &adapter_table, sizeof(struct adapter)};

static status list_addresses(struct provider *provider, SOCKET_ADDRESS_LIST *out, ULONG *length)
{
	struct {
		int count;
		SOCKET_ADDRESS entries[ARRAYSIZE(adapters)];
		SOCKADDR_IN addresses[ARRAYSIZE(adapters)];
	} *list = (void *)out;
	ULONG room = *length;

	(void)provider;
	*length = sizeof(*list);
	if (room < sizeof(*list))
		return ND_BUFFER_OVERFLOW;
	list->count = ARRAYSIZE(adapters);
	for (int i = 0; i < list->count; i++) {
		list->addresses[i] = (SOCKADDR_IN){AF_INET, .sin_addr.s_addr = htonl(adapters[i].id)};
		list->entries[i] = (SOCKET_ADDRESS){(void *)&list->addresses[i], sizeof(SOCKADDR_IN)};
	}
	return ND_SUCCESS;
}

static status resolve(struct provider *provider, const SOCKADDR_IN *address, ULONG length, UINT64 *out)
{
	(void)provider;
	for (size_t i = 0; i < ARRAYSIZE(adapters); i++) {
		if (is_own_address(&(struct adapter){.info = &adapters[i]}, address, length)) {
			*out = adapters[i].id;
			return ND_SUCCESS;
		}
	}
	return ND_INVALID_ADDRESS;
}

static status open_adapter(struct provider *provider, REFIID id, UINT64 number, struct adapter **out)
{
	(void)provider;
	LOCKED;
	if (number - INADDR_LOOPBACK >= ARRAYSIZE(adapters))
		return ND_INVALID_PARAMETER;
	*out = create(&adapter_kind, id, NULL);
	(*out)->info = &adapters[number - INADDR_LOOPBACK];
	return ND_SUCCESS;
}

static const struct provider_table provider_table = {UNKNOWN, list_addresses, resolve, open_adapter};
static const struct kind provider_kind = {"provider", &provider_id, &provider_table, sizeof(struct object)};

HRESULT WINAPI DllGetClassObject(REFCLSID class, REFIID id, void **out)
{
	LOCKED;
	REQUIRE(IsEqualGUID(class, &class_id), "the class is not the catalog entry's provider id");
	WSAStartup(MAKEWORD(2, 2), &(WSADATA){0});
	*out = create(&provider_kind, id, NULL);
	return S_OK;
}
