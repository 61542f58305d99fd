/*
 * A NetworkDirect provider for tests. It carries each connection over loopback TCP, and ends the
 * process when its client breaks a rule that a real adapter would punish only now and then.
 *
 * One lock guards everything. Objects are never freed, so a use after release can be caught.
 */
#pragma once

#include "../interfaces.h"

#include <stdlib.h>

/* objects.c */

extern SRWLOCK lock;
void unlock(SRWLOCK **held);
/* Holds the lock until the end of the block. */
#define LOCKED SRWLOCK *held __attribute__((cleanup(unlock))) = &lock; AcquireSRWLockExclusive(held)

_Noreturn void broken_rule(const char *rule);
#define REQUIRE(condition, rule) ((condition) ? (void)0 : broken_rule(rule))

struct object;

struct kind {
	const char *name;
	const GUID *id;
	const void *table;
	size_t size;
	void (*cancel)(struct object *);
	void (*destroy)(struct object *);
};

struct object {
	const void *table;
	const struct kind *kind;
	struct adapter *adapter;
	int references, calls;
	struct object *next;
};

void *create(const struct kind *kind, REFIID id, struct adapter *adapter);
void *hold(void *object);
void let_go(void *object);
status unimplemented(void);
ULONG add_reference(void *object);
ULONG release(void *object);
status cancel(void *object);
status overlapped_result(void *object, OVERLAPPED *call, BOOL wait);
#define UNKNOWN {unimplemented, add_reference, release}
#define OVERLAPPED_METHODS {UNKNOWN, cancel, overlapped_result}

/* Every control call is pending. `slot` holds it until finish(), which allows an empty slot. */
status pend(void *object, OVERLAPPED **slot, OVERLAPPED *call);
void finish(OVERLAPPED **slot, status result);
/* For a call whose work is done: another thread finishes it. */
status finish_soon(void *object, OVERLAPPED *call, status result);
/* Has the call's first GetOverlappedResult find it pending again. */
void add_phase(OVERLAPPED *call);
void spawn(LPTHREAD_START_ROUTINE body, void *argument);

/* adapters.c */

struct adapter {
	struct object object;
	const struct adapter_info *info;
	HANDLE file;
};

bool is_own_address(const struct adapter *adapter, const SOCKADDR_IN *address, ULONG length);
void require_file(const struct adapter *adapter, HANDLE file);

/* regions.c */

status create_region(struct adapter *, REFIID, HANDLE, struct region **);
void require_registered(const struct adapter *adapter, struct sge sge, ULONG access);
bool allows_remote(const struct adapter *adapter, UINT64 address, ULONG length, ULONG token,
		   ULONG access);

/* links.c: a TCP connection, with a thread for each direction */

enum frame_type { CALL, ACCEPTED, READY, SEND_FRAME, WRITE_FRAME, READ_FRAME, ANSWER };

struct frame {
	struct frame *next;
	enum frame_type type;
	status status;
	ULONG token, wanted, length;
	UINT64 address;
	uint8_t bytes[];
};

struct link {
	SOCKET socket;
	SOCKADDR_IN peer;
	int threads;
	bool closing;
	CONDITION_VARIABLE has_output;
	struct frame *outbox, **outbox_end;
	struct frame *call; /* The request that it began with, on the passive side. */
	struct connector *connector;
	struct link *next;
};

struct frame *new_frame(enum frame_type type, const void *bytes, ULONG length);
struct frame *read_frame(SOCKET socket);
/* Takes over an accepted socket, or else connects to `peer`. */
struct link *open_link(SOCKET accepted, const SOCKADDR_IN *peer);
void transmit(struct link *link, struct frame *frame);
/* What is in the outbox still leaves. */
void close_link(struct link *link);

/* queues.c */

status create_cq(struct adapter *, REFIID, HANDLE, ULONG, USHORT, KAFFINITY, struct cq **);
status create_srq(struct adapter *, REFIID, HANDLE, ULONG, ULONG, ULONG, USHORT, KAFFINITY,
		  struct srq **);
status create_qp(struct adapter *, REFIID, struct cq *, struct cq *, void *, ULONG, ULONG, ULONG,
		 ULONG, ULONG, struct qp **);
status create_qp_with_srq(struct adapter *, REFIID, struct cq *, struct cq *, struct srq *, void *,
			  ULONG, ULONG, ULONG, struct qp **);
void claim_qp(struct qp *qp, const struct adapter *adapter);
void start_qp(struct qp *qp, struct link *link, bool is_passive);
void stop_qp(struct qp *qp);
/* The frame of the oldest request that has not left, if any. */
struct frame *next_request(struct qp *qp);
void handle_data(struct qp *qp, const struct frame *frame);

/* connections.c */

status create_connector(struct adapter *, REFIID, HANDLE, struct connector **);
status create_listener(struct adapter *, REFIID, HANDLE, struct listener **);
struct frame *next_output(struct connector *connector);
void handle_frame(struct connector *connector, const struct frame *frame);
void handle_hang_up(struct connector *connector);
