/* NetworkDirect version 2, as a provider and its clients see it. Nothing here is weft's. */
#pragma once

#include <winsock2.h>
#include <ws2tcpip.h>
#include <stdbool.h>
#include <stdint.h>

typedef uint32_t status;

#define ND_SUCCESS 0u
#define ND_PENDING 0x103u
#define ND_BUFFER_OVERFLOW 0x80000005u
#define ND_ACCESS_VIOLATION 0xC0000005u
#define ND_INVALID_PARAMETER 0xC000000Du
#define ND_SHARING_VIOLATION 0xC0000043u
#define ND_CANCELED 0xC0000120u
#define ND_REMOTE_ERROR 0xC000013Du
#define ND_INVALID_ADDRESS 0xC0000141u
#define ND_CONNECTION_REFUSED 0xC0000236u
#define ND_CONNECTION_INVALID 0xC000023Au
#define ND_CONNECTION_ABORTED 0xC0000241u

enum { ND_VERSION = 0x20000 };
enum { RESIZES_QUEUES = 0x100, LOOPBACK_CONNECTIONS = 0x10000 };
enum { NOTIFY_ANY = 1 };
enum { LOCAL_WRITE = 1, REMOTE_READ = 2, REMOTE_WRITE = 5, READ_SINK = 8 };
enum { SILENT_SUCCESS = 1, INLINE = 0x20 };
enum request_type { RECEIVE = 0, SEND = 1, READ = 4, WRITE = 5 };

#define ID(name, a, b, c, ...) static const GUID name __attribute__((unused)) = {a, b, c, {__VA_ARGS__}}
ID(provider_id, 0x49EAE6C1, 0x76C4, 0x46D0, 0x80, 0x03, 0x5C, 0x2E, 0xAA, 0x2C, 0x9A, 0x8E);
ID(adapter_id, 0xD89C798C, 0x4823, 0x4D69, 0x84, 0x6C, 0xDF, 0xDC, 0xCF, 0xF9, 0xE5, 0xF3);
ID(cq_id, 0x20CC445E, 0x64A0, 0x4CBB, 0xAA, 0x75, 0xF6, 0xA7, 0x25, 0x1F, 0xDA, 0x9E);
ID(region_id, 0x55DFEA2F, 0xBC56, 0x4982, 0x8A, 0x45, 0x03, 0x01, 0xBE, 0x46, 0xC4, 0x13);
ID(srq_id, 0xAABD67DC, 0x459A, 0x4DB1, 0x82, 0x6B, 0x56, 0xCF, 0xCC, 0x27, 0x88, 0x83);
ID(qp_id, 0xEEF2F332, 0xB75D, 0x4063, 0xBC, 0xE3, 0x3A, 0x0B, 0xAD, 0x2D, 0x02, 0xCE);
ID(connector_id, 0x7DD615C4, 0x6B4C, 0x4866, 0x95, 0x0C, 0xF3, 0xB1, 0xD2, 0x5A, 0x53, 0x02);
ID(listener_id, 0x65D23D83, 0x3A57, 0x4E02, 0x86, 0xA4, 0x35, 0x01, 0x65, 0xC2, 0xD1, 0x30);
/* The test provider's own, in the Winsock catalog. */
ID(class_id, 0x77656674, 0x6E64, 0x4000, 0x80, 0, 0, 0, 0, 0, 0, 1);

/* The exit status of a process that broke one of the interface's rules. */
enum { BROKE_A_RULE = 70 };

struct sge {
	void *buffer;
	ULONG length, token;
};

struct result {
	status status;
	ULONG length;
	void *qp_context, *context;
	enum request_type type;
};

struct adapter_info {
	ULONG version;
	USHORT vendor, device;
	UINT64 id;
	SIZE_T max_registration, max_window;
	ULONG initiator_sges, receive_sges, read_sges, max_transfer, max_inline, inbound_reads,
		outbound_reads, receive_depth, initiator_depth, srq_depth, cq_depth, inline_threshold,
		large_threshold, caller_data, callee_data, flags;
};

struct provider;
struct adapter;
struct cq;
struct region;
struct srq;
struct qp;
struct connector;
struct listener;

/* The tables, in slot order. Slots of this type hold methods that no test has a use for. */
typedef status (*other_method)(void);

struct unknown_table {
	other_method query_interface;
	ULONG (*add_reference)(void *);
	ULONG (*release)(void *);
};

