/*
 * What weft's datagram endpoints offer beyond libfabric:
 *
 *     struct fi_weft_dgram_ops *ops;
 *     fi_open_ops(&ep->fid, FI_WEFT_DGRAM_OPS, 0, (void **)&ops, NULL);
 *
 * Other providers refuse the call. The functions return 0 or a negative FI_E* number.
 */
#ifndef FI_EXT_WEFT_DGRAM_H
#define FI_EXT_WEFT_DGRAM_H

#include <rdma/fi_endpoint.h>

#define FI_WEFT_DGRAM_OPS "weft_dgram_1"

/* Datagrams that reached the host, and never a receive. */
struct fi_weft_drops {
	uint64_t kernel;    /* The socket had no room, or the checksum was wrong. */
	uint64_t device;    /* The raw-packet queue had no room. */
	uint64_t malformed; /* The headers failed the raw-packet path's checks. */
	uint64_t unread;    /* They still waited when a multicast group was left. */
};

struct fi_weft_dgram_ops {
	size_t size;
	/*
	 * Gives `len` zero bytes on the endpoint's NUMA node, already faulted in, and on huge pages
	 * where possible. They last until the endpoint closes, and a fork does not pass them on.
	 */
	int (*allocate)(struct fid_ep *ep, size_t len, void **memory);
	/* Gives the counts since the endpoint was opened. */
	int (*drops)(struct fid_ep *ep, struct fi_weft_drops *drops);
};

#endif
