/* Completion queues, receive queues and queue pairs. */
#include "provider.h"

struct request {
	enum request_type type;
	void *context;
	struct sge sge;
	UINT64 address;
	ULONG token, flags;
	struct frame *copied; /* The data of an inline request. */
};

/* A ring whose entries from `first` up to `end` are in use. */
struct ring {
	struct request *entries;
	ULONG depth;
	UINT64 first, end;
};

struct cq {
	struct object object;
	struct result *results;
	ULONG depth, first, count;
	OVERLAPPED *notify;
};

struct srq {
	struct object object;
	struct ring receives;
};

struct qp {
	struct object object;
	enum { UNUSED, CLAIMED, RUNNING, STOPPED } state;
	void *context;
	struct cq *received, *sent;
	struct srq *srq;
	struct ring own_receives, requests;
	/* A silent request holds its place until a later one is reported. */
	UINT64 answered, transmitted;
	ULONG max_inline;
	bool must_hear_first;
	struct link *link;
};

static struct ring new_ring(ULONG depth, ULONG most)
{
	REQUIRE(depth && depth <= most, "a queue's depth is beyond the adapter's limits");
	return (struct ring){calloc(depth, sizeof(struct request)), depth};
}

static struct request *at(const struct ring *ring, UINT64 index)
{
	return &ring->entries[index % ring->depth];
}

static void push(struct ring *ring, struct request request)
{
	REQUIRE(ring->end - ring->first < ring->depth, "a request was posted to a full queue");
	*at(ring, ring->end++) = request;
}

static struct sge only_sge(const struct sge *sges, ULONG count)
{
	REQUIRE(count <= 1, "a request has more entries than the adapter takes");
	return count ? *sges : (struct sge){0};
}

/* Completion queues */

static void set_depth(struct cq *cq, ULONG depth)
{
	struct result *results = malloc(depth * sizeof(*results));

	REQUIRE(depth > cq->count && depth <= cq->object.adapter->info->cq_depth,
		"a completion queue's depth is beyond the adapter's limits");
	for (ULONG i = 0; i < cq->count; i++)
		results[i] = cq->results[(cq->first + i) % cq->depth];
	free(cq->results);
	cq->results = results, cq->depth = depth, cq->first = 0;
}

static status resize(struct cq *cq, ULONG depth)
{
	LOCKED;
	REQUIRE(cq->object.adapter->info->flags & RESIZES_QUEUES, "this adapter cannot resize");
	set_depth(cq, depth);
	return ND_SUCCESS;
}

static status notify(struct cq *cq, ULONG kind, OVERLAPPED *call)
{
	LOCKED;
	REQUIRE(kind == NOTIFY_ANY, "the test provider notifies only of any completion");
	return cq->count ? ND_SUCCESS : pend(cq, &cq->notify, call);
}

static ULONG take_results(struct cq *cq, struct result *out, ULONG capacity)
{
	ULONG taken = 0;

	LOCKED;
	for (; taken < capacity && cq->count; cq->count--, cq->first = (cq->first + 1) % cq->depth)
		out[taken++] = cq->results[cq->first];
	return taken;
}

/* The length means nothing unless a receive succeeded, so otherwise it is nonsense. */
static void complete(struct qp *qp, const struct request *request, status outcome, ULONG length)
{
	struct cq *cq = request->type == RECEIVE ? qp->received : qp->sent;

	REQUIRE(cq->count < cq->depth, "a completion queue overflowed");
	cq->results[(cq->first + cq->count++) % cq->depth] = (struct result){
		outcome, request->type == RECEIVE && !outcome ? length : 0xbad0bad, qp->context,
		request->context, request->type};
	finish(&cq->notify, ND_SUCCESS);
}

static void cancel_cq(struct object *cq)
{
	finish(&((struct cq *)cq)->notify, ND_CANCELED);
}

static void destroy_cq(struct object *cq)
{
	free(((struct cq *)cq)->results);
}

static const struct cq_table cq_table = {OVERLAPPED_METHODS, unimplemented, resize, notify, take_results};
static const struct kind cq_kind = {
	"completion queue", &cq_id, &cq_table, sizeof(struct cq), cancel_cq, destroy_cq,
};

status create_cq(struct adapter *adapter, REFIID id, HANDLE file, ULONG depth, USHORT group,
		 KAFFINITY affinity, struct cq **out)
{
	(void)group, (void)affinity;
	LOCKED;
	require_file(adapter, file);
	set_depth(*out = create(&cq_kind, id, adapter), depth);
	return ND_SUCCESS;
}

/* Receive queues */

