/* fi_join. */
#include "plain.h"

static struct name group_name(const char *last_digit)
{
	char text[32] = "239.0.0.";

	if (strchr(local_address, ':'))
		strcpy(text, "ff15::");
	return name_from(strcat(text, last_digit), "5000");
}

static struct endpoint *open_member(void)
{
	struct endpoint *e = open_domain(.caps = FI_MULTICAST);

	OK(fi_eq_open(e->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &e->eq, NULL));
	own(&e->eq->fid);
	OK(fi_endpoint(e->domain, e->info, &e->ep, NULL));
	own(&e->ep->fid);
	OK(fi_ep_bind(e->ep, &e->av->fid, 0));
	OK(fi_ep_bind(e->ep, &e->eq->fid, 0));
	OK(fi_ep_bind(e->ep, &e->tx->fid, FI_TRANSMIT));
	OK(fi_ep_bind(e->ep, &e->rx->fid, FI_RECV));
	OK(fi_enable(e->ep));
	return e;
}

static struct fid_mc *join_group(struct endpoint *e, struct name name, uint64_t flags)
{
	struct fid_mc *group;
	struct fi_eq_entry entry;
	uint32_t event;

	OK(fi_join(e->ep, name.bytes, flags, &group, e));
	own(&group->fid);
	EQUAL(fi_eq_sread(e->eq, &event, &entry, sizeof(entry), -1, 0), sizeof(entry));
	CHECK(event == FI_JOIN_COMPLETE && entry.fid == &group->fid && entry.context == e);
	return group;
}

static void multicast(struct endpoint *e, struct fid_mc *group, size_t len)
{
	struct iovec bytes = {pattern(len, len), len};

	POST(fi_sendmsg(e->ep, &(struct fi_msg){&bytes, NULL, 1, fi_mc_addr(group), e}, FI_MULTICAST));
	expect_done(e->tx, e);
}

DATAGRAM_TEST(each_member_gets_a_copy_until_it_leaves)
{
	struct endpoint *sender = open_member(), *stays = open_member(), *leaves = open_member();
	struct fid_mc *group = join_group(sender, group_name("1"), FI_SEND);
	struct fid_mc *other = join_group(sender, group_name("2"), FI_SEND);
	struct fid_mc *membership = join_group(leaves, group_name("1"), FI_RECV);

	join_group(stays, group_name("1"), 0);
	post_blank(sender, 100);
	multicast(sender, other, 50);
	multicast(sender, group, 100);
	expect_datagram(stays, post_blank(stays, 100), 100);
	expect_datagram(leaves, post_blank(leaves, 100), 100);

	close_now(&membership->fid);
	uint8_t *buffer = post_blank(leaves, 100);
	multicast(sender, group, 99);
	expect_datagram(stays, post_blank(stays, 100), 99);
	expect_nothing(sender->rx);
	plain_send(open_plain(), name_of(&leaves->ep->fid), 7);
	expect_datagram(leaves, buffer, 7);
}

DATAGRAM_TEST(a_join_needs_a_group_and_an_event_queue)
{
	struct fid_mc *group;
	struct endpoint *e = open_member();

	EQUAL(fi_join(e->ep, name_of(&e->ep->fid).bytes, 0, &group, NULL), -FI_EINVAL);
	e = open_endpoint(.caps = FI_MULTICAST);
	EQUAL(fi_join(e->ep, group_name("1").bytes, 0, &group, NULL), -FI_ENOEQ);
}
