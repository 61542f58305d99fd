/*
 * Shows that the test provider is strict. Commits the offence that its argument names, in a run
 * that is otherwise correct: connect, send, write, read back, release.
 */
#include "interfaces.h"

#include <assert.h>
#include <objbase.h>
#include <stdio.h>

#define TABLE(kind, object) (*(const struct kind##_table **)(object))
#define CALL(kind, object, method, ...) TABLE(kind, object)->method(object, ##__VA_ARGS__)
#define OK(...) assert(CALL(__VA_ARGS__) == ND_SUCCESS)
#define PENDS(...) assert(CALL(__VA_ARGS__) == ND_PENDING)

enum { ACTIVE, PASSIVE, DEPTH = 2 };

static const char *offence;
static struct adapter *adapter;
static HANDLE file;
static struct cq *cq[2];
static struct qp *qp[2];
static struct connector *connector[2];
static OVERLAPPED calls[2];

static bool commits(const char *name)
{
	return !strcmp(offence, name);
}

static void await(void *object, OVERLAPPED *call)
{
	status result;

	while ((result = CALL(overlapped, object, result, call, TRUE)) == ND_PENDING)
		;
	assert(result == ND_SUCCESS);
}

static status next_status(int side)
{
	struct result result;

	while (!CALL(cq, cq[side], results, &result, 1))
		if (CALL(cq, cq[side], notify, NOTIFY_ANY, &calls[side]) == ND_PENDING)
			await(cq[side], &calls[side]);
	return result.status;
}

static void connect_both(void)
{
	SOCKADDR_IN address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct listener *listener;
	ULONG length = sizeof(address);

	for (int side = ACTIVE; side <= PASSIVE; side++) {
		calls[side].hEvent = CreateEventW(NULL, TRUE, FALSE, NULL);
		OK(adapter, adapter, create_cq, &cq_id, file, 8, 0, 0, &cq[side]);
		OK(adapter, adapter, create_qp, &qp_id, cq[side], cq[side], NULL, DEPTH, DEPTH, 1, 1, 0, &qp[side]);
		OK(adapter, adapter, create_connector, &connector_id, file, &connector[side]);
	}
	OK(connector, connector[ACTIVE], bind, &address, length);
	OK(adapter, adapter, create_listener, &listener_id, file, &listener);
	OK(listener, listener, bind, &address, length);
	OK(listener, listener, listen, 0);
	OK(listener, listener, local_address, &address, &length);
	PENDS(listener, listener, next_request, connector[PASSIVE], &calls[PASSIVE]);
	PENDS(connector, connector[ACTIVE], connect, qp[ACTIVE], &address, length, 1, 1, "", 0, &calls[ACTIVE]);
	await(listener, &calls[PASSIVE]);
	PENDS(connector, connector[PASSIVE], accept, qp[PASSIVE], 1, 1, "", 0, &calls[PASSIVE]);
	await(connector[ACTIVE], &calls[ACTIVE]);
	PENDS(connector, connector[ACTIVE], complete_connect, &calls[ACTIVE]);
	await(connector[ACTIVE], &calls[ACTIVE]);
	await(connector[PASSIVE], &calls[PASSIVE]);
	CALL(unknown, listener, release);
}

static void move_bytes(struct region *region, char memory[4][4])
{
	ULONG local = CALL(region, region, local_token), remote = CALL(region, region, remote_token);
	struct sge source = {memory[0], 4, commits("bad-token") ? remote : local};

	for (int i = 0; i < (commits("full-queue") ? DEPTH + 1 : !commits("missing-receive")); i++)
		OK(qp, qp[PASSIVE], receive, NULL, &(struct sge){memory[1], 4, local}, 1);
	OK(qp, qp[commits("passive-first") ? PASSIVE : ACTIVE], send, NULL, &source, 1, 0);
	assert(!next_status(ACTIVE) && !next_status(PASSIVE));
	OK(qp, qp[ACTIVE], write, NULL, &source, 1, (UINT64)memory[2], remote, SILENT_SUCCESS);
	OK(qp, qp[ACTIVE], read, NULL, &(struct sge){memory[3], 4, local}, 1, (UINT64)memory[2], remote, 0);
	assert(!next_status(ACTIVE) && !memcmp(memory, "abc\0abc\0abc\0abc", 16));
	OK(qp, qp[ACTIVE], write, NULL, &source, 1, (UINT64)memory[2], local, 0);
	assert(next_status(ACTIVE) == ND_REMOTE_ERROR);
}

int main(int argc, char **argv)
{
	static char memory[4][4] = {"abc"};
	struct provider *provider;
	struct region *region;

	assert(argc == 2 && !DllGetClassObject(&class_id, &provider_id, (void **)&provider));
	offence = argv[1];
	OK(provider, provider, open_adapter, &adapter_id, INADDR_LOOPBACK, &adapter);
	OK(adapter, adapter, create_file, &file);
	connect_both();
	OK(adapter, adapter, create_region, &region_id, file, &region);
	PENDS(region, region, enroll, memory, sizeof(memory), REMOTE_READ | REMOTE_WRITE | READ_SINK, calls);
	await(region, calls);
	move_bytes(region, memory);
	if (!commits("still-registered")) {
		PENDS(region, region, deregister, calls);
		await(region, calls);
	}

	void *objects[] = {provider, region, connector[0], connector[1], qp[0], qp[1], cq[0], cq[1], adapter};
	for (size_t i = commits("leak"); i < ARRAYSIZE(objects); i++)
		CALL(unknown, objects[i], release);
	if (commits("use-after-release"))
		CALL(qp, qp[ACTIVE], flush);
	return DllCanUnloadNow() == S_OK ? 0 : BROKE_A_RULE;
}
