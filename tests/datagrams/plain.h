/* Plain UDP sockets, as the other end of a datagram endpoint. */
#pragma once

#include <arpa/inet.h>
#include <netdb.h>
#include <rdma/fi_ext_weft_dgram.h>
#include <unistd.h>

#include "../conformance/harness/harness.h"

#define DATAGRAM_TEST(function, ...) TEST(function, DGRAM, .ranks = 1, ##__VA_ARGS__)

enum { LONGEST = 65507 };

struct plain {
	int fd;
	struct name name;
};

static inline struct name name_from(const char *host, const char *port)
{
	struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
	struct name name = {0};

	OK(getaddrinfo(host, port, &hints, &found));
	memcpy(name.bytes, found->ai_addr, name.len = found->ai_addrlen);
	freeaddrinfo(found);
	return name;
}

static inline struct plain open_plain(void)
{
	struct plain plain = {.name = name_from(local_address, "0")};
	struct sockaddr *address = (struct sockaddr *)plain.name.bytes;
	socklen_t len = plain.name.len;

	plain.fd = socket(address->sa_family, SOCK_DGRAM, 0);
	OK(bind(plain.fd, address, len));
	OK(getsockname(plain.fd, address, &len));
	return plain;
}

/* Sends a pattern whose seed is its length. */
static inline void plain_send(struct plain from, struct name to, size_t len)
{
	uint8_t *bytes = pattern(len, len);

	EQUAL(sendto(from.fd, bytes, len, 0, (struct sockaddr *)to.bytes, to.len), len);
	release(bytes);
}

static inline void plain_expect(struct plain at, size_t len, uint64_t seed)
{
	static uint8_t bytes[1 << 16];

	EQUAL(recv(at.fd, bytes, sizeof(bytes), 0), len);
	expect_pattern(bytes, len, seed);
}

static inline uint8_t *post_blank(struct endpoint *e, size_t len)
{
	uint8_t *buffer = blank(len);

	POST(fi_recv(e->ep, buffer, len, NULL, FI_ADDR_UNSPEC, buffer));
	return buffer;
}

/* Expects what plain_send sent. */
static inline void expect_datagram(struct endpoint *e, uint8_t *buffer, size_t len)
{
	struct fi_cq_err_entry entry = expect_done(e->rx, buffer);

	EQUAL(entry.len, len);
	EQUAL(entry.flags & ~FI_MULTICAST, FI_MSG | FI_RECV);
	expect_pattern(buffer, len, len);
}

static inline struct fi_weft_dgram_ops *extension(struct endpoint *e)
{
	struct fi_weft_dgram_ops *ops;

	OK(fi_open_ops(&e->ep->fid, FI_WEFT_DGRAM_OPS, 0, (void **)&ops, NULL));
	return ops;
}
