/* Stands in for a detector: sends numbered packets from a plain socket, and never resends. */
#include <sys/socket.h>

#include "packet.h"

static double number_from(const char *text)
{
	char *end;
	double number = strtod(text, &end);
	if (*end || !(number >= 1 && number <= 1e15)) {
		fprintf(stderr, "'%s' is not a number from 1 to 1e15\n", text);
		exit(2);
	}
	return number;
}

int main(int argc, char **argv)
{
	if (argc != 4 && argc != 5) {
		fprintf(stderr, "usage: %s HOST PORT PACKETS [PACKETS_PER_SECOND]\n", argv[0]);
		return 2;
	}
	uint64_t count = number_from(argv[3]);
	double interval = argc == 5 ? 1 / number_from(argv[4]) : 0;
	struct addrinfo *to = resolve(argv[1], argv[2]);
	int fd = socket(to->ai_family, SOCK_DGRAM, 0);

	static struct packet packet;
	double start = seconds();
	for (; packet.number < count; packet.number++) {
		for (int i = 0; i < PIXELS; i++)
			packet.pixels[i] = (uint16_t)packet.number;
		while (seconds() < start + packet.number * interval)
			continue;
		if (sendto(fd, &packet, sizeof packet, 0, to->ai_addr, to->ai_addrlen) < 0) {
			perror("sendto");
			return 1;
		}
	}
	printf("sent=%llu packets_per_second=%.0f\n", (unsigned long long)count,
	       count / (seconds() - start));
	freeaddrinfo(to);
	return 0;
}
