/* Opens endpoints, connects the ranks, and closes everything again. */
#include "internal.h"

static struct fid *owned[1024];
static size_t owned_count;

void own(struct fid *object)
{
	CHECK(owned_count < COUNT(owned));
	owned[owned_count++] = object;
}

struct fid *next_owned(size_t class, size_t *cursor)
{
	while (*cursor < owned_count) {
		struct fid *object = owned[(*cursor)++];
		if (object && object->fclass == class)
			return object;
	}
	return NULL;
}

void close_now(struct fid *object)
{
	for (size_t i = 0; i < owned_count; i++)
		if (owned[i] == object)
			owned[i] = NULL;
	OK(fi_close(object));
}

void close_all(void)
{
	while (owned_count--)
		if (owned[owned_count])
			OK(fi_close(owned[owned_count]));
}

struct fi_info *hints_for(struct options options)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_domain_attr *domain = hints->domain_attr;

	hints->fabric_attr->prov_name = strdup(provider_name);
	hints->ep_attr->type = endpoint_type;
	hints->caps = FI_MSG | FI_TAGGED | options.caps;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | options.order;
	hints->tx_attr->op_flags = options.op_flags;
	hints->rx_attr->op_flags = options.op_flags & FI_COMPLETION;
	domain->mr_mode = options.mr_mode;
	domain->resource_mgmt = FI_RM_ENABLED;
	domain->threading = options.thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
	domain->data_progress = options.auto_progress ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
	if (endpoint_type == FI_EP_DGRAM) {
		hints->caps = FI_MSG | options.caps;
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = options.order;
		domain->resource_mgmt = FI_RM_UNSPEC;
	}
	return hints;
}

struct fi_info *offer_for(const struct fi_info *hints)
{
	struct fi_info *info = NULL;
	int status = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info);

	if (status != -FI_ENODATA)
		check_equal("fi_getinfo", status, 0);
	return status ? NULL : info;
}

static void apply_auth_key(const struct endpoint *e, struct fi_info *info)
{
	if (!e->options.auth_key)
		return;
	free(info->ep_attr->auth_key);
	info->ep_attr->auth_key = (uint8_t *)strdup(e->options.auth_key);
	info->ep_attr->auth_key_size = strlen(e->options.auth_key);
}

static void open_queues(struct endpoint *e)
{
	const struct options *options = &e->options;
	struct fi_cq_attr cq = {
		.format = options->cq_format ?: FI_CQ_FORMAT_TAGGED,
		.size = options->cq_size,
		.wait_obj = options->wait,
	};

	OK(fi_cq_open(e->domain, &cq, &e->tx, NULL));
	own(&e->tx->fid);
	OK(fi_cq_open(e->domain, &cq, &e->rx, NULL));
	own(&e->rx->fid);

	int counters = options->caps & FI_RMA_EVENT	     ? COUNTERS :
		       options->caps & (FI_RMA | FI_ATOMIC) ? WRITTEN_BY_PEER :
							      WRITTEN;
	for (int i = 0; options->counters && i < counters; i++) {
		struct fi_cntr_attr attr = {.wait_obj = options->wait};
		OK(fi_cntr_open(e->domain, &attr, &e->counter[i], NULL));
		own(&e->counter[i]->fid);
	}

	if (endpoint_type == FI_EP_MSG) {
		OK(fi_eq_open(e->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &e->eq,
			      NULL));
		own(&e->eq->fid);
	} else {
		struct fi_av_attr av = {.type = options->av_type ?: FI_AV_TABLE};
		OK(fi_av_open(e->domain, &av, &e->av, NULL));
		own(&e->av->fid);
	}
}

struct endpoint *open_domain(struct options options)
{
	struct endpoint *e = calloc(1, sizeof(*e));
	struct fi_info *hints = hints_for(options);
	bool bound = options.sockaddr_name || endpoint_type != FI_EP_RDM;

	e->options = options;
	e->peer = FI_ADDR_UNSPEC;
	OK(fi_getinfo(API_VERSION, bound ? local_address : NULL, NULL, bound ? FI_SOURCE : 0, hints,
		      &e->info));
	fi_freeinfo(hints);
	apply_auth_key(e, e->info);
	if (options.beside) {
		e->fabric = options.beside->fabric;
		e->domain = options.beside->domain;
	} else {
		OK(fi_fabric(e->info->fabric_attr, &e->fabric, NULL));
		own(&e->fabric->fid);
		OK(fi_domain(e->fabric, e->info, &e->domain, NULL));
		own(&e->domain->fid);
	}
	open_queues(e);
	return e;
}

