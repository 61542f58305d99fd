/* A bare recvmmsg loop over the same ring as examples/detector/receive.c. It only counts. */
#include <signal.h>
#include <sys/socket.h>

#include "../examples/detector/packet.h"

enum { SLOTS = 4096, SLOT_SIZE = 16 << 10, BATCH = 32 };

static volatile sig_atomic_t stopping;

static void stop(int signal)
{
	stopping = signal;
}

int main(int argc, char **argv)
{
	static char ring[SLOTS + BATCH][SLOT_SIZE];
	if (argc != 3) {
		fprintf(stderr, "usage: %s LOCAL_ADDRESS PORT\n", argv[0]);
		return 2;
	}
	struct addrinfo *own = resolve(argv[1], argv[2]);
	int fd = socket(own->ai_family, SOCK_DGRAM | SOCK_NONBLOCK, 0), bytes = SLOTS * SLOT_SIZE;
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof bytes) < 0)
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof bytes);
	if (bind(fd, own->ai_addr, own->ai_addrlen) < 0) {
		perror("bind");
		return 1;
	}
	sigaction(SIGINT, &(struct sigaction){.sa_handler = stop}, NULL);
	setlinebuf(stdout);
	puts("listening");

	unsigned long received = 0;
	for (;;) {
		struct iovec slots[BATCH];
		struct mmsghdr messages[BATCH];
		for (int i = 0; i < BATCH; i++) {
			slots[i] = (struct iovec){ring[received % SLOTS + i], SLOT_SIZE};
			messages[i].msg_hdr = (struct msghdr){.msg_iov = &slots[i], .msg_iovlen = 1};
		}
		int count = recvmmsg(fd, messages, BATCH, 0, NULL);
		if (count > 0)
			received += count;
		else if (stopping)
			break;
	}
	printf("received=%lu\n", received);
	return 0;
}
