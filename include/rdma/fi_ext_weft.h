/*
 * Memory that one process allocates, and that others on its host map:
 *
 *     struct fi_weft_map_ops *ops;
 *     fi_open_ops(&domain->fid, FI_WEFT_MAP_OPS, 0, (void **)&ops, NULL);
 *
 * Other providers refuse the call. The functions return 0 or a negative FI_E* number.
 *
 * Those that name a peer take an enabled FI_EP_RDM endpoint, and wait up to FI_WEFT_TIMEOUT for
 * the peer's endpoint to answer, which it does without its application's help. They give
 * -FI_EOPNOTSUPP if shared memory does not reach the peer.
 */
#ifndef FI_EXT_WEFT_H
#define FI_EXT_WEFT_H

#include <rdma/fi_endpoint.h>

#define FI_WEFT_MAP_OPS "weft_map_1"

/* The room for a region's name, terminator included. */
#define FI_WEFT_NAME_MAX 64

struct fi_weft_region {
	char name[FI_WEFT_NAME_MAX];
	void *start; /* Page-aligned. NULL in what list_granted gives. */
	size_t len;
	uint64_t access; /* FI_REMOTE_READ, and FI_REMOTE_WRITE if peers may write. */
	uint64_t addr;	 /* Of the first byte, for RMA and atomics. */
	uint64_t key;
};

struct fi_weft_map_ops {
	size_t size;
	/*
	 * Allocates `len` zero bytes and registers them; `access` and `requested_key` are as for
	 * fi_mr_reg, and `access` must have FI_REMOTE_READ. Closing `mr` frees the memory. Gives
	 * -FI_EADDRINUSE if the domain has a region of that name.
	 */
	int (*allocate)(struct fid_domain *domain, const char *name, size_t len, uint64_t access,
			uint64_t requested_key, struct fi_weft_region *region, struct fid_mr **mr);
	/*
	 * Describes the domain's allocated regions, in the order of their names. `*count` is the
	 * room in `regions`, and is set to their number. Gives -FI_ETOOSMALL if that is more.
	 */
	int (*list)(struct fid_domain *domain, struct fi_weft_region *regions, size_t *count);
	/* Lets `peer` list and map an allocated region, until the region or `ep` is closed. */
	int (*grant)(struct fid_ep *ep, fi_addr_t peer, struct fid_mr *mr);
	/* As list, for the regions that `owner` has granted to `ep`. */
	int (*list_granted)(struct fid_ep *ep, fi_addr_t owner, struct fi_weft_region *regions,
			    size_t *count);
	/*
	 * Maps a granted region, or gives -FI_ENOENT. From then on, RMA and atomics from `ep` to the
	 * region are loads and stores. Closing `mapping` unmaps it; until then `region->start` stays
	 * valid, whatever becomes of the owner.
	 */
	int (*map)(struct fid_ep *ep, fi_addr_t owner, const char *name,
		   struct fi_weft_region *region, struct fid **mapping);
};

#endif
