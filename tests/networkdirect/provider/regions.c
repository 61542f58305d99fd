/* Registered memory, and the checks of tokens. */
#include "provider.h"

struct region {
	struct object object;
	UINT64 start, length;
	ULONG access, number; /* The number is 0 unless it is registered, and is never reused. */
};

/* The low byte of a token in host order. */
enum { LOCAL_MARK = 0x1c, REMOTE_MARK = 0x2d };

static struct region **by_number;
static ULONG last_number;

static bool allows(const struct adapter *adapter, UINT64 start, ULONG length, ULONG number, ULONG access)
{
	const struct region *region = number && number <= last_number ? by_number[number] : NULL;

	return region && region->object.adapter == adapter && (region->access & access) == access &&
	       start >= region->start && length <= region->length &&
	       start - region->start <= region->length - length;
}

void require_registered(const struct adapter *adapter, struct sge sge, ULONG access)
{
	REQUIRE(!sge.length || ((sge.token & 0xff) == LOCAL_MARK &&
				allows(adapter, (UINT64)sge.buffer, sge.length, sge.token >> 8, access)),
		"a local token does not cover its buffer, or does not allow its use");
}

bool allows_remote(const struct adapter *adapter, UINT64 address, ULONG length, ULONG token, ULONG access)
{
	return !length || ((ntohl(token) & 0xff) == REMOTE_MARK &&
			   allows(adapter, address, length, ntohl(token) >> 8, access));
}

static bool is_mapped(const char *start, SIZE_T length, bool for_writing)
{
	DWORD wanted = PAGE_READWRITE | PAGE_WRITECOPY | (for_writing ? 0 : PAGE_READONLY);
	MEMORY_BASIC_INFORMATION pages;

	for (const char *at = start; at < start + length; at = (char *)pages.BaseAddress + pages.RegionSize)
		if (!VirtualQuery(at, &pages, sizeof(pages)) || pages.State != MEM_COMMIT ||
		    !(pages.Protect & wanted))
			return false;
	return length > 0;
}

static status enroll(struct region *region, const void *start, SIZE_T length, ULONG access, OVERLAPPED *call)
{
	LOCKED;
	REQUIRE(!region->number, "a region was registered twice");
	if (!is_mapped(start, length, access & LOCAL_WRITE))
		return finish_soon(region, call, ND_ACCESS_VIOLATION);
	if (last_number % 4096 == 0)
		by_number = realloc(by_number, (last_number + 4097) * sizeof(*by_number));
	*region = (struct region){region->object, (UINT64)start, length, access, ++last_number};
	by_number[region->number] = region;
	return finish_soon(region, call, ND_SUCCESS);
}

static status deregister(struct region *region, OVERLAPPED *call)
{
	LOCKED;
	REQUIRE(region->number, "a region that is not registered was deregistered");
	by_number[region->number] = NULL;
	region->number = 0;
	return finish_soon(region, call, ND_SUCCESS);
}

static ULONG local_token(struct region *region)
{
	REQUIRE(!region->object.calls, "a token was asked for before Register had finished");
	return region->number << 8 | LOCAL_MARK;
}

static ULONG remote_token(struct region *region)
{
	return htonl(local_token(region) - LOCAL_MARK + REMOTE_MARK);
}

static void destroy(struct object *region)
{
	REQUIRE(!((struct region *)region)->number, "a region was released with its pages locked");
}

static const struct region_table table = {OVERLAPPED_METHODS, enroll, deregister, local_token, remote_token};
static const struct kind kind = {"region", &region_id, &table, sizeof(struct region), NULL, destroy};

status create_region(struct adapter *adapter, REFIID id, HANDLE file, struct region **out)
{
	LOCKED;
	require_file(adapter, file);
	*out = create(&kind, id, adapter);
	return ND_SUCCESS;
}
