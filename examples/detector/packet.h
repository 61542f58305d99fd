/* What the detector sends: frames of 1 MiB, cut into numbered packets. */
#pragma once

#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PIXELS = 4096, PACKETS_PER_FRAME = 128 };

struct packet {
	uint64_t number; /* From 0, across frames. Each pixel holds its low bits. */
	uint16_t pixels[PIXELS];
};

static inline double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static inline struct addrinfo *resolve(const char *host, const char *port)
{
	struct addrinfo hints = {.ai_socktype = SOCK_DGRAM}, *found;
	int error = getaddrinfo(host, port, &hints, &found);
	if (error) {
		fprintf(stderr, "%s port %s: %s\n", host, port, gai_strerror(error));
		exit(1);
	}
	return found;
}
