/*
 * The conformance suite's harness.
 *
 * A test is one function, run by several processes ("ranks") at once. It passes if each of them
 * returns with no unread completion, no changed guard byte, and every object closing cleanly.
 * To add a topic, add a file beside the others: tests register themselves.
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define API_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define EACH(item, array) for (__auto_type item = (array); item < (array) + COUNT(array); item++)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

/* Tests (runner.c) */

enum { MAX_RANKS = 8 };
enum { SENDER = 0, RECEIVER = 1, INITIATOR = 0, TARGET = 1, CLIENT = 0, SERVER = 1 };
enum { RDM = 1, MSG = 2, BOTH = RDM | MSG, DGRAM = 4 };

struct test {
	const char *name, *file;
	void (*body)(void);
	int types;	 /* It runs once for each endpoint type named here. */
	int ranks;	 /* 2 unless given. */
	int seconds;	 /* The watchdog; 20 unless given. */
	bool full_only;	 /* Too slow or large for every run. */
	bool needs_linux; /* It uses what weft does not offer on Windows. */
	bool no_traffic; /* It has several ranks, but nothing need pass between them. */
};

void add_test(struct test test);

#define TEST(function, ...)                                                                        \
	static void function(void);                                                                \
	__attribute__((constructor)) static void add_##function(void)                              \
	{                                                                                          \
		add_test((struct test){#function, __FILE__, function, __VA_ARGS__});               \
	}                                                                                          \
	static void function(void)

extern int rank, ranks;
extern enum fi_ep_type endpoint_type;
extern const char *provider_name, *local_address;

/* Ranks (ranks.c) */

/* Memory that all ranks see, for looking at a peer's buffer without that peer's help. */
extern uint8_t *common_memory;
#define COMMON_MEMORY_SIZE (2 * MIB)

/* Waits for every living rank, driving progress meanwhile. */
void meet(void);
/* The same, with no call into libfabric. */
void meet_asleep(void);
/* Meets, and copies `size` bytes from rank `from` to the others. */
void share(int from, void *bytes, size_t size);
/* Sends a signal to a rank. After SIGKILL the test goes on without it. */
void signal_rank(int other, int signal);
uint64_t now_ms(void);

/* Checks (ranks.c) */

void mark(const char *place);
_Noreturn void fail(const char *format, ...) __attribute__((format(gnu_printf, 1, 2)));
void check_equal(const char *what, int64_t actual, int64_t expected);

/* Notes the line that a rank is at, for the report of a failure or a hang. */
#ifdef IN_HARNESS
#define AT(expression) (expression)
#else
#define QUOTED(text) #text
#define PLACE(line) __FILE__ ":" QUOTED(line)
#define AT(expression) (mark(PLACE(__LINE__)), expression)
#endif

#define CHECK(condition) (AT(condition) ? (void)0 : AT(fail("not true: %s", #condition)))
#define EQUAL_AS(what, actual, expected)                                                           \
	({                                                                                         \
		int64_t evaluated = AT((int64_t)(actual));                                         \
		AT(check_equal(what, evaluated, (int64_t)(expected)));                             \
	})
#define EQUAL(actual, expected) EQUAL_AS(#actual, actual, expected)
#define OK(call) EQUAL_AS(#call, call, 0)

/* Repeats `call`, driving progress, until it gives something other than -FI_EAGAIN. */
#define RETRY(call)                                                                                \
	AT(({                                                                                      \
		ssize_t retried;                                                                   \
		while ((retried = (call)) == -FI_EAGAIN)                                           \
			progress();                                                                \
		retried;                                                                           \
	}))
#define POST(call) check_equal(#call, RETRY(call), 0)
/* For refusals whose code the manual leaves open. */
#define REFUSED(call) (RETRY(call) < 0 ? (void)0 : fail("not refused: %s", #call))
#define PROGRESS_UNTIL(condition)                                                                  \
	while (!AT(condition))                                                                     \
	progress()

/* Buffers (buffers.c). All are unaligned, lie between guard bytes, and last until released. */

enum { BLANK = 0xee, MAX_PIECES = 64 };

/* A size for each way that a message may travel: inline, eager, in parts and by rendezvous. */
extern const size_t typical_sizes[6];
/* Counts 0, 1, 2, 3, 4, 5, 7, 8, 9, 15, ...: the powers of two and their neighbours. */
size_t next_size(size_t size);

/* Unguarded. The first and last tiles are private and the rest are one tile mapped many times. */
uint8_t *map_tiles(size_t tile, size_t tiles);
uint8_t *blank(size_t len);
uint8_t *pattern(size_t len, uint64_t seed);
void release(void *buffer);
void expect_blank(const void *bytes, size_t len);
void expect_pattern(const void *bytes, size_t len, uint64_t seed);

struct vector {
	struct iovec iov[MAX_PIECES];
	size_t count;
};

/* The length of piece `index` when `len` bytes are cut into `count` uneven pieces. */
size_t piece_length(size_t len, size_t count, size_t index);
/* Copies `bytes` into `count` separate buffers. */
struct vector scatter(const uint8_t *bytes, size_t len, size_t count);
uint8_t *gather(const struct vector *vector);

/* Endpoints (endpoints.c) */

struct options {
	uint64_t caps;	/* Besides FI_MSG and FI_TAGGED. */
	uint64_t order; /* Besides FI_ORDER_SAS. */
	uint64_t op_flags;
	int mr_mode;
	enum fi_av_type av_type;     /* FI_AV_TABLE unless given. */
	enum fi_cq_format cq_format; /* FI_CQ_FORMAT_TAGGED unless given. */
	size_t cq_size;
	enum fi_wait_obj wait;
	bool selective_tx, selective_rx, counters, thread_safe, auto_progress;
	bool sockaddr_name;
	const char *auth_key;
	struct endpoint *beside; /* Share this endpoint's domain. */
};

enum { SENT, RECEIVED, WRITTEN, READ, WRITTEN_BY_PEER, READ_BY_PEER, COUNTERS };

struct endpoint {
	struct options options;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_cq *tx, *rx;
	struct fid_cntr *counter[COUNTERS];
	struct fid_pep *listener;
	struct fid_ep *ep;
	fi_addr_t address[MAX_RANKS];
	fi_addr_t peer; /* SENDER for the RECEIVER, and RECEIVER for every other rank. */
};

struct name {
	uint8_t bytes[128];
	size_t len;
};

struct cm_event {
	uint32_t type;
	int error;
	fid_t fid;
	struct fi_info *info;
	uint8_t data[1024];
	size_t data_len;
};

/* Has the object closed when the test ends, before everything that was owned earlier. */
void own(struct fid *object);
void close_now(struct fid *object);

struct fi_info *hints_for(struct options options);
/* The first answer to `hints`, or NULL if fi_getinfo gives -FI_ENODATA. */
struct fi_info *offer_for(const struct fi_info *hints);

/* Each step includes those before it: objects to bind to, an endpoint, every rank's address. */
struct endpoint *open_domain(struct options options);
struct endpoint *open_endpoint(struct options options);
struct endpoint *join(struct options options);
/* Adds the endpoint to what open_domain gave. */
void enable_endpoint(struct endpoint *e, struct fi_info *info);

struct name name_of(struct fid *object);
fi_addr_t insert(struct endpoint *e, struct name name);
/* The name of rank `owner`'s endpoint. All ranks call this together. */
struct name shared_name(struct endpoint *e, int owner);

/* Has the SERVER listen, and gives both ranks the name. The CLIENT also gets its endpoint. */
struct name prepare_connection(struct endpoint *e);
struct cm_event next_event(struct endpoint *e);
struct cm_event expect_event(struct endpoint *e, uint32_t type);

/* Transfers (transfers.c) */

/* Drives every endpoint that the rank has, and takes no completion. */
void progress(void);
/* Waits for the next entry; `err` is 0 for a success. */
struct fi_cq_err_entry next_entry(struct fid_cq *cq);
struct fi_cq_err_entry expect_done(struct fid_cq *cq, void *context);
struct fi_cq_err_entry expect_error(struct fid_cq *cq, void *context, int error);
/* For errors whose code the manual leaves open. */
void expect_failure(struct fid_cq *cq, void *context);
void expect_successes(struct fid_cq *cq, size_t count);
/* Drives progress for a moment, and finds the queue still empty. */
void expect_nothing(struct fid_cq *cq);
void expect_count(struct fid_cntr *counter, uint64_t successes, uint64_t errors);

/* Tagged transfers with e->peer. The buffer is the context, and a send's data is ~tag. */
void post_send(struct endpoint *e, void *buffer, size_t len, uint64_t tag, uint64_t flags);
void post_receive(struct endpoint *e, void *buffer, size_t len, uint64_t tag, uint64_t flags);
/* The same from start to end, with a pattern whose seed is the tag. */
void send_pattern(struct endpoint *e, size_t len, uint64_t tag);
void receive_pattern(struct endpoint *e, size_t len, uint64_t tag);
/* Sends from SENDER to RECEIVER; ranks call it together. */
void pass_pattern(struct endpoint *e, size_t len, uint64_t tag);
/* Returns once all that the SENDER has posted has reached the RECEIVER's matching. */
void settle(struct endpoint *e);

/* Regions (regions.c) */

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct region {
	uint64_t address, key;
	uint8_t *bytes;	   /* Only at the TARGET. */
	struct fid_mr *mr; /* Only at the TARGET. */
};

struct region_options {
	uint64_t access; /* REMOTE_ACCESS unless given. */
	const char *auth_key;
	struct fid_cntr *counter;
};

struct region register_memory(struct endpoint *e, struct vector memory, struct region_options);
/* Registers `bytes` at the TARGET and tells every rank where they are. */
struct region expose(struct endpoint *e, void *bytes, size_t len, struct region_options);
/* RMA on the start of a region, with the buffer as the context. A write's data is its length. */
void post_write(struct endpoint *e, void *buffer, size_t len, struct region, uint64_t flags);
void post_read(struct endpoint *e, void *buffer, size_t len, struct region, uint64_t flags);
/* The same from start to end, with a pattern. */
void write_pattern(struct endpoint *e, size_t len, struct region region, uint64_t seed);
void read_pattern(struct endpoint *e, size_t len, struct region region, uint64_t seed);

/* Whatever can fail or wait notes its caller's line. Options are given by name. */
#ifndef IN_HARNESS
#define hints_for(...) hints_for((struct options){__VA_ARGS__})
#define open_domain(...) AT(open_domain((struct options){__VA_ARGS__}))
#define open_endpoint(...) AT(open_endpoint((struct options){__VA_ARGS__}))
#define join(...) AT(join((struct options){__VA_ARGS__}))
#define expose(e, bytes, len, ...) AT(expose(e, bytes, len, (struct region_options){__VA_ARGS__}))
#define close_now(...) AT(close_now(__VA_ARGS__))
#define expect_blank(...) AT(expect_blank(__VA_ARGS__))
#define expect_count(...) AT(expect_count(__VA_ARGS__))
#define expect_done(...) AT(expect_done(__VA_ARGS__))
#define expect_error(...) AT(expect_error(__VA_ARGS__))
#define expect_event(...) AT(expect_event(__VA_ARGS__))
#define expect_failure(...) AT(expect_failure(__VA_ARGS__))
#define expect_nothing(...) AT(expect_nothing(__VA_ARGS__))
#define expect_pattern(...) AT(expect_pattern(__VA_ARGS__))
#define expect_successes(...) AT(expect_successes(__VA_ARGS__))
#define insert(...) AT(insert(__VA_ARGS__))
#define meet() AT(meet())
#define meet_asleep() AT(meet_asleep())
#define next_entry(...) AT(next_entry(__VA_ARGS__))
#define next_event(...) AT(next_event(__VA_ARGS__))
#define pass_pattern(...) AT(pass_pattern(__VA_ARGS__))
#define post_read(...) AT(post_read(__VA_ARGS__))
#define post_receive(...) AT(post_receive(__VA_ARGS__))
#define post_send(...) AT(post_send(__VA_ARGS__))
#define post_write(...) AT(post_write(__VA_ARGS__))
#define read_pattern(...) AT(read_pattern(__VA_ARGS__))
#define receive_pattern(...) AT(receive_pattern(__VA_ARGS__))
#define release(...) AT(release(__VA_ARGS__))
#define send_pattern(...) AT(send_pattern(__VA_ARGS__))
#define settle(...) AT(settle(__VA_ARGS__))
#define write_pattern(...) AT(write_pattern(__VA_ARGS__))
#endif