static status post_receive(struct object *owner, struct ring *ring, void *context, struct sge sge)
{
	require_registered(owner->adapter, sge, LOCAL_WRITE);
	push(ring, (struct request){RECEIVE, context, sge});
	return ND_SUCCESS;
}

static status receive_shared(struct srq *srq, void *context, const struct sge *sges, ULONG count)
{
	LOCKED;
	return post_receive(&srq->object, &srq->receives, context, only_sge(sges, count));
}

static void destroy_srq(struct object *srq)
{
	free(((struct srq *)srq)->receives.entries);
}

static const struct srq_table srq_table = {
	OVERLAPPED_METHODS, unimplemented, unimplemented, unimplemented, receive_shared,
};
static const struct kind srq_kind = {
	"shared receive queue", &srq_id, &srq_table, sizeof(struct srq), NULL, destroy_srq,
};

status create_srq(struct adapter *adapter, REFIID id, HANDLE file, ULONG depth, ULONG sges,
		  ULONG threshold, USHORT group, KAFFINITY affinity, struct srq **out)
{
	(void)threshold, (void)group, (void)affinity;
	LOCKED;
	require_file(adapter, file);
	REQUIRE(sges == 1, "a queue's entry count is beyond the adapter's limits");
	*out = create(&srq_kind, id, adapter);
	(*out)->receives = new_ring(depth, adapter->info->srq_depth);
	return ND_SUCCESS;
}

/* Queue pairs */

void claim_qp(struct qp *qp, const struct adapter *adapter)
{
	REQUIRE(qp->state == UNUSED && qp->object.adapter == adapter, "a queue pair cannot be connected");
	qp->state = CLAIMED;
}

void start_qp(struct qp *qp, struct link *link, bool is_passive)
{
	if (qp->state == CLAIMED)
		qp->state = RUNNING;
	qp->link = link;
	qp->must_hear_first = is_passive;
}

void stop_qp(struct qp *qp)
{
	qp->state = STOPPED;
	for (; qp->answered < qp->requests.end; qp->answered++) {
		complete(qp, at(&qp->requests, qp->answered), ND_CANCELED, 0);
		free(at(&qp->requests, qp->answered)->copied);
	}
	while (qp->own_receives.first < qp->own_receives.end)
		complete(qp, at(&qp->own_receives, qp->own_receives.first++), ND_CANCELED, 0);
}

static void break_connection(struct qp *qp)
{
	stop_qp(qp);
	close_link(qp->link);
}

static status flush(struct qp *qp)
{
	LOCKED;
	stop_qp(qp);
	return ND_SUCCESS;
}

static status receive_own(struct qp *qp, void *context, const struct sge *sges, ULONG count)
{
	LOCKED;
	REQUIRE(!qp->srq, "a receive was posted to a queue pair that has a shared queue");
	if (qp->state == STOPPED)
		return ND_CONNECTION_INVALID;
	return post_receive(&qp->object, &qp->own_receives, context, only_sge(sges, count));
}

/* Checked when it is posted and again when its memory is touched. */
static void check_memory(const struct qp *qp, const struct request *request)
{
	if (!(request->flags & INLINE))
		require_registered(qp->object.adapter, request->sge,
				   request->type == READ ? LOCAL_WRITE | READ_SINK : 0);
}

static struct frame *frame_of(const struct request *request)
{
	struct frame *frame =
		request->type == READ ? new_frame(READ_FRAME, NULL, 0) :
					new_frame(request->type == SEND ? SEND_FRAME : WRITE_FRAME,
						  request->sge.buffer, request->sge.length);

	frame->address = request->address;
	frame->token = request->token;
	frame->wanted = request->sge.length;
	return frame;
}

static status post(struct qp *qp, struct request request)
{
	LOCKED;
	if (qp->state == STOPPED)
		return ND_CONNECTION_INVALID;
	REQUIRE(qp->state == RUNNING, "a request was posted before its connection was up");
	REQUIRE(!qp->must_hear_first, "the passive side sent first");
	REQUIRE(request.sge.length <= qp->object.adapter->info->max_transfer, "a request is too long");
	check_memory(qp, &request);
	if (request.flags & INLINE) {
		REQUIRE(request.type != READ && request.sge.length <= qp->max_inline,
			"a request cannot be inline");
		request.copied = frame_of(&request);
	}
	push(&qp->requests, request);
	WakeConditionVariable(&qp->link->has_output);
	return ND_SUCCESS;
}

static status post_send(struct qp *qp, void *context, const struct sge *sges, ULONG count, ULONG flags)
{
	return post(qp, (struct request){SEND, context, only_sge(sges, count), .flags = flags});
}

