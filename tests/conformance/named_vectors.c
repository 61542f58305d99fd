/* Address vectors that processes share by name. */
#include "harness/harness.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

/* Opens this test's vector as e->av. */
static int open_named(struct endpoint *e, uint64_t flags, fi_addr_t **map)
{
	char name[64];
	struct fi_av_attr attr = {.name = name, .flags = flags};

	snprintf(name, sizeof(name), "conformance/%d", getppid());
	int status = fi_av_open(e->domain, &attr, &e->av, NULL);
	if (!status)
		own(&e->av->fid);
	if (map)
		*map = attr.map_addr;
	return status;
}

static struct name numbered(int number)
{
	struct sockaddr_in address = {AF_INET, htons(1 + number), {htonl(INADDR_LOOPBACK)}};
	struct name name = {.len = sizeof(address)};

	memcpy(name.bytes, &address, sizeof(address));
	return name;
}

static bool holds(struct endpoint *e, fi_addr_t address, struct name name)
{
	struct name found = {.len = sizeof(found.bytes)};

	return !fi_av_lookup(e->av, address, found.bytes, &found.len) && found.len == name.len &&
	       !memcmp(found.bytes, name.bytes, name.len);
}

TEST(a_reader_uses_the_addresses_that_another_process_inserts, RDM)
{
	struct endpoint *e = open_domain(.caps = FI_SHARED_AV | FI_SOURCE);
	uint8_t *buffer = blank(8);
	struct fi_cq_tagged_entry entry;
	fi_addr_t *map, source;

	CHECK(e->info->domain_attr->caps & FI_SHARED_AV);
	EQUAL(open_named(e, FI_READ, NULL), -FI_ENOENT);
	for (int turn = 0; turn < ranks; turn++) {
		meet();
		if (rank == turn)
			OK(open_named(e, turn ? FI_READ : 0, &map));
	}
	enable_endpoint(e, e->info);
	for (int owner = 0; owner < ranks; owner++) {
		struct name name = shared_name(e, owner);
		if (rank == 0)
			insert(e, name);
		else
			REFUSED(fi_av_insert(e->av, name.bytes, 1, NULL, 0, NULL));
	}
	meet_asleep();
	e->peer = map[!rank];
	post_receive(e, buffer, 8, 1, 0);
	send_pattern(e, 8, 1);
	EQUAL(RETRY(fi_cq_readfrom(e->rx, &entry, 1, &source)), 1);
	EQUAL(source, e->peer);

	meet();
	EQUAL(fi_av_remove(e->av, &map[0], 1, 0), rank ? -FI_EACCES : 0);
	meet();
	progress();
	if (rank == 1)
		REFUSED(fi_tsend(e->ep, "x", 1, NULL, e->peer, 1, NULL));
}

TEST(processes_open_and_insert_at_once, RDM, .ranks = 4, .no_traffic = true)
{
	enum { EACH_INSERTS = 500 };
	struct endpoint *e = open_domain(.caps = FI_SHARED_AV, .sockaddr_name = true);
	fi_addr_t *addresses = (fi_addr_t *)common_memory;

	meet();
	OK(open_named(e, 0, NULL));
	for (int i = rank; i < ranks * EACH_INSERTS; i += ranks)
		addresses[i] = insert(e, numbered(i));
	meet();
	for (int i = 0; i < ranks * EACH_INSERTS; i++)
		CHECK(holds(e, addresses[i], numbered(i)));
}

TEST(a_named_vector_outlives_its_maker_but_not_its_last_user, RDM, .ranks = 3, .no_traffic = true)
{
	struct endpoint *e = open_domain(.caps = FI_SHARED_AV, .sockaddr_name = true);

	if (rank == 2) {
		OK(open_named(e, 0, NULL));
		insert(e, numbered(7));
	}
	meet();
	if (rank == 1)
		OK(open_named(e, FI_READ, NULL));
	meet();
	if (rank == 2)
		PROGRESS_UNTIL(false);
	if (rank == 0) {
		signal_rank(2, SIGKILL);
		OK(open_named(e, FI_READ, NULL));
	}
	CHECK(holds(e, 0, numbered(7)));
	meet();
	close_now(&e->av->fid);
	meet();
	EQUAL(open_named(e, FI_READ, NULL), -FI_ENOENT);
}