void enable_endpoint(struct endpoint *e, struct fi_info *info)
{
	static const uint64_t counted[COUNTERS] = {
		FI_SEND, FI_RECV, FI_WRITE, FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ,
	};
	uint64_t tx = e->options.selective_tx ? FI_SELECTIVE_COMPLETION : 0;
	uint64_t rx = e->options.selective_rx ? FI_SELECTIVE_COMPLETION : 0;

	apply_auth_key(e, info);
	OK(fi_endpoint(e->domain, info, &e->ep, NULL));
	own(&e->ep->fid);
	OK(fi_ep_bind(e->ep, e->av ? &e->av->fid : &e->eq->fid, 0));
	OK(fi_ep_bind(e->ep, &e->tx->fid, FI_TRANSMIT | tx));
	OK(fi_ep_bind(e->ep, &e->rx->fid, FI_RECV | rx));
	for (int i = 0; i < COUNTERS && e->counter[i]; i++)
		OK(fi_ep_bind(e->ep, &e->counter[i]->fid, counted[i]));
	OK(fi_enable(e->ep));
}

struct endpoint *open_endpoint(struct options options)
{
	struct endpoint *e = open_domain(options);

	enable_endpoint(e, e->info);
	return e;
}

struct name name_of(struct fid *object)
{
	struct name name = {.len = sizeof(name.bytes)};

	OK(fi_getname(object, name.bytes, &name.len));
	return name;
}

struct name shared_name(struct endpoint *e, int owner)
{
	struct name name = {0};

	if (rank == owner)
		name = name_of(e->listener ? &e->listener->fid : &e->ep->fid);
	share(owner, &name, sizeof(name));
	return name;
}

fi_addr_t insert(struct endpoint *e, struct name name)
{
	fi_addr_t address;

	EQUAL(fi_av_insert(e->av, name.bytes, 1, &address, 0, NULL), 1);
	return address;
}

struct name prepare_connection(struct endpoint *e)
{
	if (rank == SERVER) {
		OK(fi_passive_ep(e->fabric, e->info, &e->listener, NULL));
		own(&e->listener->fid);
		OK(fi_pep_bind(e->listener, &e->eq->fid, 0));
		OK(fi_listen(e->listener));
	} else {
		enable_endpoint(e, e->info);
	}
	return shared_name(e, SERVER);
}

struct cm_event next_event(struct endpoint *e)
{
	struct cm_event event = {0};
	struct fi_eq_cm_entry *entry = malloc(sizeof(*entry) + sizeof(event.data));
	ssize_t len = RETRY(
		fi_eq_read(e->eq, &event.type, entry, sizeof(*entry) + sizeof(event.data), 0));

	if (len == -FI_EAVAIL) {
		struct fi_eq_err_entry error = {0};
		EQUAL(fi_eq_readerr(e->eq, &error, 0), sizeof(error));
		CHECK(error.err > 0 && error.err_data_size <= sizeof(event.data));
		event.error = error.err;
		event.fid = error.fid;
		event.data_len = error.err_data_size;
		if (event.data_len)
			memcpy(event.data, error.err_data, event.data_len);
	} else {
		CHECK(len >= (ssize_t)sizeof(*entry));
		event.fid = entry->fid;
		event.info = entry->info;
		event.data_len = len - sizeof(*entry);
		memcpy(event.data, entry->data, event.data_len);
	}
	free(entry);
	return event;
}

struct cm_event expect_event(struct endpoint *e, uint32_t type)
{
	struct cm_event event = next_event(e);

	EQUAL(-event.error, 0);
	EQUAL(event.type, type);
	CHECK(event.fid == (type == FI_CONNREQ ? &e->listener->fid : &e->ep->fid));
	return event;
}

static struct endpoint *join_by_connecting(struct options options)
{
	struct endpoint *e = open_domain(options);
	struct name server = prepare_connection(e);

	if (rank == SERVER) {
		struct fi_info *request = expect_event(e, FI_CONNREQ).info;
		enable_endpoint(e, request);
		OK(fi_accept(e->ep, NULL, 0));
		fi_freeinfo(request);
	} else {
		OK(fi_connect(e->ep, server.bytes, NULL, 0));
	}
	expect_event(e, FI_CONNECTED);
	return e;
}

static struct endpoint *join_by_inserting(struct options options)
{
	struct endpoint *e = open_endpoint(options);

	for (int owner = 0; owner < ranks; owner++)
		e->address[owner] = insert(e, shared_name(e, owner));
	e->peer = e->address[rank == RECEIVER ? SENDER : RECEIVER % ranks];
	return e;
}

struct endpoint *join(struct options options)
{
	struct endpoint *e =
		(endpoint_type == FI_EP_MSG ? join_by_connecting : join_by_inserting)(options);

	meet();
	return e;
}