struct overlapped_table {
	struct unknown_table unknown;
	status (*cancel)(void *);
	status (*result)(void *, OVERLAPPED *, BOOL wait);
};

struct provider_table {
	struct unknown_table unknown;
	status (*addresses)(struct provider *, SOCKET_ADDRESS_LIST *, ULONG *length);
	status (*resolve)(struct provider *, const SOCKADDR_IN *, ULONG length, UINT64 *adapter);
	status (*open_adapter)(struct provider *, REFIID, UINT64 adapter, struct adapter **);
};

struct adapter_table {
	struct unknown_table unknown;
	status (*create_file)(struct adapter *, HANDLE *);
	status (*query)(struct adapter *, struct adapter_info *, ULONG *length);
	other_method addresses;
	status (*create_cq)(struct adapter *, REFIID, HANDLE, ULONG depth, USHORT group,
			    KAFFINITY, struct cq **);
	status (*create_region)(struct adapter *, REFIID, HANDLE, struct region **);
	other_method create_window;
	status (*create_srq)(struct adapter *, REFIID, HANDLE, ULONG depth, ULONG sges,
			     ULONG threshold, USHORT group, KAFFINITY, struct srq **);
	status (*create_qp)(struct adapter *, REFIID, struct cq *received, struct cq *sent,
			    void *context, ULONG receive_depth, ULONG depth, ULONG receive_sges,
			    ULONG sges, ULONG max_inline, struct qp **);
	status (*create_qp_with_srq)(struct adapter *, REFIID, struct cq *received, struct cq *sent,
				     struct srq *, void *context, ULONG depth, ULONG sges,
				     ULONG max_inline, struct qp **);
	status (*create_connector)(struct adapter *, REFIID, HANDLE, struct connector **);
	status (*create_listener)(struct adapter *, REFIID, HANDLE, struct listener **);
};

struct cq_table {
	struct overlapped_table overlapped;
	other_method affinity;
	status (*resize)(struct cq *, ULONG depth);
	status (*notify)(struct cq *, ULONG kind, OVERLAPPED *);
	ULONG (*results)(struct cq *, struct result *, ULONG capacity);
};

struct region_table {
	struct overlapped_table overlapped;
	status (*enroll)(struct region *, const void *, SIZE_T, ULONG flags, OVERLAPPED *);
	status (*deregister)(struct region *, OVERLAPPED *);
	ULONG (*local_token)(struct region *);
	ULONG (*remote_token)(struct region *);
};

struct srq_table {
	struct overlapped_table overlapped;
	other_method affinity, modify, notify;
	status (*receive)(struct srq *, void *context, const struct sge *, ULONG count);
};

struct qp_table {
	struct unknown_table unknown;
	status (*flush)(struct qp *);
	status (*send)(struct qp *, void *context, const struct sge *, ULONG count, ULONG flags);
	status (*receive)(struct qp *, void *context, const struct sge *, ULONG count);
	other_method bind, invalidate;
	status (*read)(struct qp *, void *context, const struct sge *, ULONG count, UINT64 address,
		       ULONG token, ULONG flags);
	status (*write)(struct qp *, void *context, const struct sge *, ULONG count, UINT64 address,
			ULONG token, ULONG flags);
};

struct connector_table {
	struct overlapped_table overlapped;
	status (*bind)(struct connector *, const SOCKADDR_IN *, ULONG length);
	status (*connect)(struct connector *, struct qp *, const SOCKADDR_IN *, ULONG length,
			  ULONG inbound, ULONG outbound, const void *data, ULONG size, OVERLAPPED *);
	status (*complete_connect)(struct connector *, OVERLAPPED *);
	status (*accept)(struct connector *, struct qp *, ULONG inbound, ULONG outbound,
			 const void *data, ULONG size, OVERLAPPED *);
	status (*reject)(struct connector *, const void *data, ULONG size);
	other_method read_limits;
	status (*private_data)(struct connector *, void *data, ULONG *size);
	other_method local_address, peer_address;
	status (*notify_disconnect)(struct connector *, OVERLAPPED *);
	other_method disconnect;
};

struct listener_table {
	struct overlapped_table overlapped;
	status (*bind)(struct listener *, const SOCKADDR_IN *, ULONG length);
	status (*listen)(struct listener *, ULONG backlog);
	status (*local_address)(struct listener *, SOCKADDR_IN *, ULONG *length);
	status (*next_request)(struct listener *, struct connector *, OVERLAPPED *);
};