static status post_read(struct qp *qp, void *context, const struct sge *sges, ULONG count,
			UINT64 address, ULONG token, ULONG flags)
{
	return post(qp, (struct request){READ, context, only_sge(sges, count), address, token, flags});
}

static status post_write(struct qp *qp, void *context, const struct sge *sges, ULONG count,
			 UINT64 address, ULONG token, ULONG flags)
{
	return post(qp, (struct request){WRITE, context, only_sge(sges, count), address, token, flags});
}

struct frame *next_request(struct qp *qp)
{
	if (qp->state != RUNNING || qp->transmitted == qp->requests.end)
		return NULL;
	struct request *request = at(&qp->requests, qp->transmitted++);
	struct frame *copied = request->copied;

	request->copied = NULL;
	check_memory(qp, request);
	return copied ?: frame_of(request);
}

static void handle_answer(struct qp *qp, const struct frame *answer)
{
	const struct request *request = at(&qp->requests, qp->answered++);

	check_memory(qp, request);
	memcpy(request->sge.buffer, answer->bytes, answer->length);
	if (answer->status || !(request->flags & SILENT_SUCCESS)) {
		complete(qp, request, answer->status, 0);
		qp->requests.first = qp->answered;
	}
	if (answer->status)
		break_connection(qp);
}

/* An adapter would stall the sender on an empty shared queue, but weft promises not to need that. */
static void handle_send(struct qp *qp, const struct frame *frame)
{
	struct ring *ring = qp->srq ? &qp->srq->receives : &qp->own_receives;

	REQUIRE(ring->first < ring->end, "a message found no receive");
	const struct request *receive = at(ring, ring->first++);
	REQUIRE(frame->length <= receive->sge.length, "a message is longer than its receive");
	require_registered(qp->object.adapter, receive->sge, LOCAL_WRITE);
	memcpy(receive->sge.buffer, frame->bytes, frame->length);
	qp->must_hear_first = false;
	complete(qp, receive, ND_SUCCESS, frame->length);
}

void handle_data(struct qp *qp, const struct frame *frame)
{
	if (qp->state != RUNNING)
		return;
	if (frame->type == ANSWER)
		return handle_answer(qp, frame);

	bool reads = frame->type == READ_FRAME;
	bool allowed = frame->type == SEND_FRAME ||
		       allows_remote(qp->object.adapter, frame->address, frame->wanted, frame->token,
				     reads ? REMOTE_READ : REMOTE_WRITE);
	struct frame *answer = new_frame(ANSWER, (void *)frame->address, reads && allowed ? frame->wanted : 0);

	answer->status = allowed ? ND_SUCCESS : ND_REMOTE_ERROR;
	transmit(qp->link, answer);
	if (!allowed)
		break_connection(qp);
	else if (frame->type == SEND_FRAME)
		handle_send(qp, frame);
	else
		memcpy((void *)frame->address, frame->bytes, frame->length);
}

static void destroy_qp(struct object *object)
{
	struct qp *qp = (void *)object;

	free(qp->own_receives.entries);
	free(qp->requests.entries);
	let_go(qp->received);
	let_go(qp->sent);
	let_go(qp->srq);
}

static const struct qp_table qp_table = {
	UNKNOWN, flush, post_send, receive_own, unimplemented, unimplemented, post_read, post_write,
};
static const struct kind qp_kind = {"queue pair", &qp_id, &qp_table, sizeof(struct qp), NULL, destroy_qp};

status create_qp_with_srq(struct adapter *adapter, REFIID id, struct cq *received, struct cq *sent,
			  struct srq *srq, void *context, ULONG depth, ULONG sges, ULONG max_inline,
			  struct qp **out)
{
	LOCKED;
	REQUIRE(sges == 1 && max_inline <= adapter->info->max_inline,
		"a queue pair is beyond the adapter's limits");
	struct qp *qp = *out = create(&qp_kind, id, adapter);

	*qp = (struct qp){qp->object, UNUSED, context, hold(received), hold(sent), srq ? hold(srq) : NULL,
			  .requests = new_ring(depth, adapter->info->initiator_depth),
			  .max_inline = max_inline};
	return ND_SUCCESS;
}

status create_qp(struct adapter *adapter, REFIID id, struct cq *received, struct cq *sent,
		 void *context, ULONG receive_depth, ULONG depth, ULONG receive_sges, ULONG sges,
		 ULONG max_inline, struct qp **out)
{
	REQUIRE(receive_sges == 1, "a queue's entry count is beyond the adapter's limits");
	create_qp_with_srq(adapter, id, received, sent, NULL, context, depth, sges, max_inline, out);
	(*out)->own_receives = new_ring(receive_depth, adapter->info->receive_depth);
	return ND_SUCCESS;
}
