/*
 * Wine's Winsock catalog cannot be added to. So loading this library replaces, in that process,
 * the two functions that read the catalog.
 */
#include "provider.h"

#include <ws2spi.h>

#define ENTRY(version, family, id)                                                                 \
	{.dwServiceFlags1 = 0x8e, .dwProviderFlags = 0x14, .iVersion = version,                    \
	 .iAddressFamily = family, .iSocketType = -1, .ProviderId = id}

static int WSAAPI list_protocols(int *filter, WSAPROTOCOL_INFOW *out, DWORD *length, int *error)
{
	/* Plain TCP and a provider of version 1 come before this one, which is listed twice. */
	const WSAPROTOCOL_INFOW entries[] = {
		{.iVersion = 2, .iAddressFamily = AF_INET, .iSocketType = SOCK_STREAM},
		ENTRY(1, AF_INET, provider_id),
		ENTRY(ND_VERSION, AF_INET, class_id),
		ENTRY(ND_VERSION, AF_INET6, class_id),
	};

	(void)filter;
	if (*length < sizeof(entries)) {
		*length = sizeof(entries);
		*error = WSAENOBUFS;
		return SOCKET_ERROR;
	}
	memcpy(out, entries, sizeof(entries));
	return ARRAYSIZE(entries);
}

static int WSAAPI provider_path(const GUID *id, WCHAR *out, int *length, int *error)
{
	static const WCHAR path[] = L"%TEST_PROVIDER_PATH%";

	(void)error;
	REQUIRE(IsEqualGUID(id, &class_id), "a catalog entry of another kind was chosen");
	REQUIRE(*length >= (int)ARRAYSIZE(path), "there is no room for the provider's path");
	memcpy(out, path, sizeof(path));
	return 0;
}

static void replace(const char *name, void *replacement)
{
	void *function = GetProcAddress(GetModuleHandleA("ws2_32"), name);
	struct __attribute__((packed)) {
		uint8_t load_rax[2];
		void *target;
		uint8_t jump_to_rax[2];
	} code = {{0x48, 0xb8}, replacement, {0xff, 0xe0}};
	DWORD protection;

	VirtualProtect(function, sizeof(code), PAGE_EXECUTE_READWRITE, &protection);
	memcpy(function, &code, sizeof(code));
	VirtualProtect(function, sizeof(code), protection, &protection);
}

BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved)
{
	WCHAR path[MAX_PATH];

	(void)reserved;
	if (reason == DLL_PROCESS_ATTACH) {
		GetModuleFileNameW(self, path, MAX_PATH);
		SetEnvironmentVariableW(L"TEST_PROVIDER_PATH", path);
		replace("WSCEnumProtocols", list_protocols);
		replace("WSCGetProviderPath", provider_path);
	}
	return TRUE;
}
