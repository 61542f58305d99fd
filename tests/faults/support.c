#include "faults.h"

#include <dirent.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

static _Thread_local uint64_t random_state;

bool is_on_rdma(void)
{
	return !strcmp(getenv("FI_WEFT_TRANSPORTS"), "verbs");
}

void seed_random(uint64_t seed)
{
	random_state = seed * 0x9e3779b97f4a7c15;
}

uint64_t random_below(uint64_t limit)
{
	random_state = random_state * 6364136223846793005 + 1442695040888963407;
	return (random_state >> 24) % limit;
}

void idle_for(uint64_t ms)
{
	for (uint64_t end = now_ms() + ms; now_ms() < end; usleep(2000))
		progress();
}

uint64_t cpu_ms(void)
{
	return clock() / (CLOCKS_PER_SEC / 1000);
}

size_t memory_in_use(const char *kind)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256] = "";

	CHECK(status);
	while (strncmp(line, kind, strlen(kind)))
		CHECK(fgets(line, sizeof(line), status));
	fclose(status);
	return strtoul(line + strlen(kind) + 1, NULL, 10) * KIB;
}

static int count_descriptors(bool (*counts)(int descriptor))
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	CHECK(folder);
	for (struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.' && (!counts || counts(atoi(entry->d_name)));
	closedir(folder);
	return count;
}

int open_descriptors(void)
{
	return count_descriptors(NULL);
}

static bool reset_if_connected(int descriptor)
{
	struct sockaddr_storage peer, nowhere = {.ss_family = AF_UNSPEC};
	socklen_t len = sizeof(peer);

	return !getpeername(descriptor, (struct sockaddr *)&peer, &len) &&
	       (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) &&
	       !connect(descriptor, (struct sockaddr *)&nowhere, sizeof(nowhere));
}

int reset_connections(void)
{
	return count_descriptors(reset_if_connected);
}

int lines_logged(const char *text)
{
	static char log[256 * KIB];
	ssize_t len = pread(STDERR_FILENO, log, sizeof(log) - 1, 0);
	int count = 0;

	CHECK(len >= 0);
	log[len] = 0;
	for (char *rest = log, *line; (line = strsep(&rest, "\n"));)
		count += strstr(line, text) != NULL;
	return count;
}

pid_t spawn(void (*body)(void))
{
	pid_t child = fork();

	CHECK(child >= 0);
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	body();
	exit(0);
}

void expect_clean_exit(pid_t child)
{
	int status;

	EQUAL(waitpid(child, &status, 0), child);
	EQUAL(status, 0);
}

struct fid_ep *open_sibling(struct endpoint *e)
{
	struct fid_ep *ep;

	OK(fi_endpoint(e->domain, e->info, &ep, NULL));
	OK(fi_ep_bind(ep, &e->av->fid, 0));
	OK(fi_ep_bind(ep, &e->tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(ep, &e->rx->fid, FI_RECV));
	OK(fi_enable(ep));
	return ep;
}

int send_error(struct endpoint *e, size_t len, uint64_t tag)
{
	struct iovec iov = {pattern(len, tag), len};
	struct fi_msg_tagged message = {&iov, NULL, 1, e->peer, tag};
	int error = -RETRY(fi_tsendmsg(e->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));

	error = error ?: next_entry(e->tx).err;
	release(iov.iov_base);
	return error;
}

void *await_peer(struct endpoint *e, uint64_t tag)
{
	uint8_t *buffer = blank(8);

	POST(fi_trecv(e->ep, buffer, 8, NULL, e->peer, tag, 0, buffer));
	return buffer;
}

void exercise(struct endpoint *e)
{
	struct region region = expose(e, blank(2 * MIB), 2 * MIB);

	EACH(size, typical_sizes) {
		pass_pattern(e, *size, 1);
		if (rank == RECEIVER) {
			send_pattern(e, *size, 2);
			continue;
		}
		receive_pattern(e, *size, 2);
		write_pattern(e, *size, region, *size);
		read_pattern(e, *size, region, *size);
	}
	meet();
}
